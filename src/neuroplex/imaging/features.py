"""A first, rough similarity between two overviews, at any rotation and with or without a mirror."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array
from neuroplex.imaging.filters import band_pass, square_root
from neuroplex.imaging.mosaic import Rendered

MIN_AGREEING = 6
AGREEMENT_PX = 4.0
# SIFT needs about 250 bytes a pixel.
SIFT_MAX_PIXELS = 1_500_000


class Guess(NamedTuple):
    moving_from_fixed: Array
    agreeing: int  # feature matches behind it


class _Features(NamedTuple):
    points_xy: Array
    descriptors: Array


def guess_similarities(fixed: Rendered, moving: Rendered) -> Iterator[Guess]:
    """Candidate matrices, the cheapest first, for the caller to verify. The overviews have about one pixel size."""
    first, second = _eight_bit(fixed), _eight_bit(moving)
    many = int(np.clip(max(first.size, second.size) / 200, 6000, 30000))
    finders: list[tuple[Callable[[Array], _Features], int]] = [
        (lambda image: _orb(image, many // 4, levels=1), cv2.NORM_HAMMING),
        (lambda image: _orb(image, many, levels=3), cv2.NORM_HAMMING),
        (_sift, cv2.NORM_L2),
    ]
    mirror = np.array([[-1, 0, second.shape[1] - 1], [0, 1, 0], [0, 0, 1]])
    for find, norm in finders:
        wanted = find(first)
        for view, unflip in ((second, np.eye(3)), (cv2.flip(second, 1), mirror)):
            guess = _fit(wanted, find(view), norm)
            if guess is not None:
                yield Guess(unflip @ guess.moving_from_fixed, guess.agreeing)


def _eight_bit(overview: Rendered) -> Array:
    """Background removed and contrast stretched, so that a faded stain looks like a fresh one."""
    detail = band_pass(square_root(overview.channels[0]), 0.8, 21)
    # The edge of the scan is a strong feature that belongs to no tissue.
    inside = cv2.erode(overview.covered.view(np.uint8), np.ones((11, 11), np.uint8)).view(bool)
    top = float(np.percentile(detail[inside][::7], 99)) if inside.any() else 0
    return np.asarray(np.clip(detail * inside / max(top, 1e-12), 0, 1) * 255, np.uint8)


def _describe(detector: cv2.Feature2D, image: Array) -> _Features:
    keypoints, descriptors = detector.detectAndCompute(image, None)
    return _Features(np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2), descriptors)


def _orb(image: Array, count: int, *, levels: int) -> _Features:
    border = 24  # ORB finds nothing near the edge, which is most of a narrow strip
    padded = cv2.copyMakeBorder(image, border, border, border, border, cv2.BORDER_CONSTANT)
    found = _describe(cv2.ORB.create(count, scaleFactor=1.3, nlevels=levels, edgeThreshold=border), padded)
    return _Features(found.points_xy - border, found.descriptors)


def _sift(image: Array) -> _Features:
    factor = max(1.0, float(np.sqrt(image.size / SIFT_MAX_PIXELS)))
    small = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    found = _describe(cv2.SIFT.create(8000, contrastThreshold=0.02), small)
    return _Features((found.points_xy + 0.5) * factor - 0.5, found.descriptors)


def _fit(fixed: _Features, moving: _Features, norm: int) -> Guess | None:
    if min(len(fixed.points_xy), len(moving.points_xy)) < MIN_AGREEING:
        return None
    nearest = cv2.BFMatcher(norm).knnMatch(fixed.descriptors, moving.descriptors, k=2)
    distinct = sorted(
        (best.distance / (runner.distance + 1e-6), best.queryIdx, best.trainIdx) for best, runner in nearest
    )
    # Each moving feature is used once: many matches to one spot would agree on shrinking everything to it.
    pairs = {train: query for ratio, query, train in reversed(distinct[:600]) if ratio < 0.9}
    if len(pairs) < MIN_AGREEING:
        return None
    matrix, agrees = cv2.estimateAffinePartial2D(
        fixed.points_xy[list(pairs.values())],
        moving.points_xy[list(pairs)],
        ransacReprojThreshold=AGREEMENT_PX,
        maxIters=20000,
        confidence=0.999,
    )
    if matrix is None or agrees.sum() < MIN_AGREEING or not 0.2 < np.hypot(*matrix[0, :2]) < 5:
        return None
    return Guess(np.vstack([matrix, [0, 0, 1]]), int(agrees.sum()))
