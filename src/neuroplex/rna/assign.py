"""Give transcripts to cells, and count them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from neuroplex.geometry import Array
from neuroplex.rna.footprints import Footprints, Territories

ADVISED_EXPANSION_UM = 5.0
_SAMPLED_CELLS = 300


@dataclass(frozen=True)
class CellMask:
    """Territories laid over one another, the first on top."""

    layers: Sequence[Territories]

    def labels_at(self, x_um: Array, y_um: Array) -> Array:
        labels = self.layers[0].labels_at(x_um, y_um)
        for layer in self.layers[1:]:
            free = labels == 0
            labels[free] = layer.labels_at(x_um[free], y_um[free])
        return labels


def percent_reach_um(nuclei: Footprints, percent: float, nucleus_count: Array | None = None) -> Array:
    """That share of each nucleus's radius, which is that of a circle of its area. 100% doubles a round one's width."""
    reach_um: Array = (
        percent / 100 * np.sqrt(nuclei.area_um2 / np.maximum(1 if nucleus_count is None else nucleus_count, 1) / np.pi)
    )
    return reach_um


def regrown(nuclei: Footprints, cells: Footprints, grown: Array, expansion_um: float) -> CellMask:
    """The cells that are `grown` from a nucleus, grown by this distance instead. The others keep their outlines."""
    grown = grown & nuclei.present
    again = Territories(nuclei, np.where(grown, expansion_um, np.nan))
    return CellMask([again] if grown.all() else [Territories(cells, np.where(grown, np.nan, 0.0)), again])


def measured_expansion_um(nuclei: Footprints, cells: Footprints, grown: Array) -> float | None:
    """How far the `grown` cells reach from their nuclei where no neighbour stops them, judged on a sample."""
    rows = np.flatnonzero(grown & nuclei.present & cells.present)
    reaches_px = []
    for row in rows[:: len(rows) // _SAMPLED_CELLS + 1]:
        inner, outer = (slice(*mask.ends[row : row + 2]) for mask in (nuclei, cells))
        x, y = np.r_[cells.left[outer], cells.right[outer]][:, None], np.tile(cells.row[outer], 2)[:, None]
        dx = np.maximum(np.maximum(nuclei.left[inner] - x, x - nuclei.right[inner]), 0)
        reaches_px.append(np.hypot(dx, nuclei.row[inner] - y).min(axis=1).max())
    return float(np.percentile(reaches_px, 95)) * nuclei.pixel_size_um if reaches_px else None


class Tally:
    """Counts by cell and feature, added up a batch at a time."""

    def __init__(self, n_cells: int) -> None:
        self._counts = sparse.csr_matrix((n_cells + 1, 0), dtype=np.int32)  # by label, so row 0 is no cell
        self._waiting: list[tuple[Array, Array]] = []

    def add(self, labels: Array, features: Array) -> None:
        self._waiting.append((labels, features))
        # A merge costs as much as the whole table, so it waits for enough to be worth it.
        if sum(len(each) for each, _ in self._waiting) > self._counts.nnz // 2:
            self._merge()

    def counts(self, n_features: int) -> Any:
        """A sparse (cells, features) matrix."""
        self._merge()
        counts = self._counts[1:]
        counts.resize(counts.shape[0], n_features)
        return counts

    def _merge(self) -> None:
        if not self._waiting:
            return
        labels, features = (np.concatenate(parts, dtype=np.int32) for parts in zip(*self._waiting, strict=True))
        self._waiting.clear()
        n_labels, n_features = self._counts.shape[0], max(self._counts.shape[1], features.max(initial=0) + 1)
        # A transpose groups the features by label, and a sum adds up the repeats, both without sorting.
        one_each = np.arange(len(labels) + 1, dtype=np.int32)
        grouped = sparse.csc_matrix((features, labels, one_each), (n_labels, len(labels))).tocsr()
        self._counts.resize(n_labels, n_features)
        self._counts += sparse.csr_matrix((np.ones_like(labels), grouped.data, grouped.indptr), self._counts.shape)
