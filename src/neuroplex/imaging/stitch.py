"""Place the tiles of one cycle from their overlaps, with the stage as a weak prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from neuroplex.geometry import Array, Raster, Shape
from neuroplex.imaging.overlaps import Ties, overlapping_pairs, tie_tiles
from neuroplex.imaging.robust import cauchy_weights
from neuroplex.imaging.stage import find_abutting, find_camera_from_stage
from neuroplex.tasks import TaskMap, in_turn
from neuroplex.transforms import LENS_TERMS, TileLayout, lens_terms

# No match is trusted beyond this, however sharp its patch.
BEST_TIE_PX = 0.02
STAGE_PRIOR_PX = 30.0
LENS_PRIOR_PX = np.array([10.0, 1.0, 1.0, 1.0, 1.0])
MIN_TIES_FOR_LENS = 20
MAX_TIE_MISS_PX = 3.0


@dataclass(frozen=True)
class Stitching:
    layout: TileLayout
    matched: Array  # for each tile: placed by its overlaps, rather than by the stage
    camera_from_stage: Array | None  # 2 x 2, pixels for each unit of the stage; None where it could not be found
    seam_error_px: float | None  # median distance left between matched points


def stitch(
    tiles: Raster,
    positions_xy: Array,
    *,
    channels: Sequence[int] = (0,),
    stated_scale: float | None = None,
    camera_from_stage: Array | None = None,
    run: TaskMap = in_turn,
) -> Stitching:
    """Find where each of `tiles` (tile, channel, y, x) lies, given stage positions in any unit and orientation.

    Each overlap is matched on the first of `channels` that shows evidence. Tiles with no match take their place from
    the stage. `stated_scale` is the pixels in a unit of the stage, if the file says. Unless `camera_from_stage` is
    given or the pixels settle it, the layout is only fit for a picture.
    """
    shape = tiles.shape[-2], tiles.shape[-1]
    if len(positions_xy) == 1:
        return Stitching(TileLayout.single(shape), np.ones(1, bool), np.eye(2), None)
    stage = positions_xy - positions_xy.mean(axis=0)
    if camera_from_stage is not None:
        ties = _tie_all(tiles, stage @ camera_from_stage.T, channels, run)
        return (
            _place(ties, stage, camera_from_stage, shape) if ties else _place_by_stage(stage, camera_from_stage, shape)
        )
    for channel in channels:
        guess = find_camera_from_stage(tiles, stage, channel=channel, stated_scale=stated_scale, run=run)
        ties = {} if guess is None else _tie_all(tiles, stage @ guess.T, channels, run)
        if guess is not None and ties:
            return _place(ties, stage, guess, shape)
    for channel in channels:
        if (abutting := find_abutting(tiles, stage, channel=channel)) is not None:
            return _place_by_stage(stage, abutting, shape)
    return Stitching(_side_by_side(stage, shape), np.zeros(len(stage), bool), None, None)


def _place_by_stage(positions_xy: Array, camera_from_stage: Array, tile_shape: Shape) -> Stitching:
    """On whole pixels, so that tiles which only touch leave no gap."""
    origins = positions_xy @ camera_from_stage.T
    layout = TileLayout(tile_shape, np.rint(origins - origins.min(axis=0)))
    return Stitching(layout, np.zeros(len(origins), bool), camera_from_stage, None)


def _tie_all(tiles: Raster, expected_xy: Array, channels: Sequence[int], run: TaskMap) -> dict[tuple[int, int], Ties]:
    def tie(pair: tuple[int, int]) -> Ties | None:
        step = expected_xy[pair[1]] - expected_xy[pair[0]]
        return next(filter(None, (tie_tiles(tiles, pair, step, channel=channel) for channel in channels)), None)

    pairs = overlapping_pairs(expected_xy, (tiles.shape[-2], tiles.shape[-1]))
    return {pair: ties for pair, ties in zip(pairs, run(tie, pairs, "Matching overlaps"), strict=True) if ties}


def _side_by_side(stage: Array, shape: Shape) -> TileLayout:
    nearest = np.median([np.partition(np.hypot(*(stage - position).T), 1)[1] for position in stage[:100]])
    origins = stage * max(shape) / (nearest or 1)
    return TileLayout(shape, origins - origins.min(axis=0))


def _place(ties: dict[tuple[int, int], Ties], stage: Array, guess: Array, shape: Shape) -> Stitching:
    camera_from_stage, plausible = _fit_stage(ties, stage, guess)
    ties = {pair: ties[pair] for pair, keep in zip(ties, plausible, strict=True) if keep}
    pairs = np.concatenate([np.tile(pair, (len(tie.first_xy), 1)) for pair, tie in ties.items()])
    pooled = Ties(*(np.concatenate(parts) for parts in zip(*ties.values(), strict=True)))
    expected = stage @ camera_from_stage.T

    layout, misses = _solve(pairs, pooled, expected, shape, with_lens=False)
    if len(pairs) >= MIN_TIES_FOR_LENS and np.percentile(misses, 75) > 3 * BEST_TIE_PX:
        bent, bent_misses = _solve(pairs, pooled, expected, shape, with_lens=True)
        if np.percentile(bent_misses, 75) < 0.8 * np.percentile(misses, 75):
            layout, misses = bent, bent_misses
    matched = np.isin(np.arange(len(stage)), pairs[misses < MAX_TIE_MISS_PX])

    # The best-tied tile lands on whole pixels, so that it needs no interpolation.
    layout = layout.moved(-layout.origins_xy[np.bincount(pairs.ravel()).argmax()])
    layout = layout.moved(-np.rint(layout.origins_xy.min(axis=0)))
    return Stitching(layout, matched, camera_from_stage, float(np.median(misses)))


def _fit_stage(ties: dict[tuple[int, int], Ties], stage: Array, guess: Array) -> tuple[Array, Array]:
    """The stage's matrix from all matched pairs, and which pairs to believe."""
    first, second = np.array(list(ties)).T
    steps = stage[second] - stage[first]
    measured = np.array([np.median(tie.first_xy - tie.second_xy, axis=0) for tie in ties.values()])
    # The guess holds in any direction along which no tiles matched.
    hold = 1e-2 * np.mean(steps**2) * np.eye(2)
    matrix, weights = guess, np.ones(len(steps))
    for _ in range(5):
        weighted = steps.T * weights
        matrix = matrix + np.linalg.solve(weighted @ steps + hold, weighted @ (measured - steps @ matrix.T)).T
        misses = np.linalg.norm(measured - steps @ matrix.T, axis=1)
        typical = max(float(np.median(misses)), 1.0)
        weights = cauchy_weights(misses, 2 * typical)
    # One or two patches can match by chance; they count only where the stage agrees.
    well_tied = np.array([len(tie.first_xy) > 2 for tie in ties.values()])
    return matrix, well_tied | (misses < 4 * typical)


