"""Tell a glial marker's cells and processes from the tissue's own glow. Windows are at working resolution."""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from neuroplex.cells.working_grid import PATCH_PX, WORKING_PIXEL_UM, WorkingGrid
from neuroplex.geometry import Array, Box, blocks
from neuroplex.tasks import TaskMap

_SURVEY_PATCHES = 16
_MOST_SURVEYED = 24
_COARSE_PX = 8
_WIDEST_CELL_UM = 68.0
_SMOOTHING_PX = 0.7
# Along a process, and from its middle to the tissue beside it: (down, right) in working pixels.
_DIRECTIONS = (((0, 1), (3, 0)), ((1, 0), (0, 3)), ((1, 1), (2, -2)), ((1, -1), (2, 2)))
# A patch whose peak is this many times its own noise holds more than glass.
_STRUCTURE = 6.0


class Contrast(NamedTuple):
    """How a section took the stain, in the image's units."""

    noise: float  # the spread of tissue that holds no cell, mottle included
    ridge: float  # the faintest process that stands out from that
    bright: float  # how far well-stained cells rise above the tissue
    glow: float  # the level of the dimmer tissue itself


class Signal(NamedTuple):
    height: Array  # above the surrounding tissue; 0 where not measured
    stained: Array
    faint: Array  # stained only if it carries a process on
    measured: Array


def disc(radius_um: float, pixel_size_um: float = WORKING_PIXEL_UM) -> Array:
    reach = max(radius_um / pixel_size_um, 1)
    steps = np.arange(-int(reach), int(reach) + 1)
    return np.asarray(np.hypot(steps, steps[:, None]) <= reach + 0.3, np.uint8)


def connected(mask: Array) -> tuple[int, Array]:
    """How many labels there are, 0 included, and the label image of pieces that touch at least at a corner."""
    return cv2.connectedComponents(mask.view(np.uint8))


def survey_contrast(grid: WorkingGrid, run: TaskMap) -> Contrast | None:
    """From windows spread over the section. None where the stain shows nothing but noise."""
    windows = blocks(grid.shape, _SURVEY_PATCHES)
    # In a fixed, scattered order; more are read only while too few have held tissue.
    order = np.argsort(np.arange(len(windows)) * 0.6180339887 % 1)
    found: list[Array] = []
    for first in range(0, len(order), _MOST_SURVEYED):
        batch = [windows[index] for index in order[first : first + _MOST_SURVEYED]]
        found += run(partial(_survey, grid), batch, "Surveying the stain")
        if sum(map(len, found)) > _MOST_SURVEYED * _SURVEY_PATCHES:
            break
    noise, ridge, peak, glow = np.concatenate(found).T
    if not len(peak):
        return None
    # Weighted by height, so that a wide stretch of faint texture cannot outvote the cells. Specks are capped.
    weights = np.minimum(peak, np.percentile(peak, 90))
    bright = float(np.quantile(peak, 0.75, weights=weights, method="inverted_cdf"))
    return Contrast(float(np.median(noise)), float(np.median(ridge)), bright, float(np.percentile(glow, 25)))


