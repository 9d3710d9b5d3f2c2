"""Read a stitched, corrected and warped image straight from its raw tiles, with one interpolation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster, Shape, blocks, full_from_reduced
from neuroplex.imaging.filters import Enlarged, reduce
from neuroplex.tasks import TaskMap, in_turn
from neuroplex.transforms import TileLayout, Warp

# Transforms are evaluated this far apart; they bend too slowly for the error in between to reach 0.01 px.
MAP_STEP_PX = 32
# Stitched files fill what was not scanned with zeros. A camera never gives so many in a square of this side.
UNSCANNED_SIDE_PX = 33


@dataclass(frozen=True)
class Shading:
    """One channel's correction: (raw - dark) x gain, both of a tile's size."""

    dark: Raster
    gain: Raster | None = None

    def correct(self, raw: Array, box: Box) -> Array:
        light: Array = np.subtract(raw, self.dark[box.slices], dtype=np.float32)
        if self.gain is not None:
            light *= self.gain[box.slices]
        return light


class Rendered(NamedTuple):
    channels: list[Array]  # float32, 0 where not covered
    covered: Array


class _Piece(NamedTuple):
    """One tile's part in an output window."""

    tile: int
    target: Box
    source: Box
    reduction: int
    map_x: Array
    map_y: Array
    weight: Array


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
        found = (self._piece(tile, nodes, box.shape) for tile in self.layout.tiles_near(Box.around(nodes)))
        pieces = [piece for piece in found if piece is not None]
        total = np.zeros(box.shape, np.float32)
        for piece in pieces:
            total[piece.target.slices] += piece.weight
        covered = total > 0
        total += np.float32(1e-20)
        for piece in pieces:
            np.divide(piece.weight, total[piece.target.slices], out=piece.weight)

        images = []
        for channel in channels:
            image = np.zeros(box.shape, np.float32)
            for piece in pieces:
                source = reduce(self._corrected(piece.tile, channel, piece.source), piece.reduction)
                part = cv2.remap(source, piece.map_x, piece.map_y, interpolation, borderMode=cv2.BORDER_REPLICATE)
                cv2.accumulateProduct(part, piece.weight, image[piece.target.slices])
            images.append(image)
        self._uncover_gaps(images, covered)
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

    def _corrected(self, tile: int, channel: int, box: Box) -> Array:
        raw = self.tiles[tile, channel, *box.slices]
        shading = self.shading[channel] if self.shading else None
        return raw if shading is None else shading.correct(raw, box)

    def _piece(self, tile: int, mosaic_nodes: Array, shape: Shape) -> _Piece | None:
        nodes = self.layout.tile_from_mosaic(tile, mosaic_nodes)
        node_distance = float(np.linalg.norm(mosaic_nodes[0, 1] - mosaic_nodes[0, 0]))
        half = np.array(self.layout.tile_shape[::-1]) / 2
        near = (np.abs(nodes + 0.5 - half) < half + 1.5 * node_distance).all(axis=-1)
        left, top, width, height = cv2.boundingRect(near.view(np.uint8))
        if min(width, height) < 2:
            return None
        nodes = nodes[top : top + height, left : left + width]
        corner = top * MAP_STEP_PX, left * MAP_STEP_PX
        rough = (
            Box(0, 0, (height - 1) * MAP_STEP_PX, (width - 1) * MAP_STEP_PX).moved(*corner).clipped(Box.whole(shape))
        )

        # Where the output's pixels are much larger than the tile's, averaging first keeps all the light.
        reduction = max(1, int(node_distance / MAP_STEP_PX + 0.25))
        source = Box.around(nodes).grown(2 * reduction).clipped(Box.whole(self.layout.tile_shape))
        if source.empty:
            return None
        origin = np.array([source.left, source.top]) - 0.5
        nodes = (nodes - origin) / reduction - 0.5
        low, high = (-0.5 - origin) / reduction - 0.5, (2 * half - 0.5 - origin) / reduction - 0.5
        maps = [Enlarged(nodes[..., axis], MAP_STEP_PX)[Box.whole(rough.shape).slices] for axis in (0, 1)]
        weight = np.multiply(*(_distance_inside(maps[axis], low[axis], high[axis]) for axis in (0, 1)))
        left, top, width, height = cv2.boundingRect((weight > 0).view(np.uint8))
        tight = Box(top, left, top + height, left + width)
        if tight.empty:
            return None
        return _Piece(tile, tight.moved(*corner), source, reduction, *(part[tight.slices] for part in (*maps, weight)))

    def _uncover_gaps(self, images: list[Array], covered: Array) -> None:
        """Not-a-number in a float scan, and the filler in a stitched one, were not measured."""
        if self.tiles.dtype.kind == "f":
            for image in images:
                covered &= np.isfinite(image)
            for image in images:
                image[~covered] = 0
        if len(self.layout.origins_xy) == 1 and not images[0].all():
            blank = np.logical_and.reduce([image == 0 for image in images]).view(np.uint8)
            square = np.ones((UNSCANNED_SIDE_PX, UNSCANNED_SIDE_PX), np.uint8)
            covered &= cv2.morphologyEx(blank, cv2.MORPH_OPEN, square, borderType=cv2.BORDER_REFLECT) == 0


def _distance_inside(coordinate: Array, low: float, high: float) -> Array:
    distance: Array = np.minimum(coordinate - np.float32(low), np.float32(high) - coordinate)
    return np.maximum(distance, 0, out=distance)
