"""Light that a later cycle has and the first cannot explain: a second layer of tissue.

All maps are on a grid about a nucleus wide. Staining may be uneven and may differ from nucleus to nucleus, so the light
that is expected follows the contrast of the nuclei that both cycles show, which a fold leaves as it was.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neuroplex.geometry import Array, Box
from neuroplex.imaging.filters import blur, read_enlarged

MIN_EXCESS = 0.4  # two layers of tissue would give 1
NUCLEUS_CELLS, NEIGHBOURHOOD_CELLS = 0.7, 6.0
# A fold is narrow beside seven such squares.
SQUARE_CELLS, SQUARES_ACROSS = 12, 7


def excess_light(first: Array, later: Array, gain: Array, weight: Array, kept: Array) -> Array:
    """The later cycle's light beyond what is expected, as a share of that.

    `gain` is its contrast over the first cycle's, known where `weight` is positive. `kept` is the tissue in both.
    """
    if not kept.any() or not weight.any():
        return np.zeros_like(first)
    log_gain, weight = np.log(np.clip(gain, 0.1, 10)), np.minimum(weight / np.median(weight[weight > 0]), 1)
    smooth = blur(weight * log_gain, NEIGHBOURHOOD_CELLS) / (blur(weight, NEIGHBOURHOOD_CELLS) + 1e-3)
    own = (blur(weight * log_gain, NUCLEUS_CELLS) + 0.05 * smooth) / (blur(weight, NUCLEUS_CELLS) + 0.05)
    glow = max(float(np.median(first[kept])), 1e-20)
    expected = np.exp(smooth) * np.minimum(first, glow) + np.exp(np.maximum(own, smooth)) * np.maximum(first - glow, 0)
    background = _local_median(later - expected, kept)  # which need not fade as the nuclei do
    left, least = later - expected - background, np.exp(smooth) * glow + np.maximum(background, 0)
    expected += np.maximum(background, 0)
    # Among crowded nuclei the second layer shows only in the average over several.
    each, pooled = left / np.maximum(expected, least), blur(left, 1.5) / np.maximum(blur(expected, 1.5), least)
    return np.asarray(np.maximum(cv2.medianBlur(each.astype(np.float32), 3), pooled))


def find_bands(excess: Array) -> Array:
    cores = cv2.morphologyEx((excess > MIN_EXCESS).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return cv2.morphologyEx(cores, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)) > 0


def _local_median(values: Array, known: Array) -> Array:
    """The median of the known values in each square, then of the squares around, or else of all."""
    size, half = SQUARE_CELLS, SQUARES_ACROSS // 2
    padded = np.pad(
        np.where(known, values, np.nan), [(0, -side % size) for side in values.shape], constant_values=np.nan
    )
    squares = _median_of_known(sliding_window_view(padded, (size, size))[::size, ::size])
    around = _median_of_known(sliding_window_view(np.pad(squares, half, constant_values=np.nan), (SQUARES_ACROSS,) * 2))
    return read_enlarged(np.nan_to_num(around, nan=float(np.median(values[known]))), size, Box.whole(values.shape))


def _median_of_known(windows: Array) -> Array:
    ordered = np.sort(windows.reshape(*windows.shape[:2], -1))
    return np.take_along_axis(ordered, np.isfinite(ordered).sum(axis=-1, keepdims=True) // 2 % ordered.shape[-1], -1)[
        ..., 0
    ]
