"""Capillaries, cut along or across."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array
from neuroplex.simulate.shapes import Shape, wander
from neuroplex.simulate.tissue import Patch


class Vessel(NamedTuple):
    path_um: Array  # (points, 2)
    width_um: float
    level: float


def vessels_in(patch: Patch) -> list[Vessel]:
    rng = patch.generator("vessels")
    vessels = []
    for start_um in patch.scatter(rng, grey_per_mm2=95, white_per_mm2=50):
        length_um = float(rng.choice([6, 35, 85]))
        path_um = wander(rng, start_um, rng.uniform(0, 2 * np.pi, 1), length_um, steps=16, turn=0.14)[0]
        if patch.tissue.below_pia_um(*path_um.T).min() > 10:
            vessels.append(Vessel(path_um, rng.uniform(5.5, 8.5), rng.lognormal(0, 0.25)))
    return vessels


def vessel_shapes(vessel: Vessel) -> Iterator[Shape]:
    path_um, width_um = vessel.path_um[None], vessel.width_um
    yield Shape("CD31", "body", path_um, vessel.level, width_um)
    yield Shape("CD31", "body", path_um, 0.35 * vessel.level, width_um - 2.6, on_top=True)
    yield Shape("shadow", "body", path_um, 0.8, width_um + 1.5)
    # Astrocytes' end feet sheathe the vessel.
    yield Shape("GFAP", "haze", path_um, 0.07 * vessel.level, width_um + 3)
