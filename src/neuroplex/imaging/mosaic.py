"""Read a stitched, corrected and warped image straight from its raw tiles, with one interpolation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster, Shape, blocks, full_from_reduced
from neuroplex.imaging.filters import Enlarged, reduce, shifted
from neuroplex.tasks import TaskMap, in_turn
from neuroplex.transforms import TileLayout, Warp

# Transforms are evaluated this far apart; they bend too slowly for the error in between to reach 0.01 px.
MAP_STEP_PX = 32
PATCH_STEP_PX = 16
# Stitched files fill what was not scanned with zeros. A camera never gives so many in a square of this side.
UNSCANNED_SIDE_PX = 33
MAX_SCANNED_PIECES = 4


@dataclass(frozen=True)
class Shading:
    """One channel's correction: (raw - dark) x gain, both of a tile's size."""

    dark: Raster
    gain: Raster | None = None

    def correct(self, raw: Array, box: Box) -> Array:
        light = raw.astype(np.float32)
        light -= self.dark[box.slices]
        if self.gain is not None:
            light *= self.gain[box.slices]
        return light


class Rendered(NamedTuple):
    channels: list[Array]  # float32, 0 where not covered
    covered: Array


class _Piece(NamedTuple):
    """How to sample one tile for some output pixels."""

    tile: int
    source: Box
    reduction: int
    map_x: Array
    map_y: Array
    weight: Array
    only_shifts: bool  # as in the first cycle, which then needs no general interpolation

    def cropped(self, box: Box) -> "_Piece":
        return self._replace(map_x=self.map_x[box.slices], map_y=self.map_y[box.slices], weight=self.weight[box.slices])


@dataclass(frozen=True)
class Mosaic:
    tiles: Raster  # (tile, channel, y, x)
    layout: TileLayout
    pixel_size_um: float
    shading: Sequence[Shading | None] = ()  # for each channel

    @classmethod
    def of_image(cls, image: Array, pixel_size_um: float) -> "Mosaic":
        """A (y, x) or (channel, y, x) array as a mosaic of one tile."""
        return cls(image.reshape(1, -1, *image.shape[-2:]), TileLayout.single(image.shape), pixel_size_um)

    def render(
        self,
        channels: Sequence[int],
        box: Box,
        mosaic_from_output: Callable[[Array], Array],
        *,
        interpolation: int = cv2.INTER_CUBIC,
    ) -> Rendered:
        """A window of the output image. Where tiles overlap, each fades out towards its own edge."""
        nodes = mosaic_from_output(Enlarged.node_points(box.shape, MAP_STEP_PX) + (box.left, box.top))  # noqa: RUF005
        found = (self._piece_of_window(tile, nodes, box.shape) for tile in self.layout.tiles_near(Box.around(nodes)))
        pieces = [each for each in found if each is not None]
        total = np.zeros(box.shape, np.float32)
        for target, piece in pieces:
            total[target.slices] += piece.weight
        covered = total > 0
        total += np.float32(1e-20)
        for target, piece in pieces:
            np.divide(piece.weight, total[target.slices], out=piece.weight)

        images = []
        for channel in channels:
            image = np.zeros(box.shape, np.float32)
            for target, piece in pieces:
                cv2.accumulateProduct(self._sample(piece, channel, interpolation), piece.weight, image[target.slices])
            images.append(image)
        self._uncover_not_a_number(images, covered)
        if len(self.layout.origins_xy) == 1 and not images[0].all():
            covered &= ~_filler(images)
        return Rendered(images, covered)

    def overview(self, channel: int, *, factor: float, shape: Shape | None = None, run: TaskMap = in_turn) -> Rendered:
        """The whole mosaic, or its first `shape` pixels, `factor` times smaller."""
        height, width = (max(1, int(side / factor)) for side in shape or self.layout.shape)
        image, covered = np.zeros((height, width), np.float32), np.zeros((height, width), bool)
        boxes = blocks(image.shape, max(64, int(2048 / factor)))
        enlarge = Warp(full_from_reduced(factor))
        parts = run(lambda box: self.render([channel], box, enlarge, interpolation=cv2.INTER_LINEAR), boxes, "Overview")
        for box, part in zip(boxes, parts, strict=True):
            image[box.slices], covered[box.slices] = part.channels[0], part.covered
        return Rendered([image], covered)

    def render_patches(
        self, channel: int, corners_xy: Array, side_px: int, mosaic_from_output: Callable[[Array], Array]
    ) -> Rendered:
        """A few hundred squares of the output image that lie close together, as (n, y, x), sampled linearly.

        They are for matching, so they are left uncorrected. OpenCV's cubic kernel would displace smooth detail by up to
        0.05 px; the linear one blurs, but evenly.
        """
        square = Enlarged.node_points((side_px, side_px), PATCH_STEP_PX)
        nodes = mosaic_from_output(square + corners_xy[:, None, None])
        light, total = np.zeros((2, len(nodes), side_px, side_px), np.float32)
        uncorrected = replace(self, shading=())
        for tile in self.layout.tiles_near(Box.around(nodes)):
            in_tile = self.layout.tile_from_mosaic(tile, nodes)
            near = np.flatnonzero(self._near_tile(in_tile).any(axis=(1, 2)))
            # One tall map, with a spare row of nodes at its foot, samples all the squares in one call.
            column = np.concatenate([*in_tile[near], in_tile[near[-1], -1:]]) if len(near) else None
            if column is not None and (piece := self._piece(tile, column, PATCH_STEP_PX)) is not None:
                part, weight = (
                    tall.reshape(len(near), -1, tall.shape[1])[:, :side_px, :side_px]
                    for tall in (uncorrected._sample(piece, channel, cv2.INTER_LINEAR), piece.weight)
                )
                light[near] += part * weight
                total[near] += weight
        light /= total + np.float32(1e-20)
        covered = total > 0
        self._uncover_not_a_number([light], covered)
        return Rendered([light], covered)

    def _sample(self, piece: _Piece, channel: int, interpolation: int) -> Array:
        raw = self.tiles[piece.tile, channel, *piece.source.slices]
        shading = self.shading[channel] if self.shading else None
        source = reduce(raw if shading is None else shading.correct(raw, piece.source), piece.reduction)
        if interpolation == cv2.INTER_CUBIC and piece.only_shifts:
            return shifted(source, float(piece.map_x[0, 0]), float(piece.map_y[0, 0]), piece.weight.shape)
        return cv2.remap(source, piece.map_x, piece.map_y, interpolation, borderMode=cv2.BORDER_REPLICATE)

    def _near_tile(self, nodes: Array) -> Array:
        """The nodes, in a tile's pixels, whose cells may reach into it."""
        half = np.array(self.layout.tile_shape[::-1]) / 2
        near: Array = (np.abs(nodes + 0.5 - half) < half + 1.5 * _node_distance(nodes)).all(axis=-1)
        return near

    def _piece_of_window(self, tile: int, mosaic_nodes: Array, shape: Shape) -> tuple[Box, _Piece] | None:
        nodes = self.layout.tile_from_mosaic(tile, mosaic_nodes)
        near = Box.holding(self._near_tile(nodes))
        piece = self._piece(tile, nodes[near.slices], MAP_STEP_PX) if min(near.shape) > 1 else None
        if piece is None:
            return None
        top, left = near.top * MAP_STEP_PX, near.left * MAP_STEP_PX
        tight = Box.holding(piece.weight > 0).clipped(Box.whole(shape).moved(-top, -left))
        return None if tight.empty else (tight.moved(top, left), piece.cropped(tight))

    def _piece(self, tile: int, nodes: Array, step_px: int) -> _Piece | None:
        """Enlarge nodes, in a tile's pixels, into maps. None where they miss the tile."""
        # Where the output's pixels are much larger than the tile's, averaging first keeps all the light.
        reduction = max(1, int(_node_distance(nodes) / step_px + 0.25))
        source = Box.around(nodes).grown(2 * reduction).clipped(Box.whole(self.layout.tile_shape))
        if source.empty:
            return None
        origin = np.array([source.left, source.top]) - 0.5
        nodes = (nodes - origin) / reduction - 0.5
        edges = np.array([(0, 0), self.layout.tile_shape[::-1]]) - 0.5
        low, high = (edges - origin) / reduction - 0.5
        map_x, map_y = (Enlarged(nodes[..., axis], step_px)[:, :] for axis in (0, 1))
        weight = _distance_inside(map_x, low[0], high[0])
        weight *= _distance_inside(map_y, low[1], high[1])
        shifts = nodes - step_px * np.moveaxis(np.indices(nodes.shape[:2])[::-1], 0, -1)
        return _Piece(tile, source, reduction, map_x, map_y, weight, bool(np.ptp(shifts, axis=(0, 1)).max() < 1e-6))

    def _uncover_not_a_number(self, images: list[Array], covered: Array) -> None:
        if self.tiles.dtype.kind == "f":
            for image in images:
                covered &= np.isfinite(image)
            for image in images:
                image[~covered] = 0


def _filler(images: list[Array]) -> Array:
    """The zeros with which a stitched file fills what was not scanned."""
    blank = np.logical_and.reduce([image == 0 for image in images])
    square = np.ones((UNSCANNED_SIDE_PX, UNSCANNED_SIDE_PX), np.uint8)
    filler = cv2.morphologyEx(blank.view(np.uint8), cv2.MORPH_OPEN, square, borderType=cv2.BORDER_REFLECT)
    # Scanned tiles make a few solid pieces, whereas a background that was subtracted leaves many specks.
    n_pieces = cv2.connectedComponents((~blank).view(np.uint8))[0] - 1 if filler.any() else 0
    return (filler > 0) & (n_pieces <= MAX_SCANNED_PIECES)


def _node_distance(nodes: Array) -> float:
    first, second = nodes.reshape(-1, 2)[:2]
    return float(np.linalg.norm(second - first))


def _distance_inside(coordinate: Array, low: float, high: float) -> Array:
    distance = coordinate - np.float32(low)
    np.minimum(distance, np.float32(high - low) - distance, out=distance)
    return cv2.threshold(distance, 0, 0, cv2.THRESH_TOZERO, distance)[1]
