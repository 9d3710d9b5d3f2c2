"""Add the sections' RNA to the cohort's cells: counts, embedding, and how it agrees with protein."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from neuroplex.geometry import Array
from neuroplex.io.xenium.marker_genes import read_marker_genes
from neuroplex.io.xenium.matrix import CONTROL, GENE, PROTEIN
from neuroplex.markers import known_marker, spelling_key
from neuroplex.pipeline.cohort.masks import compare_masks
from neuroplex.pipeline.stage import StudyJob
from neuroplex.pipeline.xenium.counts import Counts
from neuroplex.results import Results, SectionResults
from neuroplex.rna.embedding import MIN_CELLS, SEED, embed, log_normalised
from neuroplex.rna.genes import MARKER_GENES, MarkerGenes, on_panel, types_by_rna
from neuroplex.rna.summaries import marker_expression, rna_against_protein, sums_by_type, type_agreement


def with_rna(
    job: StudyJob, draft: Results, cells: anndata.AnnData, sections: Sequence[SectionResults], warnings: list[str]
) -> tuple[anndata.AnnData, dict[str, Any]]:
    """The cells with their RNA, and what `qc.json` says of it."""
    cells = _with_counts(cells, sections)
    shared = cells.var["on_every_panel"].to_numpy()
    if not shared.all():
        warnings.append(
            f"The sections' panels differ, so only the {shared.sum():,} genes on all of them are analysed. "
            'A count of 0 was not measured where varm["on_panel"] is false.'
        )
    genes, kept = cells.var_names[shared].tolist(), np.flatnonzero(cells.obs["kept"])
    counts = cells.layers["counts"] if shared.all() else cells.layers["counts"][:, shared]
    named = job.study.xenium.marker_genes
    markers = on_panel(read_marker_genes(job.study.path(named)) if named else MARKER_GENES, genes)
    if len(markers) < 2:
        markers = {}
        warnings.append(
            "The panel has marker genes of fewer than two cell types, so types and masks are not checked against RNA. "
            "`marker_genes` in [xenium] can name others."
        )
    codes = types_by_rna(sums_by_type(counts, genes, markers)) if markers else np.full(cells.n_obs, -1)
    cells.obs["rna_type"] = pd.Categorical.from_codes(codes, pd.Index(list(markers), dtype=object))

    findings = {"genes": len(genes), "marker_genes": markers, "embedded": len(kept) >= MIN_CELLS and len(genes) > 2}
    expression = (cells.X if shared.all() else log_normalised(counts))[kept]
    if findings["embedded"]:
        findings |= _embed(job, cells, expression, kept)
    else:
        warnings.append(f"Only {len(kept)} cells and {len(genes)} genes are kept, which is too few for a UMAP.")
    if len(kept):
        _compare_with_protein(cells, expression, counts, genes, markers)
    if markers:
        findings |= compare_masks(job, draft, cells, sections, markers, warnings)
    return cells, findings


def _with_counts(cells: anndata.AnnData, sections: Sequence[SectionResults]) -> anndata.AnnData:
    loaded = {each.id: Counts.load(each.xenium_counts_path) for each in sections if each.record("xenium")}
    loaded = {section: counts for section, counts in loaded.items() if counts.counted.any()}
    counts, on_panels = _stacked(cells.obs, loaded, GENE)
    var = pd.DataFrame({"on_every_panel": on_panels.all(axis=1)})
    cells = anndata.AnnData(log_normalised(counts), cells.obs, var, cells.uns, obsm=dict(cells.obsm))
    cells.layers["counts"] = counts
    cells.varm["on_panel"] = on_panels.reindex(columns=cells.obs["section"].cat.categories, fill_value=False).to_numpy()
    cells.obsm["controls"], controls = _stacked(cells.obs, loaded, CONTROL)
    cells.uns["controls"] = controls.index.to_numpy(object)
    levels, proteins = _stacked(cells.obs, loaded, PROTEIN)
    if len(proteins):
        section = cells.obs["section"].astype(object)
        scale = section.map({section: counts.protein_scale for section, counts in loaded.items()}).to_numpy(float)
        measured = proteins.T.reindex(section, fill_value=False).to_numpy(bool)
        cells.obsm["xenium_protein"] = np.where(measured, levels.toarray() / scale[:, None], np.nan).astype(np.float32)
        cells.uns["xenium_protein_channels"] = proteins.index.to_numpy(object)
    return cells


def _stacked(obs: pd.DataFrame, loaded: dict[str, Counts], kind: str) -> tuple[Any, pd.DataFrame]:
    """All sections' features of one kind, joined by name and by cell label; and which section has which."""
    own_names = {section: counts.features[counts.kinds == kind].tolist() for section, counts in loaded.items()}
    names = pd.Index(list(dict.fromkeys(name for each in own_names.values() for name in each)), dtype=object)
    parts = []
    for section, labels in obs["label"].groupby(obs["section"], observed=True):
        part = sparse.csr_matrix((len(labels), len(names)), dtype=np.int32)
        if section in loaded:
            own = loaded[section].of_kind(kind)[0][labels.to_numpy(np.int64) - 1]
            part = sparse.csr_matrix(
                (own.data, names.get_indexer(own_names[section])[own.indices], own.indptr), part.shape
            )
            part.sum_duplicates()
        parts.append(part)
    return sparse.vstack(parts, "csr"), pd.DataFrame(
        {section: names.isin(own) for section, own in own_names.items()}, names
    )


