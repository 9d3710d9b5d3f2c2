"""A scan as the imaging steps want it: one plane for each tile and channel, cheap to read by window."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.imaging import focus
from neuroplex.io.scan import Scan
from neuroplex.io.windows import map_window
from neuroplex.tasks import TaskMap

DECODE_BLOCK_PX = 2048
LARGEST_WHOLE_TILE_PX = 4096
LARGEST_KEPT_PLANE_PIXELS = 2400**2
KEPT_PLANES = 64


@dataclass(frozen=True)
class ScanTiles:
    """A (tile, channel, y, x) raster, read from the scan's own files or from a scratch copy."""

    scan: Scan
    scratch: Path | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        header = self.scan.header
        return (header.n_tiles, header.n_channels, *header.tile_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.scan.header.dtype.newbyteorder("=")

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        tile, channel, *window = index
        rows, columns = window or (slice(None), slice(None))
        if self.shape[2] * self.shape[3] <= LARGEST_KEPT_PLANE_PIXELS:
            return _kept_plane(self, tile, channel)[rows, columns]
        y, x = range(*rows.indices(self.shape[2])), range(*columns.indices(self.shape[3]))
        return self.read(tile, channel, Box(y.start, x.start, y.stop, x.stop))[:: y.step, :: x.step]

    def read(self, tile: int, channel: int, box: Box) -> Array:
        if self.scratch is None:
            return np.asarray(self.scan.read(tile, channel, box)[0])
        strides = (self.shape[3] * self.dtype.itemsize, self.dtype.itemsize)
        return map_window(self.scratch, self.offset_bytes(tile, channel, 0, 0), self.dtype, strides, box)

    def offset_bytes(self, tile: int, channel: int, y: int, x: int) -> int:
        return int(np.ravel_multi_index((tile, channel, y, x), self.shape)) * self.dtype.itemsize


@lru_cache(KEPT_PLANES)
def _kept_plane(tiles: ScanTiles, tile: int, channel: int) -> Array:
    """Neighbouring windows share a tile's pages, and mapping those again costs as much as reading them."""
    return tiles.read(tile, channel, Box.whole(tiles.shape))


def release_tiles() -> None:
    """Unmap every file, before scratch is deleted or written again."""
    _kept_plane.cache_clear()


def flat_tiles(scan: Scan, scratch: Path, *, focus_channel: int, run: TaskMap) -> tuple[Raster, list[int]]:
    """The scan's tiles, and those whose z-stack misses the focus. Costly tiles are made once, into `scratch`."""
    header = scan.header
    if header.mapped and header.n_planes == 1:
        return ScanTiles(scan), []
    tiles = ScanTiles(scan, scratch)
    whole = Box.whole(tiles.shape)
    boxes = [whole] if max(whole.shape) <= LARGEST_WHOLE_TILE_PX else blocks(tiles.shape, DECODE_BLOCK_PX)
    scratch.parent.mkdir(exist_ok=True)
    scratch.touch()

    def make(task: tuple[int, Box]) -> Array:
        tile, box = task
        window = box.grown(focus.MARGIN_PX if header.n_planes > 1 else 0).clipped(whole)
        # Written, not mapped: a full disk must raise an error rather than kill the process.
        with scratch.open("r+b") as file:
            for channel in range(header.n_channels):
                fused = focus.fuse_planes(scan.read(tile, channel, window))
                pixels = np.ascontiguousarray(fused.image[box.within(window).slices], tiles.dtype)
                for row, run_of_pixels in enumerate([pixels] if box.shape[1] == whole.right else pixels):
                    file.seek(tiles.offset_bytes(tile, channel, box.top + row, box.left))
                    file.write(run_of_pixels.data)
                if channel == focus_channel:
                    sharp_detail = fused.sharp_detail
        return sharp_detail

    tasks = [(tile, box) for tile in range(header.n_tiles) for box in boxes]
    made = run(make, tasks, "Focusing" if header.n_planes > 1 else "Decoding")
    by_tile = [np.sum(made[start : start + len(boxes)], axis=0) for start in range(0, len(made), len(boxes))]
    return tiles, [tile for tile, sharp_detail in enumerate(by_tile) if focus.misses_focus(sharp_detail)]
