"""How the stage's axes and unit relate to the camera's pixels, found from tiles that overlap.

One round nucleus looks like another, so no single match is believed. Every arrangement is scored on many pairs of tiles
at once, loses for tissue that only one of two tiles shows, and must clearly beat the others.
"""

from itertools import product

import cv2
import numpy as np

from neuroplex.geometry import Array, Raster
from neuroplex.imaging.filters import band_pass, square_root
from neuroplex.imaging.matching import score_shifts
from neuroplex.tasks import TaskMap, in_turn

PROBE_SIDE_PX = 224
PROBES_A_ROUND = 2  # for each direction
MAX_ROUNDS = 10
# Dust and shading match at no shift, so tiles are taken to overlap by less than three quarters.
MIN_STEP_SHARE = 0.25
STAGE_ERROR_SHARE = 0.03
MIN_STAGE_ERROR_PX = 10
# The rest are in standard deviations of a correlation by chance.
BEST_OF_CHANCE = 3.0  # within the stage's error
EVIDENCE_LIMITS = (-5.0, 12.0)  # of one pair
STATED_SCALE_BONUS = 3.0
UNEQUAL_SCALE_PENALTY = 3.0  # rows and columns may overlap differently
MIN_LEAD = 3.0
ENOUGH_LEAD = 15.0
MAX_ABUTTING_PAIRS = 40
MIN_EDGE_CORRELATION = 0.6

_DEGREES = np.arange(-45, 45)
_TURN_PENALTY = np.tile(np.clip(np.abs(_DEGREES) / 2 - 1, 0, 8), 8)  # cameras are mounted nearly square
_FLIPS_AND_SWAPS = [np.eye(2)[order] * signs for order in ([0, 1], [1, 0]) for signs in product((1, -1), repeat=2)]
_TURNS = np.array([cv2.getRotationMatrix2D((0, 0), float(angle), 1)[:, :2] for angle in _DEGREES])
_ORIENTATIONS = np.concatenate([_TURNS @ flip for flip in _FLIPS_AND_SWAPS])


def find_camera_from_stage(
    tiles: Raster, positions_xy: Array, *, channel: int, stated_scale: float | None = None, run: TaskMap = in_turn
) -> Array | None:
    """The 2 x 2 matrix from a step of the stage to a step in pixels, or None where the overlaps leave it in doubt.

    Neighbours are correlated at every shift, so flips, swapped axes, the camera's angle, the unit of `positions_xy` and
    the overlap need not be known. `tiles` is (tile, channel, y, x). `stated_scale`, in pixels a unit, breaks ties.
    """
    shape = tiles.shape[-2:]
    factor = max(1, round(min(shape) / PROBE_SIDE_PX))
    sparse = slice(None, None, 4 * factor)
    contrast = np.array(
        run(lambda tile: _contrast(tiles[tile, channel, sparse, sparse]), range(len(positions_xy)), "Surveying tiles")
    )
    queues = [
        sorted(pairs, key=lambda pair: -contrast[list(pair)].min()) for pairs in _neighbours(positions_xy) if pairs
    ]
    if not queues:
        return None
    steps = np.array([_usual_step(positions_xy, queue) for queue in queues])
    lengths = np.linalg.norm(steps, axis=1)
    scales = np.exp(
        np.arange(np.log(MIN_STEP_SHARE * min(shape) / lengths.min()), np.log(1.1 * max(shape) / lengths.min()), 0.015)
    )

    def probe(task: tuple[int, tuple[int, int]]) -> Array:
        first, second = task[1]
        tried_xy = (_ORIENTATIONS @ (positions_xy[second] - positions_xy[first]))[:, None] * scales[:, None]
        return _evidence(tiles[first, channel], tiles[second, channel], tried_xy, factor)

    evidence = np.zeros((len(queues), len(_ORIENTATIONS), len(scales)))
    if stated_scale is not None:
        evidence[..., np.abs(np.log(scales / stated_scale)) < 0.03] = STATED_SCALE_BONUS / len(queues)
    for start in range(0, min(MAX_ROUNDS * PROBES_A_ROUND, max(map(len, queues))), PROBES_A_ROUND):
        tasks = [(axis, pair) for axis, queue in enumerate(queues) for pair in queue[start : start + PROBES_A_ROUND]]
        for (axis, _), found in zip(tasks, run(probe, tasks, "Finding the stage's axes"), strict=True):
            evidence[axis] += found
        matrix, lead = _best_arrangement(evidence, scales, steps)
        if lead > ENOUGH_LEAD:
            break
    return matrix if lead > MIN_LEAD else None


def _evidence(first: Array, second: Array, steps_xy: Array, factor: int) -> Array:
    """How much two tiles speak for, or against, each of these steps between them."""
    shifts = score_shifts(first, second, factor=factor, against_unmatched=True)
    height, width = first.shape
    apart = (np.abs(shifts.y)[:, None] > MIN_STEP_SHARE * height) | (np.abs(shifts.x) > MIN_STEP_SHARE * width)
    reach = round(max(MIN_STAGE_ERROR_PX, STAGE_ERROR_SHARE * max(first.shape)) / factor)
    best = cv2.dilate(shifts.scores * apart, np.ones((2 * reach + 1, 2 * reach + 1), np.uint8))
    evidence = np.where(apart, np.clip(best - BEST_OF_CHANCE, *EVIDENCE_LIMITS), EVIDENCE_LIMITS[0]).astype(np.float32)
    places = ((steps_xy - (shifts.x[0], shifts.y[0])) / factor).astype(np.float32)
    return cv2.remap(evidence, places, None, cv2.INTER_NEAREST, borderValue=(-1.0,))


def _best_arrangement(evidence: Array, scales: Array, steps: Array) -> tuple[Array, float]:
    """From evidence by (direction, orientation, scale): the matrix, and its lead over any that differs."""
    together = evidence.sum(axis=0)
    equal, unequal = together.max(axis=1), evidence.max(axis=2).sum(axis=0) - UNEQUAL_SCALE_PENALTY
    totals = np.maximum(equal, unequal) - _TURN_PENALTY
    best = int(totals.argmax())
    profiles = [together[best]] * len(steps) if equal[best] >= unequal[best] else evidence[:, best]
    # The stage's error makes a plateau of each peak.
    found = [float(np.median(scales[profile >= profile.max() - 0.5])) for profile in profiles]
    directions = _ORIENTATIONS @ (steps / np.linalg.norm(steps, axis=1, keepdims=True)).T
    differs = np.linalg.norm(directions - directions[best], axis=1).max(axis=1) > 0.25
    matrix = _ORIENTATIONS[best] * (found if len(found) == 2 else found[0])
    return matrix, float(totals[best] - totals[differs].max())


def _usual_step(positions_xy: Array, pairs: list[tuple[int, int]]) -> Array:
    return np.asarray(np.median([positions_xy[other] - positions_xy[one] for one, other in pairs], axis=0))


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
        stage_steps.append(_usual_step(positions_xy, pairs))
        pixel_steps.append(best)
    if np.linalg.matrix_rank(pixel_steps) < len(pixel_steps):
        return None
    return np.asarray(np.transpose(pixel_steps) @ np.linalg.pinv(np.transpose(stage_steps)))


def _contrast(sample: Array) -> float:
    return float(np.abs(np.diff(np.nan_to_num(sample.astype(np.float32)), axis=1)).mean())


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
