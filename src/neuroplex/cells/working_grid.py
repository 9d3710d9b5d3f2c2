"""The fixed resolution at which nuclei are found, whatever the scan's pixel size."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster, Shape

WORKING_PIXEL_UM = 0.5
PATCH_PX = 32


@dataclass(frozen=True)
class WorkingGrid:
    """An image cut into square patches, each a whole number of pixels both in the scan and at working resolution.

    Windows are counted in patches, so two that overlap hold the same working pixels where they do.
    """

    image: Raster
    measured: Raster | None
    pixel_size_um: float

    @property
    def scan_px_per_patch(self) -> int:
        return max(round(PATCH_PX * WORKING_PIXEL_UM / self.pixel_size_um), 1)

    @property
    def shape(self) -> Shape:
        """In patches."""
        return Box.whole(self.image.shape).reduced(self.scan_px_per_patch).shape

    def scan_box(self, patches: Box) -> Box:
        return Box(*(edge * self.scan_px_per_patch for edge in patches))

    def read(self, patches: Box) -> Array:
        """A window at working resolution, float32, NaN where not measured or outside the image."""
        window = self.scan_box(patches)
        inside = window.clipped(Box.whole(self.image.shape))
        pixels = np.empty(window.shape, np.float32) if inside == window else np.full(window.shape, np.nan, np.float32)
        filled = inside.within(window)
        pixels[filled.slices] = self.image[inside.slices]
        if self.image.dtype.kind == "f":
            pixels[np.isinf(pixels)] = np.nan
        if self.measured is not None and not (measured := self.measured[inside.slices]).all():
            pixels[filled.slices][measured == 0] = np.nan
        # Working pixels at the image's edge draw on what lies just beyond it, and would otherwise be lost.
        spill_px = math.ceil(self.scan_px_per_patch / PATCH_PX)
        pixels[max(filled.top - spill_px, 0) : filled.top] = pixels[filled.top]
        pixels[:, max(filled.left - spill_px, 0) : filled.left] = pixels[:, filled.left, None]
        pixels[filled.bottom : filled.bottom + spill_px] = pixels[filled.bottom - 1]
        pixels[:, filled.right : filled.right + spill_px] = pixels[:, filled.right - 1, None]

        rows, columns = patches.shape
        method = cv2.INTER_AREA if self.scan_px_per_patch >= PATCH_PX else cv2.INTER_LINEAR
        return cv2.resize(pixels, (columns * PATCH_PX, rows * PATCH_PX), interpolation=method)
