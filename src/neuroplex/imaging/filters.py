"""Small image operations that several imaging steps share."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster, Shape, grid_points

# In multiples of the usual energy of an image, which is mostly noise.
STANDING_OUT = 3.0
FULL_WEIGHT = 5.0


def reduce(image: Array, factor: int) -> Array:
    """Average whole squares of `factor` pixels, as float32. A remainder at the far edges is dropped."""
    height, width = max(image.shape[0] // factor, 1), max(image.shape[1] // factor, 1)
    image = image[: height * factor, : width * factor].astype(np.float32, copy=False)
    while factor % 2 == 0 and factor > 2 and min(image.shape) >= factor:  # OpenCV halves several times faster
        factor //= 2
        image = cv2.resize(image, (width * factor, height * factor), interpolation=cv2.INTER_AREA)
    return image if factor == 1 else cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def blur(image: Array, sigma_px: float) -> Array:
    side = 2 * int(np.ceil(2.5 * sigma_px)) + 1
    return cv2.GaussianBlur(image, (side, side), sigma_px)


def band_pass(image: Array, sigma_px: float, width_px: int) -> Array:
    """Keep detail between the noise (under `sigma_px`) and the background (over `width_px`)."""
    return cv2.subtract(blur(image, sigma_px), cv2.blur(image, (width_px, width_px)))


def square_root(image: Array) -> Array:
    """Evens out shot noise, and keeps one bright speck from outweighing the tissue. Not-a-number becomes 0."""
    root: Array = np.fmax(image, 0, dtype=np.float32)
    return cv2.sqrt(root.reshape(-1, root.shape[-1])).reshape(root.shape)


def even_contrast(image: Array) -> tuple[Array, Array]:
    """Fine detail with its variance capped at 1, so that faint and bright tissue count alike.

    Also returns where the detail stands out from the rest of the image.
    """
    detail = band_pass(square_root(image), 0.7, 7)
    energy = cv2.blur(detail * detail, (9, 9))
    floor = float(np.median(energy[::4, ::4])) + 1e-4 * float(energy.mean()) + 1e-12
    even: Array = detail / np.sqrt(np.maximum(energy, 0) + FULL_WEIGHT * floor)
    return even, energy > STANDING_OUT * floor


def shifted(image: Array, x: float, y: float, shape: tuple[int, ...]) -> Array:
    """The window whose first pixel lies at (x, y), as `cv2.remap` with a cubic kernel gives it, but faster."""
    left, top = (
        int(np.clip(round(at), 0, room))
        for at, room in ((x, image.shape[1] - shape[1]), (y, image.shape[0] - shape[0]))
    )
    away = np.abs(np.arange(-2, 3) - np.array([[x - left], [y - top]]))
    near, far = (1.25 * away - 2.25) * away**2 + 1, -0.75 * (away - 1) * (away - 2) ** 2
    across, down = np.select([away <= 1, away < 2], [near, far]).astype(np.float32)
    moved = cv2.sepFilter2D(image, -1, across, down, borderType=cv2.BORDER_REPLICATE)
    return moved[top : top + shape[0], left : left + shape[1]]


def read_padded(raster: Raster, leading: tuple[int, ...], box: Box) -> Array:
    """A window that may reach past the raster's edges, whose values then repeat."""
    inside = box.clipped(Box.whole(raster.shape))
    pixels = raster[(*leading, *inside.slices)]
    if inside == box:
        return pixels
    rows, columns = (
        (inside.top - box.top, box.bottom - inside.bottom),
        (inside.left - box.left, box.right - inside.right),
    )
    return np.pad(pixels, (rows, columns), mode="edge")


def read_enlarged(small: Array, factor: int, box: Box) -> Array:
    """A window of the image in which each pixel of `small` is a square of `factor`. Past the edges, values repeat."""
    rows = np.clip(np.arange(box.top, box.bottom) // factor, 0, small.shape[0] - 1)
    columns = np.clip(np.arange(box.left, box.right) // factor, 0, small.shape[1] - 1)
    return small.take(rows, axis=0).take(columns, axis=1)


@dataclass(frozen=True)
class Enlarged:
    """A smooth image that is stored at nodes `step_px` apart and interpolated for each window that is read."""

    nodes: Array
    step_px: int  # even

    @staticmethod
    def node_points(shape: Shape, step_px: int) -> Array:
        """Where the nodes of an image lie: on pixel corners, which is where `cv2.resize` expects them."""
        y, x = (np.arange(-(-side // step_px) + 1) * step_px - 0.5 for side in shape)
        return grid_points(x, y)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((side - 1) * self.step_px for side in self.nodes.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        (top, bottom, _), (left, right, _) = (part.indices(side) for part, side in zip(index, self.shape, strict=True))
        box, step = Box(top, left, bottom, right), self.step_px
        cells = box.reduced(step)
        nodes = self.nodes[cells.top : cells.bottom + 1, cells.left : cells.right + 1].astype(np.float32)
        large = cv2.resize(nodes, None, fx=step, fy=step, interpolation=cv2.INTER_LINEAR)
        return large[box.moved(step // 2 - cells.top * step, step // 2 - cells.left * step).slices]
