"""Register one image to another: features for a first guess, then patches on overviews, then at full size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Shape, apply_affine, blocks, full_from_reduced
from neuroplex.imaging.features import guess_similarities
from neuroplex.imaging.matching import PATCH_MARGIN_PX, match_patches, richest_spots, richness
from neuroplex.imaging.mosaic import Mosaic, Rendered
from neuroplex.imaging.warp_fit import fit_similarity, fit_warp
from neuroplex.tasks import TaskMap, in_turn
from neuroplex.transforms import IDENTITY, Warp

OVERVIEW_PIXEL_UM = 2.6  # a nucleus is still a dot
OVERVIEW_SIDES_PX = (400, 4000)
FINEST_PIXEL_UM = 0.3  # smaller pixels add noise and time, but no detail of nuclei
FINE_SPACING_UM = 60.0
MIN_PATCHES_ACROSS = 14
BLOCK_PX = 1024
# A patch is worth trying where the fixed image has this share of the detail in its richest places.
MIN_RICHNESS_SHARE = 0.1
MAX_MISS_UM = 1.5
MIN_AGREEING = 6
MIN_AGREEING_SHARE = 0.2


@dataclass(frozen=True)
class Registration:
    moving_from_fixed: Warp  # the best that was found, even where it is not trusted
    tried: int  # patches of the fixed image's tissue that the moving image covers
    points_xy: Array  # the patches that matched where their neighbours predict, in fixed pixels
    errors_um: Array  # their distances from that prediction
    overview: Rendered  # of the moving image
    overview_factor: float

    @property
    def share(self) -> float:
        return len(self.points_xy) / max(self.tried, 1)

    @property
    def trusted(self) -> bool:
        return len(self.points_xy) >= MIN_AGREEING and self.share >= MIN_AGREEING_SHARE


class _Level(NamedTuple):
    """One round of patch matching. Lengths are in the level's pixels, which are `factor` fixed pixels wide."""

    factor: float
    patch_px: int
    reach_px: int
    centres_xy: Array
    spacing_px: float


class _Matches(NamedTuple):
    fixed_xy: Array
    moving_xy: Array
    variance_px2: Array
    found: Array


