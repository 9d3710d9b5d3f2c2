"""A bundle's tables, which are Parquet or CSV and may hold their text as bytes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from neuroplex.errors import InputError
from neuroplex.io.xenium.bundle import reading

BATCH_ROWS = 1 << 20
_TEXT = ("cell_id", "feature_name", "codeword_category", "segmentation_method")
# A CSV's first rows may hold only whole numbers in these.
_DECIMAL = ("x_location", "y_location", "qv", "vertex_x", "vertex_y")
_WORDS = pa.dictionary(pa.int32(), pa.string())


def column_names(path: Path, required: Sequence[str] = ()) -> list[str]:
    with reading(path):
        schema = pq.read_schema(path) if path.suffix == ".parquet" else pyarrow.csv.open_csv(path).schema
    if missing := [name for name in required if name not in schema.names]:
        raise InputError(f"{path} has no column `{missing[0]}`. Copy it again from the Xenium output.")
    return list(schema.names)


def read_batches(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
    """Those columns, a part at a time. Ids and names are dictionary arrays of text, however they are stored."""
    present = column_names(path, required)
    names = [name for name in (*required, *optional) if name in present]
    with reading(path):
        for batch in _batches(path, names):
            if batch.num_rows:
                yield pa.record_batch({name: _words(batch[name]) if name in _TEXT else batch[name] for name in names})


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> pa.Table:
    """Those columns whole, with plain text."""
    parts = [
        pa.table({name: batch[name].cast(pa.string()) if name in _TEXT else batch[name] for name in batch.schema.names})
        for batch in read_batches(path, required, optional)
    ]
    return pa.concat_tables(parts) if parts else pa.table({name: pa.array([], pa.float64()) for name in required})


def _batches(path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
    if path.suffix == ".parquet":
        text = [name for name in names if name in _TEXT]
        with pq.ParquetFile(path, read_dictionary=text, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=names, use_threads=False)
        return
    types = dict.fromkeys(_TEXT, pa.string()) | dict.fromkeys(_DECIMAL, pa.float32())
    with pyarrow.csv.open_csv(
        path,
        read_options=pyarrow.csv.ReadOptions(block_size=16 << 20, use_threads=False),
        convert_options=pyarrow.csv.ConvertOptions(include_columns=names, column_types=types),
    ) as reader:
        yield from reader


def _words(column: pa.Array) -> pa.DictionaryArray:
    return (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).cast(_WORDS)
