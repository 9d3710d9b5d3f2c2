"""Bring a nuclear stain to a standard brightness, so that neither exposure nor uneven staining matters."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from scipy.ndimage import find_objects

from neuroplex.cells.working_grid import PATCH_PX, WorkingGrid
from neuroplex.geometry import Array, Box, blocks
from neuroplex.tasks import TaskMap

_SURVEY_BLOCK_PATCHES = 32
# Extremes are taken of averages this wide, so that a hot pixel does not set them.
_AVERAGE_PX = 4
_BACKGROUND_REACH_PATCHES = 2
_PEAK_REACH_PATCHES = 3
_SURROUNDINGS_PX = 6
# Around the section's typical value: a stretch with no nuclei is not amplified, nor do specks dim their neighbours.
_CONTRAST_LIMITS = (0.3, 2.0)
# In units of the noise. Noise alone makes a patch's averages span about 1.5.
_FAINTEST_STRUCTURE = 3.0
_LEAST_CONTRAST = 8.0


@dataclass(frozen=True)
class Levels:
    """For each patch: the stain's background, how far nuclei rise above it, and whether it holds more than noise."""

    background: Array
    contrast: Array
    occupied: Array
    noise: float = 0.0

    def relative(self, pixels: Array, patches: Box) -> Array:
        """A window of the working grid as about 1 on bright nuclei, and 0 on background and where not measured."""
        relative: Array = (pixels - _enlarged(self.background, patches)) / _enlarged(self.contrast, patches)
        cv2.patchNaNs(relative, 0)
        return relative

    def drop_false_edges(self, labels: Array, pixels: Array) -> None:
        """Erase objects beside unmeasured pixels that are no brighter than the measured ones around them.

        The network sees unmeasured pixels as dark, so that even a corner of bare glass can pass for a cut nucleus.
        """
        unmeasured = np.isnan(pixels)
        if not unmeasured.any():
            return
        cut = np.unique(labels[cv2.dilate(unmeasured.view(np.uint8), _square(2)) > 0])
        boxes = find_objects(labels)
        for label in cut[cut > 0]:
            rows, columns = boxes[label - 1]
            near = Box(rows.start, columns.start, rows.stop, columns.stop).grown(_SURROUNDINGS_PX)
            near_labels, near_pixels = (each[near.clipped(Box.whole(labels.shape)).slices] for each in (labels, pixels))
            around = near_pixels[(near_labels == 0) & ~np.isnan(near_pixels)]
            own = near_labels == label
            if around.size and near_pixels[own].mean() - np.median(around) < _FAINTEST_STRUCTURE * self.noise:
                near_labels[own] = 0


def compress(relative: Array) -> Array:
    """Lift pale nuclei towards bright ones: this is what the network sees."""
    relative = np.clip(relative, -0.5, 8)
    compressed: Array = 4 * relative / np.sqrt(1 + 8 * np.abs(relative))
    return compressed


def survey_levels(grid: WorkingGrid, run: TaskMap) -> Levels:
    boxes = blocks(grid.shape, _SURVEY_BLOCK_PATCHES)
    statistics = np.empty((3, *grid.shape), np.float32)
    for box, part in zip(boxes, run(partial(_survey, grid), boxes, "Surveying the nuclear stain"), strict=True):
        statistics[:, *box.slices] = part
    low, high, roughness = statistics
    varied = high > low
    if not varied.any():
        return Levels(np.zeros_like(low), np.ones_like(low), varied)

    noise = float(np.percentile(roughness[varied], 25))
    # Rounding hides noise below a count, and float32 hides it below a millionth.
    noise = max(noise, 1e-6 * float(np.abs(high[varied]).max()), 0.0 if grid.image.dtype.kind == "f" else 0.4)
    occupied = high - low > _FAINTEST_STRUCTURE * noise
    # Any value serves where nothing was measured, as long as it never wins against a neighbour's.
    floor = cv2.erode(np.nan_to_num(low, nan=float(np.nanmax(low))), _square(_BACKGROUND_REACH_PATCHES))
    background = cv2.blur(floor, (3, 3))
    height = np.nan_to_num(high - background)
    return Levels(background, _contrast(height, least=_LEAST_CONTRAST * noise), occupied, noise)


def _contrast(height: Array, *, least: float) -> Array:
    """How far the brightest nuclei near each patch rise, from how far each patch itself does."""
    peak = cv2.dilate(height, _square(_PEAK_REACH_PATCHES))
    clear = height > least
    if not clear.any():
        return np.full_like(height, least)
    # Weights keep a wide stretch of faint texture from outvoting the nuclei.
    typical = float(np.quantile(peak[clear], 0.5, weights=height[clear], method="inverted_cdf"))
    # Tissue is bright over several patches, and a speck of dirt is not.
    sustained = cv2.dilate(cv2.erode(cv2.dilate(height, _square(1)), _square(2)), _square(_PEAK_REACH_PATCHES))
    contrast = np.clip(peak, _CONTRAST_LIMITS[0] * typical, np.maximum(sustained, _CONTRAST_LIMITS[1] * typical))
    return cv2.blur(np.maximum(contrast, least), (5, 5))


def _survey(grid: WorkingGrid, patches: Box) -> Array:
    """Each patch's lowest and highest local average, and its pixels' mean distance from those averages."""
    pixels = grid.read(patches)
    average = cv2.resize(pixels, None, fx=1 / _AVERAGE_PX, fy=1 / _AVERAGE_PX, interpolation=cv2.INTER_AREA)
    deviation = cv2.absdiff(pixels, cv2.resize(average, pixels.shape[::-1], interpolation=cv2.INTER_NEAREST))
    rows, columns = patches.shape
    roughness = cv2.resize(cv2.patchNaNs(deviation, 0), (columns, rows), interpolation=cv2.INTER_AREA)
    by_patch = average.reshape(rows, PATCH_PX // _AVERAGE_PX, columns, -1).swapaxes(1, 2).reshape(rows, columns, -1)
    measured_fraction = np.maximum(np.isfinite(by_patch).mean(axis=-1), 1e-3)
    return np.stack([np.fmin.reduce(by_patch, -1), np.fmax.reduce(by_patch, -1), roughness / measured_fraction])


def _square(reach: int) -> Array:
    return np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)


def _enlarged(field: Array, patches: Box) -> Array:
    """A value a patch, interpolated to the working pixels of a window."""
    # One more patch on each side makes the result the same in every window that holds a pixel.
    top, left, bottom, right = patches.grown(1)
    around = field.take(range(top, bottom), axis=0, mode="clip").take(range(left, right), axis=1, mode="clip")
    return cv2.resize(around, None, fx=PATCH_PX, fy=PATCH_PX)[PATCH_PX:-PATCH_PX, PATCH_PX:-PATCH_PX]
