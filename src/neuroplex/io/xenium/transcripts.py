"""A bundle's transcripts, a batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neuroplex.geometry import Array
from neuroplex.io.xenium.columns import read_batches

REQUIRED = ("feature_name", "x_location", "y_location", "qv")
_NO_CELL = ("UNASSIGNED", "-1", "0", "")
_GENE_CATEGORIES = ("predesigned_gene", "custom_gene")
_CONTROL_PREFIXES = (
    *("NegControlProbe_", "NegControlCodeword_", "antisense_", "BLANK_"),
    *("UnassignedCodeword_", "DeprecatedCodeword_", "Intergenic_Region_"),
)


class Transcripts(NamedTuple):
    x_um: Array
    y_um: Array
    quality: Array
    feature: Array  # an index into the reader's `features`
    label: Array | None  # of the cell that the bundle gives each to, or 0
    transcript_id: Array | None


class TranscriptReader:
    """`features` and `is_gene` begin as `known`, which says what is a gene, and grow as other names turn up."""

    def __init__(self, path: Path, known: Mapping[str, bool]) -> None:
        self._path = path
        self._index = {name: index for index, name in enumerate(known)}
        self.is_gene = list(known.values())
        self.unlisted = 0  # transcripts that the file gives to a cell which is not among `cell_ids`

    @property
    def features(self) -> list[str]:
        return list(self._index)

    def batches(self, cell_ids: Sequence[str] | None = None) -> Iterator[Transcripts]:
        """With `cell_ids`, whose first has label 1, the bundle's own assignments are read too."""
        ids = None if cell_ids is None else pa.array(cell_ids, pa.string())
        optional = ["transcript_id", "is_gene", "codeword_category", *([] if ids is None else ["cell_id"])]
        for batch in read_batches(self._path, REQUIRED, optional):
            if any(batch[name].null_count for name in REQUIRED):
                batch = batch.filter(batch.select(REQUIRED).to_pandas().notna().all(axis=1).to_numpy())
            x_um, y_um, quality = (np.asarray(batch[name], np.float32) for name in REQUIRED[1:])
            label = self._labels(batch["cell_id"], ids) if "cell_id" in batch.schema.names else None
            has_id = "transcript_id" in batch.schema.names and pa.types.is_integer(batch["transcript_id"].type)
            transcript_id = np.asarray(batch["transcript_id"]) if has_id else None
            yield Transcripts(x_um, y_um, quality, self._features(batch), label, transcript_id)

    def _labels(self, stated: pa.DictionaryArray, ids: pa.Array) -> Array:
        # One more entry stands for an empty field.
        rows = np.append(np.asarray(pc.index_in(stated.dictionary, value_set=ids).fill_null(-1)), -1)
        no_cell = np.append(np.asarray(pc.is_in(stated.dictionary, value_set=pa.array(_NO_CELL))), True)
        codes = np.asarray(stated.indices.fill_null(-1))
        self.unlisted += int(np.count_nonzero(((rows < 0) & ~no_cell).take(codes)))
        labels: Array = (rows + 1).astype(np.uint32).take(codes)
        return labels

    def _features(self, batch: pa.RecordBatch) -> Array:
        names, codes = batch["feature_name"].dictionary.to_pylist(), np.asarray(batch["feature_name"].indices)
        if any(name not in self._index for name in names):
            example = np.full(len(names), -1)
            example[codes] = np.arange(len(codes))
            for name, row in zip(names, example.tolist(), strict=True):
                if row >= 0 and name not in self._index:
                    self._index[name] = len(self._index)
                    self.is_gene.append(_is_gene(name, batch.slice(row, 1).to_pylist()[0]))
        return np.array([self._index.get(name, 0) for name in names], np.int32).take(codes)


def _is_gene(name: str, row: dict[str, object]) -> bool:
    if row.get("is_gene") is not None:
        return bool(row["is_gene"])
    if row.get("codeword_category"):
        return row["codeword_category"] in _GENE_CATEGORIES
    return not name.startswith(_CONTROL_PREFIXES)
