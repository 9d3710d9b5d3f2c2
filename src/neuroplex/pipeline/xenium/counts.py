"""Choose the mask that a section's transcripts are counted in, count them, and carry them onto the image."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from neuroplex.geometry import Array
from neuroplex.io.xenium.bundle import Bundle
from neuroplex.io.xenium.cells import Segmentation
from neuroplex.io.xenium.matrix import CONTROL, GENE, MATRIX_QUALITY, PROTEIN, read_matrix, read_panel_genes
from neuroplex.io.xenium.transcripts import TranscriptReader, Transcripts
from neuroplex.pipeline.xenium.frame import XeniumFrame
from neuroplex.rna.assign import ADVISED_EXPANSION_UM, CellMask, Tally, measured_expansion_um, percent_reach_um, regrown
from neuroplex.rna.footprints import Footprints, Territories
from neuroplex.settings import XeniumSettings

# Boundary tables are simplified, so a distance that is measured on them may be too long by this much.
_MEASURING_SLACK_UM = 1.0


class Rule(NamedTuple):
    mask: CellMask
    description: str
    recount: bool = True  # else the bundle's own assignments stand
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Counts:
    """A row for each cell, in the order of their labels."""

    values: Any  # sparse (cells, features)
    features: Array
    kinds: Array
    counted: Array  # False for a cell that the bundle has no counts of
    protein_scale: float = 1.0

    def of_kind(self, kind: str) -> tuple[Any, list[str]]:
        columns = np.flatnonzero(self.kinds == kind)
        return self.values[:, columns], self.features[columns].tolist()

    def save(self, path: Path) -> None:
        parts = {name: getattr(self.values, name) for name in ("data", "indices", "indptr")}
        np.savez(path, **parts, **{name: value for name, value in vars(self).items() if name != "values"})

    @classmethod
    def load(cls, path: Path) -> "Counts":
        with np.load(path) as stored:
            features, counted = stored["features"], stored["counted"]
            values = sparse.csr_matrix(
                (stored["data"], stored["indices"], stored["indptr"]), (len(counted), len(features))
            )
            return cls(values, features, stored["kinds"], counted, float(stored["protein_scale"]))


class Counted(NamedTuple):
    counts: Counts
    fates: dict[str, int] | None = None  # how many transcripts were dropped, kept apart, in no cell, or counted
    unlisted: int = 0  # how many the file gives to cells that the bundle does not have


def bundle_expansion_um(segmentation: Segmentation, nuclei: Footprints, cells: Footprints) -> float | None:
    """As the bundle states it, unless it states none or its masks plainly reach further."""
    stated, measured = segmentation.stated_expansion_um, measured_expansion_um(nuclei, cells, segmentation.grown)
    if measured is not None and measured > (stated or ADVISED_EXPANSION_UM) + _MEASURING_SLACK_UM:
        return round(measured)
    return stated


def choose_rule(
    settings: XeniumSettings, bundle: Bundle, segmentation: Segmentation, nuclei: Footprints, cells: Footprints
) -> Rule:
    if (percent := settings.expansion_percent) is not None:
        reach_um = percent_reach_um(nuclei, percent, segmentation.nucleus_count)
        return Rule(CellMask([Territories(nuclei, reach_um)]), f"each nucleus grown by {percent:g}% of its radius")
    if settings.from_nuclei:
        distance_um = settings.expansion_um or 0.0
        description = f"each nucleus grown by {distance_um:g} µm" if distance_um else "each nucleus"
        return Rule(CellMask([Territories(nuclei, distance_um)]), description)
    own = CellMask([Territories(cells)])
    if settings.mask == "cell":
        return Rule(own, "the bundle's cell masks")
    kept = Rule(own, "the bundle's own cells", recount=False)
    expansion_um = bundle_expansion_um(segmentation, nuclei, cells)
    if settings.mask == "bundle" or expansion_um is None or expansion_um <= ADVISED_EXPANSION_UM:
        return kept
    cause = f"The bundle grew its nuclei by {expansion_um:g} µm, which takes in other cells' transcripts"
    if not (bundle.transcripts and nuclei.present.any()):
        return kept._replace(warnings=(f"{cause}, but it lacks the transcripts or nuclei to recount them.",))
    mask = regrown(nuclei, cells, segmentation.grown, ADVISED_EXPANSION_UM)
    others = "" if len(mask.layers) == 1 else ", or the bundle's outline where a stain gave one"
    advice = (
        f'{cause}, so they were recounted at {ADVISED_EXPANSION_UM:g} µm. `mask = "bundle"` in [xenium] keeps its own.'
    )
    return Rule(mask, f"each nucleus grown by {ADVISED_EXPANSION_UM:g} µm{others}", warnings=(advice,))


def vendor_counts(bundle: Bundle, ids: list[str]) -> Counts:
    """The bundle's matrix joined to its cells by id; without one, no counts of the panel's genes."""
    if bundle.matrix is None:
        genes = read_panel_genes(bundle.gene_panel) if bundle.gene_panel and bundle.transcripts else []
        nothing = sparse.csr_matrix((len(ids), len(genes)), dtype=np.int32)
        return Counts(nothing, np.array(genes, str), np.full(len(genes), GENE), np.zeros(len(ids), bool))
    matrix = read_matrix(bundle.matrix)
    rows = pd.Index(matrix.cell_ids).get_indexer(ids)
    padded = sparse.vstack([matrix.values, sparse.csr_matrix((1, len(matrix.features)), dtype=np.int32)], "csr")
    return Counts(padded[rows], np.array(matrix.features, str), matrix.kinds, rows >= 0, matrix.protein_scale)


def count_transcripts(
    path: Path,
    ids: list[str],
    vendor: Counts,
    rule: Rule,
    *,
    min_quality: float,
    keep: Callable[[Transcripts, list[str], Array], None] = lambda batch, features, is_gene: None,
) -> Counted:
    """`keep` is given each batch of good transcripts, with their cells."""
    is_rna = np.isin(vendor.kinds, (GENE, CONTROL))
    reader = TranscriptReader(
        path, dict(zip(vendor.features[is_rna].tolist(), vendor.kinds[is_rna] == GENE, strict=True))
    )
    tally, fates = Tally(len(ids)), Counter(low_quality=0, controls=0, outside_cells=0, in_cells=0)
    for everything in reader.batches(None if rule.recount else ids):
        good = np.flatnonzero(everything.quality >= np.float32(min_quality))
        batch = Transcripts(*(None if column is None else column.take(good) for column in everything))  # type: ignore[arg-type]
        labels = rule.mask.labels_at(batch.x_um, batch.y_um) if batch.label is None else batch.label
        tally.add(labels, batch.feature)
        is_gene = np.array(reader.is_gene, bool).take(batch.feature)
        genes, in_cells = int(is_gene.sum()), int(np.count_nonzero(labels[is_gene]))
        fates.update(low_quality=len(everything.quality) - len(good), controls=len(good) - genes)
        fates.update(outside_cells=genes - in_cells, in_cells=in_cells)
        keep(batch._replace(label=labels), reader.features, is_gene)
    if vendor.counted.all() and not rule.recount and min_quality == MATRIX_QUALITY:
        return Counted(vendor, dict(fates), reader.unlisted)
    levels, proteins = vendor.of_kind(PROTEIN)
    values = tally.counts(len(reader.is_gene))
    kinds = np.array([*np.where(reader.is_gene, GENE, CONTROL), *[PROTEIN] * len(proteins)], str)
    values = sparse.hstack([values, levels], "csr") if proteins else values
    features = np.array(reader.features + proteins, str)
    counts = Counts(values, features, kinds, np.ones(len(ids), bool), vendor.protein_scale)
    return Counted(counts, dict(fates), reader.unlisted)


class TranscriptWriter:
    """Writes transcripts in the image's frame."""

    def __init__(self, path: Path, ids: list[str], frame: XeniumFrame) -> None:
        self._path, self._ids, self._frame = path, pa.array(ids, pa.string()), frame
        self._file: Any = None

    def write(self, batch: Transcripts, features: list[str], is_gene: Array) -> None:
        assert batch.label is not None
        x_um, y_um = self._frame.to_image(np.column_stack([batch.x_um, batch.y_um])).astype(np.float32).T
        columns = {} if batch.transcript_id is None else {"transcript_id": batch.transcript_id}
        table = pa.table(
            {
                **columns,
                "feature": pa.DictionaryArray.from_arrays(batch.feature, pa.array(features, pa.string())),
                "is_gene": is_gene,
                "x_um": x_um,
                "y_um": y_um,
                "quality": batch.quality,
                "cell_id": self._ids.take(pa.array(batch.label - 1, mask=batch.label == 0)),
            }
        )
        self._file = self._file or pq.ParquetWriter(self._path, table.schema, use_dictionary=["feature", "cell_id"])
        self._file.write_table(table)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
