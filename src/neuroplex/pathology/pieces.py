"""The connected pieces of a mask that is made block by block. A piece across block borders comes out whole."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse

from neuroplex.geometry import Array, Box

# Confluent staining is cut on a fixed grid, so that no piece needs more memory than a block.
LONGEST_PX = 1024


class Piece(NamedTuple):
    box: Box
    bits: Array

    @classmethod
    def of(cls, mask: Array, box: Box) -> "Piece":
        return cls(box, np.packbits(mask))

    def mask(self, window: Box) -> Array:
        height, width = self.box.shape
        mask, shared = np.zeros(window.shape, bool), self.box.clipped(window)
        if not shared.empty:
            own = np.unpackbits(self.bits, count=height * width).reshape(height, width)
            mask[shared.within(window).slices] = own[shared.within(self.box).slices]
        return mask


class BlockPieces(NamedTuple):
    box: Box
    pieces: list[Piece]
    edges: tuple[Array, ...]  # top, left, bottom, right: the index of each pixel's piece, or -1


def cut(mask: Array, box: Box, *, least_px: float) -> BlockPieces:
    """Specks are dropped at once, unless they may go on in the next block."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    edges = (labels[0], labels[:, 0], labels[-1], labels[:, -1])
    kept = stats[:, cv2.CC_STAT_AREA] >= least_px
    kept[np.concatenate(edges)], kept[0] = True, False
    pieces: list[Piece] = []
    index = np.full(count, -1, np.int32)
    for label in np.flatnonzero(kept):
        left, top, width, height, _ = stats[label].tolist()
        own, index[label] = Box(top, left, top + height, left + width), len(pieces)
        pieces.append(Piece.of(labels[own.slices] == label, own.moved(box.top, box.left)))
    return BlockPieces(box, pieces, tuple(index.take(np.asarray(edge, int)) for edge in edges))


def join(by_block: Sequence[BlockPieces], *, least_px: float) -> list[Piece]:
    pieces = [piece for block in by_block for piece in block.pieces]
    firsts = np.cumsum([0, *(len(block.pieces) for block in by_block)])
    place = {(block.box.top, block.box.left): index for index, block in enumerate(by_block)}
    links = [np.empty((2, 0), int)]
    for index, (box, _, edges) in enumerate(by_block):
        for side, corner in enumerate([(box.bottom, box.left), (box.top, box.right)]):
            if (other := place.get(corner)) is not None:
                pairs = np.stack([edges[side + 2], by_block[other].edges[side]])
                links.append(pairs[:, (pairs >= 0).all(axis=0)] + firsts[[[index], [other]]])
    wholes = [whole for group in linked(len(pieces), np.hstack(links)) for whole in _united([pieces[i] for i in group])]
    return [whole for whole in wholes if np.unpackbits(whole.bits).sum() >= least_px]


def linked(count: int, pairs: Array) -> list[list[int]]:
    """The groups that (2, n) pairs of indices tie together."""
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    groups = defaultdict(list)
    for index, group in enumerate(sparse.csgraph.connected_components(graph, directed=False)[1] if count else ()):
        groups[group].append(index)
    return list(groups.values())


def box_around(boxes: Iterable[Box]) -> Box:
    tops, lefts, bottoms, rights = zip(*boxes, strict=True)
    return Box(min(tops), min(lefts), max(bottoms), max(rights))


def _united(parts: list[Piece]) -> Iterable[Piece]:
    whole = box_around(part.box for part in parts)
    windows = [whole]
    if max(whole.shape) > LONGEST_PX:
        grid, square = whole.reduced(LONGEST_PX), Box(0, 0, LONGEST_PX, LONGEST_PX)
        corners = (np.argwhere(np.ones(grid.shape)) + grid[:2]) * LONGEST_PX
        windows = [square.moved(top, left).clipped(whole) for top, left in corners.tolist()]
    elif len(parts) == 1:
        yield parts[0]
        return
    for window in windows:
        mask = np.zeros(window.shape, bool)
        for part in parts:
            if not part.box.clipped(window).empty:
                mask |= part.mask(window)
        if mask.any():
            yield Piece.of(mask, window)
