"""Divide labelled cells into training, validation and test sets that share as little as the study allows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neuroplex.geometry import Array

# Of fifteen donors, two validate and two test.
HELD_OUT_SHARE = 2 / 15
_SHARE_LIMITS = (0.05, 0.55)
_N_DRAWS = 200


@dataclass(frozen=True)
class Split:
    """Indices of cells, and the kind of unit that each held-out set is made of."""

    training: Array
    validation: Array
    test: Array
    validation_unit: str
    test_unit: str


def split_cells(targets: Array, units: Mapping[str, Array], *, seed: int) -> Split:
    """Hold out whole units of the coarsest kind that leaves every class something to train on.

    `units` gives each cell's group for each kind, from the coarsest, such as donor, to the finest. Single cells are
    the last resort. Every class needs three cells.
    """
    rng, everything = np.random.default_rng(seed), np.arange(len(targets))
    units = {**units, "cell": everything}
    test, test_unit = _hold_out(everything, targets, units, rng, min_units=2)
    rest = np.setdiff1d(everything, test)
    # To train on two donors is worth more than to validate on one of them.
    validation, validation_unit = _hold_out(rest, targets, units, rng, min_units=3)
    return Split(np.setdiff1d(rest, validation), validation, test, validation_unit, test_unit)


def _hold_out(
    cells: Array, targets: Array, units: Mapping[str, Array], rng: np.random.Generator, *, min_units: int
) -> tuple[Array, str]:
    for kind, groups in units.items():
        names, unit = np.unique(groups[cells], return_inverse=True)
        counts = np.zeros((len(names), targets.max() + 1))
        np.add.at(counts, (unit, targets[cells]), 1)
        chosen = _best_units(counts, rng) if len(names) >= min_units else None
        if chosen is not None:
            return cells[np.isin(unit, chosen)], kind
    raise ValueError("there are too few cells to hold any out")


def _best_units(counts: Array, rng: np.random.Generator) -> Array | None:
    """Of random draws of units, the one that comes nearest to holding out the same share of every class."""
    totals = counts.sum(axis=0)
    best, least_cost = None, np.inf
    for _ in range(_N_DRAWS):
        order = rng.permutation(len(counts))
        running = np.cumsum(counts[order], axis=0)
        last = int(np.abs(running.sum(axis=1) / totals.sum() - HELD_OUT_SHARE).argmin())
        held = running[last]
        # A class that is labelled mostly in the held-out units would be learnt from next to nothing.
        if not _SHARE_LIMITS[0] <= held.sum() / totals.sum() <= _SHARE_LIMITS[1] or (held > 0.75 * totals).any():
            continue
        cost = np.abs(held / totals - HELD_OUT_SHARE).mean() + (held == 0).mean()
        if cost < least_cost:
            best, least_cost = order[: last + 1], cost
    return best
