"""Keep each tile's glial outlines on disk, then write them all as one label image."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuroplex.cells.runs import Runs
from neuroplex.geometry import Box, blocks
from neuroplex.io.pyramid import BLOCK_PX, Pyramid
from neuroplex.pipeline.glia.means import bounds
from neuroplex.tasks import TaskMap


class SavedRuns(NamedTuple):
    path: Path
    box: Box

    @classmethod
    def save(cls, path: Path, runs: Runs) -> "SavedRuns | None":
        if not runs.label.size:
            return None
        np.save(path, np.array(runs, np.int32))
        return cls(path, bounds(runs))


def write_labels(path: Path, image: Pyramid, tiles: Sequence[tuple[SavedRuns | None, int]], run: TaskMap) -> None:
    """Each tile comes with the number to add to its labels."""
    labels = Pyramid.create(path, image.shape[1:], np.dtype(np.uint32), image.pixel_size_um)

    def write_block(box: Box) -> None:
        parts = [
            Runs(*np.load(saved.path) + np.array([[before], [0], [0], [0]], np.int32)).within(box)
            for saved, before in tiles
            if saved and not saved.box.clipped(box).empty
        ]
        if any(part.label.size for part in parts):
            labels[box.slices] = Runs.joined(parts).painted(box.shape).view(np.uint32)

    run(write_block, blocks(labels.shape, BLOCK_PX), "Writing glia")
    labels.finish(run)
