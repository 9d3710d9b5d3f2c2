"""Which of a section's channels show its lesions, and where they were measured."""

from dataclasses import dataclass

from neuroplex.geometry import Array, Box
from neuroplex.io.zarr_array import Plane
from neuroplex.pathology.signal import WORKING_PIXEL_UM, Signal, Stain, calibrate
from neuroplex.pathology.tissue import OVERVIEW_PIXEL_UM, TissueMap, find_tissue
from neuroplex.pipeline.drawn.box_files import defining_channel
from neuroplex.pipeline.stage import SectionJob
from neuroplex.study import Channel

ROLE_OF_KIND = {"plaque": "amyloid", "tangle": "tau", "caa": "amyloid", "vessel": "vascular"}
_AMYLOID40 = "Aβ1-40"
# Neurons come last, since a tangle fills one.
_WITNESS_ROLES = ("microglia", "oligodendrocyte", "astrocyte", "neuron")
_WITNESSES = 3


def lesion_channels(job: SectionJob) -> dict[str, Channel]:
    """By the roles of `pathology.find`."""
    scanned = job.scanned_channels
    amyloid40 = next((each for each in scanned if each.marker == _AMYLOID40 and each.role == "amyloid"), None)
    amyloid = defining_channel([each for each in scanned if each.marker != _AMYLOID40], "plaque")
    chosen = {
        "amyloid": amyloid or amyloid40,
        "amyloid40": amyloid and amyloid40,
        "tau": defining_channel(scanned, "tangle"),
        "vascular": next((each for each in scanned if each.role == "vascular"), None),
    }
    return {role: channel for role, channel in chosen.items() if channel}


def witness_channels(job: SectionJob) -> dict[str, Channel]:
    """Channels that betray autofluorescence: of different cell types if possible, as one type's go together anyway."""
    scanned = {each.marker: each for each in reversed(job.scanned_channels)}
    others = [each for role in (*_WITNESS_ROLES, "other") for each in scanned.values() if each.role == role]
    others = [each for each in others if each.marker != "APOE"]  # plaques hold it
    ranks = {each: sum(other.role == each.role for other in others[:place]) for place, each in enumerate(others)}
    return {f"witness {each.name}": each for each in sorted(others, key=ranks.__getitem__)[:_WITNESSES]}


@dataclass(frozen=True)
class SectionStains:
    """A section's channels at two levels of its pyramid: one to work on, and an overview."""

    job: SectionJob
    depth: int
    overview_depth: int
    full_pixel_um: float

    @classmethod
    def of(cls, job: SectionJob) -> "SectionStains":
        image = job.results.image()
        return cls(job, image.level_near(WORKING_PIXEL_UM), image.level_near(OVERVIEW_PIXEL_UM), image.pixel_size_um)

    @property
    def pixel_size_um(self) -> float:
        return float(self.full_pixel_um * 2**self.depth)

    def stain(self, channel: Channel, depth: int) -> Stain:
        """As it is in the image."""
        results = self.job.results
        plane = Plane(results.image().levels[depth], self.job.channels.index(channel))
        return Stain(plane, results.measured(channel.cycle).levels[depth])

    def overview(self, channel: Channel) -> tuple[Array, Array]:
        stain = self.stain(channel, self.overview_depth)
        return stain.read(Box.whole(stain.pixels.shape))

    def tissue(self) -> TissueMap:
        """From the first cycle, before any is lost."""
        first = [channel for channel in self.job.channels if channel.cycle == min(self.job.scans)]
        lights, seen = zip(*map(self.overview, first), strict=True)
        nuclear = next((light for light, each in zip(lights, first, strict=True) if each.role == "nuclear"), None)
        return find_tissue(lights, nuclear, seen[0], pixel_size_um=self.full_pixel_um * 2**self.overview_depth)

    def signals(self, tissue: TissueMap) -> dict[str, Signal]:
        def signal(channel: Channel) -> Signal:
            stains = (self._without_carry_over(channel, depth) for depth in (self.depth, self.overview_depth))
            return calibrate(next(stains), next(stains), tissue, pixel_size_um=self.pixel_size_um)

        channels = lesion_channels(self.job) | witness_channels(self.job)
        return dict(zip(channels, self.job.run(signal, list(channels.values()), "Measuring backgrounds"), strict=True))

    def _without_carry_over(self, channel: Channel, depth: int) -> Stain:
        named = {each.name: each for each in self.job.channels}
        # Two stains of one thing keep a steady ratio by nature, so that is no remnant.
        carried = tuple(
            (self.stain(named[each["source"]], depth).pixels, each["fraction"])
            for each in self.job.results.carry_over_left()
            if each["target"] == channel.name
            and named[each["source"]].role != channel.role
            and named[each["source"]].marker != "APOE"
        )
        return self.stain(channel, depth)._replace(carried=carried)
