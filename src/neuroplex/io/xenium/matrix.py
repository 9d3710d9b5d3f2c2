"""The vendor's count matrix, and which features are genes."""

import gzip
import io
import json
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import h5py
import numpy as np
from scipy import sparse

from neuroplex.geometry import Array
from neuroplex.io.xenium.bundle import reading
from neuroplex.tables import read_text

GENE, CONTROL, PROTEIN = "gene", "control", "protein"
MATRIX_QUALITY = 20.0  # the vendor counts transcripts of this quality or more
_KINDS = {"Gene Expression": GENE, "Protein Expression": PROTEIN}


class Matrix(NamedTuple):
    cell_ids: list[str]
    features: list[str]
    kinds: Array  # GENE, CONTROL or PROTEIN for each feature
    values: Any  # sparse (cells, features)
    protein_scale: float = 1.0  # protein levels are stored times this


def read_matrix(path: Path) -> Matrix:
    with reading(path):
        matrix = _read_hdf5(path) if path.suffix == ".h5" else _read_market(path)
        matrix.values.check_format()
        if matrix.values.shape != (len(matrix.cell_ids), len(matrix.features)):
            raise ValueError("its counts do not fit its lists of cells and features")
        return matrix


def read_matrix_ids(path: Path) -> list[str]:
    """The matrix's cells, without its counts where the format allows."""
    if path.suffix != ".h5":
        return read_matrix(path).cell_ids
    with reading(path), h5py.File(path, "r", locking=False) as file:
        return _texts(file["matrix/barcodes"])


def read_panel_genes(path: Path) -> list[str]:
    with reading(path):
        targets = [target["type"] for target in json.loads(read_text(path))["payload"]["targets"]]
        return sorted({target["data"]["name"] for target in targets if target["descriptor"] == "gene"})


def _kinds(feature_types: list[str]) -> Array:
    # The sum of all genes, which some versions add, is neither a gene nor a control.
    return np.array([_KINDS.get(name, "" if name.startswith("Aggregate") else CONTROL) for name in feature_types])


def _read_hdf5(path: Path) -> Matrix:
    with h5py.File(path, "r", locking=False) as file:
        group = file["matrix"]
        n_features, n_cells = group["shape"][:]
        values = sparse.csr_matrix((group["data"][:], group["indices"][:], group["indptr"][:]), (n_cells, n_features))
        scale = float(np.ravel(file.attrs.get("protein_scaling_factor", 1.0))[0])
        ids, names, types = (_texts(group[name]) for name in ("barcodes", "features/name", "features/feature_type"))
        return Matrix(ids, names, _kinds(types), values, scale)


def _texts(dataset: Any) -> list[str]:
    return [each.decode() if isinstance(each, bytes) else str(each) for each in dataset[:].tolist()]


def _read_market(path: Path) -> Matrix:
    from scipy.io import mmread

    if path.is_dir():
        packed = {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}
    else:
        with tarfile.open(path) as archive:
            members = ((PurePosixPath(member.name).name, archive.extractfile(member)) for member in archive)
            packed = {name: file.read() for name, file in members if file}

    def content(name: str) -> bytes:
        return packed[name] if name in packed else gzip.decompress(packed[f"{name}.gz"])

    features = [line.split("\t") for line in content("features.tsv").decode().splitlines()]
    values = sparse.csr_matrix(mmread(io.BytesIO(content("matrix.mtx"))).T)
    kinds = _kinds([feature[2] for feature in features])
    # This form does not state how its protein levels were scaled.
    kinds[kinds == PROTEIN] = ""
    return Matrix(content("barcodes.tsv").decode().split(), [feature[1] for feature in features], kinds, values)
