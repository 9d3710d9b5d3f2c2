"""Small pictures of each nucleus and its surroundings, for a network to type.

A crop is 8-bit, (plane, y, x). Its planes are the channels after `crops_contrast`, then `ring`, which is full on the
cell's own nucleus and fades away from it, then optionally one channel weighted by `ring`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from neuroplex.cells.crops_contrast import BACKGROUND_LEVEL, Contrast
from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.tasks import Result, TaskMap, in_turn

CROP_UM = 13.6
RING_DECAY_UM = 2.0
# Of the crop, weighted by `ring`. What is missing is drawn as background, and much of it would read as unstained.
MIN_MEASURED_SHARE = 0.75
BATCH_CELLS = 128


@dataclass(frozen=True)
class CropShape:
    side_px: int
    pixel_size_um: float
    ring_decay_um: float = RING_DECAY_UM
    local_channel: int | None = None  # the channel that is also given weighted by `ring`

    def n_planes(self, n_channels: int) -> int:
        return n_channels + 1 + (self.local_channel is not None)


@dataclass(frozen=True)
class CropSource:
    """A section. Every raster is (y, x), on one grid."""

    channels: Sequence[Raster]
    contrasts: Sequence[Contrast]
    nuclei: Raster
    measured: Sequence[Raster]  # a pixel counts where none of these is 0
    pixel_size_um: float


def map_crops(
    use: Callable[[Array], Result],
    source: CropSource,
    shape: CropShape,
    *,
    centres_xy: Array,
    labels: Array,
    block_px: int = 1024,
    run: TaskMap = in_turn,
) -> list[tuple[Array, Result]]:
    """Apply `use` to batches of crops around `centres_xy` (pixels). Returns each batch's cell indices and result.

    A cell is left out if its crop holds none of its label in `source.nuclei`, or too little that was measured.
    Each block is read once, and one row of blocks is held at a time. The crops do not depend on `block_px`.
    """
    side_px = max(round(shape.side_px * shape.pixel_size_um / source.pixel_size_um), 2)
    height, width = source.nuclei.shape
    inside = np.flatnonzero(((centres_xy >= -0.5) & (centres_xy < (width - 0.5, height - 0.5))).all(axis=1))
    inside = inside[labels[inside] > 0]
    corners_xy = np.floor(centres_xy[inside] - side_px / 2 + 1).astype(np.int64)
    tops, own_labels = corners_xy[:, 1], labels[inside]

    results: list[tuple[Array, Result]] = []
    unfinished = np.zeros((0, len(source.channels) + 2, side_px, side_px), np.uint8)
    boxes = blocks((height, width), block_px)
    for top in range(0, height, block_px):
        bottom, where = min(top + block_px, height), f"row {top // block_px + 1} of {-(-height // block_px)}"
        cells = np.flatnonzero((tops < bottom) & (tops + side_px > top))
        raw = np.zeros((len(cells), *unfinished.shape[1:]), np.uint8)
        raw[(tops[cells] < top) & (top > 0)] = unfinished
        cut = partial(_cut, source, side_px, corners_xy[cells], own_labels[cells])
        for touched, pieces in run(cut, [box for box in boxes if box.top == top], f"Cropping {where}"):
            raw[touched] |= pieces
        whole = np.minimum(tops[cells] + side_px, height) <= bottom
        unfinished = raw[~whole]
        batches = np.split(np.flatnonzero(whole), range(BATCH_CELLS, whole.sum(), BATCH_CELLS))
        for done in run(partial(_finish_and_use, use, raw, shape), batches, f"Reading the crops of {where}"):
            if done is not None:
                results.append((inside[cells[done[0]]], done[1]))
    return results


def _cut(source: CropSource, side_px: int, corners_xy: Array, labels: Array, box: Box) -> tuple[Array, Array]:
    """The crops that touch a block, and what it holds of their channels, measured pixels and own nuclei."""
    lefts = corners_xy[:, 0]
    touched = np.flatnonzero((lefts < box.right) & (lefts + side_px > box.left))
    pieces = np.zeros((len(touched), len(source.channels) + 2, side_px, side_px), np.uint8)
    if not len(touched):
        return touched, pieces
    planes = np.empty((len(source.channels) + 1, *box.shape), np.uint8)
    measured = planes[-1]
    measured[:] = 1
    for mask in source.measured:
        measured &= mask[box.slices] != 0
    for plane, channel, contrast in zip(planes, source.channels, source.contrasts, strict=False):
        pixels = channel[box.slices]
        if pixels.dtype.kind == "f":
            measured &= np.isfinite(pixels)
        contrast.eight_bit(pixels, out=plane)
    nuclei = source.nuclei[box.slices]
    for piece, (left, top), label in zip(pieces, corners_xy[touched].tolist(), labels[touched].tolist(), strict=True):
        window = Box(top, left, top + side_px, left + side_px)
        part = window.clipped(box)
        in_crop, in_block = part.within(window).slices, part.within(box).slices
        piece[:-1, *in_crop] = planes[:, *in_block]
        piece[-1, *in_crop] = nuclei[in_block] == label
    return touched, pieces


def _finish_and_use(
    use: Callable[[Array], Result], raw: Array, shape: CropShape, rows: Array
) -> tuple[Array, Result] | None:
    rows = rows[raw[rows, -1].any(axis=(1, 2))]
    if not len(rows):
        return None
    cut = raw[rows]
    channels, measured = cut[:, :-2], cut[:, -2]
    ring = _rings(cut[:, -1], decay_px=shape.ring_decay_um / (shape.side_px * shape.pixel_size_um) * cut.shape[-1])
    usable = np.ones(len(rows), bool)
    for row in np.flatnonzero(~measured.all(axis=(1, 2))):
        usable[row] = np.average(measured[row], weights=ring[row]) >= MIN_MEASURED_SHARE
        channels[row][:, measured[row] == 0] = BACKGROUND_LEVEL
    # The two masks have served, and `ring` and the weighted channel take their places.
    cut[:, -2] = ring
    if shape.local_channel is not None:
        cut[:, -1] = (channels[:, shape.local_channel] * ring.astype(np.uint16)) // 255
    crops = cut[usable, : shape.n_planes(channels.shape[1])]
    return (rows[usable], use(_resized(crops, shape.side_px))) if len(crops) else None


def _rings(nuclei: Array, *, decay_px: float) -> Array:
    outside = 1 - nuclei
    distance_px = np.empty(nuclei.shape, np.float32)
    for mask, out in zip(outside, distance_px, strict=True):
        cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5, out)
    rings: Array = (np.exp(distance_px * np.float32(-1 / decay_px)) * 255 + 0.5).astype(np.uint8)
    return rings


def _resized(crops: Array, side_px: int) -> Array:
    if crops.shape[-1] == side_px:
        return crops
    method = cv2.INTER_AREA if crops.shape[-1] > side_px else cv2.INTER_LINEAR
    planes = crops.reshape(-1, *crops.shape[-2:])
    resized = np.stack([cv2.resize(plane, (side_px, side_px), interpolation=method) for plane in planes])
    return resized.reshape(*crops.shape[:2], side_px, side_px)
