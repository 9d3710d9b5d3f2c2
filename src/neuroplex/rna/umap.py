"""UMAP (McInnes, Healy and Melville 2018) from a table of neighbours.

umap-learn compiles for about a minute when it is first used, which is longer than a small study takes to run.
`benchmarks/embedding.py --peer` compares the two.
"""

from typing import Any

import numba
import numpy as np

from neuroplex.geometry import Array
from neuroplex.rna.neighbours import Neighbours

# The curve 1 / (1 + a d^2b) for a minimum distance of 0.3, which is Seurat's.
_A, _B = np.float32(0.9922), np.float32(1.1122)
_NEGATIVE_SAMPLES = 5
_MAX_STEP = np.float32(4)
_START_WIDTH = 10.0


def fuzzy_graph(neighbours: Neighbours) -> Any:
    """Symmetric sparse weights. A cell's own fall from 1 at its nearest neighbour, and sum to log2 of their number."""
    distance = neighbours.distance
    nearest = np.where(distance > 0, distance, np.inf).min(axis=1, keepdims=True)
    beyond = np.maximum(distance - np.minimum(nearest, distance[:, -1:]), 0)
    scale = np.float32(1e-12) + np.mean(distance, axis=1, keepdims=True)
    low, high = scale / 1000, scale * 1000
    for _ in range(16):
        scale = np.sqrt(low * high)
        too_wide = np.exp(-beyond / scale).sum(axis=1, keepdims=True) > np.log2(distance.shape[1] + 1)
        low, high = np.where(too_wide, low, scale), np.where(too_wide, scale, high)
    directed = neighbours.as_matrix(np.exp(-beyond / scale))
    return (directed + directed.T - directed.multiply(directed.T)).tocsr()


def umap_layout(graph: Any, start: Array, *, seed: int) -> Array:
    """Two coordinates for each cell, from a rough `start` such as the first principal components."""
    rng = np.random.default_rng(seed)
    points: Array = _START_WIDTH * (start - start.min(axis=0)) / np.maximum(np.ptp(start, axis=0), 1e-12)
    points = (points + rng.normal(0, 1e-4, (len(points), 2))).astype(np.float32)
    epochs = 500 if len(points) <= 10_000 else 200
    edges = graph.tocoo()
    rate = (edges.data / edges.data.max()).astype(np.float32)
    heads, tails = edges.row.astype(np.int32), edges.col.astype(np.int32)
    for epoch in range(epochs):
        _descend(
            points, heads, tails, rate, epoch, np.float32(1 - epoch / epochs), rng.integers(2**63, dtype=np.uint64)
        )
    return points


@numba.njit(nogil=True, cache=True, error_model="numpy")
def _descend(points, heads, tails, rate, epoch, pace, state):  # type: ignore[no-untyped-def]
    """One epoch: an edge pulls its ends together at its rate, and random cells push its head away."""
    one, two = np.float32(1), np.float32(2)
    for edge in range(len(heads)):
        if int((epoch + 1) * rate[edge]) == int(epoch * rate[edge]):
            continue
        head, tail = heads[edge], tails[edge]
        x, y = points[head, 0], points[head, 1]
        dx, dy = x - points[tail, 0], y - points[tail, 1]
        squared = dx * dx + dy * dy
        if squared > 0:
            curve = _A * squared**_B
            pull = two * _B * curve / (squared * (one + curve))
            dx, dy = pace * _clipped(pull * dx), pace * _clipped(pull * dy)
            x, y = x - dx, y - dy
            points[tail, 0] += dx
            points[tail, 1] += dy
        push_x = push_y = np.float32(0)
        for _ in range(_NEGATIVE_SAMPLES):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = (state >> np.uint64(32)) * np.uint64(len(points)) >> np.uint64(32)
            if other != np.uint64(head):
                dx, dy = x - points[other, 0], y - points[other, 1]
                squared = dx * dx + dy * dy
                push = two * _B / ((np.float32(0.001) + squared) * (one + _A * squared**_B))
                push_x, push_y = push_x + _clipped(push * dx), push_y + _clipped(push * dy)
        points[head, 0], points[head, 1] = x + pace * push_x, y + pace * push_y


@numba.njit(inline="always")
def _clipped(step):  # type: ignore[no-untyped-def]
    return min(max(step, -_MAX_STEP), _MAX_STEP)
