"""Gather a study's labelled cells as crops, and say what became of the labels that cannot be used."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from neuroplex.cells.crops import CROP_UM, RING_DECAY_UM
from neuroplex.errors import InputError
from neuroplex.geometry import Array
from neuroplex.io.conventions import counted
from neuroplex.io.model_file import ModelChannel, ModelHeader
from neuroplex.markers import CELL_TYPES, UNKNOWN
from neuroplex.pipeline.drawn.annotations import LabelledCells, labelled_cells
from neuroplex.pipeline.stage import SectionJob
from neuroplex.pipeline.types.crops import crop_shape, map_section_crops
from neuroplex.pipeline.types.model_channels import LOCAL_MARKER, default_channels
from neuroplex.results import CELLS

MIN_CLASS_CELLS = 5
MIN_CELLS = 20
# Finer scans are averaged down and coarser ones enlarged, so that the network's reach in µm stays about the same.
CROP_LIMITS_PX = (32, 64)
PATCH_UM = 100.0
_WORRYING_LOSS = 0.1


@dataclass(frozen=True)
class TrainingSet:
    header: ModelHeader
    crops: Array
    targets: Array  # indices in `header.classes`
    units: dict[str, Array]  # each cell's donor, section and patch
    sections: list[dict[str, Any]]  # what became of each section's points
    warnings: list[str]


def gather(jobs: Sequence[SectionJob], *, network: str, channels: list[ModelChannel] | None) -> TrainingSet:
    """From sections that have `labels` and a finished `cells` stage. Raises `InputError` if there are too few."""
    labelled = [labelled_cells(job.study, job.section, job.results) for job in jobs]
    names = _one_spelling([name for found in labelled for name in found.name])
    header = _header(jobs, network, channels, _classes(jobs, names, "on a nucleus"))

    shape = crop_shape(header)
    crops = np.empty((len(names), shape.n_planes(len(header.channels)), shape.side_px, shape.side_px), np.uint8)
    tables, sections, n_before, n_cropped = [], [], 0, 0
    for job, found in zip(jobs, labelled, strict=True):
        cells = pd.read_parquet(job.results.stage_folder("cells") / CELLS, columns=["cell_id", "label", "x_um", "y_um"])
        rows, n_at_start = pd.Index(cells["cell_id"]).get_indexer(found.cell_id), n_cropped
        for indices, batch in map_section_crops(lambda batch: batch, job, header, cells, rows):
            crops[n_cropped : n_cropped + len(batch)] = batch
            tables.append(_described(job, cells.iloc[rows[indices]], names[n_before + indices]))
            n_cropped += len(batch)
        sections.append(_fate_of_points(job, found, n_cropped - n_at_start))
        n_before += len(rows)

    table = pd.concat(tables) if tables else pd.DataFrame({"name": []})
    where = f"where the model's channels ({', '.join(channel.name for channel in header.channels)}) were measured"
    classes = _classes(jobs, table["name"].to_numpy(object), where)
    kept = table["name"].isin(classes).to_numpy()
    return TrainingSet(
        header.model_copy(update={"classes": classes}),
        crops[:n_cropped] if kept.all() else crops[:n_cropped][kept],
        pd.Index(classes).get_indexer(table["name"][kept]).astype(np.int64),
        {unit: table[unit].to_numpy(str)[kept] for unit in ("donor", "section", "patch")},
        sections,
        list(_warnings(names, classes, sections, where)),
    )


def _one_spelling(names: list[str]) -> Array:
    """A class that differs only in case between sections is one class."""
    spellings: dict[str, str] = {}
    return np.array([spellings.setdefault(name.casefold(), name) for name in names], object)


def _classes(jobs: Sequence[SectionJob], names: Array, where: str) -> list[str]:
    counts = Counter(names)
    usual = [*CELL_TYPES, UNKNOWN]
    classes = [name for name in (*usual, *sorted(counts.keys() - usual)) if counts[name] >= MIN_CLASS_CELLS]
    if len(classes) < 2 or sum(counts[name] for name in classes) < MIN_CELLS:
        files = ", ".join(dict.fromkeys(file.path for job in jobs for file in job.section.labels))
        found = ", ".join(f"{count} {name}" for name, count in counts.most_common(8)) or "none"
        raise InputError(
            f"{files}: too few labels lie {where} ({found}). Training needs {MIN_CELLS} in all, and two classes of "
            f"{MIN_CLASS_CELLS} or more. Label more cells, on the registered image of the same section."
        )
    return classes


def _header(
    jobs: Sequence[SectionJob], network: str, channels: list[ModelChannel] | None, classes: list[str]
) -> ModelHeader:
    # A cycle that most of the labelled sections missed would cost more labels than its markers are worth.
    n_scans = Counter(channel for job in jobs for channel in job.scanned_channels)
    usual = [channel for channel, count in n_scans.items() if 2 * count >= len(jobs)]
    channels = channels or default_channels(usual or jobs[0].channels, classes)
    markers = [channel.marker for channel in channels]
    pixel_size_um = sorted(job.results.image().pixel_size_um for job in jobs)[len(jobs) // 2]
    own_px = round(CROP_UM / pixel_size_um)
    crop_px = int(np.clip(own_px, *CROP_LIMITS_PX))
    return ModelHeader(
        network=network,  # type: ignore[arg-type]  # validated here
        channels=channels,
        classes=classes,
        pixel_size_um=pixel_size_um if crop_px == own_px else CROP_UM / crop_px,
        crop_px=crop_px,
        ring_decay_um=RING_DECAY_UM,
        local_channel=markers.index(LOCAL_MARKER) if LOCAL_MARKER in markers else None,
    )


def _described(job: SectionJob, cells: pd.DataFrame, names: Array) -> pd.DataFrame:
    patches = [f"{job.section.id}/{x}/{y}" for x, y in cells[["x_um", "y_um"]].to_numpy(float) // PATCH_UM]
    return pd.DataFrame({"name": names, "donor": job.section.donor, "section": job.section.id, "patch": patches})


def _fate_of_points(job: SectionJob, found: LabelledCells, n_cropped: int) -> dict[str, Any]:
    return {
        "id": job.section.id,
        "donor": job.section.donor,
        "points": found.n_points,
        "missed": found.n_missed,
        "conflicting": found.n_conflicting,
        "unmeasured": len(found.cell_id) - n_cropped,
        "cells": n_cropped,
    }


def _warnings(names: Array, classes: list[str], sections: list[dict[str, Any]], where: str) -> Iterator[str]:
    for name, count in sorted(Counter(names).items()):
        if name not in classes:
            yield (
                f"The class {name} is left out: fewer than {MIN_CLASS_CELLS} of its {counted(count, 'label')} can "
                "be used. Check its spelling, or label more."
            )
    absent = [name for name in CELL_TYPES if name not in classes]
    if absent and set(classes) <= {*CELL_TYPES, UNKNOWN}:
        yield f"No {' or '.join(absent)} cells were trained on, so the model will give such cells another class."
    for section in sections:
        of_points = f"of {section['points']} points in section {section['id']}"
        if section["missed"] > _WORRYING_LOSS * section["points"]:
            yield f"{section['missed']} {of_points} hit no nucleus. Check that they were drawn on its registered image."
        if section["unmeasured"] > _WORRYING_LOSS * section["points"]:
            yield f"{section['unmeasured']} {of_points} do not lie {where}. Choose other --channels to use them."
