"""A label image that another program made: 0 for background, and one number for each object."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from neuroplex.errors import InputError
from neuroplex.geometry import Array, Box, Raster, Shape
from neuroplex.io.conventions import damaged
from neuroplex.io.scans import open_scan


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
