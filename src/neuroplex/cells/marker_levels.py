"""What a marker looks like in this section: in cells without it, in cells of its own, and where it strays.

A cell's *score* is its contrast in units of the surrounding texture, on a scale that is linear near 0 and logarithmic
for bright cells. No score depends on exposure or camera offset.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from neuroplex.geometry import Array

# Inside the nucleus, all round it, round half of it. Any marker of a cell shows all round, and no passing process does.
_FIRST_WEIGHTS = np.array([0.0, 1.0, 0.0])
_BROAD_WEIGHTS = np.array([0.2, 0.3, 0.5])
_CHANCE_SHARE = 0.005  # of cells that are ringed by accident
# Stained cells lie this many spreads above the unstained, and score at least this, or a section with no such cells
# would have its noise cut in two. The second of each pair is for a population too large to be the tail of the noise.
_LEAST_SEPARATION, _LEAST_LEVEL = (4.0, 2.5), (0.7, 0.35)
_USUAL_SPREAD, _LEAST_SPREAD, _USUAL_WIDTH = 0.25, 0.15, 0.4
# Light from a neighbour is seldom as bright as a cell's own: the level lies this many of its spreads out.
_STRAY_SEPARATION = 2.5
# A smaller object is a piece of a nucleus, which one passing process can cover.
_SMALLEST_WHOLE_UM2 = 20.0
# How many cells' worth of weight a usual value has against the section's own.
PRIOR_CELLS = 3.0


def in_texture_units(contrast: Array, texture: Array, area_um2: Array) -> Array:
    """One stain's (cells, 3) contrasts, each over a blend of its own surroundings' texture and the section's."""
    seen = np.isfinite(contrast).all(axis=1) & np.isfinite(texture)
    if not seen.any():
        return np.full(contrast.shape, np.nan)
    # Where the background is clean or clipped to black, a neighbour's faint halo must not count as a stain.
    usual = max(float(np.median(texture[seen])), 0.04 * float(np.quantile(contrast[seen, 2], 0.99)), 1e-20)
    unit = usual * np.sqrt(np.clip(texture / usual, 0.5, 9) * np.maximum(_SMALLEST_WHOLE_UM2 / area_um2, 1))
    return np.where(seen[:, None], contrast / unit[:, None], np.nan)


class Likelihoods(NamedTuple):
    """Log ratios against a cell without the marker; 0 where it was not measured."""

    own: Array
    stray: Array


class MarkerLevels(NamedTuple):
    weights: Array  # of the three contrasts in a score
    centre: float  # the scores of cells without the marker
    spread: float
    level: float  # those of cells with it
    width: float

    @classmethod
    def guess(cls, heights: Array, *, lenience: float) -> "MarkerLevels":
        """A start for `refit`."""
        heights = heights[np.isfinite(heights[:, 0])]
        scores = _scores(heights, _FIRST_WEIGHTS)
        # Imaginary unstained cells keep a field of a few stained ones from passing for the background.
        low, third, middle = np.quantile(np.r_[scores, np.zeros(int(PRIOR_CELLS))], [0.05, 0.3, 0.5])
        centre = third if third - low < 2 * _USUAL_SPREAD and not lenience else low + _USUAL_SPREAD / 2
        if centre > _USUAL_SPREAD and middle > 1.5 * np.median(_scores(heights, np.array([1, 0, 0]))):
            centre = 0  # most cells are ringed, and no stain that merely sticks to nuclei does that
        first = cls(_FIRST_WEIGHTS, max(centre, -_USUAL_SPREAD), _USUAL_SPREAD, 0, _USUAL_WIDTH)._bounded(lenience)
        bright = scores[scores > first.level]
        return first._replace(level=float(np.median(bright))) if bright.size else first

    def likelihoods(self, heights: Array) -> Likelihoods:
        # Darker than unstained or brighter than stained says no more than being either.
        scores = np.clip(_scores(heights, self.weights), self.centre, self.level + self.width / 2)
        absent = log_normal(scores, self.centre, self.spread)
        stray = log_normal(scores, self.centre, max((self.level - self.centre) / _STRAY_SEPARATION, 1.5 * self.spread))
        own = log_normal(scores, self.level, self.width)
        return Likelihoods(np.nan_to_num(own - absent), np.nan_to_num(stray - absent))

    def refit(self, heights: Array, own: Array, absent: Array, *, lenience: float) -> "MarkerLevels":
        """From how far each cell counts as one that carries the marker, and as one that shows none of it.

        `lenience`, from 0 to 1, is how sure it is that the section has a population of stained cells.
        """
        seen = np.isfinite(heights[:, 0])
        heights, own, absent = heights[seen], own[seen], absent[seen]
        weights = _best_weights(heights, own)
        scores = _scores(heights, weights)
        centre = shrunk_mean(scores, absent, 0.0)
        # The bright cells set a rare type's level, or the tail of the noise would drag it down and join it.
        brightness = np.clip((scores - centre) / (self.level - centre), 0, 2) ** (2 * (1 - lenience))
        level = shrunk_mean(scores, own * brightness, self.level)
        above = scores > centre  # the dark side, where nuclei displace neuropil, has a spread of its own
        spread = np.sqrt(shrunk_mean((scores[above] - centre) ** 2, absent[above], _USUAL_SPREAD**2))
        width = np.sqrt(shrunk_mean((scores - level) ** 2, own, _USUAL_WIDTH**2))
        return MarkerLevels(weights, centre, max(spread, _LEAST_SPREAD), level, width)._bounded(lenience)

    def _bounded(self, lenience: float) -> "MarkerLevels":
        separation, least = (float(np.interp(lenience, (0, 1), pair)) for pair in (_LEAST_SEPARATION, _LEAST_LEVEL))
        level = max(self.level, self.centre + separation * self.spread, least)
        return self._replace(level=level, width=max(min(self.width, (level - self.centre) / 3), self.spread))


def log_normal(values: Array, mean: Array | float, spread: Array | float) -> Array:
    """The log density, but for a constant."""
    return np.asarray(-0.5 * ((values - mean) / spread) ** 2 - np.log(spread))


def shrunk_mean(values: Array, weights: Array, usual: float) -> float:
    return float((weights @ values + PRIOR_CELLS * usual) / (weights.sum() + PRIOR_CELLS))


def _scores(heights: Array, weights: Array) -> Array:
    return np.asarray(np.arcsinh(heights @ weights / 2))


def _best_weights(heights: Array, own: Array) -> Array:
    """Learn where the marker lies in a cell: Fisher's direction, with no negative weight, as far as cells tell it."""
    others = 1 - own
    if min(own.sum(), others.sum()) < PRIOR_CELLS:
        return _FIRST_WEIGHTS
    gap = np.average(heights, axis=0, weights=own) - np.average(heights, axis=0, weights=others)
    root = np.linalg.cholesky(np.cov(heights.T, aweights=others, ddof=0) + 0.1 * np.eye(3))
    direction = nnls(root.T, np.linalg.solve(root, gap))[0]
    if not direction.any():
        return _FIRST_WEIGHTS
    # The cells found so far are the fully ringed ones, and alone would never teach it to see a cap of cytoplasm.
    learnt = (direction / direction.sum() + _BROAD_WEIGHTS) / 2
    trust = own.sum() / (own.sum() + PRIOR_CELLS + _CHANCE_SHARE * len(own))
    return np.asarray(trust * learnt + (1 - trust) * _FIRST_WEIGHTS)
