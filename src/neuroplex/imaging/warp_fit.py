"""Fit the simplest warp that predicts matches it has not seen: a similarity, an affine, or one with a smooth field."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded

from neuroplex.geometry import Array, Shape, apply_affine, grid_points
from neuroplex.imaging.robust import cauchy_weights
from neuroplex.transforms import Warp, spline_terms

FOLDS = 5
MIN_MATCHES_FOR_AFFINE = 12
MIN_MATCHES_FOR_FIELD = 25
STIFFNESSES = (3.0, 0.3, 0.03, 0.003, 0.0003)
# A richer model must cut the held-out error by this share, and by a distance that matters.
MIN_GAIN_SHARE = 0.1
MIN_GAIN_PX = 0.02
AREA_CHANGE_LIMITS = (0.7, 1.4)

Fitter = Callable[[Array], Warp]  # from a weight for each match


class WarpFit(NamedTuple):
    warp: Warp
    held_out_px: Array  # for each match, its distance from what the other matches predict


def fit_similarity(source_xy: Array, target_xy: Array, weights: Array, *, mirrored: bool) -> Warp:
    """Weighted least squares for shift, rotation and scale."""
    flip = np.diag([-1.0 if mirrored else 1.0, 1.0])
    source, target = (source_xy @ flip) @ (1, 1j), target_xy @ (1, 1j)
    centres = np.average(source, weights=weights), np.average(target, weights=weights)
    source, target = source - centres[0], target - centres[1]
    turn = np.sum(weights * source.conj() * target) / np.sum(weights * np.abs(source) ** 2)
    shift = centres[1] - turn * centres[0]
    linear = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]]) @ flip
    return Warp(np.vstack([np.c_[linear, [shift.real, shift.imag]], [0, 0, 1]]))


def fit_warp(
    source_xy: Array,
    target_xy: Array,
    variance_px2: Array,
    *,
    mirrored: bool,
    shape: Shape,
    spacing_px: float | None,
) -> WarpFit:
    """Fit a warp over an image of `shape` through at least three matches, some of which may be wrong.

    `spacing_px` is the distance between the field's knots; None allows no field.
    """
    similarity: Fitter = partial(fit_similarity, source_xy, target_xy, mirrored=mirrored)
    families: list[list[Fitter]] = [[similarity]]
    if len(source_xy) >= MIN_MATCHES_FOR_AFFINE:
        families.append([partial(_fit_affine, source_xy, target_xy, similarity)])
    if spacing_px is not None and len(source_xy) >= MIN_MATCHES_FOR_FIELD:
        field = _FieldFitter(source_xy, target_xy, families[-1][0](np.ones(len(source_xy))), shape, spacing_px)
        families.append([partial(field.fit, stiffness=stiffness) for stiffness in STIFFNESSES])

    # Wrong matches lose their weight while the model is still too stiff to bend to them.
    weights = np.ones(len(source_xy))
    for fit in (similarity, similarity, *families[-1][:3], families[-1][:3][-1]):
        misses = np.linalg.norm(fit(weights)(source_xy) - target_xy, axis=1)
        typical = max(float(np.median(misses)), MIN_GAIN_PX)
        error = np.sqrt(variance_px2 + typical**2)
        weights = cauchy_weights(misses, 3 * error) ** 2 / error**2
        weights /= weights.mean()

    def loss(held_out: Array) -> float:
        return float(np.average(held_out, weights=weights))

    best: WarpFit | None = None
    for family in families:
        fits = [WarpFit(fit(weights), _held_out(fit, weights, source_xy, target_xy)) for fit in family]
        sound = [fit for fit in fits if _keeps_area(fit.warp, shape)]
        rival = min(sound, key=lambda fit: loss(fit.held_out_px), default=None)
        bar = (
            np.inf
            if best is None
            else min(loss(best.held_out_px) * (1 - MIN_GAIN_SHARE), loss(best.held_out_px) - MIN_GAIN_PX)
        )
        if rival is not None and (best is None or loss(rival.held_out_px) < bar):
            best = rival
    assert best is not None  # a similarity always keeps its area
    return best


def _held_out(fit: Fitter, weights: Array, source_xy: Array, target_xy: Array) -> Array:
    fold_of = np.random.default_rng(0).permutation(len(weights)) % FOLDS
    misses = np.empty(len(weights))
    for fold in np.unique(fold_of):
        out = fold_of == fold
        misses[out] = np.linalg.norm(fit(weights * ~out)(source_xy[out]) - target_xy[out], axis=1)
    return misses


def _fit_affine(source_xy: Array, target_xy: Array, similarity: Fitter, weights: Array) -> Warp:
    """Least squares around the similarity, which holds across a strip too narrow to tell."""
    base = similarity(weights)
    centre = np.average(source_xy, axis=0, weights=weights)
    offsets = source_xy - centre
    weighted = offsets.T * weights
    normal = weighted @ offsets
    change = np.linalg.solve(normal + 1e-4 * np.trace(normal) * np.eye(2), weighted @ (target_xy - base(source_xy))).T
    return Warp(base.matrix + np.vstack([np.c_[change, -change @ centre], np.zeros(3)]))


class _FieldFitter:
    """A penalised B-spline (Eilers and Marx 1996) through what an affine warp leaves."""

    def __init__(self, source_xy: Array, target_xy: Array, base: Warp, shape: Shape, spacing_px: float) -> None:
        self.base, self.spacing_px = base, spacing_px
        self.leftover = target_xy - apply_affine(base.matrix, source_xy)
        self.knots_shape = rows, columns = int(shape[0] / spacing_px) + 4, int(shape[1] / spacing_px) + 4
        self.indices, self.terms = spline_terms(source_xy, self.knots_shape, spacing_px)
        # The normal equations are banded. These are the places, in banded storage, of each match's products.
        self.band_shape = (3 * columns + 4, rows * columns)
        low, high = np.triu_indices(16)
        self.products = self.terms[:, low] * self.terms[:, high]
        self.places = np.ravel_multi_index(
            (self.indices[:, high] - self.indices[:, low], self.indices[:, low]), self.band_shape
        ).ravel()
        self.penalty = self._bending_penalty()

    def fit(self, weights: Array, *, stiffness: float) -> Warp:
        size = self.band_shape[1]
        normal = np.bincount(self.places, (self.products * weights[:, None]).ravel(), self.band_shape[0] * size)
        pulls = [
            np.bincount(self.indices.ravel(), (self.terms * (weights * left)[:, None]).ravel(), size)
            for left in self.leftover.T
        ]
        matrix = normal.reshape(self.band_shape) + stiffness * self.penalty
        knots = solveh_banded(matrix, np.stack(pulls, axis=1), lower=True, check_finite=False)
        return Warp(self.base.matrix, knots.reshape(*self.knots_shape, 2), self.spacing_px)

    def _bending_penalty(self) -> Array:
        """Thin-plate energy, and a little tension so that the field levels off over empty glass."""
        rows, columns = self.knots_shape
        total = 1e-6 * sparse.eye_array(rows * columns)
        for order_y, order_x, weight in ((2, 0, 1), (0, 2, 1), (1, 1, 2), (1, 0, 1e-3), (0, 1, 1e-3)):
            along_y, along_x = np.diff(np.eye(rows), order_y, axis=0), np.diff(np.eye(columns), order_x, axis=0)
            total = total + weight * sparse.kron(
                *(sparse.csr_array(each.T @ each) for each in (along_y, along_x)), format="coo"
            )
        lower = sparse.tril(total, format="coo")
        banded = np.zeros(self.band_shape)
        banded[lower.row - lower.col, lower.col] = lower.data
        return banded


def _keeps_area(warp: Warp, shape: Shape) -> bool:
    """Tissue stretches a little; a warp that squeezes or folds it has followed wrong matches."""
    if warp.knots_xy is None:
        return True
    step = warp.spacing_px / 2
    moved = warp(grid_points(np.arange(0, shape[1] + step, step), np.arange(0, shape[0] + step, step)))
    across, down = np.diff(moved, axis=1)[:-1], np.diff(moved, axis=0)[:, :-1]
    change = (across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0]) / step**2 / np.linalg.det(warp.matrix)
    return bool(AREA_CHANGE_LIMITS[0] < change.min() and change.max() < AREA_CHANGE_LIMITS[1])
