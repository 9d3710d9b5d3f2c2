"""What a marker looks like in this section: in cells without it, in cells of its own, and where it strays.

A cell's *score* is its contrast in units of the surrounding texture, on a scale that is linear near 0 and logarithmic
for bright cells. No score depends on exposure or camera offset.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from neuroplex.geometry import Array

# Inside the nucleus, all round it, round half of it. These suit nuclear and cytoplasmic markers alike.
USUAL_WEIGHTS = np.array([0.3, 0.4, 0.3])
# A population counts as stained only this many spreads above the unstained, and above the tissue around it. Otherwise
# a section with no such cells would have its noise cut in two.
_LEAST_SEPARATION = 4.0
_LEAST_LEVEL = 0.7
_LEAST_SPREAD = 0.15
_USUAL_WIDTH = 0.4
# A smaller object is a piece of a nucleus, which one passing process can cover.
_SMALLEST_WHOLE_UM2 = 20.0
# Light from a neighbour is seldom as bright as a cell's own: the level lies this many of its spreads out.
_STRAY_SEPARATION = 2.5
# How many cells' worth of weight a usual value has against the section's own.
PRIOR_CELLS = 3.0


def in_texture_units(contrast: Array, texture: Array, area_um2: Array) -> Array:
    """One stain's (cells, 3) contrasts, each over a blend of its own surroundings' texture and the section's."""
    seen = np.isfinite(contrast).all(axis=1) & np.isfinite(texture)
    if not seen.any():
        return np.full(contrast.shape, np.nan)
    # Where the background is clean or clipped to black, a neighbour's faint halo must not count as a stain.
    usual = max(float(np.median(texture[seen])), 0.02 * float(np.quantile(contrast[seen, 2], 0.995)), 1e-20)
    unit = usual * np.sqrt(np.clip(texture / usual, 0.5, 9) * np.maximum(_SMALLEST_WHOLE_UM2 / area_um2, 1))
    return np.where(seen[:, None], contrast / unit[:, None], np.nan)


class Likelihoods(NamedTuple):
    """Log ratios against a cell without the marker; 0 where it was not measured."""

    own: Array
    stray: Array


class MarkerLevels(NamedTuple):
    weights: Array
    centre: float  # the scores of cells without the marker
    spread: float
    level: float  # those of cells with it
    width: float

    @classmethod
    def guess(cls, heights: Array, *, may_dominate: bool) -> "MarkerLevels":
        """A start for `refit`. `may_dominate` says that most of a section's cells can carry the marker."""
        scores = _scores(heights[np.isfinite(heights[:, 0])], USUAL_WEIGHTS)
        # Imaginary unstained cells keep a field of a few stained ones from passing for the background.
        low, centre = np.quantile(np.r_[scores, np.zeros(int(PRIOR_CELLS))], [0.05, 0.1 if may_dominate else 0.3])
        centre = min(centre, 0.3) if may_dominate else centre
        spread = float(np.clip(centre - low, 0.25, 0.4))
        bright = scores[scores > max(centre + _LEAST_SEPARATION * spread, _LEAST_LEVEL)]
        return _bounded(USUAL_WEIGHTS, centre, spread, float(np.median(bright)) if bright.size else 0, _USUAL_WIDTH)

    def scores(self, heights: Array) -> Array:
        return _scores(heights, self.weights)

    def likelihoods(self, heights: Array) -> Likelihoods:
        # Darker than unstained or brighter than stained says no more than being either.
        scores = np.clip(self.scores(heights), self.centre, self.level + self.width / 2)
        absent = log_normal(scores, self.centre, self.spread)
        stray = log_normal(scores, self.centre, (self.level - self.centre) / _STRAY_SEPARATION)
        return Likelihoods(
            np.nan_to_num(log_normal(scores, self.level, self.width) - absent), np.nan_to_num(stray - absent)
        )

    def refit(self, heights: Array, own: Array, absent: Array) -> "MarkerLevels":
        """From each cell's probability of carrying the marker, and of showing none of it."""
        seen = np.isfinite(heights[:, 0])
        heights, own, absent = heights[seen], own[seen], absent[seen]
        weights = _best_weights(heights, own)
        scores = _scores(heights, weights)
        centre = shrunk_mean(scores, absent, 0.0)
        above = scores > centre  # the dark side, where nuclei displace neuropil, has a spread of its own
        spread = np.sqrt(shrunk_mean((scores[above] - centre) ** 2, absent[above], 0.25**2))
        level = shrunk_mean(scores, own, self.level)
        return _bounded(
            weights, centre, spread, level, np.sqrt(shrunk_mean((scores - level) ** 2, own, _USUAL_WIDTH**2))
        )


def log_normal(values: Array, mean: Array | float, spread: Array | float) -> Array:
    """The log density, but for a constant."""
    return np.asarray(-0.5 * ((values - mean) / spread) ** 2 - np.log(spread))


def shrunk_mean(values: Array, weights: Array, usual: float) -> float:
    return float((weights @ values + PRIOR_CELLS * usual) / (weights.sum() + PRIOR_CELLS))


def _scores(heights: Array, weights: Array) -> Array:
    return np.asarray(np.arcsinh(heights @ weights / 2))


def _bounded(weights: Array, centre: float, spread: float, level: float, width: float) -> MarkerLevels:
    spread = max(spread, _LEAST_SPREAD)
    level = max(level, centre + _LEAST_SEPARATION * spread, _LEAST_LEVEL)
    return MarkerLevels(weights, centre, spread, level, min(max(width, spread), (level - centre) / 3))


def _best_weights(heights: Array, own: Array) -> Array:
    """Learn where the marker lies in a cell: Fisher's direction, with no negative weight, drawn towards the usual."""
    others = 1 - own
    if min(own.sum(), others.sum()) < PRIOR_CELLS:
        return USUAL_WEIGHTS
    gap = np.average(heights, axis=0, weights=own) - np.average(heights, axis=0, weights=others)
    root = np.linalg.cholesky(np.cov(heights.T, aweights=others, ddof=0) + 0.1 * np.eye(3))
    direction = nnls(root.T, np.linalg.solve(root, gap))[0]
    trust = 0.7 * own.sum() / (own.sum() + 3 * PRIOR_CELLS) if direction.any() else 0.0
    return np.asarray(trust * direction / max(direction.sum(), 1e-20) + (1 - trust) * USUAL_WEIGHTS)
