"""Neurofibrillary tangles: tau that fills a cell body. Neuropil threads are as bright, but thin."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import shapely

from neuroplex.geometry import Array, Box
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
_THREAD_PAIR_HALF_WIDTH_UM = 2.25
_MOST_ARMS_UM2 = ((_THREAD_PAIR_HALF_WIDTH_UM, 17), (2.6, 27), (3.1, 40))  # below each half width in µm
_ZOOM = 4
_ARM_UM = 8.0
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
        half_width_um = _half_width_um(crop, body, tau - 0.5 * level)
        if not _is_cell_sized(crop, body, half_width_um) or _is_crossing(crop, body, tau > 0.45 * level, half_width_um):
            continue
        if not crop.is_false(body, tau, rival="amyloid") and not crop.is_adrift(body):
            length_px, width_px = masks.length_and_width_px(body)
            subtype = "flame" if length_px > _FLAME_ASPECT * width_px else "globose"
            yield Lesion("tangle", subtype, crop.outline(body), level=level)


def _half_width_um(crop: Crop, body: Array, excess: Array) -> float:
    """To a fraction of a pixel, since a tangle may be only a pixel or two wider than a thread."""
    window = Box.holding(body).grown(2).slices
    within = np.where(masks.grown(body, 1.5), excess, np.minimum(excess, 0))[window]
    enlarged = cv2.resize(within, None, fx=_ZOOM, fy=_ZOOM) > 0
    return masks.half_width_px(enlarged) * crop.pixel_size_um / _ZOOM


def _is_crossing(crop: Crop, body: Array, bright: Array, half_width_um: float) -> bool:
    """Whether it is narrow, and goes on into more thread of its own brightness than a tangle would meet by chance."""
    distance = masks.distance_px(body)
    joined = [part for part in masks.parts(bright & (distance < crop.px(_ARM_UM))) if (part & body).any()]
    arms_px = sum((part & (distance > crop.px(1.5))).sum() for part in joined)
    return any(half_width_um < below_um and arms_px > crop.area_px(most_um2) for below_um, most_um2 in _MOST_ARMS_UM2)


def _is_cell_sized(crop: Crop, body: Array, half_width_um: float) -> bool:
    half_width_px = crop.px(half_width_um)
    longest = _LONGEST_PER_WIDTH / (2 if half_width_um < _THREAD_PAIR_HALF_WIDTH_UM else 1)
    largest_px = min(longest * (2 * half_width_px) ** 2, crop.area_px(_LARGEST_AREA_UM2))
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
