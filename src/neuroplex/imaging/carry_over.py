"""Signal that stripping left behind, so that an earlier channel shows faintly in a later one.

What is left is the same fraction of the source wherever the source is bright. Markers that merely share cells go
together too, but in a ratio that changes from cell to cell.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.imaging.filters import band_pass, reduce
from neuroplex.tasks import TaskMap, in_turn

WINDOW_PX = 8
BLOCK_PX = 512
MAX_BLOCKS = 64
BRIGHTEST_SHARE = 0.03
MIN_WINDOWS = 20
NEARBY_WINDOWS = 3  # far enough to be another cell, and near enough to be like tissue
# A source's window must stand out from its usual texture or, where the stain is everywhere, from its usual level.
MIN_CONTRAST = 3.0
MIN_LEVEL_SHARE = 0.4
MIN_FRACTION = 0.02
# At full strength it is the same stain seen twice rather than a remnant.
MAX_FRACTION = 0.8
MAX_RATIO_SPREAD = 0.12
NOISE_ALLOWANCE = 1.3
MAX_NOISE_SPREAD = 1.0
MIN_SIGNIFICANCE = 10.0
AUTOFLUORESCENT_CORRELATION = 0.5


class CarryOver(NamedTuple):
    source: int
    target: int
    fraction: float


class _Windows(NamedTuple):
    energy: Array  # (window, channel)
    level: Array  # likewise: the energy that detail as strong as the light itself would have
    products: Array  # (bright window, channel, channel)
    chance: Array  # the same, but with the second channel taken from a window nearby


def find_carry_over(
    image: Raster, cycle_of: dict[int, int], measured: dict[int, Raster], *, run: TaskMap = in_turn
) -> list[CarryOver]:
    """Test each pair of channels from different cycles in a (channel, y, x) image of about 1.3 µm a pixel.

    `cycle_of` names the marker channels and their cycles; `measured` has each cycle's mask.
    """
    channels = list(cycle_of)
    pairs = [
        (s, t)
        for s, source in enumerate(channels)
        for t, target in enumerate(channels)
        if cycle_of[source] < cycle_of[target]
    ]
    boxes = [box for box in blocks(image.shape, BLOCK_PX) if min(box.shape) >= WINDOW_PX]
    if not pairs or not boxes:
        return []
    boxes = boxes[:: -(-len(boxes) // MAX_BLOCKS)]
    parts = run(lambda box: _windows(image, cycle_of, measured, box), boxes, "Looking for carry-over")
    energy, level, products, chance = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    least_energy = np.minimum(MIN_CONTRAST**2 * _usual(energy), MIN_LEVEL_SHARE**2 * _usual(level))
    count = max(3 * MIN_WINDOWS, int(BRIGHTEST_SHARE * len(energy)))
    found = []
    for source in sorted({source for source, _ in pairs}):
        brightest = np.argsort(-products[:, source, source], kind="stable")[:count]
        brightest = brightest[products[brightest, source, source] > least_energy[source]]
        windows = products[brightest], chance[brightest]
        for target in (target for earlier, target in pairs if earlier == source):
            fraction = _steady_fraction(*windows, source, target)
            if fraction is not None and MIN_FRACTION <= fraction <= MAX_FRACTION:
                found.append(CarryOver(channels[source], channels[target], fraction))
    return found


def _usual(by_window: Array) -> Array:
    return np.array([np.percentile(column[column > 0], 60) if column.any() else 0 for column in by_window.T])


def _windows(image: Raster, cycle_of: dict[int, int], measured: dict[int, Raster], box: Box) -> _Windows:
    """Each window's energy by channel, and products of channels for those where some channel is bright."""
    rows, columns = (side // WINDOW_PX for side in box.shape)

    def by_window(pixels: Array) -> Array:
        cut = pixels[: rows * WINDOW_PX, : columns * WINDOW_PX].reshape(rows, WINDOW_PX, columns, WINDOW_PX)
        return cut.swapaxes(1, 2).reshape(rows * columns, -1)

    margin = np.ones((9, 9), np.uint8)
    whole = {
        cycle: by_window(cv2.erode(measured[cycle][box.slices], margin)).all(axis=1) for cycle in set(cycle_of.values())
    }
    detail = np.empty((rows * columns, len(cycle_of), WINDOW_PX**2), np.float32)
    level = np.empty(detail.shape[:2], np.float32)
    for index, (channel, cycle) in enumerate(cycle_of.items()):
        pixels = image[channel, *box.slices].astype(np.float32)
        detail[:, index] = by_window(band_pass(pixels, 0.7, 7))
        detail[~whole[cycle], index] = 0
        level[:, index] = (WINDOW_PX * reduce(pixels, WINDOW_PX).ravel()) ** 2 * whole[cycle]
    energy = np.einsum("wcp,wcp->wc", detail, detail)
    keep = min(len(energy), max(3 * MIN_WINDOWS, int(3 * BRIGHTEST_SHARE * len(energy))))
    chosen = np.unique(np.argpartition(-energy, keep - 1, axis=0)[:keep])
    bright, nearby = detail[chosen], detail[(chosen + NEARBY_WINDOWS * (columns + 1)) % len(detail)]
    return _Windows(energy, level, bright @ bright.transpose(0, 2, 1), bright @ nearby.transpose(0, 2, 1))


def _steady_fraction(products: Array, chance: Array, source: int, target: int) -> float | None:
    """The target's slope on the source, where it is the same in all these windows but for the target's own texture."""
    usable = products[:, target, target] > 0
    others = [channel for channel in range(products.shape[1]) if channel not in (source, target)]
    if len(others) >= 2:  # autofluorescence keeps a steady ratio too, but shows in most channels
        norms = np.sqrt(np.einsum("wcc->wc", products)) + 1e-20
        correlations = np.sort(products[:, source, others] / norms[:, [source]] / norms[:, others], axis=1)
        with_most = correlations[:, (len(others) - 1) // 3]
        usable &= with_most < AUTOFLUORESCENT_CORRELATION
        if usable.any() and np.median(with_most[usable]) > AUTOFLUORESCENT_CORRELATION / 2:
            return None
    if usable.sum() < MIN_WINDOWS:
        return None
    same, apart = products[usable, source], chance[usable, source]
    fraction, spread = _densest_half(same[:, target] / same[:, source])
    # How much the slopes would scatter if the target's own signal knew nothing of the source.
    noise = _densest_half((apart[:, target] - fraction * apart[:, source]) / same[:, source])[1]
    steady = spread <= np.hypot(MAX_RATIO_SPREAD * fraction, NOISE_ALLOWANCE * noise)
    clear = fraction > max(spread / MAX_NOISE_SPREAD, MIN_SIGNIFICANCE * spread / np.sqrt(len(same)))
    return fraction if steady and clear else None


def _densest_half(values: Sequence[float] | Array) -> tuple[float, float]:
    """The centre of the narrowest interval that holds half the values, and the standard deviation that it implies."""
    ordered = np.sort(values)
    half = len(ordered) // 2
    widths = ordered[half:] - ordered[: len(ordered) - half]
    start = int(widths.argmin())
    return float(np.median(ordered[start : start + half + 1])), float(widths[start] / 1.349)
