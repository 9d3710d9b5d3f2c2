"""From a predicted foreground and flow to separate nuclei.

Every pixel of a nucleus points towards its middle. Pixels are moved along that flow, and those that come to rest
together are one nucleus. The idea is Cellpose's (Stringer et al. 2021).
"""

from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.cells.runs import Runs
from neuroplex.cells.working_grid import WORKING_PIXEL_UM
from neuroplex.geometry import Array, Shape

MIN_AREA_UM2 = 4.0
# The least mean probability of a nucleus's pixels. Both limits were chosen on the validation images.
MIN_CONFIDENCE = 0.75
_STEPS = 16
_STEP_PX = 1.5
# `cv2.remap` takes points as an image, of under 32,767 pixels a side.
_POINTS_PER_ROW = 1024


class Prediction(NamedTuple):
    inside: Array
    """Shape (y, x), float32: the log odds that a pixel belongs to a nucleus."""
    flow_xy: Array
    """Shape (y, x, 2), float32: towards the middle of that nucleus, about 1 long and fading to 0 there."""


def separate(prediction: Prediction) -> tuple[Array, Array]:
    """Label the working pixels. Also returns the (x, y) where each label's pixels came to rest, from label 0 up.

    Labels rise in reading order, and some are unused.
    """
    shape = prediction.inside.shape
    pixels = np.flatnonzero(prediction.inside > 0)
    labels = np.zeros(shape, np.int32)
    if not pixels.size:
        return labels, np.zeros((1, 2))
    points_xy = _as_points(pixels, shape[1])
    for _ in range(_STEPS):
        cv2.scaleAdd(_sample(prediction.flow_xy, points_xy), _STEP_PX, points_xy, dst=points_xy)
    x, y = np.rint(points_xy.reshape(-1, 2)[: pixels.size].T).astype(np.intp)
    x, y = x.clip(0, shape[1] - 1), y.clip(0, shape[0] - 1)

    reached = np.zeros(shape, np.uint8)
    reached[y, x] = 1
    # The middles of two nuclei are never within 1.5 µm, but one with a faint flow may come to rest in pieces.
    count, basins = cv2.connectedComponents(cv2.dilate(reached, np.ones((3, 3), np.uint8)), connectivity=8)
    label = basins[y, x]
    area_px = np.bincount(label, minlength=count)
    rest_xy = np.column_stack([np.bincount(label, along, count) for along in (x, y)]) / np.maximum(area_px, 1)[:, None]
    expected_px = np.bincount(label, 1 / (1 + np.exp(-prediction.inside.take(pixels))), count)
    kept = (area_px * WORKING_PIXEL_UM**2 >= MIN_AREA_UM2) & (expected_px >= MIN_CONFIDENCE * area_px)
    labels.ravel()[pixels] = label * kept[label]
    return labels, rest_xy


def enlarge(labels: Array, prediction: Prediction, shape: Shape) -> Runs:
    """Working labels at the scan's resolution, with outlines as smooth as that allows."""
    inside = cv2.resize(prediction.inside, shape[::-1]) > 0
    pixels = np.flatnonzero(inside)
    enlarged = np.zeros(shape, np.int32)
    if pixels.size:
        scale = labels.shape[1] / shape[1]
        points_xy = _as_points(pixels, shape[1]) * scale + (scale - 1) / 2
        # A step along the flow takes a pixel on an outline into its own nucleus.
        points_xy += _STEP_PX * _sample(prediction.flow_xy, points_xy)
        found = cv2.remap(labels.astype(np.float32), points_xy, None, cv2.INTER_NEAREST)
        enlarged.ravel()[pixels] = found.ravel()[: pixels.size]
    return Runs.of(enlarged)


def _as_points(pixels: Array, width_px: int) -> Array:
    """Flat indices as rows of (x, y) points, the last row filled up with zeros."""
    points_xy = np.zeros((-(-pixels.size // _POINTS_PER_ROW) * _POINTS_PER_ROW, 2), np.float32)
    points_xy[: pixels.size, 1], points_xy[: pixels.size, 0] = np.divmod(pixels.astype(np.int32), np.int32(width_px))
    return points_xy.reshape(-1, _POINTS_PER_ROW, 2)


def _sample(field: Array, points_xy: Array) -> Array:
    sampled: Array = cv2.remap(field, points_xy, None, cv2.INTER_LINEAR)
    return sampled
