"""Neurofibrillary tangles: tau that fills a cell body. Neuropil threads are as bright, but thin."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import shapely

from neuroplex.geometry import Array
from neuroplex.pathology import masks
from neuroplex.pathology.crop import Crop
from neuroplex.pathology.objects import Lesion

LEAST_AREA_UM2 = 25.0
_LARGEST_AREA_UM2 = 1500.0
_LEAST_AREA_IN_PLAQUE_UM2 = 55.0  # dystrophic neurites swell to about 8 µm
_THREAD_HALF_WIDTH_UM = 1.1
_LEAST_HALF_WIDTH_UM = 1.55
_LONGEST_PER_WIDTH = 7.0  # a thick dendrite goes on and on
# Below this area, only a plump form and a tangle's brightness tell one from threads that cross.
_CROSSING_AREA_UM2 = 50.0
_CROSSING_HALF_WIDTH_UM = 1.75
_CROSSING_LEVEL_SHARE = 0.35
_ARM_UM = 5.0
_LEAST_LEVEL = 2.5
_LEAST_OVER_THREADS = 1.3
_FLAME_ASPECT = 1.6


def thick_tau(tau: Array, pixel_size_um: float) -> Array:
    """Where tau is wider than a thread, at half its own brightness. `tau` is the fine signal."""
    radius_px = max(_THREAD_HALF_WIDTH_UM / pixel_size_um, 1)
    body = cv2.morphologyEx(tau, cv2.MORPH_OPEN, masks.disc(radius_px))
    peak = masks.local_peak(body, 4 / pixel_size_um)
    return masks.opened((peak > _LEAST_LEVEL) & (tau > 0.5 * peak), radius_px)


def stained_tau(tau: Array, pixel_size_um: float) -> Array:
    """Threads and neurites too."""
    return np.asarray(tau > np.maximum(0.5 * masks.local_peak(tau, 2 / pixel_size_um), _LEAST_LEVEL))


def judge_tangle(crop: Crop) -> Iterator[Lesion]:
    tau = crop.stain("tau")
    assert tau is not None
    level = float(np.percentile(tau[crop.piece], 85))
    # Threads that cross, or lie out of focus, are broad too, but then fainter than the sharp ones around them.
    threads = stained_tau(tau, crop.pixel_size_um) & ~masks.grown(crop.piece, crop.px(2))
    if threads.sum() > crop.area_px(10) and level < _LEAST_OVER_THREADS * np.median(tau[threads]):
        return
    bright = tau > 0.5 * level
    stout = masks.opened(crop.piece & bright, max(crop.px(_LEAST_HALF_WIDTH_UM), 1))
    for core in masks.parts(stout, crop.area_px(0.8 * LEAST_AREA_UM2)):
        body = masks.grown(core, max(crop.px(1), 1)) & bright
        if not _is_cell_sized(crop, body) or _is_crossing(crop, body, bright):
            continue
        if not crop.is_false(body, tau, rival="amyloid") and not crop.is_adrift(body):
            length_px, width_px = masks.length_and_width_px(body)
            subtype = "flame" if length_px > _FLAME_ASPECT * width_px else "globose"
            yield Lesion("tangle", subtype, crop.outline(body), level=level)


def _is_crossing(crop: Crop, body: Array, bright: Array) -> bool:
    """Whether more threads run out of it than a body of its width would meet by chance."""
    distance, half_width_um = masks.distance_px(body), masks.half_width_px(body) * crop.pixel_size_um
    near = bright & (distance > crop.px(1.2)) & (distance <= crop.px(_ARM_UM) + 1.5)
    arms = sum(
        distance[arm].min() <= crop.px(1.2) + 1.5 and distance[arm].max() >= crop.px(_ARM_UM)
        for arm in masks.parts(near)
    )
    return bool(arms > (1 if half_width_um < 2.5 else 2 if half_width_um < 3 else np.inf))


def _is_cell_sized(crop: Crop, body: Array) -> bool:
    half_width_px = masks.half_width_px(body)
    largest_px = min(_LONGEST_PER_WIDTH * (2 * half_width_px) ** 2, crop.area_px(_LARGEST_AREA_UM2))
    if body.sum() < crop.area_px(_CROSSING_AREA_UM2):
        is_plump = half_width_px >= crop.px(_CROSSING_HALF_WIDTH_UM) and body.sum() > 0.85 * masks.hull(body).sum()
        return bool(is_plump and body.sum() >= crop.area_px(LEAST_AREA_UM2))
    return bool(half_width_px >= crop.px(_LEAST_HALF_WIDTH_UM) and body.sum() < largest_px)


def without_faint_specks(tangles: Sequence[Lesion]) -> list[Lesion]:
    """The section's larger tangles show how bright a small one should be."""
    levels = [tangle.level for tangle in tangles if tangle.area_um2 >= _CROSSING_AREA_UM2]
    least = max(2 * _LEAST_LEVEL, _CROSSING_LEVEL_SHARE * np.median(levels) if levels else 0)
    return [tangle for tangle in tangles if tangle.area_um2 >= _CROSSING_AREA_UM2 or tangle.level > least]


def without_neurites(tangles: Sequence[Lesion], plaques: Sequence[Lesion]) -> list[Lesion]:
    """Within a plaque, only tau of the size and the solid form of a cell body is a tangle."""
    tree = shapely.STRtree([plaque.outline for plaque in plaques])
    return [
        tangle
        for tangle in tangles
        if not len(tree.query(tangle.outline.centroid, "dwithin", 3))
        or tangle.outline.area >= max(_LEAST_AREA_IN_PLAQUE_UM2, 0.87 * tangle.outline.convex_hull.area)
    ]
