"""Estimate each channel's uneven illumination and the camera's offset from the tiles themselves.

The model is raw = light x flat + dark, with log(flat) and dark both polynomials over the tile. Two kinds of evidence
enter one robust fit, both as pairs of samples whose light should be equal: the same tissue seen by two tiles, which is
exact but only reaches the rim, and neighbouring spots within a tile, which holds on average and fills in the middle.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.polynomial.legendre import legvander

from neuroplex.geometry import Array, Box, Raster, Shape, grid_points
from neuroplex.imaging.filters import Enlarged
from neuroplex.imaging.mosaic import Shading
from neuroplex.imaging.overlaps import overlapping_pairs, shared_window
from neuroplex.imaging.robust import SIGMA_PER_MEDIAN_DEVIATION, cauchy_weights
from neuroplex.tasks import Item, TaskMap, in_turn
from neuroplex.transforms import TileLayout

MIN_TILES = 6
MAX_SEAMS = 96
MAX_TILES = 64
SEAM_CELLS = (24, 4)  # along and across
TILE_CELLS = 10
CELL_SAMPLES = 9  # a side
FIELD_STEP_PX = 8
DEGREE = 6
POWERS_YX = np.array([(y, x) for y in range(DEGREE + 1) for x in range(DEGREE + 1 - y)])
ORDERS = POWERS_YX.sum(axis=1)
# Optics shade slowly: each order past the second is expected to be smaller than the last.
LOG_FLAT_PRIOR = 0.2 * 0.4 ** np.maximum(ORDERS[1:] - 2, 0)
STRAY_LIGHT_PRIOR = 0.01  # of the darkest level
# Tissue varies over longer distances than one cell, so differences within a tile are far from independent.
WITHIN_TILE_WEIGHT = 0.2
OFFSET = len(LOG_FLAT_PRIOR)  # its place among the coefficients
MIN_OFFSET_ERROR = 0.02  # of the darkest level: the model is no better, however many samples there are
MAX_DISAGREEMENT = 3.0  # standard errors
NO_BACKGROUND = "the background is zero, so the scan was already corrected or holds no light"
ONLY_OFFSET = "overlapping tiles already agree, so only the other channels' offset was removed"


@dataclass(frozen=True)
class ShadingFit:
    shading: Shading | None
    note: str  # why no flat field was fitted, else empty
    offset: float | None = None
    mismatch_before: float | None = None  # mean relative difference in brightness between overlapping tiles
    mismatch_after: float | None = None


class _Pairs(NamedTuple):
    """Groups of sample pairs, one group for each seam or tile."""

    values: Array  # (2, group, pair)
    points_xy: Array  # (2, group, pair, 2)


class _Channel(NamedTuple):
    """A channel's samples, and the fit to them alone."""

    seams: _Pairs
    insides: _Pairs
    darkest: float
    fitted: Array  # the coefficients of log(flat), then those of dark in units of `darkest`
    offset: float
    offset_error: float


def estimate_scan_shading(tiles: Raster, layout: TileLayout, *, run: TaskMap = in_turn) -> list[ShadingFit]:
    """Fit the flat and dark field of each channel of `tiles` (tile, channel, y, x), which are already placed.

    A flat field is kept only where it brings overlapping tiles closer in brightness. Channels share one offset, as
    those of one camera do, unless their own evidence says otherwise.
    """
    return _estimate(tiles, layout, range(tiles.shape[1]), run)


def estimate_shading(tiles: Raster, layout: TileLayout, *, channel: int) -> ShadingFit:
    """The same for one channel, on its own evidence."""
    return _estimate(tiles, layout, [channel], in_turn)[0]