def _embed(job: StudyJob, cells: anndata.AnnData, expression: Any, kept: Array) -> dict[str, Any]:
    """Store the embedding where scanpy looks for it. A filtered cell has no place and no neighbours."""
    settings = job.study.cohort
    batches = cells.obs["section"].cat.codes.to_numpy()[kept] if settings.harmony else None
    found = embed(expression, batches, n_components=settings.components, n_neighbours=settings.neighbours, run=job.run)
    for key, points in (("X_pca", found.components), ("X_pca_harmony", found.corrected), ("X_umap", found.umap)):
        if points is not None:
            cells.obsm[key] = np.full((cells.n_obs, points.shape[1]), np.nan, np.float32)
            cells.obsm[key][kept] = points
    distances = found.neighbours.as_matrix(found.neighbours.distance)
    for key, graph in (("distances", distances.tocoo()), ("connectivities", found.connectivities.tocoo())):
        cells.obsp[key] = sparse.csr_matrix((graph.data, (kept[graph.row], kept[graph.col])), (cells.n_obs,) * 2)
    basis = "X_pca" if found.corrected is None else "X_pca_harmony"
    parameters = {"n_neighbors": found.neighbours.cell.shape[1] + 1, "method": "umap", "use_rep": basis}
    cells.uns["neighbors"] = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": parameters,
    }
    return {
        "components": found.components.shape[1],
        "harmony": found.corrected is not None,
        "seed": SEED,
        "versions": {name: version(name) for name in ("harmonypy", "scikit-learn", "numba")},
    }


def _compare_with_protein(
    cells: anndata.AnnData, expression: Any, counts: Any, genes: list[str], markers: MarkerGenes
) -> None:
    kept = cells.obs["kept"].to_numpy()
    obs = cells.obs[kept]
    by_protein = "cell_type" in obs and obs["cell_type"].notna().any()
    types = obs["cell_type" if by_protein else "rna_type"].astype(object)
    if markers and types.notna().any():
        cells.uns["marker_expression"] = marker_expression(expression, genes, markers, types.to_numpy())
    if markers and by_protein:
        cells.uns["type_agreement"] = type_agreement(types, obs["rna_type"], list(markers))
    by_key, tables = {spelling_key(gene): gene for gene in genes}, []
    for index, channel in enumerate(cells.uns["protein_channels"]):
        protein = cells.obsm["protein"].iloc[kept, index].to_numpy()
        if (own := _genes_of(channel, by_key)) and np.isfinite(protein).any():
            transcripts = np.asarray(counts @ np.isin(genes, own).astype(np.int32))[kept]
            table = rna_against_protein(transcripts, protein, obs["section"].cat.codes.to_numpy())
            tables.append(table.assign(channel=channel, genes=" + ".join(own)))
    if tables:
        cells.uns["rna_protein"] = pd.concat(tables, ignore_index=True)


def _genes_of(channel: str, by_key: dict[str, str]) -> list[str]:
    """A known marker's genes, or else the gene spelt like the channel. A repeat, such as `GFAP_c2`, has none."""
    marker = known_marker(channel)
    return [by_key[key] for key in map(spelling_key, marker.genes if marker else [channel]) if key in by_key]
