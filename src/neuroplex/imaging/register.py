"""Register one image to another: features for a first guess, then patches on overviews, then at full size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Shape, apply_affine, full_from_reduced
from neuroplex.imaging.features import guess_similarities
from neuroplex.imaging.matching import PATCH_MARGIN_PX, match_patches, richest_spots, richness
from neuroplex.imaging.mosaic import Mosaic, Rendered
from neuroplex.imaging.warp_fit import fit_similarity, fit_warp
from neuroplex.tasks import TaskMap, in_turn
from neuroplex.transforms import IDENTITY, Warp

OVERVIEW_PIXEL_UM = 2.6  # a nucleus is still a dot
OVERVIEW_SIDES_PX = (400, 4000)
FINEST_PIXEL_UM = 0.3  # smaller pixels add noise and time, but no detail of nuclei
FINE_SPACING_UM = 75.0
MIN_PATCHES_ACROSS = 14
BLOCK_PX = 1536
PATCHES_A_BLOCK_SIDE = 9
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
    groups_xy: list[Array]  # the patches' centres, a task at a time
    spacing_px: float


class _Matches(NamedTuple):
    fixed_xy: Array
    moving_xy: Array
    variance_px2: Array
    found: Array


_NO_MATCHES = _Matches(np.empty((0, 2)), np.empty((0, 2)), np.empty(0), np.empty(0, bool))


class _View(NamedTuple):
    """One side of a round of matching: the full-size image, or its overview."""

    mosaic: Mosaic
    channel: int
    own_from_full: Warp
    scanned: "_View | None" = None  # the overview, which alone is wide enough to tell filler from a black background

    @classmethod
    def of_overview(cls, overview: Rendered, factor: float) -> "_View":
        image = np.where(overview.covered, overview.channels[0], np.nan)
        return cls(Mosaic.of_image(image, 1.0), 0, Warp(full_from_reduced(1 / factor)))

    def patches(self, centres_xy: Array, half_px: int, full_from_level: Callable[[Array], Array]) -> Rendered:
        found = self.mosaic.render_patches(
            self.channel, centres_xy - half_px, 2 * half_px, lambda points: self.own_from_full(full_from_level(points))
        )
        if self.scanned is not None:
            found.covered[~self.scanned.patches(centres_xy, 1, full_from_level).covered.all(axis=(1, 2))] = False
        return found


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
        block = centres // int(min(BLOCK_PX, PATCHES_A_BLOCK_SIDE * spacing_px / factor)) @ (1j, 1)
        groups = [centres[block == each] for each in np.unique(block)]
        return _Level(factor, patch_px, reach_px, groups, spacing_px / factor)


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
    return moving.render([0], box, lambda points: shrink(found.moving_from_fixed(enlarge(points)))).channels[0]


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
        overviews = (
            _View.of_overview(reference.overview, reference.factor),
            _View.of_overview(self.overview, self.overview_factor),
        )
        rough = self._converge(reference.coarse, overviews, warp)
        if rough.tried >= 4 * MIN_AGREEING and rough.share < MIN_AGREEING_SHARE / 2:
            return rough
        full_size = (
            _View(reference.mosaic, reference.channel, IDENTITY),
            _View(self.moving, self.channel, IDENTITY, overviews[1]),
        )
        return self._converge(reference.fine, full_size, rough.moving_from_fixed)

    def _converge(self, level: _Level, views: tuple[_View, _View], warp: Warp) -> Registration:
        """Match and fit, again while patches still move far enough for others to have been out of reach."""
        for _ in range(3):
            parts = self.run(partial(_match, level, views, warp), level.groups_xy, "Matching patches")
            found = self._fit(level, _Matches(*map(np.concatenate, zip(_NO_MATCHES, *parts, strict=True))), warp)
            points, before, warp = found.points_xy, warp, found.moving_from_fixed
            moved = np.linalg.norm(warp(points) - before(points), axis=1) / warp.scale / level.factor
            if not len(points) or np.percentile(moved, 98) < level.reach_px / 2:
                break
        return found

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


def _match(level: _Level, views: tuple[_View, _View], warp: Warp, centres_xy: Array) -> _Matches:
    enlarge = Warp(full_from_reduced(level.factor))
    half = level.patch_px // 2 + PATCH_MARGIN_PX
    fixed = views[0].patches(centres_xy, half, enlarge)
    moving = views[1].patches(centres_xy, half + level.reach_px, lambda points: warp(enlarge(points)))
    # The edge of a scan looks alike wherever it is, so it stays out of the patches.
    rims = (slice(rim, -rim) for rim in (PATCH_MARGIN_PX - 2, PATCH_MARGIN_PX - 2 + level.reach_px))
    whole = np.all(
        [each.covered[:, rim, rim].all(axis=(1, 2)) for each, rim in zip((fixed, moving), rims, strict=True)], axis=0
    )
    if not whole.any():
        return _NO_MATCHES
    matches = match_patches(fixed.channels[0][whole], moving.channels[0][whole], reach_px=level.reach_px)
    points = centres_xy[whole] - 0.5 + matches.centre_xy
    variance = matches.variance_px2 * (level.factor * warp.scale) ** 2
    return _Matches(enlarge(points), warp(enlarge(points + matches.shift_xy)), variance, matches.found)