def find_signal(pixels: Array, contrast: Contrast) -> Signal:
    """`pixels` is NaN where not measured."""
    smooth, glow, measured = _smoothed(pixels)
    # Against bare glass, an unstained sliver of tissue or a vessel of the meninges would pass for a cell.
    glow[glow < 0.5 * contrast.glow] = contrast.glow
    # A median follows mottle, but climbs into large cells and clusters. It may not stray far above the valleys.
    side = round(_WIDEST_CELL_UM / (_COARSE_PX * WORKING_PIXEL_UM))
    valleys = cv2.morphologyEx(glow, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
    glow = np.minimum(glow, valleys + max(3 * contrast.noise, 0.03 * contrast.bright))
    # A steep step is taken at its top, so that the tissue's edge does not stand out as a process.
    glow = np.maximum(glow, cv2.dilate(glow, np.ones((3, 3), np.uint8)) - 2 * contrast.noise)
    height = smooth - _enlarged(glow)
    height[~measured] = 0

    ridge = _ridges(smooth)
    crest = (ridge > 0.15 * height) & (height > contrast.noise)
    thin = crest & (ridge > max(contrast.ridge, 0.02 * contrast.bright))
    faint = crest & (ridge > max(0.55 * contrast.ridge, 0.015 * contrast.bright))
    solid = height > max(3.5 * contrast.noise, 0.05 * contrast.bright)
    # An edge lies part of the way up to the nearest crest, which keeps a bright cell's halo out of it.
    solid &= height > 0.3 * cv2.dilate(height, disc(1.5))
    return Signal(height, thin | solid, faint, measured)


def _survey(grid: WorkingGrid, patches: Box) -> Array:
    """A row of noise, faintest ridge, peak and glow for each patch of the window that holds some structure."""
    pixels = grid.read(patches)
    smooth, glow, measured = _smoothed(pixels)

    def by_patch(image: Array, step: int) -> Array:
        rows, columns = patches.shape
        return (
            image[::step, ::step]
            .reshape(rows, PATCH_PX // step, columns, -1)
            .swapaxes(1, 2)
            .reshape(rows * columns, -1)
        )

    height = np.sort(by_patch(smooth - _enlarged(glow), 2))
    ridge = np.sort(by_patch(_ridges(smooth), 4))
    # Cells only ever add light, so the lower half of a patch shows its noise: the 16th percentile is one SD down.
    (low, middle), (low_ridge, middle_ridge) = (
        each[:, [each.shape[1] // 6, each.shape[1] // 2]].T for each in (height, ridge)
    )
    # Rounding hides noise below a count, and float32 hides it below a millionth.
    least = max(1e-6 * float(np.abs(smooth).max()), 1e-30 if grid.image.dtype.kind == "f" else 0.2)
    noise, peak = np.maximum(middle - low, least), height[:, -3]
    faintest = middle_ridge + 4 * np.maximum(middle_ridge - low_ridge, least / 2)
    holds = (by_patch(measured, 4).mean(axis=1) > 0.9) & (peak - middle > _STRUCTURE * noise)
    return np.asarray(np.column_stack([noise, faintest, peak, by_patch(_enlarged(glow), 4).max(axis=1)])[holds])


def _smoothed(pixels: Array) -> tuple[Array, Array, Array]:
    """The window with its gaps filled, the median of its neighbourhoods on a coarse grid, and where it was measured."""
    measured = ~np.isnan(pixels)
    coarse = pixels
    while len(coarse) * _COARSE_PX > len(pixels):
        coarse = cv2.resize(coarse, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if (gaps := np.isnan(coarse)).any():
        nearest = ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
        coarse = np.nan_to_num(coarse[*nearest])
    glow = cv2.medianBlur(coarse, 5)
    filled = pixels if measured.all() else np.where(measured, pixels, _enlarged(glow))
    return cv2.GaussianBlur(filled, (5, 5), _SMOOTHING_PX), glow, measured


def _enlarged(coarse: Array) -> Array:
    return cv2.resize(coarse, None, fx=_COARSE_PX, fy=_COARSE_PX, interpolation=cv2.INTER_LINEAR)


def _ridges(smooth: Array) -> Array:
    """How far a short line through each pixel rises above the brighter of its two sides. An edge scores nothing."""
    reach, (rows, columns) = 3, smooth.shape
    padded = cv2.copyMakeBorder(smooth, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    best = np.full_like(smooth, -np.inf)
    for along, (down, right) in _DIRECTIONS:
        kernel = np.zeros((5, 5), np.float32)
        steps = np.arange(-2, 3)
        kernel[2 + along[0] * steps, 2 + along[1] * steps] = (1, 3, 4, 3, 1) if all(along) else (2, 2.5, 3, 2.5, 2)
        line = cv2.filter2D(padded, -1, kernel / kernel.sum())
        one, middle, other = (
            line[Box(0, 0, rows, columns).moved(reach + side * down, reach + side * right).slices]
            for side in (-1, 0, 1)
        )
        cv2.max(best, cv2.subtract(middle, cv2.max(one, other)), dst=best)
    return best
