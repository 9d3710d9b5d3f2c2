"""How the stage's axes and unit relate to the camera's pixels, found from tiles that overlap."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array, Raster
from neuroplex.imaging.filters import band_pass, square_root
from neuroplex.imaging.matching import score_shifts
from neuroplex.tasks import TaskMap, in_turn

PROBE_SIDE_PX = 224
PROBES_A_ROUND = 2  # for each direction
MAX_ROUNDS = 8
MIN_SCORE = 6.0
ENOUGH_SCORE = 24.0
# Dust and shading match at no shift, so tiles are taken to overlap by less than three quarters.
MIN_STEP_SHARE = 0.25
TOLERANCE_SHARE = 0.08
MAX_ABUTTING_PAIRS = 40
MIN_EDGE_CORRELATION = 0.6


class Probe(NamedTuple):
    stage_step: Array
    pixel_step: Array
    score: float


def find_camera_from_stage(tiles: Raster, positions_xy: Array, *, channel: int, run: TaskMap = in_turn) -> Array | None:
    """The 2 x 2 matrix from a step of the stage to a step in pixels, or None where no neighbours match.

    Neighbours are correlated at every shift, so flips, swapped axes, the camera's angle, the unit of `positions_xy` and
    the overlap need not be known. `tiles` is (tile, channel, y, x).
    """
    factor = max(1, round(min(tiles.shape[-2:]) / PROBE_SIDE_PX))
    sparse = slice(None, None, 4 * factor)
    contrast = np.array(
        run(lambda tile: _contrast(tiles[tile, channel, sparse, sparse]), range(len(positions_xy)), "Surveying tiles")
    )
    queues = [sorted(pairs, key=lambda pair: -contrast[list(pair)].min()) for pairs in _neighbours(positions_xy)]

    def probe(pair: tuple[int, int]) -> Probe:
        shifts = score_shifts(tiles[pair[0], channel], tiles[pair[1], channel], factor=factor)
        height, width = tiles.shape[-2:]
        apart = (np.abs(shifts.y)[:, None] > MIN_STEP_SHARE * height) | (np.abs(shifts.x) > MIN_STEP_SHARE * width)
        return Probe(positions_xy[pair[1]] - positions_xy[pair[0]], *shifts.best(apart))

    probes: list[Probe] = []
    matrix = None
    for start in range(0, MAX_ROUNDS * PROBES_A_ROUND, PROBES_A_ROUND):
        pairs = [pair for queue in queues for pair in queue[start : start + PROBES_A_ROUND]]
        probes += [found for found in run(probe, pairs, "Finding the stage's axes") if found.score > MIN_SCORE]
        if probes:
            matrix, agreeing = _consensus(probes, TOLERANCE_SHARE * max(tiles.shape[-2:]))
            along_x = np.array([_along_x(found.stage_step) for found in agreeing])
            scores = np.array([found.score for found in agreeing])
            support = scores[along_x].sum(), scores[~along_x].sum()
            if all(total > ENOUGH_SCORE for total, queue in zip(support, queues, strict=True) if queue):
                break
    return matrix


def find_abutting(tiles: Raster, positions_xy: Array, *, channel: int) -> Array | None:
    """The same matrix for tiles that only touch, from the edges along which the tissue continues. None if unclear."""
    height, width = tiles.shape[-2:]
    sides = {
        (width, 0): np.s_[:, -1:],
        (-width, 0): np.s_[:, :1],
        (0, height): np.s_[-1:, :],
        (0, -height): np.s_[:1, :],
    }

    def edge(tile: int, side: tuple[int, int]) -> Array:
        line = band_pass(square_root(tiles[tile, channel, *sides[side]].reshape(1, -1)), 1.0, 15).ravel()
        return np.asarray(line / (np.linalg.norm(line) + 1e-12))

    stage_steps, pixel_steps = [], []
    for pairs in filter(None, _neighbours(positions_xy)):
        pairs = pairs[:: -(-len(pairs) // MAX_ABUTTING_PAIRS)]
        continuity = {
            (x, y): np.percentile([edge(one, (x, y)) @ edge(other, (-x, -y)) for one, other in pairs], 75)
            for x, y in sides
        }
        runner_up, best = sorted(continuity, key=continuity.__getitem__)[-2:]
        if continuity[best] < max(MIN_EDGE_CORRELATION, 2 * continuity[runner_up]):
            return None
        stage_steps.append(np.median([positions_xy[other] - positions_xy[one] for one, other in pairs], axis=0))
        pixel_steps.append(best)
    if np.linalg.matrix_rank(pixel_steps) < len(pixel_steps):
        return None
    return np.asarray(np.transpose(pixel_steps) @ np.linalg.pinv(np.transpose(stage_steps)))


def _contrast(sample: Array) -> float:
    return float(np.abs(np.diff(np.nan_to_num(sample.astype(np.float32)), axis=1)).mean())


def _along_x(step: Array) -> bool:
    return bool(abs(step[0]) > abs(step[1]))


def _neighbours(positions_xy: Array) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Each tile with its nearest neighbour further along the stage's x axis, and likewise along y."""
    found: tuple[list[tuple[int, int]], list[tuple[int, int]]] = ([], [])
    for tile, position in enumerate(positions_xy):
        steps = positions_xy - position
        for axis, pairs in enumerate(found):
            ahead = np.flatnonzero(steps[:, axis] > np.abs(steps[:, 1 - axis]))
            if len(ahead):
                pairs.append((tile, int(ahead[np.hypot(*steps[ahead].T).argmin()])))
    return found


def _consensus(probes: list[Probe], tolerance_px: float) -> tuple[Array, list[Probe]]:
    """Of the matrices that one or two probes imply, the one that the most evidence agrees with."""
    stage, pixel = np.array([p.stage_step for p in probes]), np.array([p.pixel_step for p in probes])
    scores = np.array([p.score for p in probes])
    candidates = []
    for one, other in combinations(range(len(probes)), 2):
        if _along_x(stage[one]) != _along_x(stage[other]):
            matrix = pixel[[one, other]].T @ np.linalg.pinv(stage[[one, other]].T)
            if np.linalg.cond(matrix) < 1.5:
                candidates.append(matrix)
    # One direction alone leaves a mirror open. The other direction's overlaps, if there are any, settle it above.
    quarter_turn = np.array([[0, -1], [1, 0]])
    for step, moved in zip(stage, pixel, strict=True):
        undo = np.linalg.inv(np.c_[step, quarter_turn @ step])
        candidates += [np.c_[moved, sign * quarter_turn @ moved] @ undo for sign in (-1, 1)]
    agreement = [np.linalg.norm(stage @ matrix.T - pixel, axis=1) < tolerance_px for matrix in candidates]
    best = int(np.argmax([scores[agrees].sum() for agrees in agreement]))
    return candidates[best], [p for p, agrees in zip(probes, agreement[best], strict=True) if agrees]
