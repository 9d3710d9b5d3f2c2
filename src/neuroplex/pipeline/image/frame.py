"""Choose the window of the first cycle's mosaic that becomes the section's image."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neuroplex.errors import InputError
from neuroplex.geometry import Array, Box, Shape
from neuroplex.imaging.filters import read_enlarged
from neuroplex.imaging.islands import find_islands
from neuroplex.io.conventions import counted
from neuroplex.pipeline.image.cycles import StitchedCycle
from neuroplex.pipeline.stage import SectionJob
from neuroplex.results import TRANSFORMS

ISLAND_PIXEL_UM = 5.0
# Keeping an earlier origin may cut this share of a tile off the top or left, and no more.
MAX_CUT_SHARE = 0.1


@dataclass(frozen=True)
class Frame:
    reference: StitchedCycle  # with its tiles moved, so that its mosaic's pixels are the image's
    shape: Shape
    warnings: list[str]
    island: tuple[Array, int, Box] | None = None  # a mask, how much smaller it is, and the image's place under it

    def inside(self, box: Box) -> Array | bool:
        """Which pixels of a window belong to this section rather than to its neighbours on the slide."""
        if self.island is None:
            return True
        mask, factor, place = self.island
        return read_enlarged(mask, factor, box.moved(place.top, place.left))


def choose_frame(job: SectionJob, reference: StitchedCycle) -> Frame:
    mosaic = reference.mosaic
    window, mask, warnings = Box.whole(mosaic.layout.shape), None, []
    factor = max(1, round(ISLAND_PIXEL_UM / mosaic.pixel_size_um))
    if job.section.island is not None:
        mask = _island(job, reference, factor)
        window = Box(*(factor * edge for edge in Box.holding(mask)))
    if (earlier := _earlier_origin(job, reference)) is not None:
        left, top = earlier
        if max(left - window.left, top - window.top) <= MAX_CUT_SHARE * min(mosaic.layout.tile_shape):
            window = window._replace(top=top, left=left)
        else:
            warnings.append(
                f"The scan has grown, so the image's origin moved: add {left - window.left} px to x and "
                f"{top - window.top} px to y in anything that was drawn on the earlier image."
            )
    moved = replace(mosaic, layout=mosaic.layout.moved(-np.array([window.left, window.top])))
    island = None if mask is None else (mask, factor, window)
    return Frame(replace(reference, mosaic=moved), window.shape, warnings, island)


def _island(job: SectionJob, reference: StitchedCycle, factor: int) -> Array:
    nuclear = next((channel.index_in_scan for channel in reference.channels if channel.role == "nuclear"), 0)
    overview = reference.mosaic.overview(nuclear, factor=factor, run=job.run)
    pixel_size_um = factor * reference.mosaic.pixel_size_um
    islands = find_islands(overview.channels[0], overview.covered, pixel_size_um=pixel_size_um)
    mask: Array = islands == job.section.island
    if not mask.any():
        raise InputError(
            f"Section {job.section.id} names island {job.section.island}, but {reference.header.path} shows "
            f"{counted(int(islands.max()), 'piece')} of tissue. They count from 1, in reading order."
        )
    return mask


def _earlier_origin(job: SectionJob, reference: StitchedCycle) -> tuple[int, int] | None:
    """Where the origin of the image that is being replaced lies in this mosaic, so that drawings keep their place."""
    if not (job.results.folder / TRANSFORMS).exists():
        return None
    stored = job.results.transforms()
    if (stored["reference_cycle"], stored["island"]) != (reference.number, job.section.island):
        return None
    layout, old_layout = reference.mosaic.layout, job.results.tile_layout(reference.number)
    old: dict[str, Any] = job.results.cycle_transforms(reference.number)
    old_tiles = {tuple(position): tile for tile, position in enumerate(old["stage_positions_xy"])}
    shifts = [
        layout.origins_xy[tile] - old_layout.origins_xy[old_tiles[position]]
        for tile, position in enumerate(map(tuple, reference.header.positions_xy.tolist()))
        if position in old_tiles
    ]
    # Tiles that disagree belong to another scan that was merely taken at the same stage positions.
    slack_px = MAX_CUT_SHARE * min(layout.tile_shape)
    if not shifts or old_layout.tile_shape != layout.tile_shape or np.ptp(shifts, axis=0).max() > 2 * slack_px:
        return None
    x, y = np.rint(np.median(shifts, axis=0)).astype(int).tolist()
    return x, y