def _estimate(tiles: Raster, layout: TileLayout, indices: Sequence[int], run: TaskMap) -> list[ShadingFit]:
    neighbours = overlapping_pairs(layout.origins_xy, layout.tile_shape)
    if len(layout.origins_xy) < MIN_TILES or not neighbours:
        note = f"too little evidence: a flat field needs {MIN_TILES} tiles that overlap"
        return [ShadingFit(None, note) for _ in indices]
    shape = layout.tile_shape
    channels = run(lambda index: _fit_alone(tiles, layout, neighbours, index), indices, "Fitting the illumination")
    alone = [_judge(each, each.fitted, shape) if each else ShadingFit(None, NO_BACKGROUND) for each in channels]
    uneven = [each for each, fit in zip(channels, alone, strict=True) if each and fit.shading]
    if not uneven:
        return alone
    shared, error = _shared_offset(uneven)
    # Even tiles say nothing of their offset, so they borrow it only if it is well known and no channel disputes it.
    lendable = MAX_DISAGREEMENT * error < shared / 2 and all(_agrees(each, shared, error) for each in uneven)

    fits = []
    for channel, fit in zip(channels, alone, strict=True):
        if channel and fit.shading:
            offset = shared if _agrees(channel, shared, error) else channel.offset
            fitted = _fit(channel.seams, channel.insides, shape, channel.darkest, channel.fitted, offset)[0]
            pooled = _judge(channel, fitted, shape)
            fits.append(pooled if pooled.shading else fit)
        elif channel and lendable and channel.darkest > shared - MAX_DISAGREEMENT * error:
            offset = min(shared, channel.darkest)
            shading = Shading(np.broadcast_to(np.float32(offset), shape))
            fits.append(replace(fit, shading=shading, note=ONLY_OFFSET, offset=offset))
        else:
            fits.append(fit)
    return fits


def _fit_alone(tiles: Raster, layout: TileLayout, neighbours: list[tuple[int, int]], channel: int) -> _Channel | None:
    seams = _sample_seams(tiles, layout, _spread_out(neighbours, MAX_SEAMS), channel)
    insides = _sample_insides(tiles, _spread_out(list(range(len(layout.origins_xy))), MAX_TILES), channel)
    darkest = float(min(np.percentile(seams.values, 0.5), np.percentile(insides.values, 0.5)))
    if darkest <= 0:
        return None
    fitted, covariance = _fit(seams, insides, layout.tile_shape, darkest, np.zeros(2 * OFFSET + 1))
    # Stray light shaped like the flat field passes for an offset, so the offset is read as if there were none.
    stray = slice(OFFSET + 1, None)
    gain = np.linalg.solve(covariance[stray, stray], covariance[stray, OFFSET])
    offset = np.clip(fitted[OFFSET] - gain @ fitted[stray], 0, 1)
    error = np.sqrt(max(covariance[OFFSET, OFFSET] - gain @ covariance[stray, OFFSET], 0))
    return _Channel(seams, insides, darkest, fitted, darkest * offset, darkest * max(error, MIN_OFFSET_ERROR))


def _shared_offset(channels: list[_Channel]) -> tuple[float, float]:
    """The mean by precision of the channels that agree with the median one, and its standard error."""
    middle = sorted(channels, key=lambda each: each.offset)[(len(channels) - 1) // 2]
    agreeing = [each for each in channels if _agrees(each, middle.offset, middle.offset_error)]
    weights = np.array([each.offset_error for each in agreeing]) ** -2
    return float(np.average([each.offset for each in agreeing], weights=weights)), float(weights.sum() ** -0.5)


def _agrees(channel: _Channel, offset: float, error: float) -> bool:
    return bool(abs(channel.offset - offset) <= MAX_DISAGREEMENT * np.hypot(channel.offset_error, error))


def _judge(channel: _Channel, fitted: Array, tile_shape: Shape) -> ShadingFit:
    """The correction that these coefficients describe, if it helps."""
    seams, log_flat, dark = channel.seams, fitted[:OFFSET], fitted[OFFSET:] * channel.darkest
    terms = _terms(seams.points_xy, tile_shape)
    flat = np.exp(terms[..., 1:] @ log_flat)
    light = (seams.values - terms @ dark) / flat
    level = seams.values.mean(axis=0)
    before, after = (np.abs(values[0] - values[1]) / level for values in (seams.values, light * flat.mean(axis=0)))
    if not after.mean() < 0.9 * before.mean() or not np.median(before) > 1e-3:
        return ShadingFit(None, "overlapping tiles already agree", None, float(before.mean()), float(before.mean()))

    terms = _node_terms(tile_shape)
    flat = np.exp(terms[..., 1:] @ log_flat.astype(np.float32))
    dark_nodes = terms @ dark.astype(np.float32)
    shading = Shading(Enlarged(dark_nodes, FIELD_STEP_PX), Enlarged(flat.mean() / flat, FIELD_STEP_PX))
    return ShadingFit(shading, "", float(dark[0]), float(before.mean()), float(after.mean()))


@lru_cache(maxsize=1)
def _node_terms(tile_shape: Shape) -> Array:
    return _terms(Enlarged.node_points(tile_shape, FIELD_STEP_PX), tile_shape)


def measured_shading(flat: Array | None, dark: Array | None) -> Shading:
    """The correction from an image of an even slide and one taken with no light. At least one is given."""
    if flat is None:
        return Shading(np.asarray(dark, np.float32))
    dark = np.broadcast_to(np.asarray(0 if dark is None else dark, np.float32), flat.shape)
    # A flat field scaled to about 1 has had its dark field removed already.
    lit = flat.astype(np.float32) - (dark if flat.mean() > dark.mean() else 0)
    return Shading(dark, lit.mean() / np.maximum(lit, 0.05 * lit.mean()))


def _spread_out(items: list[Item], most: int) -> list[Item]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]


