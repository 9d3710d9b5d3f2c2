"""Type a section's cells by their markers, with no labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from neuroplex.cells.cell_types import Typing, type_cells
from neuroplex.cells.evidence import Stain, gather_evidence
from neuroplex.geometry import px_from_um
from neuroplex.io.zarr_array import Plane
from neuroplex.markers import CELL_TYPES, known_marker
from neuroplex.pipeline.stage import SectionJob
from neuroplex.study import Channel

# Fine enough for the thinnest rim of cytoplasm, and coarse enough to average noise.
_PIXEL_UM = 0.5


def type_markers(channels: Sequence[Channel]) -> list[Channel]:
    """The channels that show cell types. One that other cells carry too serves only a type that has no better."""

    def is_specific(channel: Channel) -> bool:
        known = known_marker(channel.marker)
        return known is None or known.specific or known.role != channel.role

    served = {channel.role for channel in channels if is_specific(channel)}
    return [each for each in channels if each.role in CELL_TYPES and (is_specific(each) or each.role not in served)]


def type_by_markers(job: SectionJob, cells: pd.DataFrame) -> Typing:
    """Markers are named in the result as the user spelt them."""
    image, scanned = job.results.image(), job.scanned_channels
    channels = [channel for channel in scanned if channel.role == "nuclear"][:1] + type_markers(scanned)
    depth = image.level_near(_PIXEL_UM)
    planes = {channel.name: Plane(image.levels[depth], index) for index, channel in enumerate(job.channels)}
    masks = {cycle: job.results.measured(cycle).levels[depth] for cycle in job.scans}
    carry_over = job.results.carry_over_left()
    spelling = {channel.marker: channel.name for channel in reversed(channels)}
    marker_of = {channel.name: channel.marker for channel in job.channels}

    def stain(channel: Channel) -> Stain:
        carried = tuple(
            (planes[each["source"]], each["fraction"])
            for each in carry_over
            if each["target"] == channel.name and marker_of[each["source"]] != channel.marker
        )
        return Stain(planes[channel.name], channel.role, spelling[channel.marker], masks[channel.cycle], carried)

    stains = [stain(channel) for channel in channels]
    evidence = gather_evidence(
        stains,
        job.results.nuclei(),
        cells["label"].fillna(0).to_numpy(np.int64),
        px_from_um(cells[["x_um", "y_um"]].to_numpy(float), image.pixel_size_um),
        pixel_size_um=image.pixel_size_um,
        reduction=2**depth,
        run=job.run,
    )
    return type_cells(evidence, stains)
