"""Signal that stripping left behind, so that an earlier channel shows faintly in a later one.

What is left is the same fraction of the source wherever the source is bright. Markers that merely share cells go
together too, but in a ratio that changes from cell to cell.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.imaging.filters import band_pass, blur, reduce
from neuroplex.imaging.robust import cauchy_weights
from neuroplex.tasks import TaskMap, in_turn

WINDOW_PX = 8
BLOCK_PX = 512
BRIGHTEST_SHARE = 0.03
MIN_WINDOWS = 20
AMPLE_WINDOWS = 360  # a small section has too few in that share to measure by
NEARBY_WINDOWS = 3  # far enough to be another cell, and near enough to be like tissue
# A source's window must stand out from its usual texture or, where the stain is everywhere, from its usual level:
# see `_Band.level_share`.
MIN_CONTRAST = 3.0
MIN_FRACTION = 0.02
MIN_DROWNED_FRACTION = 0.05  # less than this in a textured target may be background that both channels share
# At full strength it is the same stain seen twice rather than a remnant.
MAX_FRACTION = 0.8
MAX_RATIO_SPREAD = 0.12
NOISE_ALLOWANCE = 1.3
MAX_NOISE_SPREAD = 1.0
MIN_SIGNIFICANCE = 10.0
AUTOFLUORESCENT_CORRELATION = 0.5
INDEPENDENT_PIXELS = 8  # of a window's 64, once filtered
COPY_SPREAD = 0.04  # what focus, alignment and the flat field do to a true copy's slope
OWN_STAIN_FACTOR = 2.0
OBJECT_WINDOWS = 5  # anything wider is tissue
MIN_OBJECTS = 5
MIN_COPY_SHARE = 0.05
MIN_ODDS = 5  # windows on the floor, for each that is below or just above it
SMOOTH_LEVEL_SHARE = 0.1  # a smooth source has less detail than this even at its most
CELL_WIDTH_PX = 17


class _Band(NamedTuple):
    """The size of detail that is compared."""

    width_px: int  # anything wider is background
    step: int  # pixels that are averaged into one
    level_share: float  # the least detail, over the usual level
    max_blocks: int


CELLS = _Band(7, 1, 0.4, 64)
EDGES = _Band(3, 1, 0.4, 8)  # for a target whose own texture drowns the source's cells
WIDE = _Band(32, 4, 0.2, 16)  # for a source with next to no detail of a cell's size


class CarryOver(NamedTuple):
    source: int
    target: int
    fraction: float


class _Windows(NamedTuple):
    products: Array  # (window, channel, channel)
    chance: Array  # the same, but with the second channel taken from a window nearby
    places_yx: Array  # counted in windows
    on_object: Array  # (window, channel): brighter than its surroundings on all sides, unlike the tissue's edge

    def take(self, index: Array) -> "_Windows":
        return _Windows(*(column[index] for column in self))


class _Survey(NamedTuple):
    windows: _Windows
    least_energy: Array  # by channel
    smooth: Array  # likewise
    n_brightest: int  # how many windows are a source's brightest

    def brightest(self, source: int) -> _Windows:
        energy = self.windows.products[:, source, source]
        order = np.argsort(-energy, kind="stable")[: max(self.n_brightest, AMPLE_WINDOWS)]
        return self.windows.take(order[energy[order] > self.least_energy[source]])


def find_carry_over(
    image: Raster, cycle_of: dict[int, int], measured: dict[int, Raster], *, run: TaskMap = in_turn
) -> list[CarryOver]:
    """Test each pair of channels from different cycles in a (channel, y, x) image of about 1.3 µm a pixel.

    `cycle_of` names the marker channels and their cycles; `measured` has each cycle's mask.
    """
    channels, cycles = list(cycle_of), list(cycle_of.values())
    boxes = [box for box in blocks(image.shape, BLOCK_PX) if min(box.shape) >= WINDOW_PX]
    if len(set(cycles)) < 2 or not boxes:
        return []

    @cache
    def survey(band: _Band) -> _Survey:
        fitting = [box for box in boxes if min(box.shape) >= band.step * WINDOW_PX]
        fitting = fitting[:: -(-len(fitting) // band.max_blocks)]
        parts = run(lambda box: _windows(image, cycle_of, measured, box, band), fitting, "Looking for carry-over")
        energy, level, *windows = (np.concatenate(columns) for columns in zip(*parts, strict=True))
        least = np.minimum(MIN_CONTRAST**2 * _usual(energy, 60), band.level_share**2 * _usual(level, 60))
        smooth = _usual(energy, 99.9) < SMOOTH_LEVEL_SHARE**2 * _usual(level, 60)
        return _Survey(_Windows(*windows), least, smooth, max(3 * MIN_WINDOWS, int(BRIGHTEST_SHARE * len(energy))))

    wide_fits = min(boxes[0].shape) >= WIDE.step * WINDOW_PX
    found = []
    for source in np.flatnonzero(np.less(cycles, max(cycles))).tolist():
        band = WIDE if wide_fits and survey(CELLS).smooth[source] else CELLS
        bright = survey(band).brightest(source)
        for target in np.flatnonzero(np.greater(cycles, cycles[source])).tolist():
            fraction, drowned = _fraction(bright, survey(band).n_brightest, source, target)
            if drowned and band == CELLS:
                finer = _fraction(survey(EDGES).brightest(source), survey(EDGES).n_brightest, source, target)[0]
                fraction = finer or fraction
            if fraction is not None and MIN_FRACTION <= fraction <= MAX_FRACTION:
                found.append(CarryOver(channels[source], channels[target], fraction))
    return found


def _usual(by_window: Array, percent: float) -> Array:
    return np.array([np.percentile(column[column > 0], percent) if column.any() else 0 for column in by_window.T])


def _windows(
    image: Raster, cycle_of: dict[int, int], measured: dict[int, Raster], box: Box, band: _Band
) -> tuple[Array, ...]:
    """Each window's energy and level by channel, then the `_Windows` where some channel is bright.

    The level is the energy that detail as strong as the light itself would have.
    """
    step, wide = band.step, band == WIDE
    rows, columns = (side // step // WINDOW_PX for side in box.shape)

    def by_window(pixels: Array) -> Array:
        cut = pixels[: rows * WINDOW_PX, : columns * WINDOW_PX].reshape(rows, WINDOW_PX, columns, WINDOW_PX)
        return cut.swapaxes(1, 2).reshape(rows * columns, -1)

    cell = np.ones((CELL_WIDTH_PX, CELL_WIDTH_PX), np.uint8)
    margin = cell if wide else np.ones((9, 9), np.uint8)
    whole = {
        cycle: by_window(cv2.erode(measured[cycle][box.slices], margin)[::step, ::step]).all(axis=1)
        for cycle in set(cycle_of.values())
    }
    detail = np.empty((rows * columns, len(cycle_of), WINDOW_PX**2), np.float32)
    level, rise = np.empty((2, *detail.shape[:2]), np.float32)
    for index, (channel, cycle) in enumerate(cycle_of.items()):
        pixels = image[channel, *box.slices].astype(np.float32)
        if wide:  # nearly every window this wide holds a cell of the target's own, so cells are taken out
            pixels = reduce(cv2.morphologyEx(blur(pixels, 1), cv2.MORPH_OPEN, cell), step)
            detail[:, index] = by_window(pixels)
            detail[:, index] -= detail[:, index].mean(axis=1, keepdims=True)
        else:
            detail[:, index] = by_window(band_pass(pixels, 0.7, band.width_px))
        detail[~whole[cycle], index] = 0
        means = WINDOW_PX * reduce(pixels, WINDOW_PX)
        level[:, index] = means.ravel() ** 2 * whole[cycle]
        rise[:, index] = cv2.morphologyEx(means, cv2.MORPH_TOPHAT, np.ones((OBJECT_WINDOWS,) * 2, np.uint8)).ravel()
    energy = np.einsum("wcp,wcp->wc", detail, detail)
    keep = min(len(energy), max(AMPLE_WINDOWS, int(3 * BRIGHTEST_SHARE * len(energy))))
    chosen = np.unique(np.argpartition(-energy, keep - 1, axis=0)[:keep])
    bright, nearby = detail[chosen], detail[(chosen + NEARBY_WINDOWS * (columns + 1)) % len(detail)]
    places_yx = np.column_stack(np.divmod(chosen, columns)) + np.array([box.top, box.left]) // (step * WINDOW_PX)
    products, chance = bright @ bright.transpose(0, 2, 1), bright @ nearby.transpose(0, 2, 1)
    return energy, level, products, chance, places_yx, rise[chosen] ** 2 > energy[chosen]


def _fraction(bright: _Windows, count: int, source: int, target: int) -> tuple[float | None, bool]:
    """The fraction carried over, if any, and whether a slope shows but is too noisy to trust.

    The `count` brightest windows decide whether the slope is steady; a floor is sought in all of them.
    """
    products = bright.products
    usable, first = products[:, target, target] > 0, np.arange(len(products)) < count
    others = [channel for channel in range(products.shape[1]) if channel not in (source, target)]
    if len(others) >= 2:  # autofluorescence keeps a steady ratio too, but shows in most channels
        norms = np.sqrt(np.einsum("wcc->wc", products)) + 1e-20
        correlations = np.sort(products[:, source, others] / norms[:, [source]] / norms[:, others], axis=1)
        with_most = correlations[:, (len(others) - 1) // 3]
        usable &= with_most < AUTOFLUORESCENT_CORRELATION
        if (usable & first).any() and np.median(with_most[usable & first]) > AUTOFLUORESCENT_CORRELATION / 2:
            return None, False
    if (usable & first).sum() < MIN_WINDOWS:
        return None, False
    windows = bright.take(usable)
    energy, shared, own = (
        windows.products[:, *pair] for pair in ((source, source), (source, target), (target, target))
    )
    slopes = shared / energy
    errors = np.sqrt(np.maximum(own / energy - slopes**2, 0) / INDEPENDENT_PIXELS)
    fraction = _steady_slope(bright.take(usable & first), source, target)
    if fraction is None and (floor := _lowest_slope(slopes, errors, windows.places_yx, windows.on_object[:, source])):
        return floor, False
    start = fraction or float(np.median(slopes))
    slope, error = _refined(start, slopes[first[usable]], errors[first[usable]])
    if error > COPY_SPREAD * slope:  # only at need, as texture that both channels share steepens the dimmer windows
        slope, error = _refined(start, slopes, errors)
    drowned = max(MIN_DROWNED_FRACTION, 3 * error) < slope < min(MAX_FRACTION, 2 * np.median(errors))
    return None if fraction is None else slope, bool(drowned)


def _steady_slope(windows: _Windows, source: int, target: int) -> float | None:
    """The target's slope on the source, where it is the same in all these windows but for the target's own texture."""
    same, apart = windows.products[:, source], windows.chance[:, source]
    fraction, spread = _densest_half(same[:, target] / same[:, source])
    # How much the slopes would scatter if the target's own signal knew nothing of the source.
    noise = _densest_half((apart[:, target] - fraction * apart[:, source]) / same[:, source])[1]
    steady = spread <= np.hypot(MAX_RATIO_SPREAD * fraction, NOISE_ALLOWANCE * noise)
    clear = fraction > max(spread / MAX_NOISE_SPREAD, MIN_SIGNIFICANCE * spread / np.sqrt(len(same)))
    return fraction if steady and clear else None


def _lowest_slope(slopes: Array, errors: Array, places_yx: Array, on_object: Array) -> float | None:
    """A floor under the slopes, for a target that has its own stain in many of the source's cells.

    Own stain only adds. So several separate objects are faint copies at one slope, hardly any lie below it, and the
    rest lie well above, whereas the low end of a ratio that varies thins out gradually.
    """
    is_copy = errors < MAX_RATIO_SPREAD * slopes
    if is_copy.sum() < MIN_OBJECTS:
        return None
    candidates = np.quantile(slopes[is_copy], np.linspace(0, 1, 33), method="nearest")[:, None]
    misses = np.abs(slopes - candidates) / np.hypot(COPY_SPREAD * candidates, errors)
    agreeing = (misses < 2) & is_copy & on_object
    against = (misses > 3) & ((slopes < candidates) | (is_copy & (slopes < OWN_STAIN_FACTOR * candidates)))
    margins = agreeing.sum(axis=1) - MIN_ODDS * against.sum(axis=1)
    best = agreeing[margins.argmax()]
    if margins.max() <= 0 or best.mean() < MIN_COPY_SHARE or _count_objects(places_yx[best]) < MIN_OBJECTS:
        return None
    return float(np.median(slopes[best]))


def _count_objects(places_yx: Array) -> int:
    """Windows that touch may show one object, whose ratio is steady whatever its cause."""
    marked = np.zeros(np.ptp(places_yx, axis=0) + 1, np.uint8)
    marked[*(places_yx - places_yx.min(axis=0)).T] = 1
    return int(cv2.connectedComponents(marked)[0]) - 1


def _refined(fraction: float, slopes: Array, errors: Array) -> tuple[float, float]:
    """The mean of the slopes near `fraction`, by their precision, and its standard error."""
    for _ in range(10):
        scales = np.hypot(COPY_SPREAD * max(fraction, MIN_FRACTION), errors)
        weights = cauchy_weights((slopes - fraction) / scales, 2) / scales**2
        fraction = float(np.average(slopes, weights=weights))
    return fraction, float(weights.sum() ** -0.5)


def _densest_half(values: Sequence[float] | Array) -> tuple[float, float]:
    """The centre of the narrowest interval that holds half the values, and the standard deviation that it implies."""
    ordered = np.sort(values)
    half = len(ordered) // 2
    widths = ordered[half:] - ordered[: len(ordered) - half]
    start = int(widths.argmin())
    return float(np.median(ordered[start : start + half + 1])), float(widths[start] / 1.349)
