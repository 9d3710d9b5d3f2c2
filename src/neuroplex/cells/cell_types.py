"""A type for each cell from its markers and its nucleus, with no labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuroplex.cells.evidence import Evidence, Stain
from neuroplex.cells.marker_levels import in_texture_units
from neuroplex.cells.mixture import N_TYPES, Mixture, Observed
from neuroplex.geometry import Array
from neuroplex.markers import CELL_TYPES, UNKNOWN

# More cells than this change the fit no further, and only take time and memory.
_FIT_CELLS = 20_000
_SPECK_SHARE = 0.45  # of the usual nucleus, in both area and brightness


class MarkerSummary(NamedTuple):
    marker: str
    cell_type: str
    stained_cells: int  # of that type, which show it
    separation: float | None  # of those cells from unstained ones, in the latter's standard deviations


class Typing(NamedTuple):
    probabilities: Array
    """(cells, types), as `CELL_TYPES`. What a row lacks of 1 is the chance of none; NaN if no marker was measured."""
    markers: list[MarkerSummary]


def type_cells(evidence: Evidence, stains: Sequence[Stain]) -> Typing:
    """Fit one section's cells, and give each its probabilities.

    A type is named only where one of its markers shows, but for vascular cells, whose long nuclei also serve.
    """
    heights: dict[tuple[str, int], Array] = {}
    for index, stain in enumerate(stains):
        if stain.role in CELL_TYPES:
            own = in_texture_units(evidence.contrast[:, index], evidence.texture[:, index], evidence.area_um2)
            key = stain.marker, CELL_TYPES.index(stain.role)
            heights[key] = np.where(np.isnan(earlier := heights.get(key, own)), own, earlier)
    heights = {key: values for key, values in heights.items() if np.isfinite(values).any()}
    probabilities = np.full((len(evidence.aspect), N_TYPES), np.nan)
    if not heights:
        return Typing(probabilities, [])

    nuclear = next((index for index, stain in enumerate(stains) if stain.role == "nuclear"), None)
    brightness = np.full(len(evidence.aspect), np.nan) if nuclear is None else evidence.contrast[:, nuclear, 0]
    cells, type_of = Observed(np.stack(list(heights.values())), _form(evidence, brightness)), [of for _, of in heights]
    measured = np.asarray(np.isfinite(cells.heights[..., 0]).any(axis=0))
    probabilities[measured] = 0
    rows = np.flatnonzero(measured & ~_is_speck(evidence.area_um2, brightness, measured))
    mixture = Mixture.fit(cells.taken(rows[:: -(-len(rows) // _FIT_CELLS)]), type_of)
    for start in range(0, len(rows), _FIT_CELLS):
        some = rows[start : start + _FIT_CELLS]
        probabilities[some] = mixture.probabilities(cells.taken(some))

    markers = []
    for ((marker, of), values), levels in zip(heights.items(), mixture.levels, strict=True):
        stained = (probabilities[:, of] > 0.5) & (levels.likelihoods(values).own > 0)
        separation = float((levels.level - levels.centre) / levels.spread) if stained.any() else None
        markers.append(MarkerSummary(marker, CELL_TYPES[of], int(stained.sum()), separation))
    return Typing(probabilities, markers)


def call_types(classes: Sequence[str], probabilities: Array, *, min_probability: float) -> tuple[Array, Array]:
    """Each cell's type, and the probability of its likeliest class other than `unknown`. Too low a one is `unknown`."""
    named = np.where([name != UNKNOWN for name in classes], probabilities, 0)
    best = np.where(np.isnan(probabilities).any(axis=1), np.nan, named.max(axis=1))
    likeliest = np.array(classes, object)[named.argmax(axis=1)]
    return np.where((best >= min_probability) & (best > 0), likeliest, UNKNOWN), best


def _is_speck(area_um2: Array, brightness: Array, measured: Array) -> Array:
    """Lipofuscin glows in the nuclear stain too, and a clump that was taken for a nucleus shows every marker."""
    usual = measured & np.isfinite(brightness)
    if not usual.any():
        return usual
    small, dim = (values < _SPECK_SHARE * np.median(values[usual]) for values in (area_um2, brightness))
    return np.asarray(small & dim)


def _form(evidence: Evidence, brightness: Array) -> Array:
    form = np.column_stack([evidence.area_um2, evidence.aspect, brightness]).astype(float)
    form[np.isnan(evidence.aspect)] = np.nan  # a cut nucleus
    return np.log(np.where(form > 0, form, np.nan))
