"""Outlines and lines in µm: what every simulated object is made of, and how they are drawn."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, px_from_um

# Shapes of one part hide each other, and the parts add up. Bodies are grainy; haze is out of the focal plane.
Part = Literal["body", "fibres", "haze"]

_MAX_LEVEL = 3.0
_SUBPIXEL_BITS = 4
# OpenCV's smooth edges fall outside a shape, by this much on each side.
_EDGE_PX = 0.65


class Shape(NamedTuple):
    """Some outlines or lines of one brightness."""

    stain: str  # a marker's usual name, "lipofuscin", or "shadow" where tissue shines less than neuropil
    part: Part
    paths_um: Array  # (paths, points, 2)
    level: float  # 1 is a typical positive cell
    width_um: float = 0.0  # 0 fills the outline
    on_top: bool = False  # otherwise the brighter shape wins


def heading(angle: Array | float) -> Array:
    """Unit vectors, for angles in radians from x towards y."""
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def blob(
    rng: np.random.Generator,
    centre_um: Array,
    radius_um: float,
    *,
    aspect: float = 1.0,
    angle: float = 0.0,
    roughness: float = 0.04,
    bend: float = 0.0,
) -> Array:
    """An uneven ellipse with about the area of that circle, as one path. `bend` makes a bean of it."""
    around = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    lobes = np.array([[2], [3], [5]])
    wobble = (rng.normal(0, roughness, (3, 1)) * 2 / lobes * np.cos(lobes * around + rng.uniform(0, 7, (3, 1)))).sum(0)
    along = (1 + wobble) * np.cos(around) * aspect**0.5
    across = (1 + wobble) * np.sin(around) / aspect**0.5 + bend * (np.cos(around) ** 2 - 0.25)
    outline = np.outer(along, heading(angle)) + np.outer(across, heading(angle + np.pi / 2))
    path: Array = (centre_um + radius_um * outline)[None]
    return path


def dots(centres_um: Array) -> Array:
    """Paths of no length, which are drawn as discs of the shape's width."""
    return np.repeat(centres_um[:, None], 2, axis=1)


def wander(
    rng: np.random.Generator, starts_um: Array, angles: Array, length_um: float, *, steps: int = 6, turn: float = 0.3
) -> Array:
    """One crooked path for each angle, between half of `length_um` and all of it."""
    turns = rng.normal(0, turn, (len(angles), steps + 1))
    moves = heading(angles[:, None] + np.cumsum(turns, axis=1) - turns[:, :1])
    moves *= rng.uniform(0.5, 1, (len(angles), 1, 1)) * length_um / steps
    paths: Array = starts_um.reshape(-1, 1, 2) + np.cumsum(moves, axis=1) - moves
    return paths


def branch(rng: np.random.Generator, paths_um: Array, length_um: float, *, turn: float) -> Array:
    """Two paths from each: one carries on from its tip, and one leaves from its side."""
    count, points = paths_um.shape[:2]
    parent = np.tile(np.arange(count), 2)
    fork = np.concatenate([np.full(count, points - 1), rng.integers(2, points, count)])
    step = paths_um[parent, fork] - paths_um[parent, fork - 1]
    swerve = rng.choice([-1, 1], 2 * count) * np.repeat([0.25, 0.9], count)
    angles = np.arctan2(step[:, 1], step[:, 0]) + swerve
    return wander(rng, paths_um[parent, fork], angles, length_um, steps=5, turn=turn)


def area_um2(outline_um: Array) -> float:
    return cv2.contourArea((outline_um - outline_um[0]).astype(np.float32))


def draw(shapes: Iterable[Shape], window: Box, pixel_size_um: float) -> Array:
    """The shapes' levels in a window of the tissue frame, as float32."""
    canvas = np.zeros(window.shape, np.uint8)  # OpenCV smooths edges only at 8 bits
    corner = np.array([window.left, window.top], np.int32) << _SUBPIXEL_BITS
    for shape in sorted(shapes, key=lambda shape: (shape.on_top, shape.level)):
        paths_px = px_from_um(shape.paths_um, pixel_size_um)
        if not shape.width_um:
            outward = paths_px - paths_px.sum(axis=1, keepdims=True) / paths_px.shape[1]
            paths_px -= outward * (_EDGE_PX / np.hypot(outward[..., :1], outward[..., 1:]))
        paths = list(np.rint(paths_px * 2**_SUBPIXEL_BITS).astype(np.int32) - corner)
        grey = min(shape.level / _MAX_LEVEL, 1) * 255
        if shape.width_um:
            thickness, dimming = _pen(shape.width_um / pixel_size_um)
            cv2.polylines(canvas, paths, False, min(grey * dimming, 255), thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        else:
            cv2.fillPoly(canvas, paths, grey, cv2.LINE_AA, _SUBPIXEL_BITS)
    return np.multiply(canvas, _MAX_LEVEL / 255, dtype=np.float32)


def _pen(width_px: float) -> tuple[int, float]:
    """OpenCV's nearest thickness, and the factor on brightness that makes up for its true width."""
    thickness = max(2 * round(width_px / 2 - _EDGE_PX), 1)
    return thickness, width_px / (2 * (thickness // 2 + _EDGE_PX))
