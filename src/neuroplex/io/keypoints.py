"""Pairs of landmarks, in the CSV layout that Xenium Explorer exports."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuroplex.errors import InputError
from neuroplex.geometry import Array
from neuroplex.tables import read_rows

COLUMNS = ("fixedX", "fixedY", "alignmentX", "alignmentY")
MIN_PAIRS = 3


class Keypoints(NamedTuple):
    """The same places in the pixels of two images."""

    fixed_xy: Array
    moving_xy: Array


def read_keypoints(path: Path) -> Keypoints:
    pairs = []
    for line, cells in read_rows(path, {name: (name,) for name in COLUMNS}, COLUMNS):
        if not any(cells[name] for name in COLUMNS):
            continue
        try:
            pairs.append([float(cells[name].replace(",", ".")) for name in COLUMNS])
        except ValueError:
            raise InputError(f"{path}, line {line}, lacks a number. Give all of {', '.join(COLUMNS)}.") from None
    table = np.reshape(pairs, (-1, 4))
    if not np.isfinite(table).all():
        raise InputError(f"{path} has a coordinate that is not a finite number. Correct or remove its line.")
    found = Keypoints(table[:, :2], table[:, 2:])
    # Points on one line cannot tell a mirror from a turn.
    if len(table) < MIN_PAIRS or any(np.linalg.matrix_rank(xy - xy.mean(axis=0), tol=2) < 2 for xy in found):
        raise InputError(f"{path} needs at least {MIN_PAIRS} landmarks that are not on one line. Add some.")
    return found