class Reference:
    """The fixed side of a registration, prepared once for any number of moving images."""

    def __init__(self, mosaic: Mosaic, *, channel: int = 0, shape: Shape | None = None, run: TaskMap = in_turn) -> None:
        self.mosaic, self.channel, self.shape = mosaic, channel, shape or mosaic.layout.shape
        side = float(np.sqrt(self.shape[0] * self.shape[1]))
        coarsest = min(OVERVIEW_PIXEL_UM / mosaic.pixel_size_um, side / OVERVIEW_SIDES_PX[0], min(self.shape) / 64)
        self.factor = max(1, round(coarsest), round(side / OVERVIEW_SIDES_PX[1]))
        self.overview = mosaic.overview(channel, factor=self.factor, shape=self.shape, run=run)

        fine_factor = min(self.factor, max(1, round(FINEST_PIXEL_UM / mosaic.pixel_size_um)))
        fine_spacing = min(FINE_SPACING_UM / mosaic.pixel_size_um, self._tissue_side_px() / MIN_PATCHES_ACROSS)
        coarse_spacing = min(40 * self.factor, 2 * fine_spacing)
        self.coarse = self._level(self.factor, patch_px=32, reach_px=8, spacing_px=coarse_spacing)
        self.fine = self._level(fine_factor, patch_px=48, reach_px=6, spacing_px=fine_spacing)

    def _richness(self, window_px: int) -> Array:
        """Zero where a patch is not worth trying."""
        detail = richness(self.overview.channels[0], window_px)
        detail *= cv2.erode(self.overview.covered.view(np.uint8), np.ones((window_px + 5, window_px + 5), np.uint8))
        detail[detail < MIN_RICHNESS_SHARE * np.percentile(detail[::2, ::2], 99.8)] = 0
        return detail

    def _tissue_side_px(self) -> float:
        """The side of a square as large as the tissue, which may fill little of the image."""
        tissue = cv2.dilate((self._richness(3) > 0).view(np.uint8), np.ones((15, 15), np.uint8))
        return float(np.sqrt(np.count_nonzero(tissue))) * self.factor

    def _level(self, factor: int, *, patch_px: int, reach_px: int, spacing_px: float) -> _Level:
        # Closer patches would share most of their pixels, and so could not check one another.
        spacing_px = max(spacing_px, 0.6 * patch_px * factor)
        cell = max(2, round(spacing_px / self.factor))
        spots, values = richest_spots(self._richness(max(3, patch_px * factor // self.factor // 2)), (cell, cell))
        centres = np.rint(apply_affine(full_from_reduced(self.factor / factor), spots[values > 0])).astype(int)
        return _Level(factor, patch_px, reach_px, centres, spacing_px / factor)


def register(
    reference: Reference,
    moving: Mosaic,
    *,
    channel: int = 0,
    start: Array | None = None,
    deformation: bool = True,
    run: TaskMap = in_turn,
) -> Registration:
    """Find the warp from the reference's pixels to those of `moving`, at any rotation, mirror and scale.

    `start` is a rough matrix in the same direction, from landmarks. The result says whether it can be trusted.
    """
    scale = reference.mosaic.pixel_size_um / moving.pixel_size_um
    overview = moving.overview(channel, factor=reference.factor * scale, run=run)
    search = _Search(reference, moving, channel, overview, reference.factor * scale, deformation, run)
    best = search.unmatched(Warp(full_from_reduced(scale)), tried=0)
    for matrix in _starts(reference, overview, scale, start):
        found = search.refine(Warp(matrix))
        if found.trusted:
            return found
        if (len(found.points_xy), found.tried) > (len(best.points_xy), best.tried):
            best = found
    return best


def warped_overview(reference: Reference, found: Registration) -> Array:
    """The moving image on the grid of the reference's overview."""
    enlarge, shrink = Warp(full_from_reduced(reference.factor)), Warp(full_from_reduced(1 / found.overview_factor))
    moving, box = Mosaic.of_image(found.overview.channels[0], 1.0), Box.whole(reference.overview.covered.shape)
    return _linear(moving, 0, box, lambda points: shrink(found.moving_from_fixed(enlarge(points)))).channels[0]


def matrix_from_landmarks(fixed_xy: Array, moving_xy: Array) -> Array:
    """The similarity from fixed to moving pixels, mirrored if that fits three or more landmarks better."""
    fits = [fit_similarity(fixed_xy, moving_xy, np.ones(len(fixed_xy)), mirrored=flip) for flip in (False, True)]
    return min(fits, key=lambda warp: round(float(np.abs(warp(fixed_xy) - moving_xy).sum()), 3)).matrix


def _starts(reference: Reference, overview: Rendered, scale: float, start: Array | None) -> Iterable[Array]:
    if start is not None:
        yield start
    from_fixed = np.linalg.inv(full_from_reduced(reference.factor))
    for guess in guess_similarities(reference.overview, overview):
        yield full_from_reduced(reference.factor * scale) @ guess.moving_from_fixed @ from_fixed
    # Too few nuclei for features can still be enough for patches, if the section has hardly moved.
    yield full_from_reduced(scale)


@dataclass(frozen=True)
class _Search:
    reference: Reference
    moving: Mosaic
    channel: int
    overview: Rendered
    overview_factor: float
    deformation: bool
    run: TaskMap

    def unmatched(self, warp: Warp, *, tried: int) -> Registration:
        return Registration(warp, tried, np.empty((0, 2)), np.empty(0), self.overview, self.overview_factor)

    def refine(self, warp: Warp) -> Registration:
        reference = self.reference
        small_fixed, small_moving = (
            Mosaic.of_image(view.channels[0], 1.0) for view in (reference.overview, self.overview)
        )
        shrink = Warp(full_from_reduced(1 / self.overview_factor))

        def on_overviews(box: Box, moving_from_level: Callable[[Array], Array]) -> tuple[Rendered, Rendered]:
            return _linear(small_fixed, 0, box, IDENTITY), _linear(
                small_moving, 0, box, lambda p: shrink(moving_from_level(p))
            )

        def at_full_size(box: Box, moving_from_level: Callable[[Array], Array]) -> tuple[Rendered, Rendered]:
            fixed = _linear(reference.mosaic, reference.channel, box, Warp(full_from_reduced(reference.fine.factor)))
            return fixed, _linear(self.moving, self.channel, box, moving_from_level)

        rough = self._converge(reference.coarse, on_overviews, warp)
        if rough.tried >= 4 * MIN_AGREEING and rough.share < MIN_AGREEING_SHARE / 2:
            return rough
        return self._converge(reference.fine, at_full_size, rough.moving_from_fixed)

    def _converge(self, level: _Level, render: "_RenderPair", warp: Warp) -> Registration:
        """Match and fit, again while patches still move far enough for others to have been out of reach."""
        for _ in range(3):
            found = self._fit(level, self._match(level, render, warp), warp)
            points, before, warp = found.points_xy, warp, found.moving_from_fixed
            moved = np.linalg.norm(warp(points) - before(points), axis=1) / warp.scale / level.factor
            if not len(points) or np.percentile(moved, 98) < level.reach_px / 2:
                break
        return found

    def _match(self, level: _Level, render: "_RenderPair", warp: Warp) -> _Matches:
        enlarge = Warp(full_from_reduced(level.factor))
        half = level.patch_px // 2

        def match_block(centres: Array) -> _Matches:
            box = Box.around(centres).grown(half + PATCH_MARGIN_PX + level.reach_px)
            fixed, moving = render(box, lambda points: warp(enlarge(points)))
            local = centres - (box.left, box.top)
            both = fixed.covered & moving.covered
            # The edge of a scan looks alike wherever it is, so it stays out of the patches.
            local = local[_cut(both, local, half + 2).all(axis=(1, 2))]
            if not len(local):
                return _Matches(np.empty((0, 2)), np.empty((0, 2)), np.empty(0), np.empty(0, bool))
            matches = match_patches(
                _cut(fixed.channels[0], local, half + PATCH_MARGIN_PX),
                _cut(moving.channels[0], local, half + PATCH_MARGIN_PX + level.reach_px),
                reach_px=level.reach_px,
            )
            points = local + (box.left - 0.5, box.top - 0.5) + matches.centre_xy  # noqa: RUF005
            variance = matches.variance_px2 * (level.factor * warp.scale) ** 2
            return _Matches(enlarge(points), warp(enlarge(points + matches.shift_xy)), variance, matches.found)

        centres = level.centres_xy
        shape = [int(side / level.factor) + 1 for side in self.reference.shape]
        groups = [
            centres[((centres >= (box.left, box.top)) & (centres < (box.right, box.bottom))).all(axis=1)]
            for box in blocks(tuple(shape), BLOCK_PX if level is self.reference.fine else BLOCK_PX // 2)
        ]
        parts = self.run(match_block, [group for group in groups if len(group)], "Matching patches")
        if not parts:
            return _Matches(np.empty((0, 2)), np.empty((0, 2)), np.empty(0), np.empty(0, bool))
        return _Matches(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))

    def _fit(self, level: _Level, matches: _Matches, warp: Warp) -> Registration:
        nothing = self.unmatched(warp, tried=len(matches.found))
        fixed, moving, variance = (column[matches.found] for column in matches[:3])
        if len(fixed) < MIN_AGREEING:
            return nothing
        spacing = 2 * level.spacing_px * level.factor if self.deformation else None
        fit = fit_warp(fixed, moving, variance, mirrored=warp.mirrored, shape=self.reference.shape, spacing_px=spacing)
        errors_px = fit.held_out_px / fit.warp.scale
        pixel_size_um = self.reference.mosaic.pixel_size_um
        agrees = errors_px < max(MAX_MISS_UM / pixel_size_um, 1.5 * level.factor)
        return replace(
            nothing, moving_from_fixed=fit.warp, points_xy=fixed[agrees], errors_um=errors_px[agrees] * pixel_size_um
        )


_RenderPair = Callable[[Box, Callable[[Array], Array]], tuple[Rendered, Rendered]]


def _linear(mosaic: Mosaic, channel: int, box: Box, mosaic_from_output: Callable[[Array], Array]) -> Rendered:
    # OpenCV's cubic kernel displaces smooth detail by up to 0.05 px; the linear one blurs, but evenly.
    return mosaic.render([channel], box, mosaic_from_output, interpolation=cv2.INTER_LINEAR)


def _cut(image: Array, centres_xy: Array, half_px: int) -> Array:
    return np.array([image[y - half_px : y + half_px, x - half_px : x + half_px] for x, y in centres_xy.tolist()])
