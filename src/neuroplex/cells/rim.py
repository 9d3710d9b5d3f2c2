"""The rim around each nucleus."""

import math

import numpy as np

from neuroplex.cells.runs import Runs
from neuroplex.geometry import Array, Shape


def rims(nuclei: Runs, shape: Shape, rim_px: float) -> Runs:
    """The unlabelled pixels within `rim_px` of a nucleus, each with its nearest nucleus's label.

    Distances are exact and Euclidean, and a tie goes to the lower label, so a pixel's owner depends on nothing
    further away than `rim_px`.
    """
    names, rank = np.unique(nuclei.label, return_inverse=True)
    # The allowance keeps a rim such as 1.3 µm at 0.325 µm/px from losing its outer ring to rounding.
    furthest_squared = math.floor(rim_px**2 + 1e-6)
    # One number holds a squared distance above a label's rank, so that a plain minimum picks the nearest label.
    unit = len(names) + 1
    too_far = (furthest_squared + 1) * unit
    dtype = np.min_scalar_type(2 * too_far)
    nearest = nuclei._replace(label=(rank + 1).astype(dtype)).painted(shape, background=too_far)
    steps = math.isqrt(furthest_squared)
    _spread_down_and_up(nearest, steps, unit)
    _spread_down_and_up(nearest.T, steps, unit)
    in_rim = (nearest > unit) & (nearest < too_far)
    nearest -= nearest // unit * unit
    nearest *= in_rim
    found = Runs.of(nearest)
    return found._replace(label=names[found.label - 1])


def _spread_down_and_up(nearest: Array, steps: int, unit: int) -> None:
    """Offer each value to the pixels up to `steps` rows away, at the price of the squared distance."""
    offer = np.empty_like(nearest)
    for step in range(steps):
        # The first n odd numbers add up to n squared.
        np.add(nearest, (2 * step + 1) * unit, out=offer)
        np.minimum(nearest[1:], offer[:-1], out=nearest[1:])
        np.minimum(nearest[:-1], offer[1:], out=nearest[:-1])