def _solve(pairs: Array, ties: Ties, expected: Array, shape: Shape, *, with_lens: bool) -> tuple[TileLayout, Array]:
    """Robust least squares for every tile's origin, and the lens. Returns the distance left at each tie too."""
    count = len(pairs)
    signs = np.tile([-1.0, 1.0], count)
    difference = sparse.csr_array((signs, (np.arange(count).repeat(2), pairs.ravel())), shape=(count, len(expected)))
    design = sparse.kron(difference, sparse.eye_array(2), format="csr")
    prior = np.full(expected.size, STAGE_PRIOR_PX)
    if with_lens:
        bend = lens_terms(ties.second_xy, shape) - lens_terms(ties.first_xy, shape)
        design = sparse.hstack([design, sparse.csr_array(bend.reshape(-1, LENS_TERMS))], format="csr")
        prior = np.r_[prior, LENS_PRIOR_PX]
    target = (ties.first_xy - ties.second_xy - difference @ expected).ravel()
    error = np.sqrt(ties.variance_px2 + BEST_TIE_PX**2)
    weights = np.ones(count)
    for _ in range(6):
        weighted = design.T @ sparse.diags_array(weights.repeat(2))
        solution = spsolve((weighted @ design + sparse.diags_array(prior**-2)).tocsc(), weighted @ target)
        misses = np.hypot(*(design @ solution - target).reshape(-1, 2).T)
        scale = max(float(np.median(misses / error)), 1.0)
        weights = cauchy_weights(misses / error, 3 * scale) / (error * scale) ** 2
    origins = expected + solution[: expected.size].reshape(-1, 2)
    return TileLayout(shape, origins, solution[expected.size :] if with_lens else None), misses
