"""Label images of a bundle's nuclei and cells, read by window, in which each pixel holds its cell's label."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from skimage.draw import polygon

from neuroplex.geometry import Array, Box, Shape, blocks
from neuroplex.io.xenium.bundle import reading

_WINDOW_PX = 1024


@dataclass(frozen=True)
class StoredMask:
    """A mask of `cells.zarr.zip`, whose values are the vendor's own."""

    path: Path
    array: Any
    archive: zipfile.ZipFile | None  # None where it was unpacked
    label_of_value: Array

    @property
    def shape(self) -> Shape:
        return self.array.shape[0], self.array.shape[1]

    def windows(self) -> list[Box]:
        """Windows that hold every object. They are the chunks, so that each is unpacked once."""
        down, across = self.array.chunks
        corners = [(top, left) for top in range(0, self.shape[0], down) for left in range(0, self.shape[1], across)]
        return [Box(0, 0, down, across).moved(*corner).clipped(Box.whole(self.shape)) for corner in corners]

    def read(self, box: Box) -> Array:
        with reading(self.path):
            chunk = self._chunk(box)
            return np.asarray(self.array[box.slices]) if chunk is None else chunk

    def _chunk(self, box: Box) -> Array | None:
        """A window that is one of the vendor's chunks, which zarr-python would take twice as long over."""
        layout, (down, across) = self.array.metadata, self.array.chunks
        usual = layout.zarr_format == 2 and layout.order == "C" and not layout.filters
        if not (self.archive and usual and getattr(layout.compressor, "codec_id", None) == "blosc"):
            return None
        key = f"{self.array.path}/{layout.encode_chunk_key((box.top // down, box.left // across))}"
        if box.top % down or box.left % across or box.shape != (down, across) or key not in self.archive.NameToInfo:
            return None
        unpacked = imagecodecs.blosc_decode(self.archive.read(key), numthreads=1)
        return np.frombuffer(unpacked, self.array.dtype).reshape(down, across)

    def labels(self, values: Array) -> Array:
        """0 for a value that belongs to no cell."""
        return np.where(values < len(self.label_of_value), self.label_of_value.take(values, mode="clip"), 0)


class PolygonMask:
    """A mask that is drawn from outlines, each (n, 2) in pixels."""

    def __init__(self, outlines_xy: list[Array], labels: Array) -> None:
        self._outlines_xy, self._labels = outlines_xy, labels
        self._boxes = np.array([Box.around(outline) for outline in outlines_xy], int).reshape(-1, 4)
        self.shape: Shape = int(self._boxes[:, 2].max(initial=1)), int(self._boxes[:, 3].max(initial=1))

    def windows(self) -> list[Box]:
        return [box for box in blocks(self.shape, _WINDOW_PX) if len(self._near(box))]

    def read(self, box: Box) -> Array:
        window = np.zeros(box.shape, np.uint32)
        for index in self._near(box):
            x, y = self._outlines_xy[index].T
            window[polygon(y - box.top, x - box.left, box.shape)] = self._labels[index]
        return window

    def labels(self, values: Array) -> Array:
        return values

    def _near(self, box: Box) -> Array:
        top, left, bottom, right = self._boxes.T
        return np.flatnonzero((top < box.bottom) & (bottom > box.top) & (left < box.right) & (right > box.left))


Mask = StoredMask | PolygonMask
