"""RNA beside protein: the tables behind the dot plot, the agreement of types, and each marker against its gene."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from neuroplex.geometry import Array
from neuroplex.rna.genes import MarkerGenes

_BIN_STARTS = (0, 1, 2, 3, 5, 9)
_BIN_NAMES = ("0", "1", "2", "3-4", "5-8", "9+")
_MIN_CELLS = 10


def sums_by_type(counts: Any, genes: Sequence[str], marker_genes: MarkerGenes) -> Array:
    """(cells, types): how many transcripts of each type's genes a cell has."""
    membership = np.array([np.isin(genes, each) for each in marker_genes.values()], np.int32).reshape(-1, len(genes))
    return np.asarray(counts @ membership.T)


def marker_expression(expression: Any, genes: Sequence[str], marker_genes: MarkerGenes, types: Array) -> pd.DataFrame:
    """For each type of cell and marker gene: the mean log-normalised expression, and the share of cells with any."""
    listed = pd.DataFrame(
        [(marks, gene) for marks, each in marker_genes.items() for gene in each], columns=["marks", "gene"]
    )
    values = expression[:, pd.Index(genes).get_indexer(listed["gene"])]
    parts = []
    for cell_type in pd.Series(types).dropna().unique():
        own = values[np.flatnonzero(types == cell_type)]
        mean, share = np.ravel(own.mean(axis=0)), own.getnnz(axis=0) / own.shape[0]
        parts.append(listed.assign(cell_type=cell_type, cells=own.shape[0], mean=mean, share=share))
    return pd.concat(parts, ignore_index=True)


def type_agreement(protein_types: pd.Series, rna_types: pd.Series, types: Sequence[str]) -> pd.DataFrame:
    """For each protein type: its cells, those whose RNA points to a type, and the share of these that agree."""
    rows = []
    for cell_type in protein_types.dropna().unique():
        said = rna_types[(protein_types == cell_type).to_numpy()]
        votes = said.value_counts()
        judged = int(votes.sum())
        agreement = votes.get(cell_type, 0) / judged if judged and cell_type in types else np.nan
        others = votes.drop(cell_type, errors="ignore")
        rows.append([cell_type, len(said), judged, agreement, others.idxmax() if others.any() else ""])
    return pd.DataFrame(rows, columns=["cell_type", "cells", "cells_with_rna_type", "agreement", "commonest_other"])


def rna_against_protein(transcripts: Array, protein: Array, sections: Array) -> pd.DataFrame:
    """Quartiles of protein by number of transcripts, and Spearman's correlation as the mean over sections.

    Staining differs between sections, so protein is a percentile within its own. Cells without protein are left out.
    """
    cells = pd.DataFrame({"transcripts": transcripts, "protein": protein, "section": sections}).dropna()
    ranks = 100 * cells.groupby("section")[["transcripts", "protein"]].rank(pct=True)
    correlations = [
        own["transcripts"].corr(own["protein"])
        for _, own in ranks.groupby(cells["section"])
        if len(own) >= _MIN_CELLS and own.nunique().min() > 1
    ]
    by_count = ranks["protein"].groupby(np.searchsorted(_BIN_STARTS, cells["transcripts"], side="right") - 1)
    rows = [[_BIN_NAMES[index], len(own), *own.quantile([0.25, 0.5, 0.75])] for index, own in by_count]
    table = pd.DataFrame(rows, columns=["transcripts", "cells", "lower_quartile", "median", "upper_quartile"])
    return table.assign(spearman=np.mean(correlations) if correlations else np.nan)
