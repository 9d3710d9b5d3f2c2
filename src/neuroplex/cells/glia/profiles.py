"""Find one kind of glial profile, a tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import cv2
import numpy as np

from neuroplex.cells.glia.arbors import REACH_UM, Arbors, grow_arbors
from neuroplex.cells.glia.shape import SHAPE_COLUMNS, describe_shapes
from neuroplex.cells.glia.somata import Nuclei, find_seeds
from neuroplex.cells.glia.stain import Contrast, find_signal, survey_contrast
from neuroplex.cells.runs import Runs
from neuroplex.cells.working_grid import PATCH_PX, WORKING_PIXEL_UM, WorkingGrid
from neuroplex.geometry import Array, Box, Raster, blocks, um_from_px
from neuroplex.tasks import TaskMap, in_turn

Kind = Literal["astrocyte", "microglia"]
KINDS: tuple[Kind, ...] = ("astrocyte", "microglia")

# Tiles are fixed on the tissue, apart from the blocks that are written, so that block size cannot change a result.
_TILE_PATCHES = 48
_LARGEST_TILE_PX = 3072
_MARGIN_PATCHES = int(REACH_UM / (PATCH_PX * WORKING_PIXEL_UM)) + 1
# What has no nucleus must reach further than a clump of lipofuscin or a speck of dirt does.
_LEAST_SPAN_UM = 15.0
# Lipofuscin shines in the nuclear stain too, where its grains pass for small nuclei that every marker wraps.
_LARGEST_GRAIN_UM2 = 25.0
_LEAST_LOOSE_LENGTH_UM = 20.0
_LEAST_LOOSE_HEIGHT = 3.0  # in units of the noise


class Profiles(NamedTuple):
    """Profiles numbered from 1, in the scan's pixels."""

    arbor: Runs
    core: Runs  # what markers are measured over
    columns: dict[str, Array]  # `x_um`, `y_um`, `has_soma`, `at_edge`, `nucleus` (its label, or 0) and `SHAPE_COLUMNS`

    @classmethod
    def none(cls) -> "Profiles":
        runs = Runs(*np.zeros((4, 0), np.int32))
        columns = {name: np.zeros(0) for name in ("x_um", "y_um", *SHAPE_COLUMNS)}
        columns |= {name: np.zeros(0, bool) for name in ("has_soma", "at_edge")}
        return cls(runs, runs, columns | {"nucleus": np.zeros(0, np.uint32)})

    @property
    def size(self) -> int:
        return len(self.columns["x_um"])

    def taken(self, kept: Array) -> "Profiles":
        """Those where `kept` is true, numbered afresh."""
        number = np.r_[0, np.cumsum(kept) * kept].astype(np.int32)
        arbor, core = (runs._replace(label=number[runs.label]).taken(number[runs.label] > 0) for runs in self[:2])
        return Profiles(arbor, core, {name: values[kept] for name, values in self.columns.items()})


@dataclass(frozen=True)
class Search:
    """What the profiles of one kind are found from. `contrast` comes from `survey_contrast`."""

    kind: Kind
    grid: WorkingGrid
    contrast: Contrast
    nuclei: Raster | None = None
    support: Callable[[Array], Array] = field(default=np.zeros_like)  # see `Nuclei`
    granules_xy: Array = field(default_factory=lambda: np.zeros((0, 2)))  # lipofuscin, in the scan's pixels


