"""The `cells` stage's part for a section whose cells are Xenium's."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from neuroplex.cells.measure import MAX_UNMEASURED_FRACTION, CellMeasurements
from neuroplex.geometry import Array, Raster
from neuroplex.io.pyramid import Pyramid
from neuroplex.pipeline.stage import SectionJob
from neuroplex.pipeline.xenium.frame import XeniumFrame, load_footprints
from neuroplex.rna.assign import CellMask
from neuroplex.rna.footprints import Territories


@dataclass(frozen=True)
class _Only:
    """A label image without the labels that are not `wanted`."""

    labels: Raster
    wanted: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.labels.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.labels.dtype

    def __getitem__(self, index: Any) -> Array:
        window = self.labels[index]
        kept: Array = window * self.wanted.take(window)
        return kept


def carry_nuclei(job: SectionJob, path: Path) -> Pyramid:
    nuclei = CellMask([Territories(load_footprints(job.results.xenium_nuclei_path))])
    return XeniumFrame.of(job.results).write_labels(path, nuclei, job.run)


def measure_xenium_cells(
    job: SectionJob, nuclei: Pyramid, measure: Callable[[Raster, float], CellMeasurements]
) -> tuple[CellMeasurements, dict[str, pa.Array]]:
    """A row for every cell of the bundle, and the bundle's own columns. `measure` takes labels and a rim in µm."""
    table = pq.read_table(job.results.xenium_cells_path)
    label, x_um, y_um, area_um2 = (table[name].to_numpy() for name in ("label", "x_um", "y_um", "area_um2"))
    cell_area_um2 = np.full(len(label), np.nan)
    mean, mean_nucleus = np.full((2, len(label), len(job.channels)), np.nan)

    found = measure(nuclei, job.study.cells.rim_um)
    # The image's edge cuts a nucleus as lost tissue does. Elsewhere, the two areas differ only by resampling.
    height_um, width_um = np.array(nuclei.shape) * nuclei.pixel_size_um
    to_edge_um = np.min([x_um, y_um, width_um - x_um, height_um - y_um], axis=0)
    rows = found.label - 1
    cut = (to_edge_um[rows] < np.sqrt(area_um2[rows])) & (
        found.area_um2 < (1 - MAX_UNMEASURED_FRACTION) * area_um2[rows]
    )
    cell_area_um2[rows[~cut]] = found.cell_area_um2[~cut]
    mean[rows[~cut]], mean_nucleus[rows[~cut]] = found.mean[~cut], found.mean_nucleus[~cut]

    if (without_nucleus := np.isnan(area_um2) & (to_edge_um >= 0)).any():
        found = measure(_Only(job.results.cell_masks(), np.r_[False, without_nucleus]), 0.0)
        cell_area_um2[found.label - 1], mean[found.label - 1] = found.area_um2, found.mean
    own = {
        name: table[name].combine_chunks() for name in table.column_names if name == "cell_id" or name.startswith("n_")
    }
    return CellMeasurements(label, x_um, y_um, area_um2, cell_area_um2, mean, mean_nucleus), own
