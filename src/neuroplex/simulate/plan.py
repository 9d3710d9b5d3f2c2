"""Everything that decides what a simulated section's scans hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from neuroplex.geometry import Array
from neuroplex.simulate.defects import CarryOver, Defect
from neuroplex.simulate.microscope import Microscope
from neuroplex.simulate.motion import Motion, Placement, place, usual_motion
from neuroplex.simulate.seeds import generator
from neuroplex.simulate.stains import ANTIBODIES, SAME_STAIN, Staining
from neuroplex.simulate.tissue import Tissue

Panel = tuple[tuple[str, ...], ...]

# The five cycles of the 4i and Xenium study of human cortex.
CORTEX_PANEL: Panel = (
    ("DAPI", "MAP2", "NRGN", "CNP"),
    ("DAPI", "GAD1/2", "GFAP", "IBA1"),
    ("DAPI", "CD74", "PVALB", "TMEM119", "4G8"),
    ("DAPI", "APOE", "PHF", "Aβ1-40"),
    ("DAPI", "CD31"),
)
# The sixteen markers of the study of glial states, with GFAP in all eight cycles. The order is our own.
GLIA_PANEL: Panel = tuple(
    ("DAPI", "GFAP", *markers)
    for markers in (
        ("TSPO", "MHC2"),
        ("TMEM119", "CD68"),
        ("EAAT2", "YKL-40"),
        ("ALDH1L1", "IBA1"),
        ("EAAT1", "VIM"),
        ("FTL", "GS"),
        ("HuC/D",),
        ("Aβ", "PHF1"),
    )
)


@dataclass(frozen=True)
class SectionPlan:
    """One section to simulate. Cycles count from 1."""

    id: str = "s01"
    donor: str = ""
    seed: int = 0
    panel: Panel = CORTEX_PANEL
    pathology: float = 0.0  # 0 for a control, 1 for typical Alzheimer's disease
    staining: Staining = field(default_factory=Staining)
    microscope: Microscope = field(default_factory=Microscope)
    motions: Mapping[int, Motion] = field(default_factory=dict)  # by cycle; the others move as a slide usually does
    defects: tuple[Defect, ...] = ()
    carry_over: tuple[CarryOver, ...] = ()
    arterioles: bool = False  # in the cortex and the meninges; with pathology, many have amyloid in their walls
    reactive_glia: bool = False  # glia near plaques turn reactive

    def __post_init__(self) -> None:
        if unknown := {marker for markers in self.panel for marker in markers} - {*ANTIBODIES, *SAME_STAIN}:
            raise ValueError(f"Cannot simulate {', '.join(sorted(unknown))}; choose from {', '.join(ANTIBODIES)}.")
        if not set(self.motions) <= set(self.cycles[1:]):
            raise ValueError(f"Only cycles 2 to {len(self.panel)} can move, not {sorted(self.motions)}.")
        for carried in self.carry_over:
            if not 0 < self.first_cycle(carried.source) < self.first_cycle(carried.target):
                raise ValueError(f"{carried.source} must be stained before {carried.target} to carry over into it.")

    @property
    def cycles(self) -> range:
        return range(1, len(self.panel) + 1)

    def first_cycle(self, marker: str) -> int:
        """0 if the marker is not in the panel."""
        return next((cycle for cycle in self.cycles if marker in self.panel[cycle - 1]), 0)

    @property
    def tissue(self) -> Tissue:
        width_um, height_um = (self.microscope.nominal_corners_um[-1] + self.microscope.tile_um).tolist()
        return Tissue(self.seed, width_um, height_um, self.pathology, self.arterioles, self.reactive_glia)

    def motion(self, cycle: int) -> Motion:
        return Motion() if cycle == 1 else self.motions.get(cycle, usual_motion(self.seed, cycle))

    def placement(self, cycle: int) -> Placement:
        return place(self.tissue, self.motion(cycle), cycle)

    def tile_corners_um(self, cycle: int) -> Array:
        """The true outer corner of each tile in that cycle's slide frame, in the file's order."""
        return self.microscope.true_corners_um(generator(self.seed, "stage", cycle))

    def tissue_um(self, cycle: int, tile: int, pixels_xy: Array) -> Array:
        """The places in the tissue frame that pixels of a raw tile show. Tiles count from 0."""
        slide_um = self.tile_corners_um(cycle)[tile] + self.microscope.seen_um(pixels_xy)
        return self.placement(cycle).tissue_from_slide(slide_um)
