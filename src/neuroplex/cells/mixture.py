"""The cells of a section as a mixture of the five types and of cells with no marker, fitted without labels.

A cell shows the markers of its type, may show those of other types as stray light, and has a nucleus whose form
depends on its type. Every level, share and form is fitted to the section by expectation maximisation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from neuroplex.cells.marker_levels import PRIOR_CELLS, MarkerLevels, log_normal, shrunk_mean
from neuroplex.geometry import Array
from neuroplex.markers import CELL_TYPES

N_TYPES = len(CELL_TYPES)
_MICROGLIA, VASCULAR, UNMARKED = CELL_TYPES.index("microglia"), CELL_TYPES.index("vascular"), N_TYPES
_MAY_DOMINATE = [CELL_TYPES.index("neuron"), CELL_TYPES.index("oligodendrocyte")]
_ROUNDS = 25
_FEW_CELLS = 10
_LARGE_SHARE = (0.05, 0.2)  # from what the tail of the noise can hold to what it cannot
# A type is the cells that show its commonest marker. With a lower share it could swallow the unmarked cells.
_LEADING_SHARE = 0.97
_MOST_SHARE = 0.99
_USUAL_STRAY, _MOST_STRAY_UNMARKED = 0.1, 0.25
# Cut, merged and split nuclei have any form, which limits how far a form can speak against a marker.
_ODD_FORMS, _ODD_SPREAD = 0.05, 1.5
_ELONGATION = 1
_LEAST_FORM_SPREAD = np.array([0.15, 0.1, 0.2])
# Nuclei of vessel walls are over twice as long as wide. Without a vascular marker this alone defines the type.
# Microglia come next, so they keep a class even without a marker, lest they be taken for vascular cells.
_USUAL_ELONGATION = np.log([1.3, 1.3, 1.6, 1.3, 2.8, 1.3])
_ELONGATION_SPREAD = 0.22
# The least mean aspect of vascular nuclei: where every other type has a marker to rule it out, and where not.
_LEAST_VESSEL_ASPECT = (2.1, 2.5)
_LONG_ENOUGH = np.array([0.68, 0.84])  # of that, from never to fully


class Observed(NamedTuple):
    """NaN is not measured, and counts neither for nor against a type."""

    heights: Array  # (markers, cells, 3), from `in_texture_units`
    form: Array  # (cells, 3): the logarithms of the nucleus's area, aspect and brightness

    def taken(self, rows: slice | Array) -> "Observed":
        return Observed(self.heights[:, rows], self.form[rows])


class _Expected(NamedTuple):
    classes: Array  # (cells, types + 1)
    evident: Array  # (cells, types): is of that type, and shows one of its markers or, if vascular, a long nucleus
    stray: Array  # (cells, types + 1, types): is of that class, with stray light of that type
    own: Array  # (markers, cells): is of the marker's type, and shows it
    absent: Array  # (markers, cells): shows nothing of it


@dataclass
class Mixture:
    """Classes are the cell types, in order, and then the unmarked cells."""

    type_of: Array  # of each marker
    levels: list[MarkerLevels]
    shown: Array  # the share of its type's cells that show each marker
    stray: Array  # (classes, types): the share of a class's cells with stray light of a type
    shares: Array  # of the classes
    form_mean: Array  # (classes + 1, 3); the last row is for all cells together
    form_spread: Array

    @classmethod
    def fit(cls, cells: Observed, type_of: Sequence[int]) -> "Mixture":
        levels = [
            MarkerLevels.guess(heights, lenience=float(of in _MAY_DOMINATE))
            for heights, of in zip(cells.heights, type_of, strict=True)
        ]
        possible = np.isin(np.arange(N_TYPES + 1), [*type_of, _MICROGLIA, VASCULAR, UNMARKED])
        shown = np.array([_LEADING_SHARE if type_of.count(of) == 1 else 0.6 for of in type_of])
        stray, forms = np.full((N_TYPES + 1, N_TYPES), _USUAL_STRAY), np.ones((2, N_TYPES + 2, 3))
        mixture = cls(np.array(type_of, int), levels, shown, stray, possible / possible.sum(), *forms)
        mixture._fit_forms(cells.form, np.zeros((len(cells.form), N_TYPES + 1)))
        for _ in range(_ROUNDS):
            mixture._refit(cells, mixture._expect(cells))
        return mixture

    def probabilities(self, cells: Observed) -> Array:
        """Shape (cells, types): that a cell is of that type and shows it."""
        return self._expect(cells).evident

    @property
    def _markerless(self) -> Array:
        return np.setdiff1d(np.arange(N_TYPES + 1), self.type_of)

    @property
    def _vessel_aspect(self) -> float:
        return _LEAST_VESSEL_ASPECT[bool(set(self._markerless) - {VASCULAR, UNMARKED})]

    def _expect(self, cells: Observed) -> _Expected:
        ratios = [levels.likelihoods(heights) for levels, heights in zip(self.levels, cells.heights, strict=True)]
        shows = np.log(self.shown)[:, None] + [each.own for each in ratios]
        own = np.logaddexp(shows, np.log1p(-self.shown)[:, None])
        stray = np.logaddexp([each.stray for each in ratios], 0) - np.log(2)
        # One neighbour brings several markers of its type, so they stray together.
        belongs = np.eye(N_TYPES)[self.type_of]
        with_stray = np.log(self.stray) + (stray.T @ belongs)[:, None]
        by_type = np.logaddexp(with_stray, np.log1p(-self.stray))
        strayed = np.exp(with_stray - by_type)
        types = np.arange(N_TYPES)
        by_type[:, types, types], strayed[:, types, types] = own.T @ belongs, 0
        with np.errstate(divide="ignore"):
            classes = softmax(np.log(self.shares) + by_type.sum(axis=-1) + self._log_form(cells.form), axis=1)
        strayed *= classes[..., None]
        carries = classes.T[self.type_of] * np.exp(shows - own)
        lit = strayed.sum(axis=1).T[self.type_of] * (1 - np.exp(-stray) / 2)
        seen = np.isfinite(cells.heights[..., 0])
        shows_any = -np.expm1(((np.log1p(-self.shown)[:, None] - own) * seen).T @ belongs)
        is_long = np.interp(cells.form[:, _ELONGATION], np.log(_LONG_ENOUGH * self._vessel_aspect), (0, 1))
        shows_any[:, VASCULAR] = np.fmax(shows_any[:, VASCULAR], is_long)
        evident = classes[:, :N_TYPES] * shows_any
        return _Expected(classes, evident, strayed, carries, np.maximum(1 - carries - lit, 0))

    def _log_form(self, form: Array) -> Array:
        densities = np.nansum(log_normal(form[:, None], self.form_mean, self.form_spread), axis=-1)
        usual, odd = np.broadcast_arrays(densities[:, :-1], densities[:, -1:])
        # Every type without a marker adds its forms to those of the unmarked cells.
        odd_share = _ODD_FORMS * np.r_[np.ones(N_TYPES), len(self._markerless)]
        if VASCULAR not in self.type_of:
            odd_share[VASCULAR] = 0
        return np.asarray(logsumexp([usual, odd], axis=0, b=np.stack([1 - odd_share, odd_share])[:, None]))

    def _refit(self, cells: Observed, expected: _Expected) -> None:
        counts = expected.classes.sum(axis=0)
        # Some cells always lack a marker, even where the fit finds none.
        self.shares = (counts + 0.5) * (self.shares > 0)
        self.shares[UNMARKED] += 0.01 * counts.sum()
        self.shares /= self.shares.sum()
        self.stray = (expected.stray.sum(axis=0) + 3 * PRIOR_CELLS * _USUAL_STRAY) / (counts[:, None] + 3 * PRIOR_CELLS)
        self.stray[self._markerless] = np.minimum(self.stray[self._markerless], _MOST_STRAY_UNMARKED)
        for index, heights in enumerate(cells.heights):
            self._refit_marker(index, heights, expected)
        stained = (expected.own * np.isfinite(cells.heights[..., 0])).sum(axis=1)
        for of in set(self.type_of):
            leading = np.where(self.type_of == of, stained, -1).argmax()
            self.shown[leading] = max(self.shown[leading], _LEADING_SHARE)
        self.shown = np.minimum(self.shown, _MOST_SHARE)
        self._fit_forms(cells.form, expected.classes)

    def _refit_marker(self, index: int, heights: Array, expected: _Expected) -> None:
        of, own, seen = self.type_of[index], expected.own[index], np.isfinite(heights[:, 0])
        # Cells of other types show what no stain looks like. The unmarked may be weakly stained, and so count only
        # where there are few others.
        is_other = expected.classes[:, np.setdiff1d(self.type_of, of)].sum(axis=1)
        reliance = is_other[seen].sum() / (is_other[seen].sum() + _FEW_CELLS)
        absent = expected.absent[index] * (1 - reliance * (1 - is_other))
        lenience = np.interp(own[seen].sum() / max(seen.sum(), 1), _LARGE_SHARE, (0, 1))
        lenience *= 1 if of in _MAY_DOMINATE else reliance
        self.levels[index] = self.levels[index].refit(heights, own, absent, lenience=float(lenience))
        self.shown[index] = (own[seen].sum() + 0.5) / (expected.classes[seen, of].sum() + 1)

    def _fit_forms(self, form: Array, classes: Array) -> None:
        for feature, column in enumerate(form.T):
            seen = np.isfinite(column)
            values, least = column[seen], _LEAST_FORM_SPREAD[feature]
            overall = (float(values.mean()), max(float(values.std()), 2 * least)) if seen.any() else (0.0, 1.0)
            self.form_mean[-1, feature], self.form_spread[-1, feature] = overall[0], _ODD_SPREAD * overall[1]
            for index, weights in enumerate(classes[seen].T):
                usual = (_USUAL_ELONGATION[index], _ELONGATION_SPREAD) if feature == _ELONGATION else overall
                mean = self.form_mean[index, feature] = shrunk_mean(values, weights, usual[0])
                variance = shrunk_mean((values - mean) ** 2, weights, usual[1] ** 2)
                self.form_spread[index, feature] = max(np.sqrt(variance), least)
        if VASCULAR not in self.type_of:
            means, spreads = self.form_mean[:, _ELONGATION], self.form_spread[:, _ELONGATION]
            vessel = max(means[VASCULAR], np.log(self._vessel_aspect))
            means[self._markerless] = np.minimum(means[self._markerless], _USUAL_ELONGATION[self._markerless] + 0.1)
            means[VASCULAR], spreads[VASCULAR] = vessel, min(spreads[VASCULAR], _ELONGATION_SPREAD)
