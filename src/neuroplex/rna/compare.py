"""Score cell masks by the marker transcripts that they take in. Everything is in µm.

Around each cell there is one window, which all its masks share. In it, a transcript of the cell's own type is a true
positive inside a mask and a false negative outside; one of another type is a false positive inside.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from neuroplex.geometry import Array, grid_points
from neuroplex.rna.assign import ADVISED_EXPANSION_UM, percent_reach_um
from neuroplex.rna.footprints import Footprints, Territories

WINDOW_MARGIN_UM = 5.0
DRAWN = "drawn"
MASKS = (DRAWN, "nucleus", "5 µm", "50%", "100%")
_OUTCOMES = ["true_positives", "false_positives", "false_negatives"]
_SAMPLE_STEP_UM = 0.25

PointMap = Callable[[Array], Array]


class ScoredCells(NamedTuple):
    label: Array
    cell_type: Array  # an index into the types
    windows_um: Array  # left, top, right, bottom
    outlines: Array | None  # Shapely polygons


@dataclass(frozen=True)
class NuclearMasks:
    """The four masks that come from the nuclei, which may lie in another frame than the points."""

    nuclei: Footprints
    territories: dict[str, Territories]
    largest_reach_um: Array
    nuclei_from_points: PointMap

    @classmethod
    def of(
        cls, nuclei: Footprints, nucleus_count: Array | None = None, nuclei_from_points: PointMap = np.asarray
    ) -> "NuclearMasks":
        half, whole = (percent_reach_um(nuclei, percent, nucleus_count) for percent in (50, 100))
        reaches: list[Array | float] = [0.0, ADVISED_EXPANSION_UM, half, whole]
        territories = {name: Territories(nuclei, reach) for name, reach in zip(MASKS[1:], reaches, strict=True)}
        return cls(nuclei, territories, np.maximum(whole, ADVISED_EXPANSION_UM), nuclei_from_points)

    def labels_at(self, points_um: Array) -> dict[str, Array]:
        x_um, y_um = self.nuclei_from_points(points_um).T
        return {name: each.labels_at(x_um, y_um) for name, each in self.territories.items()}

    def nucleus_in(self, outline: shapely.Geometry) -> int:
        """The label of the nucleus that fills most of an outline, or 0."""
        points_um = _samples(np.array(outline.bounds)).reshape(-1, 2)
        labels = self.labels_at(points_um[shapely.contains_xy(outline, points_um)])["nucleus"]
        found, areas = np.unique(labels[labels > 0], return_counts=True)
        return int(found[areas.argmax()]) if len(found) else 0

    def shared_windows_um(self, labels: Array, centres_um: Array) -> Array:
        """A square around each cell's centre that holds the largest of its masks, plus the margin."""
        boxes_px, own_centres_um = self.nuclei.boxes_px[labels - 1], self.nuclei.centres_um[labels - 1]
        edges_um = (boxes_px + np.array([0, 0, 1, 1])) * self.nuclei.pixel_size_um
        half_um = np.abs(edges_um - np.tile(own_centres_um, 2)).max(axis=1) + self.largest_reach_um[labels - 1]
        windows_um: Array = np.tile(centres_um, 2) + np.outer(half_um + WINDOW_MARGIN_UM, (-1, -1, 1, 1))
        return windows_um


def outline_windows_um(outlines: Array) -> Array:
    windows_um: Array = shapely.bounds(outlines) + WINDOW_MARGIN_UM * np.array([-1, -1, 1, 1])
    return windows_um


def score_masks(
    masks: NuclearMasks, cells: ScoredCells, points_um: Array, point_types: Array, types: Sequence[str]
) -> pd.DataFrame:
    """A row for each type and mask, with the outcomes of its cells added up, and precision, recall and F1."""
    cell, point = in_windows(cells.windows_um, points_um)
    own = point_types[point] == cells.cell_type[cell]
    rows = []
    for mask, inside in _inside(masks, cells, cell, points_um[point]).items():
        outcomes = [
            np.bincount(cells.cell_type[cell[which]], minlength=len(types))
            for which in (inside & own, inside & ~own, ~inside & own)
        ]
        for index, n_cells in zip(*np.unique(cells.cell_type, return_counts=True), strict=True):
            rows.append([types[index], mask, n_cells, *(outcome[index] for outcome in outcomes)])
    table = pd.DataFrame(rows, columns=["cell_type", "mask", "cells", *_OUTCOMES])
    hits, extra, missed = (table[name].astype(float) for name in _OUTCOMES)
    return table.assign(
        precision=hits / (hits + extra), recall=hits / (hits + missed), f1=2 * hits / (2 * hits + extra + missed)
    )


def in_windows(windows_um: Array, points_um: Array) -> tuple[Array, Array]:
    """Every pair of a window and a point in it, as two arrays of indices."""
    order = np.argsort(points_um[:, 0], kind="stable")
    x_um, y_um = points_um[order].T.astype(float)
    found = []
    for (first, last), (top, bottom) in zip(
        np.searchsorted(x_um, windows_um[:, ::2]), windows_um[:, 1::2], strict=True
    ):
        found.append(order[first:last][(y_um[first:last] >= top) & (y_um[first:last] < bottom)])
    return np.repeat(np.arange(len(found)), [len(each) for each in found]), np.concatenate([order[:0], *found])


def mask_pictures(masks: NuclearMasks, cells: ScoredCells, cell: int) -> dict[str, Array]:
    """One cell's masks, sampled on a grid that fills its window."""
    points_um = _samples(cells.windows_um[cell])
    inside = _inside(masks, cells, np.full(points_um[..., 0].size, cell), points_um.reshape(-1, 2))
    return {mask: values.reshape(points_um.shape[:2]) for mask, values in inside.items()}


def _inside(masks: NuclearMasks, cells: ScoredCells, cell: Array, points_um: Array) -> dict[str, Array]:
    drawn = {} if cells.outlines is None else {DRAWN: shapely.intersects_xy(cells.outlines[cell], points_um)}
    return drawn | {mask: labels == cells.label[cell] for mask, labels in masks.labels_at(points_um).items()}


def _samples(window_um: Array) -> Array:
    """The centres of small squares that tile a window. A very large one gets larger squares."""
    counts = np.clip(np.ceil((window_um[2:] - window_um[:2]) / _SAMPLE_STEP_UM), 2, 500).astype(int)
    x, y = (
        low + (np.arange(n) + 0.5) * (high - low) / n
        for low, high, n in zip(window_um[:2], window_um[2:], counts, strict=True)
    )
    return grid_points(x, y)
