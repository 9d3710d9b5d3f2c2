"""Which cells are most worth a person's label."""

import numpy as np

from neuroplex.geometry import Array

# Even a sure cell has some chance: a model that learns only from doubtful cells never sees a typical one.
_LEAST_DOUBT = 0.02


def worth_labelling(probabilities: Array, candidates: Array, *, count: int) -> Array:
    """Up to `count` rows among the `candidates` (a mask), the most useful first.

    The likeliest classes take turns, so that rare ones get their share. Within a class, cells are drawn in proportion
    to the doubt about them. What a row lacks of 1 counts as one more class.
    """
    rows = np.flatnonzero(candidates & np.isfinite(probabilities).all(axis=1))
    classes = np.column_stack([probabilities[rows], 1 - probabilities[rows].sum(axis=1)])
    doubt = np.maximum(1 - classes.max(axis=1), 0) + _LEAST_DOUBT
    drawn = np.argsort(np.random.default_rng(0).exponential(1 / doubt))
    likeliest, turn = classes.argmax(axis=1)[drawn], np.zeros(len(rows), int)
    for each in np.unique(likeliest):
        turn[likeliest == each] = np.arange((likeliest == each).sum())
    return rows[drawn[np.argsort(turn, kind="stable")[:count]]]
