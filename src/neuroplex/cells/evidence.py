"""What each marker shows in and around each nucleus, against the tissue just beyond it.

Stains are read along rays from the nucleus's centre. A cell's own marker is there in most directions. A passing
process, a neighbour's body or a clump of lipofuscin is there in a few, so low quantiles over the rays ignore them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.cells.outline import LONGEST_RAY_UM, N_RAYS, RAYS_XY, trace_outlines
from neuroplex.geometry import Array, Box, Raster, apply_affine, full_from_reduced
from neuroplex.markers import CELL_TYPES, Role
from neuroplex.tasks import TaskMap, in_turn

# Where a ray is read: at fractions of the way to the outline, then at distances beyond it.
_INSIDE_FRACTIONS = (0.4, 0.7)
_RIM_UM = (-0.4, 0.3, 1.0)  # a band, since outlines and alignment are both a little off
_AROUND_UM = (6.0, 9.0, 12.0, 15.0)
_INSIDE, _RIM, _AROUND = slice(0, 2), slice(2, 5), slice(5, None)
# A carried fraction is an estimate, and to take away too little of a bright tangle would leave a false cell.
_CARRY_OVER_MARGIN = 1.2
_SUBPIXELS = 32  # OpenCV's own steps; rounding to them first makes a sample the same in any window
_BATCH_CELLS = 4096


@dataclass(frozen=True)
class Stain:
    pixels: Raster  # (y, x)
    role: Role
    marker: str = ""  # stains of one marker, in several cycles, stand in for each other
    measured: Raster | None = None  # like `pixels`: 0 where they hold no measurement
    carried: tuple[tuple[Raster, float], ...] = ()  # earlier stains that show in this one, each with its fraction


class Evidence(NamedTuple):
    """One row a cell. What was not measured is NaN."""

    area_um2: Array
    aspect: Array  # NaN too where the edge of what was measured cuts the nucleus
    contrast: Array
    """(cells, stains, 3), in counts above the surroundings: inside the nucleus, all round it, and round half of it."""
    texture: Array
    """(cells, stains): how much the surroundings vary, in counts."""


def gather_evidence(
    stains: Sequence[Stain],
    labels: Raster,
    label: Array,
    centres_xy: Array,
    *,
    pixel_size_um: float,
    reduction: int = 1,
    run: TaskMap = in_turn,
    block_px: int = 3072,
) -> Evidence:
    """Read `stains` at the nuclei `label` of the image `labels`, whose pixels `centres_xy` and the size refer to.

    The stains may be averaged down by `reduction`. The result depends on neither `block_px` nor `run`.
    """
    shapes = [(), (), (len(stains), 3), (len(stains),)]
    evidence = Evidence(*(np.full((len(label), *shape), np.nan, np.float32) for shape in shapes))
    shown = np.flatnonzero((label > 0) & ((centres_xy > -1) & (centres_xy < labels.shape[::-1])).all(axis=1))
    column, row = (centres_xy[shown].clip(0) // block_px).T
    block = row * labels.shape[1] + column
    order = np.lexsort((centres_xy[shown, 1], block))
    in_blocks = np.split(shown[order], np.flatnonzero(np.diff(block[order])) + 1)
    batches = [rows[at : at + _BATCH_CELLS] for rows in in_blocks for at in range(0, len(rows), _BATCH_CELLS)]
    task = partial(_read_batch, stains, labels, pixel_size_um, reduction)
    parts = run(task, [(label[rows], centres_xy[rows]) for rows in batches], "Reading markers around nuclei")
    for rows, part in zip(batches, parts, strict=True):
        for whole, values in zip(evidence, part, strict=True):
            whole[rows] = values
    return evidence


def _read_batch(
    stains: Sequence[Stain], labels: Raster, pixel_size_um: float, reduction: int, cells: tuple[Array, Array]
) -> Evidence:
    label, centres_xy = cells
    window = Box.around(centres_xy).grown(int(2 * LONGEST_RAY_UM / pixel_size_um)).clipped(Box.whole(labels.shape))
    corner_xy = np.array([window.left, window.top])
    outlines = trace_outlines(
        labels[window.slices], label, centres_xy, corner_xy=corner_xy, pixel_size_um=pixel_size_um
    )
    reach_um = np.nan_to_num(outlines.reach_um)[:, None]
    along_um = np.concatenate(
        [reach_um * np.array(_INSIDE_FRACTIONS)[:, None], reach_um + np.array(_RIM_UM + _AROUND_UM)[:, None]], axis=1
    )
    points_xy = centres_xy[:, None, None] + along_um[..., None] / pixel_size_um * RAYS_XY
    sampler = _Sampler(apply_affine(np.linalg.inv(full_from_reduced(reduction)), points_xy), stains[0].pixels.shape)

    samples = np.stack([sampler.read(stain) for stain in stains], axis=1)  # (cells, stains, rings, rays)
    samples[np.isnan(outlines.area_um2)] = np.nan
    unseen = np.isnan(samples[:, :, _RIM][:, :, -1]).mean(axis=-1)
    around = samples[:, :, _AROUND].reshape(len(label), len(stains), -1)
    # The middle of the distribution, since neighbours' bodies may fill its upper third.
    lower, background, upper = _quantiles(around, 0.3, 0.5, 0.65)
    texture = (upper - lower) / 0.91  # a normal distribution's standard deviation
    near = samples[:, :, : _AROUND.start] - background[..., None, None]
    near[np.broadcast_to(_autofluorescent(near, texture, stains)[:, None], near.shape)] = np.nan

    (inside,) = _quantiles(near[:, :, _INSIDE].reshape(len(label), len(stains), -1), 0.35)
    contrast = np.stack([inside, *_quantiles(np.fmax.reduce(near[:, :, _RIM], axis=2), 0.2, 0.5)], axis=-1)
    contrast[unseen > 0.5] = np.nan
    aspect = np.where(unseen.min(axis=1) > 2 / N_RAYS, np.nan, outlines.aspect)
    return Evidence(outlines.area_um2, aspect, contrast, texture)


class _Sampler:
    """Reads planes of one shape at fixed points of shape (cells, rings, rays, 2)."""

    def __init__(self, points_xy: Array, shape: tuple[int, ...]) -> None:
        self._shape = points_xy.shape[:-1]
        self._window = Box.around(points_xy).clipped(Box.whole(shape))
        rounded = np.rint(points_xy * _SUBPIXELS) / _SUBPIXELS
        self._outside = ((rounded < -0.5) | (rounded > np.array(shape[::-1]) - 0.5)).any(axis=-1)
        in_window = rounded - (self._window.left, self._window.top)
        self._points_xy = in_window.reshape(len(points_xy), -1, 2).astype(np.float32)
        self._unmeasured: dict[int, Array] = {}

    def read(self, stain: Stain) -> Array:
        values = self._at(stain.pixels[self._window.slices])
        for source, fraction in stain.carried:
            values -= np.float32(_CARRY_OVER_MARGIN * fraction) * self._at(source[self._window.slices])
        values[self._outside] = np.nan
        if stain.measured is not None:
            # The stains of a cycle share a mask.
            if id(stain.measured) not in self._unmeasured:
                self._unmeasured[id(stain.measured)] = self._at(stain.measured[self._window.slices] == 0) > 0
            values[self._unmeasured[id(stain.measured)]] = np.nan
        return values

    def _at(self, pixels: Array) -> Array:
        plane = pixels.astype(np.float32)
        values = cv2.remap(plane, self._points_xy, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return values.reshape(self._shape)


def _autofluorescent(near: Array, texture: Array, stains: Sequence[Stain]) -> Array:
    """The samples that shine about as much in the markers of three cell types, which no cell does."""
    heights = near / np.maximum(texture, 1e-20)[..., None, None]
    of_type = [[stain.role == cell_type for stain in stains] for cell_type in CELL_TYPES]
    by_type = [np.nan_to_num(np.fmax.reduce(heights[:, own], axis=1)) for own in of_type if any(own)]
    if len(by_type) < 3:
        return np.zeros(near[:, 0].shape, bool)
    ranked = np.sort(np.stack(by_type, axis=-1), axis=-1)
    shines = ranked[..., -3] > np.maximum(3, ranked[..., -1] / 4)
    # Granules lie to one side. What fills a ring is the nucleus's own glow, which the fit allows for.
    return np.asarray(shines & (shines.mean(axis=-1, keepdims=True) <= 0.5))


def _quantiles(values: Array, *shares: float) -> list[Array]:
    """Along the last axis, without NaN; NaN where under a quarter of the values are left."""
    ordered = np.sort(values, axis=-1)
    count = np.isfinite(values).sum(axis=-1, keepdims=True)
    ordered[4 * count[..., 0] < values.shape[-1]] = np.nan
    return [np.take_along_axis(ordered, np.rint(share * (count - 1)).astype(int), -1)[..., 0] for share in shares]
