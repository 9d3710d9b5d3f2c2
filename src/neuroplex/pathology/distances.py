"""How far points are from the nearest lesion, and whether a nearer one could lie in tissue that was not seen."""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy.spatial import KDTree

from neuroplex.geometry import Array, um_from_px
from neuroplex.pathology import masks
from neuroplex.pathology.objects import Lesion, centres_um, outlines_of
from neuroplex.pathology.tissue import TissueMap

_BATCH = 50_000


def distance_um(points_um: Array, lesions: Sequence[Lesion], *, from_centre: bool = False) -> Array:
    """From (n, 2) points to the nearest lesion's edge: 0 inside one, and NaN if there is none.

    `from_centre` takes the distance to a lesion's centre, less the radius of a circle of its area. Tangles have no
    radius. That is how distances to boxed lesions are taken.
    """
    shapes = outlines_of(lesions)
    if from_centre:
        radii_um = np.sqrt([lesion.area_um2 / np.pi * (lesion.kind != "tangle") for lesion in lesions])
        centres = shapely.points(centres_um(lesions))
        shapes = np.where(radii_um > 0, shapely.buffer(centres, radii_um, quad_segs=48), centres)
    tree, distances = shapely.STRtree(shapes), np.full(len(points_um), np.nan)
    placed = np.flatnonzero(np.isfinite(points_um).all(axis=1))
    for start in range(0, len(placed), _BATCH):
        rows = placed[start : start + _BATCH]
        (found, _), nearest = tree.query_nearest(
            shapely.points(points_um[rows]), return_distance=True, all_matches=False
        )
        distances[rows[found]] = nearest
    return distances


def unseen_distance_um(points_um: Array, tissue: TissueMap, seen: Array) -> Array:
    """To the nearest tissue outside `seen`, a mask on the grid of `tissue`; 0 for a point that is not itself in it.

    Tissue that reaches the image's edge goes on beyond it, and glass hides nothing.
    """
    size_um = tissue.pixel_size_um
    placed = ((points_um >= 0) & (points_um < np.array(seen.shape[::-1]) * size_um)).all(axis=1)
    placed[placed] = seen[tissue.index_of(points_um[placed])]
    unseen = np.pad(tissue.mask, 1, mode="edge") & ~np.pad(seen, 1)
    border_um = um_from_px(np.argwhere(unseen & masks.grown(~unseen, 1))[:, ::-1] - 1, size_um)
    distances = np.zeros(len(points_um))
    distances[placed] = np.maximum(KDTree(border_um).query(points_um[placed])[0] - size_um / 2, 1e-6)
    return distances
