"""Where a section's profiles of one kind come from: the user's boxes, or else a search of the stain."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from neuroplex.cells.glia.profiles import Kind, Profiles, Search, find_in_tile
from neuroplex.cells.glia.shape import SHAPE_COLUMNS, describe_shapes
from neuroplex.cells.glia.somata import THINNEST_SOMA_UM, nucleus_under
from neuroplex.cells.glia.stain import disc, survey_contrast
from neuroplex.cells.runs import Runs
from neuroplex.cells.working_grid import WorkingGrid
from neuroplex.geometry import Array, Box, Raster
from neuroplex.io.zarr_array import Plane
from neuroplex.markers import CELL_TYPES
from neuroplex.pipeline.drawn.boxes import BoxedProfile, boxed_profiles
from neuroplex.pipeline.stage import SectionJob
from neuroplex.results import CELLS, SectionResults
from neuroplex.study import Channel


class Source(NamedTuple):
    profiles_in: Callable[[Box], Profiles]  # for each of `profile_tiles`
    boxed: bool


def nuclei_table(results: SectionResults) -> pd.DataFrame | None:
    """`cell_id` and `cell_type` by nucleus label. None where the section has no nuclei."""
    if results.record("cells") is None:
        return None
    cells = pd.read_parquet(results.stage_folder("cells") / CELLS, columns=["cell_id", "label"]).dropna()
    types_path = results.stage_folder("types") / CELLS
    types = pd.read_parquet(types_path) if types_path.exists() else cells
    cells = cells.merge(types.reindex(columns=["cell_id", "cell_type"]), how="left", on="cell_id")
    cells = cells[cells["label"] > 0]
    return cells.set_index(cells["label"].astype(np.int64)) if len(cells) else None


def profile_source(job: SectionJob, kind: Kind, stain: Channel, cells: pd.DataFrame | None) -> Source:
    image, nuclei = job.results.image(), None if cells is None else job.results.nuclei()
    plane = Plane(image.levels[0], job.channels.index(stain))
    grid = WorkingGrid(plane, job.results.measured(stain.cycle), image.pixel_size_um)
    if (boxed := boxed_profiles(job, kind)) is not None:
        return Source(partial(_boxed_in_tile, boxed, grid, nuclei), boxed=True)
    if (contrast := survey_contrast(grid, job.run)) is None:
        return Source(lambda tile: Profiles.none(), boxed=False)
    granules_xy = job.results.quality_maps().granules_xy
    search = Search(
        kind,
        grid,
        contrast,
        nuclei,
        np.zeros_like if cells is None else _support(cells["cell_type"], kind),
        np.zeros((0, 2)) if granules_xy is None else granules_xy,
    )
    return Source(partial(find_in_tile, search), boxed=False)


def _support(types: pd.Series, kind: Kind) -> Callable[[Array], Array]:
    labels = types.index.to_numpy()
    own, others = labels[types == kind], labels[types.isin(set(CELL_TYPES) - {kind})]
    return lambda label: np.isin(label, own).astype(int) - np.isin(label, others)


def _boxed_in_tile(boxed: Sequence[BoxedProfile], grid: WorkingGrid, nuclei: Raster | None, tile: Box) -> Profiles:
    window = grid.scan_box(tile)
    own = [
        each
        for each in boxed
        if window.top <= each.box.top < window.bottom and window.left <= each.box.left < window.right
    ]
    if not own:
        return Profiles.none()
    runs = Runs.joined(
        [Runs.of(each.mask * np.int32(number)).moved(*each.box[:2]) for number, each in enumerate(own, start=1)]
    )
    rows = [_describe_box(each, grid, nuclei) for each in own]
    return Profiles(runs, runs, {name: np.concatenate([row[name] for row in rows]) for name in rows[0]})


def _describe_box(profile: BoxedProfile, grid: WorkingGrid, nuclei: Raster | None) -> dict[str, Array]:
    """Its soma is the largest thick part of the mask."""
    mask, box = profile.mask.astype(np.uint8), profile.box
    thick = cv2.morphologyEx(mask, cv2.MORPH_OPEN, disc(THINNEST_SOMA_UM, grid.pixel_size_um), borderValue=(0,))
    pieces: Array = cv2.connectedComponents(thick)[1]
    soma = (pieces == np.bincount(pieces.ravel(), thick.ravel()).argmax()) & (thick > 0)
    shapes = describe_shapes(mask.astype(np.int32), soma, pixel_size_um=grid.pixel_size_um)
    nucleus = np.zeros(1, np.uint32)
    if nuclei is not None and soma.any():
        nucleus = nucleus_under(soma.astype(np.int32), nuclei[box.slices], spoken_for=nucleus)
    around = box.grown(1)
    is_inside = around.clipped(Box.whole(grid.image.shape)) == around
    return {name: shapes[name] for name in SHAPE_COLUMNS} | {
        "x_um": profile.centre_um[:1],
        "y_um": profile.centre_um[1:],
        "has_soma": soma.any()[None],
        "at_edge": np.array([not is_inside or (grid.measured is not None and not grid.measured[around.slices].all())]),
        "nucleus": nucleus,
    }
