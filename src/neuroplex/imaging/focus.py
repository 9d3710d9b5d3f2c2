"""Extended depth of focus: one image from a z-stack, taking each place from the plane where it is sharpest."""

from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array
from neuroplex.imaging.filters import blur

CELL_PX = 8
# Wide enough that a sharp spot outvotes the halo that it casts in the other planes.
WINDOW_CELLS = 2.0
MARGIN_PX = 64  # how far a pixel's result depends on its surroundings


class Fused(NamedTuple):
    image: Array
    sharp_detail: Array  # for each plane, how much of the detail is sharpest there


def fuse_planes(stack: Array) -> Fused:
    """Fuse (z, y, x) into (y, x) of the same type.

    Each pixel is one plane's value, or a mean of two where the choice changes, so intensities stay measurable; a
    maximum projection would add noise and haze to them.
    """
    if len(stack) == 1:
        return Fused(stack[0], np.ones(1))
    sharpness = np.array([_sharpness(plane) for plane in stack])
    best = sharpness.argmax(axis=0)
    height, width = stack.shape[1:]
    fused = np.zeros((height, width), np.float32)
    for z in np.unique(best):
        weight = cv2.resize((best == z).astype(np.float32), None, fx=CELL_PX, fy=CELL_PX)[:height, :width]
        cv2.accumulateProduct(stack[z].astype(np.float32), weight, fused)
    detail = np.bincount(best.ravel(), np.nan_to_num(np.ptp(sharpness, axis=0)).ravel(), len(stack))
    return Fused((fused if stack.dtype.kind == "f" else np.rint(fused, out=fused)).astype(stack.dtype), detail)


def misses_focus(sharp_detail: Array) -> bool:
    """Whether nearly all detail is sharpest in the first or last of several planes, so that the focus lies beyond."""
    return len(sharp_detail) > 2 and bool(sharp_detail[[0, -1]].max() > 0.9 * sharp_detail.sum())


def _sharpness(plane: Array) -> Array:
    """Energy of the Laplacian, for each cell. It is taken at half size, where defocus outweighs the noise."""
    if plane.dtype not in (np.uint8, np.uint16):
        plane = plane.astype(np.float32)
    below, beside = (-side % CELL_PX for side in plane.shape)
    if below or beside:
        plane = cv2.copyMakeBorder(plane, 0, below, 0, beside, cv2.BORDER_REFLECT)
    half = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(np.float32)
    energy = np.square(cv2.Laplacian(half, -1, ksize=3))
    for _ in range(2):
        energy = cv2.resize(energy, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return blur(energy, WINDOW_CELLS)
