"""The report's figures and tables on a cohort's RNA."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata.io import read_elem

from neuroplex.report import cohort_charts as charts
from neuroplex.report.blocks import Block, Figure, Table
from neuroplex.results import COHORT_CELLS, Results
from neuroplex.rna.compare import MASKS

_WINDOWS = {
    "outline": "Cells with a drawn outline, scored within its bounding box plus 5 µm.",
    "shared": "Sections without outlines, scored in one window for each cell: its largest mask plus 5 µm.",
}


def rna_blocks(results: Results, summary: dict[str, Any]) -> Iterator[Block]:
    with h5py.File(results.folder / COHORT_CELLS, "r") as file:  # without the counts, which are most of it
        tables = read_elem(file["uns"])
        obs = pd.DataFrame(
            {name: read_elem(file["obs"][name]) for name in ("section", "cell_type", "rna_type") if name in file["obs"]}
        )
        umap = read_elem(file["obsm/X_umap"]) if summary["embedded"] else None
    types = list(summary["marker_genes"])
    by_protein = "cell_type" in obs and obs["cell_type"].notna().any()
    if umap is not None:
        placed = np.isfinite(umap[:, 0])
        colourings = {"cell_type": "By protein type"} if by_protein else {}
        colourings |= ({"rna_type": "By marker genes"} if types else {}) | {"section": "By section"}
        pictures = [
            charts.umap_chart(umap[placed], obs[name][placed], types, label) for name, label in colourings.items()
        ]
        caption = f"{placed.sum():,} cells, placed by their RNA alone. Types should lie apart, and sections should mix."
        yield Figure("UMAP", caption, pictures, columns=3)
    if "marker_expression" in tables:
        source = (
            "The types come from protein alone, so RNA is an independent check: each should express its own genes."
            if by_protein
            else "With no protein types, cells are grouped by these same genes, so this checks nothing."
        )
        caption = f"{source} Size is the share of cells with a transcript; colour is the mean, scaled by gene."
        yield Figure("Marker genes by cell type", caption, [charts.dot_plot(tables["marker_expression"], types)])
    if "type_agreement" in tables:
        yield _agreement(tables["type_agreement"], types)
    if "rna_protein" in tables:
        caption = (
            "The median and quartiles of protein, as a percentile within its section, by the cell's transcripts of the "
            "same gene. ρ is Spearman's correlation, averaged over sections."
        )
        yield Figure("RNA against protein", caption, [charts.rna_protein_chart(tables["rna_protein"])])
    if "mask_comparison" in tables:
        yield from _masks(results, tables["mask_comparison"], types, summary["masks_typed_by"])


def _agreement(table: pd.DataFrame, types: list[str]) -> Table:
    table = table.set_index("cell_type").loc[charts.in_order(table["cell_type"], types)]
    rows = [
        [name, int(cells), int(judged), None if np.isnan(share) else f"{share:.1%}", other]
        for name, cells, judged, share, other in table.itertuples()
    ]
    caption = (
        "A cell has an RNA type where one type's genes give over half of its marker transcripts, and at least three."
    )
    headings = ["Protein type", "Cells", "With an RNA type", "Agree", "Commonest other RNA type"]
    return Table("Protein types checked by RNA", caption, headings, rows)


def _masks(results: Results, scores: pd.DataFrame, types: list[str], typed_by: str) -> Iterator[Block]:
    with np.load(results.mask_examples_path) as stored:
        pictures = [
            charts.mask_chart(
                {key.partition("_")[2]: stored[key] for key in stored if key.startswith(f"{index}_")}, name
            )
            for index, name in enumerate(types)
            if f"{index}_masks" in stored
        ]
    legend = [
        *charts.MASK_COLOURS.items(),
        ("own type's genes", charts.OWN_COLOUR),
        ("other types'", charts.OTHER_COLOUR),
    ]
    caption = "A typical cell of each type. A percentage grows the nucleus by that share of its radius."
    yield Figure("Masks over transcripts", caption, pictures, columns=5, legend=legend)
    for window, own in scores.groupby("window"):
        masks = [mask for mask in MASKS if mask in set(own["mask"])]
        rows = []
        for name in charts.in_order(own["cell_type"], types):
            by_mask = own[own["cell_type"] == name].set_index("mask").loc[masks]
            sizes = [int(by_mask[column].iloc[0]) for column in ("sections", "cells")]
            rows.append([name, *sizes, *map(_score, by_mask.itertuples())])
        circular = " Cells were typed by the same genes, which favours the counting mask." * (
            typed_by == "RNA" and window == "shared"
        )
        caption = f"F1 (precision, recall), averaged over sections. {_WINDOWS[window]}{circular}"
        title = "Masks compared" + " with drawn outlines" * (window == "outline")
        yield Table(title, caption, ["Type", "Sections", "Cells", *masks], rows)


def _score(row: Any) -> str | None:
    return None if np.isnan(row.f1) else f"{row.f1:.2f} ({row.precision:.2f}, {row.recall:.2f})".replace("nan", "–")
