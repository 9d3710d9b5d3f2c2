"""Each cell's position, area and mean intensity in every channel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from neuroplex.cells.rim import rims
from neuroplex.cells.runs import Runs
from neuroplex.geometry import Array, Box, Raster, blocks, um_from_px
from neuroplex.tasks import TaskMap, in_turn

# Beyond this, what is left of a nucleus no longer stands for the cell.
MAX_UNMEASURED_FRACTION = 0.1


@dataclass(frozen=True)
class CellMeasurements:
    """One row a cell, by rising label. What was not measured is NaN."""

    label: Array
    x_um: Array
    """The centroid of the nucleus, or of the cell where it has no nucleus."""
    y_um: Array
    area_um2: Array
    """The area of the nucleus."""
    cell_area_um2: Array
    mean: Array
    """Shape (cells, channels): over the whole cell."""
    mean_nucleus: Array


def measure_cells(
    image: Raster,
    labels: Raster,
    *,
    pixel_size_um: float,
    rim_um: float,
    measured: Sequence[Raster] = (),
    mask_of_channel: Sequence[int] = (),
    cell_labels: Raster | None = None,
    run: TaskMap = in_turn,
    block_px: int = 1024,
) -> CellMeasurements:
    """Measure `image` (c, y, x) in every nucleus of `labels` (y, x) and in the cell around it.

    A cell is its nucleus and the pixels within `rim_um` that are nearer to it than to any other nucleus. Where
    `cell_labels` is given, a cell is instead the pixels that hold its label there, and it need not have a nucleus.

    `measured[mask_of_channel[c]]` is 0 where channel `c` was not measured. Such pixels enter no mean, and a cell with
    over a tenth of its nucleus unmeasured (of itself, if it has no nucleus) is NaN in that channel.
    """
    _check(image, [labels, *measured, *([] if cell_labels is None else [cell_labels])], measured, mask_of_channel)
    masks = [measured[index] for index in mask_of_channel]
    task = partial(_sum_block, image, labels, cell_labels, masks, rim_um / pixel_size_um)
    parts = [part for part in run(task, blocks(labels.shape, block_px), "Measuring cells") if part is not None]

    label = np.unique(np.concatenate([np.empty(0, np.uint32), *(sums.label for part in parts for sums in part)]))
    nucleus, cell = _Sums.zeros(label, image.shape[0]), _Sums.zeros(label, image.shape[0])
    for in_nuclei, around_nuclei in parts:
        nucleus.add(in_nuclei)
        cell.add(around_nuclei)
    if cell_labels is None:
        cell.add(nucleus)

    has_nucleus = nucleus.area_px > 0
    area_px = np.where(has_nucleus, nucleus.area_px, cell.area_px)[:, None]
    centre_um = um_from_px(np.where(has_nucleus[:, None], nucleus.xy_px, cell.xy_px) / area_px, pixel_size_um)
    measured_px = np.where(has_nucleus[:, None], nucleus.measured_px, cell.measured_px)
    trusted = area_px - measured_px <= MAX_UNMEASURED_FRACTION * area_px
    return CellMeasurements(
        label=label.astype(np.uint32),
        x_um=centre_um[:, 0],
        y_um=centre_um[:, 1],
        area_um2=np.where(has_nucleus, nucleus.area_px * pixel_size_um**2, np.nan),
        cell_area_um2=np.where(cell.area_px > 0, cell.area_px * pixel_size_um**2, np.nan),
        mean=cell.means(trusted),
        mean_nucleus=nucleus.means(trusted),
    )


def _check(image: Raster, planes: Sequence[Raster], measured: Sequence[Raster], mask_of_channel: Sequence[int]) -> None:
    if len(image.shape) != 3:
        raise ValueError(f"the image must have axes (c, y, x), but its shape is {image.shape}")
    for plane in planes:
        if tuple(plane.shape) != tuple(image.shape[1:]):
            raise ValueError(f"labels and masks must have the image's shape {image.shape[1:]}, not {plane.shape}")
    if (len(measured) or len(mask_of_channel)) and len(mask_of_channel) != image.shape[0]:
        raise ValueError(f"mask_of_channel has {len(mask_of_channel)} entries for {image.shape[0]} channels")


class _Sums(NamedTuple):
    """Sums over each label's pixels. Those of different blocks add up."""

    label: Array
    area_px: Array
    xy_px: Array
    intensity: Array
    measured_px: Array

    @classmethod
    def zeros(cls, label: Array, channels: int) -> "_Sums":
        count = len(label)
        return cls(label, np.zeros(count), np.zeros((count, 2)), *np.zeros((2, count, channels)))

    def add(self, other: "_Sums") -> None:
        rows = np.searchsorted(self.label, other.label)
        for total, part in zip(self[1:], other[1:], strict=True):
            total[rows] += part

    def means(self, trusted: Array) -> Array:
        means = np.full(self.intensity.shape, np.nan)
        np.divide(self.intensity, self.measured_px, out=means, where=trusted & (self.measured_px > 0))
        return means


