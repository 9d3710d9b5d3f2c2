"""Estimate a channel's uneven illumination and camera offset from the tiles themselves.

The model is raw = light x flat + dark, with log(flat) and dark both polynomials over the tile. Two kinds of evidence
enter one robust fit, both as pairs of samples whose light should be equal: the same tissue seen by two tiles, which is
exact but only reaches the rim, and neighbouring spots within a tile, which holds on average and fills in the middle.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.polynomial.legendre import legvander

from neuroplex.geometry import Array, Box, Raster, Shape, grid_points
from neuroplex.imaging.filters import Enlarged
from neuroplex.imaging.mosaic import Shading
from neuroplex.imaging.overlaps import overlapping_pairs, shared_window
from neuroplex.imaging.robust import SIGMA_PER_MEDIAN_DEVIATION, cauchy_weights
from neuroplex.tasks import Item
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


@dataclass(frozen=True)
class ShadingFit:
    shading: Shading | None
    note: str  # why the channel was left alone, else empty
    offset: float | None = None
    mismatch_before: float | None = None  # mean relative difference in brightness between overlapping tiles
    mismatch_after: float | None = None


class _Pairs(NamedTuple):
    """Groups of sample pairs, one group for each seam or tile."""

    values: Array  # (2, group, pair)
    points_xy: Array  # (2, group, pair, 2)


def estimate_shading(tiles: Raster, layout: TileLayout, *, channel: int) -> ShadingFit:
    """Fit the flat and dark field of one channel of `tiles` (tile, channel, y, x), which are already placed.

    The correction is kept only where it brings overlapping tiles closer in brightness.
    """
    neighbours = overlapping_pairs(layout.origins_xy, layout.tile_shape)
    if len(layout.origins_xy) < MIN_TILES or not neighbours:
        return ShadingFit(None, f"too little evidence: a flat field needs {MIN_TILES} tiles that overlap")
    seams = _sample_seams(tiles, layout, _spread_out(neighbours, MAX_SEAMS), channel)
    insides = _sample_insides(tiles, _spread_out(list(range(len(layout.origins_xy))), MAX_TILES), channel)
    darkest = float(min(np.percentile(seams.values, 0.5), np.percentile(insides.values, 0.5)))
    if darkest <= 0:
        return ShadingFit(None, "the background is zero, so the scan was already corrected or holds no light")
    log_flat, dark = _fit(seams, insides, layout.tile_shape, darkest)

    terms = _terms(seams.points_xy, layout.tile_shape)
    flat = np.exp(terms[..., 1:] @ log_flat)
    light = (seams.values - terms @ dark) / flat
    level = seams.values.mean(axis=0)
    before, after = (np.abs(values[0] - values[1]) / level for values in (seams.values, light * flat.mean(axis=0)))
    if not after.mean() < 0.9 * before.mean() or not np.median(before) > 1e-3:
        return ShadingFit(None, "overlapping tiles already agree", None, float(before.mean()), float(before.mean()))

    terms = _terms(Enlarged.node_points(layout.tile_shape, FIELD_STEP_PX), layout.tile_shape)
    flat = np.exp(terms[..., 1:] @ log_flat)
    shading = Shading(Enlarged(terms @ dark, FIELD_STEP_PX), Enlarged(flat.mean() / flat, FIELD_STEP_PX))
    return ShadingFit(shading, "", float(dark[0]), float(before.mean()), float(after.mean()))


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
        boxes = shared_window(layout.tile_shape, layout.origins_xy[pair[1]] - layout.origins_xy[pair[0]])
        if boxes[0].empty:
            continue
        rows, columns = SEAM_CELLS if boxes[0].shape[0] > boxes[0].shape[1] else SEAM_CELLS[::-1]
        stride = max(1, boxes[0].shape[0] // rows // 10)
        for tile, box in zip(pair, boxes, strict=True):
            strip = tiles[tile, channel, box.top : box.bottom : stride, box.left : box.right].astype(np.float32)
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


def _fit(seams: _Pairs, insides: _Pairs, tile_shape: Shape, darkest: float) -> tuple[Array, Array]:
    """Gauss-Newton for the coefficients of log(flat), which has no constant, and of dark."""
    evidence = [
        (pairs.values / np.float32(darkest), _terms(pairs.points_xy, tile_shape), weight)
        for pairs, weight in ((seams, 1.0), (insides, WITHIN_TILE_WEIGHT))
    ]
    n_flat = len(LOG_FLAT_PRIOR)
    prior = np.r_[LOG_FLAT_PRIOR, 2.0, np.full(n_flat, STRAY_LIGHT_PRIOR)] ** -2
    fitted = np.zeros(len(prior))
    for _ in range(10):
        normal, pull = np.diag(prior), -prior * fitted
        for values, terms, weight in evidence:
            slopes, misses = _linearise(values, terms, *np.split(fitted.astype(np.float32), [n_flat]))
            normal += weight * (slopes.T @ slopes)
            pull -= weight * (slopes.T @ misses)
        step = np.linalg.solve(normal, pull)
        # The offset lies between nothing and the darkest thing seen; at either bound the rest is solved around it.
        allowed = np.clip(fitted[n_flat] + step[n_flat], 0, 1) - fitted[n_flat]
        coupling = np.linalg.solve(normal, np.eye(len(prior))[n_flat])
        step += coupling / coupling[n_flat] * (allowed - step[n_flat])
        fitted += step
        if np.abs(step).max() < 2e-3:
            break
    return fitted[:n_flat], fitted[n_flat:] * darkest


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