def profile_tiles(grid: WorkingGrid) -> list[Box]:
    """In patches. They depend on the image's shape and pixel size alone."""
    return blocks(grid.shape, max(min(_TILE_PATCHES, _LARGEST_TILE_PX // grid.scan_px_per_patch), 1))


def find_in_tile(search: Search, tile: Box) -> Profiles:
    """The profiles whose centre is in `tile`, whole."""
    grid = search.grid
    patches = tile.grown(_MARGIN_PATCHES).clipped(Box.whole(grid.shape))
    pixels, window = grid.read(patches), grid.scan_box(patches)
    if np.isnan(pixels).all():
        return Profiles.none()
    signal = find_signal(pixels, search.contrast)
    is_microglia, nuclei = search.kind == "microglia", None
    if search.nuclei is not None:
        nuclei = Nuclei(_sampled(search.nuclei, window, pixels.shape), search.support, evenly_stained=is_microglia)
    scale = grid.scan_px_per_patch / PATCH_PX
    granules_xy = np.floor((search.granules_xy + 0.5 - (window.left, window.top)) / scale).astype(np.intp)
    granules_xy = granules_xy[((granules_xy >= 0) & (granules_xy < pixels.shape[::-1])).all(axis=1)]
    seeds = find_seeds(signal, search.contrast, nuclei, granules_xy)
    arbors = _candidates(grow_arbors(signal, seeds, with_sheets=is_microglia), signal.height, search)

    shapes = describe_shapes(arbors.labels, arbors.soma, pixel_size_um=scale * grid.pixel_size_um)
    x, y, core = shapes["x_px"] + 0.5, shapes["y_px"] + 0.5, Box(*(edge * PATCH_PX for edge in tile.within(patches)))
    has_soma, nucleus = arbors.has_soma[1:], arbors.nucleus[1:]
    kept = (y >= core.top) & (y < core.bottom) & (x >= core.left) & (x < core.right)
    kept &= has_soma | ((shapes["process_length_um"] >= _LEAST_LOOSE_LENGTH_UM) & (shapes["span_um"] < 2 * REACH_UM))
    kept &= _is_sure(nucleus, nuclei) | (shapes["span_um"] >= _LEAST_SPAN_UM)

    def in_scan(labels: Array) -> Runs:
        return _enlarged(labels, window).within(Box.whole(grid.image.shape))

    arbor = in_scan(arbors.labels)
    measured_over = arbor if is_microglia else in_scan(arbors.labels * arbors.core)
    kept &= np.bincount(measured_over.label, minlength=len(kept) + 1)[1:] > 0
    columns = {
        "x_um": um_from_px(window.left + x * scale - 0.5, grid.pixel_size_um),
        "y_um": um_from_px(window.top + y * scale - 0.5, grid.pixel_size_um),
        "has_soma": has_soma,
        "at_edge": _at_edge(arbors.labels, signal.measured),
        "nucleus": nucleus,
    }
    return Profiles(arbor, measured_over, columns | {name: shapes[name] for name in SHAPE_COLUMNS}).taken(kept)


def label_glia(
    image: Array,
    kind: Kind,
    *,
    pixel_size_um: float,
    nuclei: Array | None = None,
    measured: Array | None = None,
    run: TaskMap = in_turn,
) -> tuple[Array, dict[str, Array]]:
    """The uint32 label image of the profiles in a (y, x) stain, and their columns, in which row i is label i + 1.

    `nuclei` is a label image. Without it, somata are known by their thickness alone, and a faint or hollow one is lost.
    """
    if image.ndim != 2 or any(each is not None and each.shape != image.shape for each in (nuclei, measured)):
        raise ValueError(f"the stain must have axes (y, x), and nuclei and mask its shape, which is {image.shape}")
    if not 0 < pixel_size_um < np.inf:
        raise ValueError(f"the pixel size must be positive, not {pixel_size_um}")
    grid, found = WorkingGrid(image, measured, pixel_size_um), [Profiles.none()]
    if contrast := survey_contrast(grid, run):
        search = Search(kind, grid, contrast, nuclei)
        found = run(lambda tile: find_in_tile(search, tile), profile_tiles(grid), "Finding glia")
    firsts = np.cumsum([0, *(part.size for part in found)])
    arbors = [part.arbor._replace(label=part.arbor.label + first) for part, first in zip(found, firsts, strict=False)]
    columns = {name: np.concatenate([part.columns[name] for part in found]) for name in found[0].columns}
    return Runs.joined(arbors).painted(Box.whole(image.shape).shape).astype(np.uint32), columns


def _candidates(arbors: Arbors, height: Array, search: Search) -> Arbors:
    """Without the loose pieces that are plainly too small or faint, and numbered afresh."""
    places = np.flatnonzero(arbors.labels > 0)
    label, count = arbors.labels.ravel()[places], len(arbors.has_soma)
    area_px = np.bincount(label, minlength=count)
    least = max(_LEAST_LOOSE_HEIGHT * search.contrast.noise, 0.08 * search.contrast.bright)
    loose = area_px >= _LEAST_LOOSE_LENGTH_UM / WORKING_PIXEL_UM
    loose &= np.bincount(label, height.ravel()[places], count) > least * area_px
    kept = (arbors.has_soma & (area_px > 0)) | (loose & (search.kind == "microglia"))
    kept[0] = True
    arbors.labels.ravel()[places] = ((np.cumsum(kept) - 1) * kept)[label]
    return arbors._replace(nucleus=arbors.nucleus[kept], has_soma=arbors.has_soma[kept])


def _is_sure(nucleus: Array, nuclei: Nuclei | None) -> Array:
    """Which labels are of a nucleus that is too large for a grain of lipofuscin, or was typed as this kind."""
    if nuclei is None:
        return np.zeros(len(nucleus), bool)
    labels = np.sort(nuclei.labels[nuclei.labels > 0])
    area_px = np.searchsorted(labels, nucleus, "right") - np.searchsorted(labels, nucleus)
    return np.asarray((area_px * WORKING_PIXEL_UM**2 > _LARGEST_GRAIN_UM2) | (nuclei.support(nucleus) > 0))


def _at_edge(labels: Array, measured: Array) -> Array:
    """Which profiles run up to where the stain was not measured."""
    clear = cv2.erode(measured.view(np.uint8), np.ones((5, 5), np.uint8), borderValue=(0,))
    return np.bincount(labels[clear == 0], minlength=labels.max() + 1)[1:] > 0


def _sampled(labels: Raster, window: Box, shape: tuple[int, ...]) -> Array:
    """A window of labels at working resolution."""
    inside = window.clipped(Box.whole(labels.shape))
    whole = np.zeros(window.shape, np.uint32)
    whole[inside.within(window).slices] = labels[inside.slices]
    return cv2.resize(whole.view(np.int32), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(np.uint32)


def _enlarged(labels: Array, window: Box) -> Runs:
    """Working labels as runs of the scan's pixels: each of those takes the label under its centre."""
    runs, scale = Runs.of(labels), window.shape[0] / labels.shape[0]
    top, bottom, left, right = (
        np.ceil(edge * scale - 0.5).astype(np.int32)
        for edge in (runs.row, runs.row + 1, runs.column, runs.column + runs.length)
    )
    rows = (bottom - top) * (right > left)
    each = np.repeat(np.arange(len(rows)), rows)
    down = np.arange(len(each), dtype=np.int32) - (np.cumsum(rows, dtype=np.int32) - rows)[each]
    return Runs(runs.label[each], top[each] + down, left[each], (right - left)[each]).moved(window.top, window.left)