class _Tally:
    """Sums one block's channels over a set of labelled pixels."""

    def __init__(self, runs: Runs, box: Box, channels: int) -> None:
        runs = runs.taken(np.argsort(runs.label, kind="stable"))
        label, first_run = np.unique(runs.label, return_index=True)
        self.sums = _Sums.zeros(label, channels)
        length = runs.length.astype(np.int64)
        middle_xy = np.column_stack([box.left + runs.column + (length - 1) / 2, box.top + runs.row])
        self.sums.area_px[:] = np.add.reduceat(length, first_run)
        self.sums.xy_px[:] = np.add.reduceat(middle_xy * length[:, None], first_run)
        self._pixels = runs.flat_index(box.shape[1])
        self._first_pixel = (np.cumsum(length) - length)[first_run]

    def add_channel(self, channel: int, plane: Array, mask: Array | None) -> None:
        values = plane.take(self._pixels, mode="wrap")
        if mask is None:
            self.sums.measured_px[:, channel] = self.sums.area_px
        else:
            valid = mask.take(self._pixels, mode="wrap") != 0
            values[~valid] = 0
            self.sums.measured_px[:, channel] = np.add.reduceat(valid, self._first_pixel, dtype=np.int64)
        # Narrow sums are faster, and 65,536 values of 16 bits cannot overflow 32.
        narrow = values.dtype in (np.uint8, np.uint16) and self.sums.area_px.max(initial=0) <= 65536
        dtype = np.uint32 if narrow else np.float64
        self.sums.intensity[:, channel] = np.add.reduceat(values, self._first_pixel, dtype=dtype)


def _sum_block(
    image: Raster, labels: Raster, cell_labels: Raster | None, masks: Sequence[Raster], rim_px: float, box: Box
) -> tuple[_Sums, _Sums] | None:
    """A block's sums over the nuclei, and over their rims or the given cells. None if it holds neither."""
    nuclei, around = _labelled_pixels(labels, cell_labels, rim_px, box)
    if not nuclei.label.size and not around.label.size:
        return None
    channels = image.shape[0]
    tallies = _Tally(nuclei, box, channels), _Tally(around, box, channels)
    mask = None
    for channel in range(channels):
        # The channels of a cycle follow each other and share a mask.
        if masks and (channel == 0 or masks[channel] is not masks[channel - 1]):
            window = masks[channel][box.slices]
            mask = None if window.all() else window.ravel()
        plane = image[channel, *box.slices].ravel()
        for tally in tallies:
            tally.add_channel(channel, plane, mask)
    return tallies[0].sums, tallies[1].sums


def _labelled_pixels(labels: Raster, cell_labels: Raster | None, rim_px: float, box: Box) -> tuple[Runs, Runs]:
    if cell_labels is not None:
        return Runs.of(labels[box.slices]), Runs.of(cell_labels[box.slices])
    window = box.grown(math.ceil(rim_px)).clipped(Box.whole(labels.shape))
    nuclei = Runs.of(labels[window.slices])
    return nuclei.within(box.within(window)), rims(nuclei, box.within(window), rim_px)
