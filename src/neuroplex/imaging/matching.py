"""Find the shift between two images of the same tissue: roughly over a wide range, or finely for small patches."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neuroplex.geometry import Array
from neuroplex.imaging.filters import band_pass, even_contrast, reduce, square_root

# The filters spoil this many pixels at each edge of a patch.
PATCH_MARGIN_PX = 8
MIN_CORRELATION = 0.5
# Smoothing makes this many neighbouring pixels share their noise.
NOISE_AREA_PX = 16
# Clear detail then counts for a shift if it correlates at over 0.4, and otherwise against it.
UNMATCHED_WEIGHT = 0.2
MIN_CLEAR_SHARE = 0.001
DERIVATIVE = np.array([[1, -8, 0, 8, -1]], np.float32) / 12


class ShiftScores(NamedTuple):
    """How far each possible shift stands out from chance, in standard deviations."""

    scores: Array
    x: Array  # where the second image's first pixel would lie in the first image, for each column of `scores`
    y: Array

    def best(self, allowed: Array) -> tuple[Array, float]:
        scores = np.where(allowed, self.scores, 0)
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        return np.array([self.x[column], self.y[row]], float), float(scores[row, column])


def score_shifts(first: Array, second: Array, *, factor: int, against_unmatched: bool = False) -> ShiftScores:
    """Correlate two images, reduced by `factor`, at every shift that lets them overlap.

    With `against_unmatched`, clear detail in the overlap lowers the score unless the other image shows it too.
    """
    small, clear = zip(*(even_contrast(reduce(image, factor)) for image in (first, second)), strict=True)
    (height, width), (other_height, other_width) = small[0].shape, small[1].shape
    padded = np.zeros(
        (2, cv2.getOptimalDFTSize(height + other_height), cv2.getOptimalDFTSize(width + other_width)), np.float32
    )
    padded[0, other_height : other_height + height, other_width : other_width + width] = small[0]
    padded[1, :other_height, :other_width] = small[1]
    spectrum = cv2.mulSpectrums(cv2.dft(padded[0]), cv2.dft(padded[1]), 0, conjB=True)
    products = cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT)[1 : height + other_height, 1 : width + other_width]
    y, x = np.arange(1 - other_height, height), np.arange(1 - other_width, width)
    rows, columns = np.minimum(height, y + other_height) - y.clip(0), np.minimum(width, x + other_width) - x.clip(0)
    # Slivers of overlap hold only the filters' edge effects.
    weights = [np.where(count > 2, count**-0.5, 0).astype(np.float32) for count in (rows, columns)]
    weight = weights[0][:, None] * weights[1] / np.float32(padded[0].size)
    chance = float((products * weight).std()) + 1e-12
    # An image with no detail at all may be a failed exposure, and contradicts nothing.
    if against_unmatched and min(each.mean() for each in clear) > MIN_CLEAR_SHARE:
        shown = _overlap_sums(small[0] ** 2 * clear[0], small[1].shape, x, y)
        shown += _overlap_sums(small[1] ** 2 * clear[1], small[0].shape, -x, -y)
        products = products - UNMATCHED_WEIGHT * padded[0].size * shown
    return ShiftScores(products * weight / chance, x * factor, y * factor)


def _overlap_sums(values: Array, other_shape: tuple[int, ...], x: Array, y: Array) -> Array:
    """The sum of `values` under another image whose first pixel lies at each (x, y)."""
    table = cv2.integral(values, sdepth=cv2.CV_32F)
    rows = table[np.minimum(y + other_shape[0], values.shape[0])] - table[y.clip(0)]
    return np.asarray(rows[:, np.minimum(x + other_shape[1], values.shape[1])] - rows[:, x.clip(0)])


class PatchMatches(NamedTuple):
    """What lies at `centre_xy` in a fixed patch lies `shift_xy` further on in the moving one."""

    centre_xy: Array  # from the patch's middle to the detail that the match rests on
    shift_xy: Array
    variance_px2: Array  # of the shift, in its least certain direction
    found: Array


def match_patches(fixed: Array, moving: Array, *, reach_px: int) -> PatchMatches:
    """Match n pairs of patches, (n, y, x), to a small fraction of a pixel.

    A moving patch is `reach_px` larger on every side than its fixed one. Normalised correlation finds the whole pixels,
    and one gradient step (Lucas and Kanade) the fraction.
    """
    count = len(fixed)
    inner = (slice(None), slice(PATCH_MARGIN_PX, -PATCH_MARGIN_PX), slice(PATCH_MARGIN_PX, -PATCH_MARGIN_PX))
    f, fx, fy = (np.ascontiguousarray(part[inner]) for part in _detail_and_gradients(fixed))
    searched = [part[inner] for part in _detail_and_gradients(moving)]
    peaks = np.array(
        [cv2.minMaxLoc(cv2.matchTemplate(searched[0][n], f[n], cv2.TM_CCORR_NORMED))[3] for n in range(count)]
    )
    m, mx, my = (
        sliding_window_view(part, f.shape[1:], axis=(1, 2))[np.arange(count), peaks[:, 1], peaks[:, 0]]
        for part in searched
    )
    terms = np.stack([fx, fy, f, mx, my, m], axis=1).reshape(count, 6, -1)
    sums = (terms @ terms.transpose(0, 2, 1)).astype(float)
    norms = np.repeat(np.sqrt(sums[:, (2, 5), (2, 5)]) + 1e-12, 3, axis=1)
    sums /= norms[:, :, None] * norms[:, None, :]
    # Gradients of one image times those of the other: unlike squares, these are not inflated by noise.
    curvature = (sums[:, 0:2, 3:5] + sums[:, 3:5, 0:2]) / 2
    slope = (sums[:, 0:2, 2] + sums[:, 3:5, 2] - sums[:, 0:2, 5] - sums[:, 3:5, 5]) / 2
    weakest = np.linalg.eigvalsh(curvature)[:, 0]
    usable = weakest > 1e-4
    curvature[~usable] = np.eye(2)
    fraction = np.linalg.solve(curvature, slope[..., None])[..., 0]
    misfit = np.maximum(2 - 2 * sums[:, 2, 5] - (fraction * slope).sum(axis=1), 1e-4)
    found = usable & (1 - misfit / 2 > MIN_CORRELATION) & (np.abs(fraction).max(axis=1) < 1)
    variance = misfit * NOISE_AREA_PX / f[0].size / np.maximum(weakest, 1e-4)
    return PatchMatches(_centroids(fx * fx + fy * fy), peaks - reach_px + fraction, variance, found)


def _detail_and_gradients(patches: Array) -> list[Array]:
    # One tall image is filtered in one call; what leaks between patches stays within their margins.
    detail = band_pass(square_root(patches).reshape(-1, patches.shape[-1]), 1.2, 13)
    parts = [detail, cv2.filter2D(detail, -1, DERIVATIVE), cv2.filter2D(detail, -1, DERIVATIVE.T)]
    return [part.reshape(patches.shape) for part in parts]


def _centroids(weights: Array) -> Array:
    profiles = (weights.sum(axis=1), weights.sum(axis=2))
    moments = [profile @ (np.arange(profile.shape[1]) - (profile.shape[1] - 1) / 2) for profile in profiles]
    centroids: Array = np.stack(moments, axis=1) / (profiles[0].sum(axis=1, keepdims=True) + 1e-12)
    return centroids


def richest_spots(detail: Array, cell_shape: tuple[int, int]) -> tuple[Array, Array]:
    """The (x, y) of the largest value in each cell of a grid laid over `detail`, and those values."""
    height, width = cell_shape
    padded = np.pad(detail, ((0, -detail.shape[0] % height), (0, -detail.shape[1] % width)), constant_values=-1)
    squares = padded.reshape(-1, height, padded.shape[1] // width, width).transpose(0, 2, 1, 3)
    cells = squares.reshape(*squares.shape[:2], -1)
    row, column = np.indices(cells.shape[:2])
    y, x = np.divmod(cells.argmax(axis=2), width)
    return np.stack([column * width + x, row * height + y], axis=-1).reshape(-1, 2), cells.max(axis=2).ravel()


def richness(image: Array, window_px: int) -> Array:
    """How well a patch centred on each pixel can be placed in its worse direction, in the image's square root."""
    return np.sqrt(np.maximum(cv2.cornerMinEigenVal(square_root(image), max(window_px, 3) | 1), 0))
