"""Compare the ways of drawing a cell, section by section."""

from collections.abc import Sequence
from typing import Any

import anndata
import numpy as np
import pandas as pd

from neuroplex.geometry import Array
from neuroplex.io.conventions import counted
from neuroplex.pipeline.drawn.annotations import drawings_in_image_um
from neuroplex.pipeline.stage import StudyJob
from neuroplex.pipeline.xenium.frame import XeniumFrame, load_footprints
from neuroplex.results import TRANSCRIPTS, Results, SectionResults
from neuroplex.rna.compare import NuclearMasks, ScoredCells, in_windows, mask_pictures, outline_windows_um, score_masks
from neuroplex.rna.genes import MarkerGenes, type_named

MAX_OUTLINE_UM2 = 5000.0  # a larger one is a region that was exported with the cells
MAX_CELLS_PER_TYPE = 2000  # of a section without outlines; more would not move a score


def compare_masks(
    job: StudyJob,
    draft: Results,
    cells: anndata.AnnData,
    sections: Sequence[SectionResults],
    markers: MarkerGenes,
    warnings: list[str],
) -> dict[str, Any]:
    """Store the scores in `cells.uns`, and save an example of each type for the report."""
    types, tables = list(markers), []
    examples: dict[tuple[bool, int], dict[str, Any]] = {}
    by_protein = "cell_type" in cells.obs and cells.obs["cell_type"].notna().any()
    for section in (section for section in sections if (section.folder / TRANSCRIPTS).exists()):
        obs = cells.obs[cells.obs["section"] == section.id].set_index("label").sort_index()
        type_index = {
            name: types.index(found)
            for name in _type_column(obs, by_protein).dropna().unique()
            if (found := type_named(name, types))
        }
        own_types = _type_column(obs, by_protein).map(type_index).fillna(-1).astype(int)
        nuclei = load_footprints(section.xenium_nuclei_path)
        masks = NuclearMasks.of(nuclei, obs["n_nuclei"].fillna(1).to_numpy(), XeniumFrame.of(section).to_xenium)
        scored = _outlined(job, section, masks, own_types, types, warnings) or _typed(masks, obs, own_types)
        if not len(scored.label):
            continue
        points_um, point_types = _marker_transcripts(section, markers)
        drawn = scored.outlines is not None
        table = score_masks(masks, scored, points_um, point_types, types)
        tables.append(table.assign(section=section.id, window="outline" if drawn else "shared"))
        for index in np.unique(scored.cell_type).tolist():
            if (drawn, index) not in examples:
                examples[drawn, index] = _example(masks, scored, index, points_um, point_types)
    if not tables:
        return {}
    by_section = pd.concat(tables, ignore_index=True)
    means = {name: (name, "mean") for name in ("precision", "recall", "f1")}
    grouped = by_section.groupby(["window", "cell_type", "mask"], sort=False)
    cells.uns["mask_comparison_by_section"] = by_section
    cells.uns["mask_comparison"] = grouped.agg(
        sections=("section", "size"), cells=("cells", "sum"), **means
    ).reset_index()
    shown = {index: example for (_, index), example in sorted(examples.items())}  # one with an outline, if there is one
    arrays = {f"{index}_{name}": value for index, example in shown.items() for name, value in example.items()}
    np.savez_compressed(draft.mask_examples_path, **arrays)
    return {"masks_typed_by": "protein" if by_protein else "RNA"}


def _type_column(obs: pd.DataFrame, by_protein: bool) -> pd.Series:
    return obs["cell_type" if by_protein else "rna_type"].astype(object)


def _outlined(
    job: StudyJob,
    section: SectionResults,
    masks: NuclearMasks,
    own_types: pd.Series,
    types: list[str],
    warnings: list[str],
) -> ScoredCells | None:
    """The drawn cells. An outline with no class of ours takes the type of the cell in it."""
    entry = next(each for each in job.study.sections if each.id == section.id)
    drawn = drawings_in_image_um(job.study, entry, entry.outlines, section)
    shapes = [shape for shape in drawn if 0 < shape.geometry.area <= MAX_OUTLINE_UM2]
    rows = []
    for shape in shapes:
        label, named = masks.nucleus_in(shape.geometry), type_named(shape.name, types)
        if label and (index := types.index(named) if named else own_types[label]) >= 0:
            rows.append((label, index, shape.geometry))
    if len(rows) < len(shapes):
        warnings.append(
            f"The comparison of masks leaves out {counted(len(shapes) - len(rows), 'outline')} of section {section.id} "
            f"with no Xenium nucleus, or of no type among {', '.join(types)}."
        )
    if not rows:
        return None
    labels, indices, outlines = (np.array(column) for column in zip(*rows, strict=True))
    return ScoredCells(labels, indices, outline_windows_um(outlines), outlines)


def _typed(masks: NuclearMasks, obs: pd.DataFrame, own_types: pd.Series) -> ScoredCells:
    """Cells of the chosen regions, however few transcripts they were given: that depends on the mask."""
    usable = own_types[(own_types >= 0) & (obs["filtered"] != "region") & masks.nuclei.present]
    chosen = usable.sample(frac=1, random_state=0).groupby(usable).head(MAX_CELLS_PER_TYPE)
    labels = chosen.index.to_numpy(np.int64)
    windows_um = masks.shared_windows_um(labels, obs.loc[labels, ["x_um", "y_um"]].to_numpy())
    return ScoredCells(labels, chosen.to_numpy(), windows_um, None)


def _marker_transcripts(section: SectionResults, markers: MarkerGenes) -> tuple[Array, Array]:
    type_of = {gene: index for index, genes in enumerate(markers.values()) for gene in genes}
    table = section.transcripts(columns=["feature", "x_um", "y_um"], filters=[("feature", "in", list(type_of))])
    return table[["x_um", "y_um"]].to_numpy(), table["feature"].map(type_of).to_numpy(np.int16)


def _example(
    masks: NuclearMasks, scored: ScoredCells, index: int, points_um: Array, point_types: Array
) -> dict[str, Any]:
    """The cell of a type that has the median number of its own transcripts around it."""
    candidates = np.flatnonzero(scored.cell_type == index)[:101]
    window, point = in_windows(scored.windows_um[candidates], points_um)
    totals = np.bincount(window[point_types[point] == index], minlength=len(candidates))
    middle = np.argsort(totals, kind="stable")[len(totals) // 2]
    near = point[window == middle]
    pictures = mask_pictures(masks, scored, candidates[middle])
    return {
        "window_um": scored.windows_um[candidates[middle]],
        "points_um": points_um[near],
        "own": point_types[near] == index,
        "names": np.array(list(pictures)),
        "masks": np.array(list(pictures.values())),
    }