def _sample_seams(tiles: Raster, layout: TileLayout, pairs: list[tuple[int, int]], channel: int) -> _Pairs:
    values, points = [], []
    for pair in pairs:
        step_xy = layout.origins_xy[pair[1]] - layout.origins_xy[pair[0]]
        boxes = shared_window(layout.tile_shape, step_xy)
        if boxes[0].empty or min(boxes[0].shape) < 2:
            continue
        rows, columns = SEAM_CELLS if boxes[0].shape[0] > boxes[0].shape[1] else SEAM_CELLS[::-1]
        stride = max(1, boxes[0].shape[0] // rows // 10)
        # The offset rests on bright objects, whose edges a fraction of a pixel would spoil: the tiles meet halfway.
        half_xy = (step_xy - np.rint(step_xy)) / 2
        for tile, box, (x, y) in zip(pair, boxes, (0.5 + half_xy, 0.5 - half_xy), strict=True):
            upper, lower = (
                tiles[tile, channel, box.top + down : box.bottom - 1 + down : stride, box.left : box.right]
                for down in (0, 1)
            )
            strip = cv2.addWeighted(upper.astype(np.float32), 1 - y, lower.astype(np.float32), y, 0)
            strip = cv2.addWeighted(strip[:, :-1], 1 - x, strip[:, 1:], x, 0)
            values.append(cv2.resize(strip, (columns, rows), interpolation=cv2.INTER_AREA).ravel())
            points.append(_cell_centres(box, rows, columns).reshape(-1, 2))
    count = SEAM_CELLS[0] * SEAM_CELLS[1]
    return _Pairs(
        np.nan_to_num(np.reshape(values, (-1, 2, count))).swapaxes(0, 1),
        np.reshape(points, (-1, 2, count, 2)).swapaxes(0, 1),
    )


def _sample_insides(tiles: Raster, chosen: list[int], channel: int) -> _Pairs:
    """The median of each cell of a grid, which passes over nuclei and processes, paired with its neighbours'."""
    side = TILE_CELLS * CELL_SAMPLES
    y, x = (((np.arange(side) + 0.5) * length / side).astype(int) for length in tiles.shape[-2:])
    samples = np.array([tiles[tile, channel][np.ix_(y, x)] for tile in chosen], np.float32)
    cells = samples.reshape(-1, TILE_CELLS, CELL_SAMPLES, TILE_CELLS, CELL_SAMPLES).swapaxes(2, 3)
    ordered = np.sort(np.nan_to_num(cells).reshape(len(chosen), TILE_CELLS**2, -1))
    third = CELL_SAMPLES**2 // 3
    levels = ordered[..., third:-third].mean(axis=-1)  # a plain median of whole counts would move in steps
    index = np.arange(TILE_CELLS**2).reshape(TILE_CELLS, TILE_CELLS)
    ends = np.array([np.r_[index[:, :-1].ravel(), index[:-1].ravel()], np.r_[index[:, 1:].ravel(), index[1:].ravel()]])
    centres = _cell_centres(Box.whole(tiles.shape), TILE_CELLS, TILE_CELLS).reshape(-1, 2)
    return _Pairs(levels[:, ends].swapaxes(0, 1), centres[ends][:, None])


def _cell_centres(box: Box, rows: int, columns: int) -> Array:
    y, x = (
        (np.arange(count) + 0.5) * side / count - 0.5 for count, side in zip((rows, columns), box.shape, strict=True)
    )
    return grid_points(x + box.left, y + box.top)


def _terms(points_xy: Array, tile_shape: Shape) -> Array:
    """Legendre polynomials over the tile; the first is the constant."""
    unit = (2 * (points_xy + 0.5) / tile_shape[::-1] - 1).astype(np.float32)
    y, x = legvander(unit[..., 1], DEGREE), legvander(unit[..., 0], DEGREE)
    return np.ascontiguousarray(y[..., POWERS_YX[:, 0]] * x[..., POWERS_YX[:, 1]], np.float32)


def _fit(
    seams: _Pairs, insides: _Pairs, tile_shape: Shape, darkest: float, start: Array, offset: float | None = None
) -> tuple[Array, Array]:
    """Gauss-Newton for the coefficients of log(flat), which has no constant, and of dark; and their covariance."""
    evidence = [
        (pairs.values / np.float32(darkest), _terms(pairs.points_xy, tile_shape), weight)
        for pairs, weight in ((seams, 1.0), (insides, WITHIN_TILE_WEIGHT))
    ]
    bounds = (0, 1) if offset is None else (min(offset / darkest, 1),) * 2
    prior = np.r_[LOG_FLAT_PRIOR, 2.0, np.full(OFFSET, STRAY_LIGHT_PRIOR)] ** -2
    fitted = start.copy()
    for _ in range(10):
        normal, pull = np.diag(prior), -prior * fitted
        for values, terms, weight in evidence:
            slopes, misses = _linearise(values, terms, *np.split(fitted.astype(np.float32), [OFFSET]))
            normal += weight * (slopes.T @ slopes)
            pull -= weight * (slopes.T @ misses)
        step = np.linalg.solve(normal, pull)
        # The offset lies between nothing and the darkest thing seen; at either bound the rest is solved around it.
        allowed = np.clip(fitted[OFFSET] + step[OFFSET], *bounds) - fitted[OFFSET]
        coupling = np.linalg.solve(normal, np.eye(len(prior))[OFFSET])
        step += coupling / coupling[OFFSET] * (allowed - step[OFFSET])
        fitted += step
        if np.abs(step).max() < 2e-3:
            break
    return fitted, np.linalg.inv(normal)


def _linearise(values: Array, terms: Array, log_flat: Array, dark: Array) -> tuple[Array, Array]:
    """Each pair's difference after correction, and its slopes by coefficient, both weighted."""
    across = terms[0, ..., 1:] - terms[1, ..., 1:]
    half_ratio = np.exp(across @ log_flat / 2)
    scaling = np.stack([1 / half_ratio, half_ratio])
    light = (values - terms @ dark) * scaling
    misses = light[0] - light[1]
    # Noise grows with brightness, and each seam or tile has its own share of it.
    level = np.maximum(light.mean(axis=0), 0) + 0.2
    relative = np.abs(misses) / level
    noise = level * (SIGMA_PER_MEDIAN_DEVIATION * np.median(relative, axis=1, keepdims=True) + 1e-3)
    root_weight = np.sqrt(cauchy_weights(misses, 2 * noise)) / noise
    by_flat = across * (-light.mean(axis=0) * root_weight)[..., None]
    by_dark = (terms[1] * scaling[1, ..., None] - terms[0] * scaling[0, ..., None]) * root_weight[..., None]
    return np.concatenate([by_flat, by_dark], axis=-1).reshape(misses.size, -1), (misses * root_weight).ravel()
