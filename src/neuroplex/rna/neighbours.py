"""Each cell's nearest neighbours."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import MiniBatchKMeans
from sklearn.neighbors import NearestNeighbors

from neuroplex.geometry import Array
from neuroplex.tasks import TaskMap, in_turn

_GROUP_SIZE = 1000
_GROUPS_SEARCHED = 12
_MAX_EXACT_GROUPS = 40
_QUERIES_PER_TASK = 50_000


class Neighbours(NamedTuple):
    """Both are (cells, neighbours), nearest first, without the cell itself."""

    cell: Array
    distance: Array

    def as_matrix(self, values: Array) -> Any:
        n_cells, count = self.cell.shape
        return sparse.csr_matrix(
            (values.flatten(), self.cell.flatten(), np.arange(n_cells + 1) * count), (n_cells,) * 2
        )


def nearest_neighbours(points: Array, count: int, *, run: TaskMap = in_turn) -> Neighbours:
    """Exact up to 40,000 points. More are cut into groups by k-means, and each searches the 12 groups nearest it."""
    n_groups = len(points) // _GROUP_SIZE
    if n_groups <= _MAX_EXACT_GROUPS:
        distance, index = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points).kneighbors()
        return Neighbours(index.astype(np.int32), distance.astype(np.float32))
    centres = MiniBatchKMeans(n_groups, n_init=1, batch_size=4096, random_state=0).fit(points).cluster_centers_
    searched = NearestNeighbors(n_neighbors=_GROUPS_SEARCHED, algorithm="brute").fit(centres).kneighbors(points)[1]
    members = [np.flatnonzero(searched[:, 0] == group) for group in range(n_groups)]

    def search(queries: Array) -> Neighbours:
        index, distance = np.tile(queries[:, None], count), np.full((len(queries), count), np.inf, np.float32)
        wanted = searched[queries]
        for group in np.unique(wanted):
            rows, held = np.flatnonzero((wanted == group).any(axis=1)), members[group]
            if not len(held):
                continue
            finder = NearestNeighbors(n_neighbors=min(count + 1, len(held)), algorithm="brute").fit(points[held])
            apart, found = finder.kneighbors(points[queries[rows]])
            apart[held[found] == queries[rows, None]] = np.inf
            apart, found = np.hstack([distance[rows], apart]), np.hstack([index[rows], held[found]])
            best = np.argsort(apart, axis=1, kind="stable")[:, :count]
            distance[rows], index[rows] = np.take_along_axis(apart, best, 1), np.take_along_axis(found, best, 1)
        return Neighbours(index.astype(np.int32), distance)

    order = np.concatenate(members)  # neighbouring queries want the same groups
    parts = run(search, np.array_split(order, len(order) // _QUERIES_PER_TASK + 1), "Finding neighbours")
    return Neighbours(*(np.concatenate(field)[np.argsort(order)] for field in zip(*parts, strict=True)))
