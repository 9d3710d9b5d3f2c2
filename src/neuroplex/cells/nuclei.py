"""Find the nuclei of a section, a tile at a time."""

from functools import partial
from typing import Protocol

import numpy as np

from neuroplex.cells.contrast import Levels, compress, survey_levels
from neuroplex.cells.flow import enlarge, separate
from neuroplex.cells.network import predict
from neuroplex.cells.runs import Runs
from neuroplex.cells.working_grid import PATCH_PX, WorkingGrid
from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.tasks import TaskMap, in_turn

# Tiles are fixed on the tissue, apart from the blocks that are written, so that block size cannot change a result.
_TILE_PATCHES = 24
_MARGIN_PATCHES = 1


class LabelSink(Protocol):
    """A uint32 image that takes whole blocks and is 0 wherever none was given. A NumPy array of zeros is one."""

    def __setitem__(self, index: tuple[slice, slice], block: Array, /) -> None: ...


def find_nuclei(
    image: Raster,
    labels: LabelSink,
    *,
    pixel_size_um: float,
    measured: Raster | None = None,
    run: TaskMap = in_turn,
    block_px: int = 1024,
) -> int:
    """Label the nuclei of a 2-D nuclear stain from 1 to n, and return n.

    Each block of `blocks(image.shape, block_px)` that holds a nucleus is assigned to `labels` once, and no other is.
    Pixels where `measured` is 0 belong to no nucleus. The result depends on neither `block_px` nor `run`.
    """
    if len(image.shape) != 2:
        raise ValueError(f"the nuclear stain must have axes (y, x), but its shape is {image.shape}")
    if measured is not None and tuple(measured.shape) != tuple(image.shape):
        raise ValueError(f"the mask must have the image's shape {image.shape}, not {measured.shape}")
    if not 0 < pixel_size_um < np.inf:
        raise ValueError(f"the pixel size must be positive, not {pixel_size_um}")

    grid = WorkingGrid(image, measured, pixel_size_um)
    levels = survey_levels(grid, run)
    tiles = [tile for tile in blocks(grid.shape, _TILE_PATCHES) if levels.occupied[tile.slices].any()]
    found = run(partial(_find_in_tile, grid, levels), tiles, "Finding nuclei")

    count = 0
    parts_of_block: dict[Box, list[Runs]] = {}
    for nuclei in found:
        if nuclei.label.size:
            nuclei.label[:] += count
            count = int(nuclei.label.max())
            for box in _blocks_under(nuclei, image.shape, block_px):
                parts_of_block.setdefault(box, []).append(nuclei)
    run(partial(_write_block, labels), list(parts_of_block.items()), "Writing nuclei")
    return count


def label_nuclei(image: Array, *, pixel_size_um: float, measured: Array | None = None, run: TaskMap = in_turn) -> Array:
    """The uint32 label image of the nuclei in a NumPy array."""
    labels = np.zeros(image.shape, np.uint32)
    find_nuclei(image, labels, pixel_size_um=pixel_size_um, measured=measured, run=run)
    return labels


def _find_in_tile(grid: WorkingGrid, levels: Levels, tile: Box) -> Runs:
    """The nuclei whose middle is in `tile`, whole, in the scan's pixels and numbered from 1."""
    patches = tile.grown(_MARGIN_PATCHES)
    pixels = grid.read(patches)
    prediction = predict(compress(levels.relative(pixels, patches)))
    prediction.inside[np.isnan(pixels)] = -1e3
    working_labels, rest_xy = separate(prediction)
    levels.drop_false_edges(working_labels, pixels)
    window = grid.scan_box(patches)
    nuclei = enlarge(working_labels, prediction, window.shape)

    core = tile.within(patches)
    x, y = (rest_xy.T + 0.5) / PATCH_PX
    owned = (y >= core.top) & (y < core.bottom) & (x >= core.left) & (x < core.right)
    nuclei = nuclei.taken(owned[nuclei.label]).moved(window.top, window.left).within(Box.whole(grid.image.shape))
    return nuclei._replace(label=np.unique(nuclei.label, return_inverse=True)[1].astype(np.uint32) + 1)


def _blocks_under(nuclei: Runs, shape: tuple[int, ...], block_px: int) -> list[Box]:
    right = int((nuclei.column + nuclei.length).max())
    under = Box(int(nuclei.row.min()), int(nuclei.column.min()), int(nuclei.row.max()) + 1, right).reduced(block_px)
    return [
        Box(0, 0, block_px, block_px).moved(row * block_px, column * block_px).clipped(Box.whole(shape))
        for row in range(under.top, under.bottom)
        for column in range(under.left, under.right)
    ]


def _write_block(labels: LabelSink, block: tuple[Box, list[Runs]]) -> None:
    box, parts = block
    nuclei = Runs.joined([part.within(box) for part in parts])
    if nuclei.label.size:
        labels[box.slices] = nuclei.painted(box.shape)
