"""Which polygon holds each point."""

from collections.abc import Sequence

import numpy as np
import shapely

from neuroplex.geometry import Array
from neuroplex.io.annotations.drawing import Annotation


def smallest_holding(shapes: Sequence[Annotation], points_xy: Array) -> Array:
    """For (n, 2) points in the shapes' unit, the index of the smallest polygon that holds each, or -1.

    So a layer wins over the grey matter around it. Of equal areas the first wins. An edge counts as inside.
    """
    geometries = np.array([shape.geometry for shape in shapes], dtype=object)
    areas, bounds = shapely.area(geometries), shapely.bounds(geometries)
    by_x = np.argsort(points_xy[:, 0])
    x, y = np.ascontiguousarray(points_xy[by_x].T, dtype=float)
    holder = np.full(len(x), -1)
    by_area = np.argsort(areas, kind="stable")
    for index in by_area[areas[by_area] > 0]:
        left, top, right, bottom = bounds[index]
        strip = slice(x.searchsorted(left), x.searchsorted(right, side="right"))
        near = strip.start + np.flatnonzero((y[strip] >= top) & (y[strip] <= bottom))
        near = near[holder[by_x[near]] < 0]
        holder[by_x[near[shapely.intersects_xy(geometries[index], x[near], y[near])]]] = index
    return holder


def names_at(shapes: Sequence[Annotation], points_xy: Array) -> Array:
    """The name of the smallest named polygon that holds each point, or None. Detected objects are not regions."""
    regions = [shape for shape in shapes if shape.name and not shape.detected]
    names = np.array([*(region.name for region in regions), None], dtype=object)
    return names[smallest_holding(regions, points_xy)]


def all_names_at(shapes: Sequence[Annotation], points_xy: Array) -> Array:
    """The names of all regions that hold each point, such as `grey matter; layer 3`, or None."""
    by_name: dict[str, list[Annotation]] = {}
    for shape in shapes:
        by_name.setdefault(shape.name, []).append(shape)
    joined = np.full(len(points_xy), "", dtype=object)
    for name, outlines in by_name.items():
        joined[names_at(outlines, points_xy) == name] += f"; {name}"
    return np.array([names[2:] or None for names in joined], dtype=object)
