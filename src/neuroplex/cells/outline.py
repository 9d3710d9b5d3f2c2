"""The size and form of nuclei, and how far each reaches in every direction."""

from typing import NamedTuple

import numpy as np

from neuroplex.cells.runs import Runs
from neuroplex.geometry import Array

N_RAYS = 20
LONGEST_RAY_UM = 12.0
_STEP_UM = 0.25
_ANGLES = 2 * np.pi * (np.arange(N_RAYS) + 0.25) / N_RAYS
RAYS_XY = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


class Outlines(NamedTuple):
    """One row a nucleus; NaN for a label that the image lacks."""

    area_um2: Array
    aspect: Array  # length over width, of the ellipse with the same second moments
    reach_um: Array  # (nuclei, rays): from the centre to the outline


def trace_outlines(
    labels: Array, label: Array, centres_xy: Array, *, corner_xy: Array, pixel_size_um: float
) -> Outlines:
    """Trace the nuclei `label` in a window whose first pixel is `corner_xy`. Centres are in the image's pixels."""
    steps_um = (np.arange(round(LONGEST_RAY_UM / _STEP_UM)) + 0.5) * _STEP_UM
    x, y = (
        np.rint(centres_xy[:, axis, None, None] + np.outer(RAYS_XY[:, axis], steps_um / pixel_size_um)).astype(np.int32)
        - int(corner_xy[axis])
        for axis in range(2)
    )
    own = labels.take(y * labels.shape[1] + x, mode="clip") == label[:, None, None]
    own &= (x >= 0) & (x < labels.shape[1]) & (y >= 0) & (y < labels.shape[0])
    reach_um = (own * np.arange(1, len(steps_um) + 1, dtype=np.uint8)).max(axis=-1) * _STEP_UM
    area_px, aspect = _moments(Runs.of(labels).moved(int(corner_xy[1]), int(corner_xy[0])), label, centres_xy)
    return Outlines(area_px * pixel_size_um**2, aspect, np.where(np.isnan(area_px)[:, None], np.nan, reach_um))


def _moments(runs: Runs, label: Array, centres_xy: Array) -> tuple[Array, Array]:
    order = np.argsort(label)
    cell = order[np.searchsorted(label, runs.label, sorter=order).clip(max=len(label) - 1)]
    wanted = label[cell] == runs.label
    runs, cell = runs.taken(wanted), cell[wanted]
    area_px = np.bincount(cell, runs.length, len(label)).astype(float)
    area_px[area_px == 0] = np.nan

    def mean(values: Array) -> Array:
        return np.asarray(np.bincount(cell, values * runs.length, len(label)) / area_px)

    dx, dy = runs.column + (runs.length - 1) / 2 - centres_xy[cell, 0], runs.row - centres_xy[cell, 1]
    # A run is a rectangle, with a spread of its own.
    xx = mean(dx**2 + runs.length**2 / 12) - mean(dx) ** 2
    yy = mean(dy**2 + 1 / 12) - mean(dy) ** 2
    unevenness = np.hypot(xx - yy, 2 * (mean(dx * dy) - mean(dx) * mean(dy)))
    return area_px, np.sqrt((xx + yy + unevenness) / (xx + yy - unevenness))
