"""The genes that mark each cell type of the brain."""

from collections.abc import Mapping, Sequence

import numpy as np

from neuroplex.geometry import Array
from neuroplex.markers import cell_type_name, known_marker, spelling_key

MarkerGenes = Mapping[str, Sequence[str]]

# As listed in the study that combined 4i with Xenium on human cortex.
_LISTS = {
    "neuron": "RBFOX3 SNAP25 SYT2 SLC17A7 SLC17A6 GAD1 GAD2 MAPT PVALB SST VIP NPY RELN HTR2C "
    "HTR3C NPAS4 LHX6 GRIK3 DRD1",
    "astrocyte": "AQP4 ALDH1L1 GLUL CHI3L1 SERPINA3 S100B",
    "microglia": "TMEM119 P2RY12 CX3CR1 TREM2 TYROBP APOE GPNMB SPP1 LPL CTSS ABCA7 MS4A4A MS4A6A INPP5D AIF1 CD68 "
    "MRC1 ITGAM C1QA C1QB C1QC C3 HLA-DRA HLA-DRB1 HLA-DPB1 HLA-DQA1 HLA-DQB1 CD74 CIITA TNF CXCR4",
    "oligodendrocyte": "MBP MOG MOBP MAG CNP OLIG1 OLIG2",
    "vascular": "CLDN5 FLT1 PDGFRB RGS5",
}
MARKER_GENES: MarkerGenes = {cell_type: genes.split() for cell_type, genes in _LISTS.items()}
MIN_MARKER_TRANSCRIPTS = 3


def on_panel(marker_genes: MarkerGenes, panel: Sequence[str]) -> dict[str, list[str]]:
    """The genes that the panel has, in its spelling: a mouse's `Aqp4` is `AQP4`. A type with none is left out."""
    spelt = {gene.casefold(): gene for gene in panel}
    found = {
        cell_type: list(dict.fromkeys(spelt[gene.casefold()] for gene in genes if gene.casefold() in spelt))
        for cell_type, genes in marker_genes.items()
    }
    return {cell_type: genes for cell_type, genes in found.items() if genes}


def type_named(name: str, types: Sequence[str]) -> str | None:
    """Which of `types` a person means by `Neurons`, `oligo`, `mic 12` or `GFAP`."""
    by_key = {spelling_key(cell_type_name(each)): each for each in types}
    marker = known_marker(name)
    meanings = (name, marker.role if marker else "", name.rstrip("0123456789 _-#:"))
    return next((by_key[key] for each in meanings if (key := spelling_key(cell_type_name(each))) in by_key), None)


def types_by_rna(marker_counts: Array) -> Array:
    """From (cells, types) counts of each type's genes: the type that holds most of a cell's, or -1 if none is clear."""
    most = marker_counts.max(axis=1, initial=0)
    clear = (most >= MIN_MARKER_TRANSCRIPTS) & (2 * most > marker_counts.sum(axis=1))
    return np.where(clear, marker_counts.argmax(axis=1) if marker_counts.size else -1, -1)
