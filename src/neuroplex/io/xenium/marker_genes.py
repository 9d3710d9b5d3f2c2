"""A user's table of the genes that mark each cell type."""

from pathlib import Path

from neuroplex.errors import InputError
from neuroplex.markers import cell_type_name
from neuroplex.tables import read_rows

_COLUMNS = {"cell_type": ("cell type", "type", "class"), "gene": ("gene", "genes", "gene name", "symbol", "marker")}


def read_marker_genes(path: Path) -> dict[str, list[str]]:
    """The genes of each type, in the file's order. A cell may list several, and an empty type continues the last."""
    genes: dict[str, list[str]] = {}
    types: dict[str, str] = {}
    listed_for: dict[str, str] = {}
    cell_type = ""
    for line, cells in read_rows(path, _COLUMNS, tuple(_COLUMNS)):
        cell_type = types.setdefault(cells["cell_type"].casefold(), cell_type_name(cells["cell_type"])) or cell_type
        for gene in cells["gene"].replace(",", " ").replace(";", " ").split():
            if not cell_type:
                raise InputError(f"{path}, line {line}, has no cell type. Give one for {gene}.")
            if listed_for.setdefault(gene.casefold(), cell_type) != cell_type:
                other = listed_for[gene.casefold()]
                raise InputError(f"{path}, line {line}: {gene} marks both {other} and {cell_type}. Keep one.")
            genes.setdefault(cell_type, []).append(gene)
    if len(genes) < 2:
        raise InputError(f"{path} lists genes for fewer than two cell types. Add the others that they are told from.")
    return genes
