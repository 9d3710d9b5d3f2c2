"""Which nucleus a point was placed on."""

import math

import numpy as np

from neuroplex.geometry import Array, Box, Raster, grid_points

_BLOCK_PX = 1024


def labels_at(labels: Raster, points_xy: Array, *, reach_px: float) -> Array:
    """For (n, 2) points in pixels, the label under each, else the nearest within `reach_px`, else 0."""
    reach = math.ceil(reach_px) + 1
    steps_xy = grid_points(*[np.arange(-reach, reach + 1)] * 2).reshape(-1, 2)
    pixels_xy = np.floor(points_xy + 0.5).astype(np.int64)
    found = np.zeros(len(points_xy), np.int64)
    places, place_of = np.unique(pixels_xy // _BLOCK_PX, axis=0, return_inverse=True)
    for place in range(len(places)):
        rows = np.flatnonzero(place_of.ravel() == place)
        window = Box.around(pixels_xy[rows]).grown(reach)
        inside = window.clipped(Box.whole(labels.shape))
        if inside.empty:
            continue
        pixels = np.zeros(window.shape, labels.dtype)
        pixels[inside.within(window).slices] = labels[inside.slices]
        near_xy = pixels_xy[rows, None] + steps_xy
        near = pixels[near_xy[..., 1] - window.top, near_xy[..., 0] - window.left]
        # To the pixel's edge, so that a point is always on the pixel that holds it.
        distance_px = np.linalg.norm(np.maximum(np.abs(near_xy - points_xy[rows, None]) - 0.5, 0), axis=-1)
        distance_px[near == 0] = np.inf
        nearest = np.arange(len(rows)), distance_px.argmin(axis=1)
        found[rows] = near[nearest] * (distance_px[nearest] <= reach_px)
    return found
