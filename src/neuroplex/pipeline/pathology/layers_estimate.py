"""Estimate grey matter, white matter and depth from a section's image and typed cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neuroplex.geometry import Array, Box, blocks, px_from_um
from neuroplex.io.annotations import Annotation, names_at
from neuroplex.io.pyramid import BLOCK_PX, Pyramid
from neuroplex.pathology.layers_depth import find_depth
from neuroplex.pathology.layers_grid import Grid, find_glass
from neuroplex.pathology.layers_white import FEWEST_NEURONS, TypedCells, find_white_matter
from neuroplex.results import CELLS, QC, SectionResults, read_json
from neuroplex.rna.selection import white_regions

UNKNOWN, GREY, WHITE = range(3)
MATTER_NAMES = (None, "grey matter", "white matter")

_STEP_UM = 8.0
_MOST_SQUARES = 200_000  # a larger section gets a coarser grid
# The cohort drops a cell that has no region where others have one. So cells that could not be judged count as grey,
# and if they are more than this, no region is given at all.
_MOST_UNJUDGED_SHARE = 0.25


@dataclass(frozen=True)
class Estimate:
    grid: Grid
    tissue: Array  # scanned, and not glass
    matter: Array  # UNKNOWN, GREY or WHITE
    depth: Array

    def at(self, points_um: Array) -> tuple[Array, Array]:
        """The name of the matter and the depth at each point."""
        from scipy.ndimage import map_coordinates

        points_um = np.where(np.isfinite(points_um), points_um, -1.0)
        index, inside = self.grid.index_of(points_um), self.grid.holds(points_um)
        outside = GREY if self.matter.any() else UNKNOWN
        matter = np.where(inside, self.matter[index], outside)
        rows_and_columns = px_from_um(points_um, self.grid.step_um).T[::-1]
        smooth = map_coordinates(self.depth, rows_and_columns, order=1, mode="nearest")
        depth = np.where(inside, np.where(np.isnan(smooth), self.depth[index], smooth), np.nan)
        return np.array(MATTER_NAMES, object)[matter], depth.astype(float)


def neurons_were_typed(results: SectionResults) -> bool:
    return "neuron" in _marked_types(results)


def estimate_layers(results: SectionResults, drawn: Sequence[Annotation]) -> tuple[Estimate, str | None]:
    """The estimate, and why it has no depth if it has none. White matter that is `drawn` is taken as it is."""
    image, qc = results.image(), read_json(results.stage_folder("image") / QC)
    cycle = qc["reference_cycle"]
    step_um = max(_STEP_UM, image.pixel_size_um * np.sqrt(np.prod(image.shape[1:]) / _MOST_SQUARES))
    level_px = 2 ** image.level_near(step_um / 3)
    step_px = max(1, round(step_um / image.pixel_size_um / level_px)) * level_px
    grid = Grid(Box.whole(image.shape).reduced(step_px).shape, step_px * image.pixel_size_um)
    scanned = _averaged(results.measured(cycle), (), step_px) > 0.99
    cells = _cells(results)
    points_um = cells[["x_um", "y_um"]].to_numpy(float)
    channels = [index for index, channel in enumerate(qc["channels"]) if channel["cycle"] == cycle][:5]
    glass = find_glass(grid, points_um, [_averaged(image, (index,), step_px) for index in channels], scanned)
    tissue = scanned & ~glass

    judged = tissue.copy()
    for each in {channel["cycle"] for channel in qc["channels"] if channel["role"] == "neuron"}:
        # One neuron marker lost of several is enough to make neurons seem fewer.
        if (measured := _averaged(results.measured(each), (), step_px) > 0.99).any():
            judged &= measured
    seen = grid.holds(points_um) & judged[grid.index_of(points_um)] & cells["cell_type"].notna().to_numpy()
    # Vessels come in clumps, and are no more common in white matter.
    typed = _typed(cells[seen & (cells["cell_type"] != "vascular")], _marked_types(results))
    has_neurons = typed.is_neuron.sum() >= FEWEST_NEURONS

    matter = np.full(grid.shape, UNKNOWN, np.uint8)
    white, not_cortex = _drawn_matter(grid, drawn)
    if not white.any() and has_neurons:
        white = find_white_matter(grid, typed, judged, glass)
        if white.any() and 1 - seen.mean() <= _MOST_UNJUDGED_SHARE:
            on_glass = glass & (grid.distance_um(tissue) > 3 * grid.step_um) & (grid.counts(points_um) == 0)
            matter[~on_glass] = np.where(white, WHITE, GREY)[~on_glass]
    neurons = np.where(judged, grid.counts(typed.points_um[typed.is_neuron]), np.nan) if has_neurons else None
    # With the squares that the scan's edge or a small gap cuts through, which hold cells too.
    grey = (grid.distance_um(tissue) < 2.5 * grid.step_um) & ~glass & ~white & ~not_cortex
    depth = find_depth(grid, grey=grey, white=white, glass=glass | (not_cortex & ~white), neurons=neurons)

    why_not = "it shows no clear pial surface" if np.isnan(depth).all() else None
    if not white.any():
        why_not = "it shows no clear white matter" if has_neurons else "too few neurons were identified"
    return Estimate(grid, tissue, matter, depth), why_not


def _marked_types(results: SectionResults) -> set[str]:
    """The types of which the `types` stage found any."""
    path = results.stage_folder("types") / QC
    counts = read_json(path).get("types", {}).get("counts", {}) if path.exists() else {}
    return {name for name, count in counts.items() if count}


def _cells(results: SectionResults) -> pd.DataFrame:
    columns = ["x_um", "y_um", "area_um2"]
    if results.record("cells") is None:
        return pd.DataFrame(columns=[*columns, "cell_type"])
    cells = pd.read_parquet(results.stage_folder("cells") / CELLS, columns=columns).assign(cell_type=None)
    if neurons_were_typed(results):
        types = pd.read_parquet(results.stage_folder("types") / CELLS, columns=["cell_type", "cell_type_probability"])
        cells["cell_type"] = types["cell_type"].where(types["cell_type_probability"].notna())
    return cells.dropna(subset=["x_um", "y_um"])


def _typed(cells: pd.DataFrame, marked: set[str]) -> TypedCells:
    def are(cell_type: str) -> Array:
        return np.asarray(cells["cell_type"] == cell_type, bool)

    # A myelin marker is hard to read in white matter, so a cell with no type may well be an oligodendrocyte.
    oligodendrocytes = are("oligodendrocyte") | are("unknown") if "oligodendrocyte" in marked else None
    points_um, areas_um2 = cells[["x_um", "y_um"]].to_numpy(float), cells["area_um2"].to_numpy(float)
    return TypedCells(points_um, are("neuron"), areas_um2, oligodendrocytes)


def _drawn_matter(grid: Grid, drawn: Sequence[Annotation]) -> tuple[Array, Array]:
    """The squares drawn as white matter, and those drawn as that or as meninges."""
    not_cortex = white_regions({shape.name for shape in drawn})
    white = [name for name in not_cortex if "white" in name.casefold() or name.casefold().startswith("w")]
    names = pd.Series(names_at(drawn, grid.centres_um()) if not_cortex else np.full(np.prod(grid.shape), None))
    return names.isin(white).to_numpy().reshape(grid.shape), names.isin(not_cortex).to_numpy().reshape(grid.shape)


def _averaged(pyramid: Pyramid, channel: tuple[int, ...], step_px: int) -> Array:
    """Means over squares of `step_px`, read block by block from the smallest level that divides them."""
    depth = min((step_px & -step_px).bit_length() - 1, len(pyramid.levels) - 1)
    level, factor = pyramid.levels[depth], step_px >> depth
    means = np.zeros(Box.whole(level.shape).reduced(factor).shape, np.float32)
    for box in blocks(level.shape, factor * (BLOCK_PX // factor)):
        rows, columns = box.reduced(factor).shape
        short = (0, rows * factor - box.shape[0]), (0, columns * factor - box.shape[1])
        pixels = np.pad(level[*channel, *box.slices], short, mode="edge")
        means[box.reduced(factor).slices] = pixels.reshape(rows, factor, columns, factor).mean(axis=(1, 3))
    return np.nan_to_num(means)
