"""The rim around each nucleus."""

import math

import numpy as np

from neuroplex.cells.runs import Runs
from neuroplex.geometry import Array, Box, Shape

# A strip this tall mostly holds few enough nuclei for 16-bit arithmetic, which is faster.
_STRIP_PX = 512


def rims(nuclei: Runs, box: Box, rim_px: float) -> Runs:
    """The unlabelled pixels of `box` within `rim_px` of a nucleus, with their nearest nucleus's label.

    Distances are exact and Euclidean, and a tie goes to the lower label, so a pixel's owner depends on nothing
    further away than `rim_px`. The result is in the coordinates of `box`.
    """
    # The allowance keeps a rim such as 1.3 µm at 0.325 µm/px from losing its outer ring to rounding.
    furthest_squared = math.floor(rim_px**2 + 1e-6)
    reach_px = math.isqrt(furthest_squared)
    strip_px = max(_STRIP_PX, 8 * reach_px)
    parts = [nuclei.taken(np.empty(0, int))]
    for top in range(box.top, box.bottom, strip_px):
        strip = box._replace(top=top, bottom=min(top + strip_px, box.bottom))
        window = strip.grown(reach_px)
        near = nuclei.within(window)
        if reach_px and near.label.size:
            found = _nearest_labels(near, window.shape, furthest_squared)
            parts.append(found.within(strip.within(window)).moved(top - box.top, 0))
    return Runs.joined(parts)


def _nearest_labels(nuclei: Runs, shape: Shape, furthest_squared: int) -> Runs:
    """The rims of a window. They are right but for a rim's width at its sides, where one row runs into the next."""
    names, rank = np.unique(nuclei.label, return_inverse=True)
    # One number holds a squared distance above a label's rank, so that a plain minimum picks the nearest label.
    unit = len(names) + 1
    too_far = (furthest_squared + 1) * unit
    dtype = np.min_scalar_type(2 * too_far)
    nearest = nuclei._replace(label=(rank + 1).astype(dtype)).painted(shape, background=too_far)
    for stride in (shape[1], 1):
        _spread(nearest.ravel(), stride, math.isqrt(furthest_squared), unit)
    in_rim = (nearest > unit) & (nearest < too_far)
    nearest -= nearest // unit * unit
    nearest *= in_rim
    found = Runs.of(nearest)
    return found._replace(label=names[found.label - 1])


def _spread(nearest: Array, stride: int, steps: int, unit: int) -> None:
    """Offer each value to the pixels up to `steps` strides away, at the price of the squared distance."""
    offer = np.empty_like(nearest)
    for step in range(steps):
        # The first n odd numbers add up to n squared.
        np.add(nearest, (2 * step + 1) * unit, out=offer)
        np.minimum(nearest[stride:], offer[:-stride], out=nearest[stride:])
        np.minimum(nearest[:-stride], offer[stride:], out=nearest[:-stride])
