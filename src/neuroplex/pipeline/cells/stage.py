"""The `cells` stage: find the nuclei, or take the user's or Xenium's, and measure every channel in each cell."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from neuroplex.cells.measure import CellMeasurements, measure_cells
from neuroplex.cells.nuclei import find_nuclei
from neuroplex.errors import InputError
from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.io.label_image import Extents, open_label_image
from neuroplex.io.pyramid import BLOCK_PX, Pyramid
from neuroplex.io.zarr_array import Plane
from neuroplex.pipeline.cells.quality import quality_columns
from neuroplex.pipeline.stage import Inputs, SectionJob, Stage
from neuroplex.results import CELLS, NUCLEI, QC, SectionResults, write_json
from neuroplex.study import Channel


def _skip_reason(job: SectionJob) -> str | None:
    has_cells = job.section.xenium or job.section.nuclei or job.nuclear_stain
    return None if has_cells else "the section has no nuclear stain and no `nuclei`"


def _inputs(job: SectionJob) -> Inputs:
    files = [job.study.path(job.section.nuclei)] if job.section.nuclei else []
    return Inputs(files, job.study.cells.model_dump(), after=("image", "xenium"))


def _make(job: SectionJob, draft: SectionResults) -> None:
    image = job.results.image()
    masks = [job.results.measured(cycle) for cycle in range(1, job.channels[-1].cycle + 1)]
    stain = job.nuclear_stain

    def measure(labels: Raster, rim_um: float) -> CellMeasurements:
        return measure_cells(
            image,
            labels,
            pixel_size_um=image.pixel_size_um,
            rim_um=rim_um,
            measured=masks,
            mask_of_channel=[channel.cycle - 1 for channel in job.channels],
            run=job.run,
        )

    if job.section.xenium:
        from neuroplex.pipeline.xenium.cells import carry_nuclei, measure_xenium_cells  # slow to import

        cells, own_columns = measure_xenium_cells(job, carry_nuclei(job, draft.folder / NUCLEI), measure)
    else:
        cells, own_columns = measure(_nuclei(job, draft, stain), job.study.cells.rim_um), {}
    columns = _measured_columns(cells, job.channels) | own_columns
    columns |= quality_columns(cells, job.results.quality_maps(), job.channels, image.pixel_size_um)
    pq.write_table(pa.table(columns), draft.stage_folder("cells") / CELLS)
    summary = {
        "count": len(cells.label),
        "nuclei_from": job.section.xenium or job.section.nuclei or (stain and stain.name),
        "nuclei_supplied": bool(job.section.nuclei),
        "rim_um": job.study.cells.rim_um,
    }
    warnings = [] if len(cells.label) else [f"No nuclei were found in {summary['nuclei_from']}."]
    write_json(draft.stage_folder("cells") / QC, {"cells": summary, "warnings": warnings})


def _nuclei(job: SectionJob, draft: SectionResults, stain: Channel | None) -> Pyramid:
    image = job.results.image()
    labels = Pyramid.create(draft.folder / NUCLEI, image.shape[1:], np.dtype(np.uint32), image.pixel_size_um)
    if job.section.nuclei:
        _copy_labels(job, job.section.nuclei, labels)
    elif stain is not None:
        plane, measured = Plane(image.levels[0], job.channels.index(stain)), job.results.measured(stain.cycle)
        find_nuclei(plane, labels, pixel_size_um=image.pixel_size_um, measured=measured, run=job.run, block_px=BLOCK_PX)
    labels.finish(job.run)
    return labels


def _copy_labels(job: SectionJob, name: str, labels: Pyramid) -> None:
    supplied = open_label_image(job.study.path(name))
    if supplied.shape != labels.shape:
        raise InputError(
            f"{supplied.path} is {supplied.shape[1]} x {supplied.shape[0]} px, but the image of section "
            f"{job.section.id} is {labels.shape[1]} x {labels.shape[0]} px. Segment that image, at full size."
        )

    def copy(box: Box) -> Extents:
        labels[box.slices] = window = supplied.read(box)
        return Extents.of(window, box)

    supplied.check_nuclei(job.run(copy, blocks(labels.shape, BLOCK_PX), "Copying"), labels.pixel_size_um)


def _measured_columns(cells: CellMeasurements, channels: list[Channel]) -> dict[str, pa.Array]:
    def numbers(values: Array) -> pa.Array:
        return pa.array(np.ascontiguousarray(values), mask=np.isnan(values))

    label = pa.array(cells.label)
    columns = {"cell_id": label.cast(pa.string()), "label": label}
    columns |= {name: numbers(getattr(cells, name)) for name in ("x_um", "y_um", "area_um2", "cell_area_um2")}
    for suffix, means in (("", cells.mean), ("_nucleus", cells.mean_nucleus)):
        columns |= {channel.name + suffix: numbers(means[:, index]) for index, channel in enumerate(channels)}
    return columns


STAGE: Stage[SectionJob, SectionResults] = Stage("cells", 2, _inputs, _make, (NUCLEI,), _skip_reason)
