"""The shape of glial profiles, from their masks and skeletons."""

import cv2
import numpy as np
from skimage.morphology import skeletonize

from neuroplex.cells.runs import Runs
from neuroplex.geometry import Array

SHAPE_COLUMNS = ("area_um2", "soma_area_um2", "process_length_um", "branch_points", "ramification", "territory_um2")
_SHORTEST_BRANCH_UM = 2.0
# Steps between neighbouring pixels overstate a line's length by this much, averaged over directions.
_LENGTH_PER_STEP = 0.948
_AROUND = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))  # clockwise


def describe_shapes(labels: Array, soma: Array, *, pixel_size_um: float) -> dict[str, Array]:
    """`SHAPE_COLUMNS`, the centre (`x_px`, `y_px`) and `span_um` of labels 1 to n, each of which must have a pixel.

    `soma` is true in cell bodies. The centre is the soma's, or the whole profile's where it has none. Ramification is
    the perimeter over that of a circle of the same area, territory the area of the convex hull, and span the diameter
    of the smallest enclosing circle.
    """
    padded, count = np.pad(labels, 1), int(labels.max(initial=0))
    in_soma, places = np.pad(soma, 1).ravel(), np.flatnonzero(padded > 0)
    label = padded.ravel()[places]

    def total(of_label: Array, weights: Array | None = None) -> Array:
        return np.bincount(of_label, weights, count + 1)[1:]

    area_px, soma_px = total(label), total(label, in_soma[places])
    central = in_soma[places] | (soma_px == 0)[label - 1]
    y, x = (total(label, (axis - 1) * central) / total(label, central) for axis in np.divmod(places, padded.shape[1]))
    # Crofton's formula: a perimeter follows from how often lines in four directions cross it.
    crossed = padded.ravel()[places[:, None] + _offsets(padded)[:4]] != label[:, None]
    perimeter_px = np.pi / 4 * total(label, crossed @ np.array([1, 0.5**0.5] * 2))
    length_px, branch_points = _skeletons(padded, in_soma, round(_SHORTEST_BRANCH_UM / pixel_size_um), count)
    hull_px, span_px = _hulls(labels, count)
    return {
        "x_px": x,
        "y_px": y,
        "span_um": span_px * pixel_size_um,
        "area_um2": area_px * pixel_size_um**2,
        "soma_area_um2": np.where(soma_px > 0, soma_px * pixel_size_um**2, np.nan),
        "process_length_um": length_px * pixel_size_um,
        "branch_points": branch_points,
        "ramification": perimeter_px / (2 * np.sqrt(np.pi * area_px)),
        "territory_um2": hull_px * pixel_size_um**2,
    }


def _offsets(image: Array) -> Array:
    return np.asarray(np.array(_AROUND) @ (image.shape[1], 1))


def _skeletons(padded: Array, in_soma: Array, spur_px: int, count: int) -> tuple[Array, Array]:
    """The length of each label's skeleton outside its soma, and how often that forks."""
    # A hollow soma thins in a few passes where a solid one takes many, and its skeleton is not counted.
    deep = cv2.erode(in_soma.reshape(padded.shape).view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    thin = skeletonize((padded > 0) & ~deep).ravel()
    places, offsets = np.flatnonzero(thin), _offsets(padded)
    label = padded.ravel()[places]
    neighbours = places[:, None] + offsets
    same = padded.ravel()[neighbours] == label[:, None]
    outside = ~in_soma[places]

    beside = thin[neighbours] & same
    straight = beside[:, ::2]
    diagonal = beside[:, 1::2] & ~straight & ~np.roll(straight, -1, axis=1)
    steps = (straight.sum(axis=1) + 2**0.5 * diagonal.sum(axis=1)) / 2
    length_px = _LENGTH_PER_STEP * np.bincount(label, steps * outside, count + 1)[1:]

    def arms() -> Array:
        beside = thin[neighbours] & same
        return np.asarray((beside & ~np.roll(beside, 1, axis=1)).sum(axis=1) * thin[places])

    # Every bump on an outline leaves a spur, which is no branch.
    for _ in range(spur_px):
        thin[places[arms() == 1]] = False
    forks = np.bincount(label, (arms() > 2) & outside, count + 1)[1:]
    return length_px, forks.astype(np.int32)


def _hulls(labels: Array, count: int) -> tuple[Array, Array]:
    runs = Runs.of(labels)
    runs = runs.taken(np.argsort(runs.label, kind="stable"))
    corners = [(x, y) for x in (runs.column, runs.column + runs.length) for y in (runs.row, runs.row + 1)]
    corners_xy = np.ascontiguousarray(np.transpose(corners, (2, 0, 1)), np.int32)
    firsts = np.searchsorted(runs.label, np.arange(1, count + 2))
    hulls = [cv2.convexHull(corners_xy[firsts[index] : firsts[index + 1]].reshape(-1, 2)) for index in range(count)]
    return np.array([cv2.contourArea(hull) for hull in hulls]), np.array(
        [2 * cv2.minEnclosingCircle(hull)[1] for hull in hulls]
    )
