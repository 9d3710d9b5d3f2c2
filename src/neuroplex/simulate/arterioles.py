"""Arterioles in the cortex and in the meninges above it, and the amyloid that disease lays in their walls."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array
from neuroplex.simulate.shapes import Shape, blob, dots
from neuroplex.simulate.tissue import PATCH_UM, Patch

_PER_MM2 = 16.0
_MENINGEAL_PER_PATCH = 0.7  # along the surface
_SHARE_WITH_AMYLOID = 0.7  # in typical disease


class Arteriole(NamedTuple):
    place: str  # parenchymal or meningeal
    centre_um: Array
    outline_um: Array  # (points, 2), outside the wall
    wall_um: float
    has_amyloid: bool
    seed: int

    def inside(self, depth_um: float) -> Array:
        """The outline, moved inwards, as one path."""
        along = np.roll(self.outline_um, -1, axis=0) - np.roll(self.outline_um, 1, axis=0)
        inward = along[:, ::-1] * (-1, 1) / np.hypot(*along.T)[:, None]
        path_um: Array = (self.outline_um + depth_um * inward)[None]
        return path_um


@lru_cache(maxsize=256)
def arterioles_in(patch: Patch) -> list[Arteriole]:
    tissue = patch.tissue
    if not tissue.arterioles:
        return []
    rng, found = patch.generator("arterioles"), []

    def add(place: str, centre_um: Array, outline_um: Array) -> None:
        has_amyloid = rng.random() < _SHARE_WITH_AMYLOID * tissue.pathology
        found.append(
            Arteriole(place, centre_um, outline_um, rng.uniform(2.5, 4), has_amyloid, int(rng.integers(2**62)))
        )

    for centre_um in patch.scatter(rng, grey_per_mm2=_PER_MM2, white_per_mm2=_PER_MM2 / 4):
        aspect = float(rng.choice([1.1, 1.5, 3.0]))  # cut across, or nearly along
        outline_um = blob(rng, centre_um, rng.uniform(8, 13) * aspect**0.4, aspect=aspect, angle=rng.uniform(0, 7))[0]
        if tissue.below_pia_um(*outline_um.T).min() > 15:
            add("parenchymal", centre_um, outline_um)
    if rng.random() < _MENINGEAL_PER_PATCH:
        x_um, radius_um = (patch.column + rng.uniform(0.15, 0.85)) * PATCH_UM, rng.uniform(10, 17)
        outline_um = blob(rng, np.array([x_um, 0]), radius_um, aspect=rng.uniform(1, 1.6))[0]
        y_um = -tissue.below_pia_um(*outline_um.T).max() - rng.uniform(1, 6)
        if y_um // PATCH_UM == patch.row:
            add("meningeal", np.array([x_um, y_um]), outline_um + np.array([0, y_um]))
    return found


def arteriole_shapes(vessel: Arteriole) -> Iterator[Shape]:
    rng = np.random.default_rng(vessel.seed)
    outline_um, lumen_um = vessel.outline_um[None], vessel.inside(vessel.wall_um + 1.2)
    yield Shape("CD31", "body", vessel.inside(vessel.wall_um), rng.lognormal(0, 0.25))
    yield Shape("CD31", "body", lumen_um, 0.05, on_top=True)
    yield Shape("shadow", "body", lumen_um, 1.0)
    if vessel.place == "meningeal":
        yield Shape("meninges", "body", outline_um, 1.0)
        yield Shape("meninges", "body", lumen_um, 0.0, on_top=True)
    if vessel.has_amyloid:
        level = rng.lognormal(0, 0.3)
        # The wall fills unevenly, as amyloid takes the place of one muscle cell after another.
        thick_um = dots(vessel.inside(vessel.wall_um / 2)[0, rng.random(len(vessel.outline_um)) < 0.4])
        for marker, share in {"4G8": 0.6, "Aβ1-40": 1.1, "APOE": 0.4}.items():
            yield Shape(marker, "body", outline_um, level * share)
            yield Shape(marker, "body", thick_um, 1.5 * level * share, 0.8 * vessel.wall_um)
            yield Shape(marker, "body", vessel.inside(vessel.wall_um), 0.0, on_top=True)
