"""Which tiles overlap, and which of their pixels show the same tissue."""

from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array, Box, Raster, Shape
from neuroplex.imaging.filters import read_padded, reduce
from neuroplex.imaging.matching import PATCH_MARGIN_PX, match_patches, richest_spots, richness, score_shifts

COARSE_SIDE_PX = 300
# How far a stage may miss, as a share of the tile's side.
STAGE_ERROR_SHARE = 0.08
MIN_STAGE_ERROR_PX = 24
MIN_SCORE = 5.0
PATCH_PX = 48
PATCHES_A_SEAM = 12
TILE_RIM_PX = 3


class Ties(NamedTuple):
    """Points that two tiles both show, in the pixels of each."""

    first_xy: Array
    second_xy: Array
    variance_px2: Array


def shared_window(tile_shape: Shape, step_xy: Array) -> tuple[Box, Box]:
    """What two tiles have in common, in the pixels of each, when the second lies `step_xy` from the first."""
    x, y = np.rint(step_xy).astype(int).tolist()
    tile = Box.whole(tile_shape)
    common = tile.clipped(tile.moved(y, x))
    return common, common.moved(-y, -x)


def overlapping_pairs(origins_xy: Array, tile_shape: Shape) -> list[tuple[int, int]]:
    """Tiles that meet along a good part of a side. Corners add little but work."""
    size = np.array(tile_shape[::-1])
    pairs = []
    for tile, origin in enumerate(origins_xy):
        shares = 1 - np.abs(origins_xy[tile + 1 :] - origin) / size
        meets = (shares.min(axis=1) > 0) & (shares.max(axis=1) > 0.4)
        pairs += [(tile, tile + 1 + later) for later in np.flatnonzero(meets).tolist()]
    return pairs


def tie_tiles(tiles: Raster, pair: tuple[int, int], step_xy: Array, *, channel: int) -> Ties | None:
    """Match two tiles that lie about `step_xy` apart. None where their overlap gives no evidence."""
    shape = tiles.shape[-2], tiles.shape[-1]
    factor = max(1, round(min(shape) / COARSE_SIDE_PX))
    slack = max(MIN_STAGE_ERROR_PX, round(STAGE_ERROR_SHARE * max(shape)))
    boxes = [box.grown(slack).clipped(Box.whole(shape)) for box in shared_window(shape, step_xy)]
    strips = [reduce(tiles[tile, channel, *box.slices], factor) for tile, box in zip(pair, boxes, strict=True)]
    shifts = score_shifts(*strips, factor=1)
    corners = np.array([boxes[0].left - boxes[1].left, boxes[0].top - boxes[1].top])
    miss_x, miss_y = shifts.x * factor + corners[0] - step_xy[0], shifts.y * factor + corners[1] - step_xy[1]
    shift, score = shifts.best((np.abs(miss_y) <= slack)[:, None] & (np.abs(miss_x) <= slack))
    if score < MIN_SCORE:
        return None
    step = (shift * factor + corners).astype(int)

    room = shared_window(shape, step)[0].grown(-TILE_RIM_PX)
    if min(room.shape) < 4:
        return None
    patches = _richest_patches(strips[0], boxes[0], room, factor)
    reach = 3 + 2 * factor  # the coarse step's error, and lens distortion along the seam
    fixed = [read_padded(tiles, (pair[0], channel), box.grown(PATCH_MARGIN_PX)) for box in patches]
    moving = [
        read_padded(tiles, (pair[1], channel), box.moved(-step[1], -step[0]).grown(PATCH_MARGIN_PX + reach))
        for box in patches
    ]
    matches = match_patches(np.array(fixed), np.array(moving), reach_px=reach)
    if not matches.found.any():
        return None
    middles = np.array([[box.left + box.right - 1, box.top + box.bottom - 1] for box in patches]) / 2
    first = middles + matches.centre_xy
    return Ties(*(part[matches.found] for part in (first, first - step + matches.shift_xy, matches.variance_px2)))


def _richest_patches(strip: Array, strip_box: Box, room: Box, factor: int) -> list[Box]:
    """Equal patches inside `room`, spread along it, each on the best detail of its stretch."""
    size = np.minimum(PATCH_PX, room.shape[::-1])
    window = room.clipped(strip_box).within(strip_box).reduced(factor).clipped(Box.whole(strip.shape))
    detail = richness(strip, PATCH_PX // 2 // factor)[window.slices]
    stretch = max(max(detail.shape) // PATCHES_A_SEAM + 1, PATCH_PX // 2 // factor)
    spots, _ = richest_spots(
        detail, (stretch, detail.shape[1]) if np.argmax(detail.shape) == 0 else (len(detail), stretch)
    )
    middles = (spots + np.array([window.left, window.top]) + 0.5) * factor + (strip_box.left, strip_box.top)
    corners = np.clip(middles - size / 2, (room.left, room.top), np.array([room.right, room.bottom]) - size).astype(int)
    return [Box(y, x, y + int(size[1]), x + int(size[0])) for x, y in np.unique(corners, axis=0).tolist()]
