"""A piece of cortex as a whole: where its surface, grey matter and white matter lie.

Positions are in µm in the *tissue frame*. What the tissue holds is made on demand, one square patch at a time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array
from neuroplex.simulate.seeds import generator

PATCH_UM = 200.0
_REACH_UM = 100.0  # no object extends further than this beyond its patch
_LAYER_ENDS = {"I": 0.09, "II": 0.17, "III": 0.48, "IV": 0.57, "V": 0.76, "VI": 1.0}


@dataclass(frozen=True)
class Tissue:
    """The crown of a gyrus: glass at the top, then grey matter, then white.

    The cortex is scaled to fit the given size, so that even a small scan shows all three. Cells keep their true size.
    The tissue goes on beyond the sides and the bottom.
    """

    seed: int
    width_um: float
    height_um: float
    pathology: float = 0.0  # 0 for a control, 1 for typical Alzheimer's disease
    arterioles: bool = False
    reactive_glia: bool = False

    def below_pia_um(self, x_um: Array, y_um: Array) -> Array:
        """Distance down from the surface, negative on the glass. The arguments are broadcast."""
        rng = generator(self.seed, "surface")
        across = x_um / self.width_um - rng.uniform(0.4, 0.6)
        pia_um = self.height_um * (0.05 + 0.45 * across**2 + 0.012 * np.sin(9 * across + rng.uniform(0, 7)))
        below: Array = y_um - pia_um - 1.5 * np.sin(x_um / 11) * np.sin(x_um / 29)
        return below

    @property
    def cortex_um(self) -> float:
        return 0.72 * self.height_um

    def depth(self, points_um: Array) -> Array:
        """Relative cortical depth: 0 at the surface, 1 where white matter begins."""
        return self.below_pia_um(points_um[..., 0], points_um[..., 1]) / self.cortex_um


def layer_at(depth: Array) -> Array:
    """The cortical layer at each relative depth; empty in white matter."""
    names: Array = np.array([*_LAYER_ENDS, ""])[np.searchsorted(list(_LAYER_ENDS.values()), depth, side="right")]
    return names


def whiteness(depth: Array) -> Array:
    """0 in grey matter and 1 in white, with a gradual border."""
    white: Array = np.clip((depth - 0.94) / 0.12, 0, 1)
    return white


class Patch(NamedTuple):
    """A square of tissue. It owns the objects whose centres it seeded, which may reach into its neighbours."""

    tissue: Tissue
    row: int
    column: int

    def generator(self, name: str) -> np.random.Generator:
        return generator(self.tissue.seed, name, self.row, self.column)

    def around(self) -> list["Patch"]:
        """This patch and its eight neighbours."""
        return [Patch(self.tissue, self.row + down, self.column + right) for down in (-1, 0, 1) for right in (-1, 0, 1)]

    def scatter(self, rng: np.random.Generator, *, grey_per_mm2: float, white_per_mm2: float) -> Array:
        """Random points in this patch's tissue."""
        peak = max(grey_per_mm2, white_per_mm2)
        count = rng.poisson(peak * (PATCH_UM / 1000) ** 2)
        points_um = (rng.random((count, 2)) + np.array([self.column, self.row])) * PATCH_UM
        depth = self.tissue.depth(points_um)
        density = grey_per_mm2 + whiteness(depth) * (white_per_mm2 - grey_per_mm2)
        kept: Array = points_um[(depth * self.tissue.cortex_um > 5) & (rng.random(count) * peak < density)]
        return kept


def patches_near(tissue: Tissue, points_um: Array) -> list[Patch]:
    """The patches whose objects can reach the box around some points."""
    left, top = ((points_um.min(axis=0) - _REACH_UM) // PATCH_UM).astype(int)
    right, bottom = ((points_um.max(axis=0) + _REACH_UM) // PATCH_UM).astype(int)
    return [Patch(tissue, row, column) for row in range(top, bottom + 1) for column in range(left, right + 1)]
