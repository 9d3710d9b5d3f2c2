"""Small operations on boolean masks. Lengths are in pixels."""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

from neuroplex.geometry import Array


@cache
def disc(radius_px: float) -> Array:
    y, x = np.ogrid[-int(radius_px) : int(radius_px) + 1, -int(radius_px) : int(radius_px) + 1]
    return np.asarray(np.hypot(y, x) <= radius_px, np.uint8)


def grown(mask: Array, radius_px: float) -> Array:
    return cv2.dilate(mask.view(np.uint8), disc(radius_px)).view(bool)


def shrunk(mask: Array, radius_px: float) -> Array:
    return cv2.erode(mask.view(np.uint8), disc(radius_px)).view(bool)


def closed(mask: Array, radius_px: float) -> Array:
    return shrunk(grown(mask, radius_px), radius_px)


def opened(mask: Array, radius_px: float) -> Array:
    return grown(shrunk(mask, radius_px), radius_px)


def distance_px(to: Array) -> Array:
    """From each pixel to the nearest true one."""
    return cv2.distanceTransform((~to).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def half_width_px(mask: Array) -> float:
    """The radius of the largest disc that fits."""
    return float(distance_px(~mask).max()) - 0.5


def filled(mask: Array) -> Array:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, (1,), cv2.FILLED).view(bool)


def hull(mask: Array) -> Array:
    corners = cv2.convexHull(cv2.findNonZero(mask.view(np.uint8)))
    return cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), corners, (1,)).view(bool)


def length_and_width_px(mask: Array) -> tuple[float, float]:
    """Of the smallest rectangle that holds it."""
    sides = cv2.minAreaRect(cv2.findNonZero(mask.view(np.uint8)))[1]
    return max(sides) + 1, min(sides) + 1


def parts(mask: Array, least_px: float = 0) -> Iterator[Array]:
    """Each connected part of at least that area."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    for label in np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= least_px) + 1:
        yield labels == label


def smoothed(image: Array, sigma_px: float) -> Array:
    side = 2 * int(2.5 * sigma_px + 1) + 1
    return cv2.GaussianBlur(image, (side, side), sigma_px)


def local_peak(image: Array, reach_px: float) -> Array:
    side = 2 * round(reach_px) + 1
    return cv2.dilate(image, np.ones((side, side), np.uint8))
