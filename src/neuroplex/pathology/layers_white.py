"""Tell white matter from grey by where the neurons are."""

from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array
from neuroplex.pathology.layers_grid import Grid, pieces

FEWEST_NEURONS = 40
_LEAST_NEURON_SHARE = 0.1  # of the cells in grey matter; fewer means a marker of some neurons only, or a failed stain
_NEURONS_AVERAGED = 20
# White matter against grey, as assumed while looking for it.
_NEURON_RATIO, _GLIA_RATIO = 0.15, 2.0
# What a piece must then show.
_FEWEST_MISSING_NEURONS = 12
_MOST_NEURON_RATIO, _LEAST_GLIA_RATIO = 0.25, 1.4
_STANDARD_ERRORS = 5.0
_THICKEST_RIM_UM = 500.0  # of layer I and meninges, which can be as rich in glia as white matter
_MOST_NUCLEI_PER_MM2 = 8000  # denser than white matter: a granule layer, or an infiltrate


class TypedCells(NamedTuple):
    """The cells in which the neuron marker was measured."""

    points_um: Array
    is_neuron: Array
    nucleus_um2: Array
    is_oligodendrocyte: Array | None = None  # None where the panel cannot tell


def smoothing_um(grid: Grid, cells: TypedCells, judged: Array) -> float:
    """The sigma of the Gaussian that averages over enough neurons in grey matter."""
    neurons_um = cells.points_um[cells.is_neuron]
    rough = grid.mean_near(grid.counts(neurons_um), judged, 100.0)[grid.index_of(neurons_um)]
    per_um2 = max(float(np.median(rough)) / grid.step_um**2, 1e-6)
    return float(np.clip(np.sqrt(_NEURONS_AVERAGED / (4 * np.pi * per_um2)), 30, 200))


def find_white_matter(grid: Grid, cells: TypedCells, judged: Array, glass: Array) -> Array:
    """The squares of clear white matter, which may be none. `judged` is the tissue whose cells were typed.

    Few neurons are not enough, since layer I, the hippocampus's neuropil and a patch that the antibody missed have
    few too. A piece must also be rich in glia, lack the large nuclei of neurons, and be more than a rim.
    """
    white = np.zeros(grid.shape, bool)
    if cells.is_neuron.sum() < FEWEST_NEURONS:
        return white
    sigma_um = smoothing_um(grid, cells, judged)
    neurons, glia = (grid.counts(cells.points_um[which]) for which in (cells.is_neuron, ~cells.is_neuron))
    neurons_near, glia_near = (grid.mean_near(counts, judged, sigma_um) for counts in (neurons, glia))
    grey = judged & (neurons_near > np.median(neurons_near[grid.index_of(cells.points_um[cells.is_neuron])]) / 2)
    if not glia[grey].any() or neurons[grey].sum() < _LEAST_NEURON_SHARE * (neurons + glia)[grey].sum():
        return white

    to_glass_um = grid.distance_um(glass)
    deep = to_glass_um > min(_THICKEST_RIM_UM, to_glass_um[judged].max() / 3)
    glia_ratio = _GLIA_RATIO
    for _ in range(2):  # the second time with this section's own ratio, which centres the border
        odds = _log_odds(neurons_near, neurons[grey].mean(), _NEURON_RATIO)
        odds += _log_odds(glia_near, glia[grey].mean(), glia_ratio)
        candidates = (odds > 0) & judged
        grey &= ~candidates
        if not grey.any():
            return np.zeros(grid.shape, bool)
        white = _convincing(grid, cells, candidates, grey, deep)
        if not white.any():
            return white
        glia_ratio = float(np.clip(glia[white].mean() / max(glia[grey].mean(), 1e-9), _LEAST_GLIA_RATIO, 4))
    # Across lumens and lost tissue, as far as the cells around them speak.
    return np.asarray((odds > 0) & (grid.distance_um(white) <= np.where(judged, 0, 2 * sigma_um)))


def _log_odds(density: Array, in_grey: float, ratio: float) -> Array:
    """For white matter against grey, of cells scattered at random."""
    return np.asarray(density * np.log(ratio) - in_grey * (ratio - 1))


def _convincing(grid: Grid, cells: TypedCells, candidates: Array, grey: Array, deep: Array) -> Array:
    count, labels = pieces(candidates)
    squares = np.bincount(labels.ravel(), minlength=count)
    index = grid.index_of(cells.points_um)
    label_of_cell, in_grey = labels[index], grey[index]

    def seen_and_expected(which: Array) -> tuple[Array, Array]:
        return np.bincount(label_of_cell[which], minlength=count), squares * (which & in_grey).sum() / grey.sum()

    def abundant(which: Array) -> Array:
        seen, expected = seen_and_expected(which)
        return np.asarray(seen > np.maximum(_LEAST_GLIA_RATIO * expected, expected + _STANDARD_ERRORS * expected**0.5))

    seen, expected = seen_and_expected(cells.is_neuron)
    clear = (expected >= _FEWEST_MISSING_NEURONS) & (seen <= _MOST_NEURON_RATIO * expected) & abundant(~cells.is_neuron)
    clear &= np.bincount(label_of_cell, minlength=count) < _MOST_NUCLEI_PER_MM2 * squares * grid.square_mm2
    if cells.is_oligodendrocyte is not None:
        clear &= abundant(cells.is_oligodendrocyte)
    large = cells.nucleus_um2 > np.nanmedian(cells.nucleus_um2[cells.is_neuron])
    if (large & cells.is_neuron & in_grey).sum() > 2 * (large & ~cells.is_neuron & in_grey).sum():
        seen, expected = seen_and_expected(large)
        clear &= seen < 0.6 * expected
    clear &= np.bincount(labels[deep], minlength=count) > 0
    clear[0] = False
    # The two layers I of a closed sulcus lie deep, but are thin beside the section's white matter.
    half_width_um = np.zeros(count, np.float32)
    np.maximum.at(half_width_um, labels, grid.distance_um(~candidates))
    clear &= half_width_um >= min(float(half_width_um[clear].max(initial=0)) / 2, 0.8 * _THICKEST_RIM_UM)
    return np.asarray(clear[labels])
