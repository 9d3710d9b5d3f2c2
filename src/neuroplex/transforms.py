"""The fitted transforms: where tiles lie in a mosaic, and how one image maps onto another. All in pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neuroplex.geometry import Array, Box, Shape, apply_affine

# Each round of a fixed-point inverse gains a factor of the local strain, which is a few percent at most.
INVERSE_ROUNDS = 8
LENS_TERMS = 5


def spline_terms(points_xy: Array, knots_shape: Shape, spacing_px: float) -> tuple[Array, Array]:
    """The 16 knots (flat indices) that a cubic B-spline uses at each of n points, and their weights.

    Knot (row, column) lies at y = (row - 1) x spacing, x = (column - 1) x spacing. Further out, the edge value holds.
    """
    last_cell = np.array(knots_shape[::-1]) - 4
    position = np.clip(points_xy / spacing_px, 0, last_cell + 1)
    cell = np.minimum(position.astype(np.intp), last_cell)
    t = (position - cell)[..., None]
    cubic = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
    weights = cubic[0] + t * (cubic[1] + t * (cubic[2] + t * cubic[3]))
    steps = (np.arange(4)[:, None] * knots_shape[1] + np.arange(4)).ravel()
    indices = (cell[:, 1] * knots_shape[1] + cell[:, 0])[:, None] + steps
    return indices, (weights[:, 1, :, None] * weights[:, 0, None, :]).reshape(-1, 16)


@dataclass(frozen=True)
class Warp:
    """Takes a point p to `matrix` p + field(p), where the optional smooth field is a cubic B-spline."""

    matrix: Array
    knots_xy: Array | None = None  # (rows, columns, 2) coefficients of the field
    spacing_px: float = 0.0

    def __call__(self, points_xy: Array) -> Array:
        moved: Array = apply_affine(self.matrix, points_xy) + self.field(points_xy)
        return moved

    def field(self, points_xy: Array) -> Array:
        if self.knots_xy is None:
            return np.zeros(points_xy.shape)
        indices, weights = spline_terms(points_xy.reshape(-1, 2), self.knots_xy.shape[:2], self.spacing_px)
        values: Array = weights[:, None] @ self.knots_xy.reshape(-1, 2).take(indices, axis=0)
        return values.reshape(points_xy.shape)

    def inverse(self, points_xy: Array) -> Array:
        """The points that this warp takes to `points_xy`."""
        undo = np.linalg.inv(self.matrix)
        found = apply_affine(undo, points_xy)
        for _ in range(0 if self.knots_xy is None else INVERSE_ROUNDS):
            found = apply_affine(undo, points_xy - self.field(found))
        return found

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.matrix) < 0)

    @property
    def scale(self) -> float:
        return float(np.sqrt(abs(np.linalg.det(self.matrix))))

    @property
    def rotation_degrees(self) -> float:
        """How far the y axis turns, clockwise on screen; a mirror is taken to flip x first."""
        return float(np.degrees(np.arctan2(-self.matrix[0, 1], self.matrix[1, 1])))

    def to_json(self) -> dict[str, Any]:
        if self.knots_xy is None:
            return {"matrix": self.matrix.tolist(), "field": None}
        field = {"spacing_px": self.spacing_px, "knots_xy": self.knots_xy.round(4).tolist()}
        return {"matrix": self.matrix.tolist(), "field": field}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Warp":
        matrix, field = np.array(stored["matrix"]), stored["field"]
        return cls(matrix) if field is None else cls(matrix, np.array(field["knots_xy"]), field["spacing_px"])


IDENTITY = Warp(np.eye(3))


def lens_terms(points_xy: Array, tile_shape: Shape) -> Array:
    """Displacements (..., 2, 5) at tile pixels: radial distortion, its decentring in x and y, keystone in x and y."""
    height, width = tile_shape
    x, y = np.moveaxis((points_xy - ((width - 1) / 2, (height - 1) / 2)) / (np.hypot(height, width) / 2), -1, 0)
    squared = x * x + y * y
    along_x = np.stack([x * squared, squared + 2 * x * x, 2 * x * y, x * x, x * y], axis=-1)
    along_y = np.stack([y * squared, 2 * x * y, squared + 2 * y * y, x * y, y * y], axis=-1)
    return np.stack([along_x, along_y], axis=-2)


@dataclass(frozen=True)
class TileLayout:
    """Pixel p of tile i lies at `origins_xy[i]` + p + lens(p) in the mosaic, whose axes are the camera's."""

    tile_shape: Shape
    origins_xy: Array
    lens_px: Array | None = None  # weights of `lens_terms`

    @classmethod
    def single(cls, shape: tuple[int, ...]) -> "TileLayout":
        """An image that is already stitched."""
        return cls((shape[-2], shape[-1]), np.zeros((1, 2)))

    def mosaic_from_tile(self, tile: int, points_xy: Array) -> Array:
        moved: Array = self.origins_xy[tile] + points_xy + self._lens(points_xy)
        return moved

    def tile_from_mosaic(self, tile: int, points_xy: Array) -> Array:
        ideal = found = points_xy - self.origins_xy[tile]
        if self.lens_px is not None:
            # The polynomial runs away far outside the tile, where only "outside" matters.
            size = np.array(self.tile_shape[::-1])
            for _ in range(INVERSE_ROUNDS // 2):
                found = ideal - self._lens(np.clip(found, -0.2 * size, 1.2 * size))
        return np.asarray(found)

    def _lens(self, points_xy: Array) -> Array:
        return np.zeros(2) if self.lens_px is None else lens_terms(points_xy, self.tile_shape) @ self.lens_px

    def tiles_near(self, box: Box) -> list[int]:
        """The tiles that may reach into a window of the mosaic."""
        slack = 1 if self.lens_px is None else 1 + 3 * np.abs(self.lens_px).sum()
        low = np.array([box.left, box.top]) - self.tile_shape[::-1] - slack
        high = np.array([box.right, box.bottom]) + slack
        return np.flatnonzero(((self.origins_xy > low) & (self.origins_xy < high)).all(axis=1)).tolist()

    @property
    def shape(self) -> Shape:
        """The size of the mosaic, from its origin to the far edge of the last tile."""
        right, bottom = np.rint(self.origins_xy.max(axis=0)).astype(int).tolist()
        return bottom + self.tile_shape[0], right + self.tile_shape[1]

    def moved(self, shift_xy: Array) -> "TileLayout":
        return replace(self, origins_xy=self.origins_xy + shift_xy)

    def to_json(self) -> dict[str, Any]:
        return {
            "tile_shape_yx": list(self.tile_shape),
            "origins_xy": self.origins_xy.tolist(),
            "lens_px": None if self.lens_px is None else self.lens_px.tolist(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "TileLayout":
        lens = None if stored["lens_px"] is None else np.array(stored["lens_px"])
        return cls(tuple(stored["tile_shape_yx"]), np.array(stored["origins_xy"]), lens)
