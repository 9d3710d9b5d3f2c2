"""A label image that another program made: 0 for background, and one number for each object."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from neuroplex.errors import InputError
from neuroplex.geometry import Array, Box, Raster, Shape
from neuroplex.io.conventions import damaged
from neuroplex.io.scans import open_scan

# Far more than any nucleus, or than a clump that a segmenter failed to part.
_MAX_SPAN_UM = 200.0


class Extents(NamedTuple):
    """How far each number reaches in one window."""

    labels: Array
    first_yx: Array
    last_yx: Array
    n_pieces: int  # of all numbers together

    @classmethod
    def of(cls, window: Array, box: Box) -> "Extents":
        filled = window > 0
        # Only the ends of a row's runs can be extremes.
        ends = filled.copy()
        ends[:, 1:-1] &= (window[:, 1:-1] != window[:, :-2]) | (window[:, 1:-1] != window[:, 2:])
        points_yx = np.argwhere(ends) + np.array([side.start for side in box.slices])
        n_pieces = cv2.connectedComponents(filled.view(np.uint8))[0] - 1
        return cls(*_by_label(window[ends], points_yx, points_yx), n_pieces)


def _by_label(labels: Array, first_yx: Array, last_yx: Array) -> tuple[Array, Array, Array]:
    order = np.argsort(labels)
    distinct, starts = np.unique(labels[order], return_index=True)
    return distinct, np.minimum.reduceat(first_yx[order], starts), np.maximum.reduceat(last_yx[order], starts)


@dataclass(frozen=True)
class LabelImage:
    path: Path
    shape: Shape
    _window: Any

    def read(self, box: Box) -> Array:
        values: Array = self._window(box)
        with np.errstate(invalid="ignore"):
            labels = values.astype(np.uint32)
        if not np.array_equal(labels, values):
            raise InputError(f"{self.path} holds values that are not whole numbers from 0. Save it as a label image.")
        return labels

    def check_nuclei(self, windows: Sequence[Extents], pixel_size_um: float) -> None:
        """Raises `InputError` where one number stands for many nuclei, as in a mask or in 8-bit labels that wrapped."""
        labels, first_yx, last_yx = _by_label(*map(np.concatenate, zip(*(each[:3] for each in windows), strict=True)))
        spans_um = (last_yx - first_yx + 1).max(axis=1) * pixel_size_um
        if len(labels) == 1 and any(each.n_pieces > 1 for each in windows):
            cause = f"is a mask: all its objects have the number {labels[0]}, and would be one cell"
        elif (spans_um > _MAX_SPAN_UM).any():
            cause = f"has the number {labels[spans_um.argmax()]} over {spans_um.max():.0f} µm, which is no one nucleus"
        else:
            return
        raise InputError(
            f"{self.path} {cause}. Save a 16- or 32-bit label image with 0 for background and a number of its own for "
            "each nucleus, or remove `nuclei` to have them found."
        )


def open_label_image(path: Path) -> LabelImage:
    """Open a PNG, or any format that a scan may have."""
    if path.suffix.casefold() == ".png":
        pixels: Raster | None = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise damaged(path, "it is no PNG image")
        n_planes, shape, window = int(np.prod(pixels.shape[2:])), pixels.shape, lambda box: pixels[box.slices]
    else:
        scan = open_scan(path)
        n_planes = scan.header.n_tiles * scan.header.n_channels * scan.header.n_planes
        shape, window = scan.header.tile_shape, lambda box: scan.read(0, 0, box)[0]
    if n_planes != 1:
        raise InputError(f"{path} has {n_planes} planes or colours. Save the labels as one plane of whole numbers.")
    return LabelImage(path, (shape[0], shape[1]), window)
