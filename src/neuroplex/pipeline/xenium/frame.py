"""Carry masks and points between a bundle's frame and the image's."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates

from neuroplex.cells.runs import Runs
from neuroplex.geometry import Array, Box, Shape, apply_affine, blocks, grid_points, px_from_um, um_from_px
from neuroplex.imaging.filters import Enlarged
from neuroplex.imaging.mosaic import MAP_STEP_PX
from neuroplex.io.pyramid import BLOCK_PX, Pyramid
from neuroplex.io.xenium.masks import Mask
from neuroplex.results import SectionResults
from neuroplex.rna.assign import CellMask
from neuroplex.rna.footprints import Footprints
from neuroplex.tasks import TaskMap
from neuroplex.transforms import Warp

# A smooth field's knots are over 100 µm apart, so between nodes this close it is straight to about 0.01 µm.
_NODE_STEP_UM = 12.0


@dataclass(frozen=True)
class XeniumFrame:
    xenium_from_image: Warp
    xenium_pixel_um: float
    image_pixel_um: float
    image_shape: Shape

    @classmethod
    def of(cls, results: SectionResults, aligned: tuple[Warp, float] | None = None) -> "XeniumFrame":
        image, aligned = results.image(), aligned or results.xenium_from_image()
        if aligned is None:
            raise ValueError(f"section {results.id} has no Xenium bundle")
        return cls(*aligned, image.pixel_size_um, (image.shape[1], image.shape[2]))

    def to_xenium(self, points_um: Array) -> Array:
        image_px = px_from_um(points_um, self.image_pixel_um)
        xenium_px = apply_affine(self.xenium_from_image.matrix, image_px) + self._between_nodes(0, image_px)
        return um_from_px(xenium_px, self.xenium_pixel_um)

    def to_image(self, points_um: Array) -> Array:
        rough_px = apply_affine(self._undo, px_from_um(points_um.astype(float), self.xenium_pixel_um))
        return um_from_px(rough_px + self._between_nodes(1, rough_px), self.image_pixel_um)

    def write_labels(self, path: Path, mask: CellMask, run: TaskMap) -> Pyramid:
        """The mask on the image's grid: each pixel takes the label that lies under its centre."""
        labels = Pyramid.create(path, self.image_shape, np.dtype(np.uint32), self.image_pixel_um)

        def carry(box: Box) -> None:
            nodes_px = Enlarged.node_points(box.shape, MAP_STEP_PX) + np.array([box.left, box.top])
            nodes_um = um_from_px(self.xenium_from_image(nodes_px), self.xenium_pixel_um)
            if any(layer.reach_into(nodes_um.min(axis=(0, 1)), nodes_um.max(axis=(0, 1))) for layer in mask.layers):
                window = Box.whole(box.shape).slices
                x_um, y_um = (Enlarged(nodes_um[..., axis], MAP_STEP_PX)[window] for axis in (0, 1))
                labels[box.slices] = mask.labels_at(x_um, y_um)

        run(carry, blocks(self.image_shape, BLOCK_PX), "Carrying masks")
        labels.finish(run)
        return labels

    @cached_property
    def _undo(self) -> Array:
        return np.linalg.inv(self.xenium_from_image.matrix)

    @cached_property
    def _nodes(self) -> Array:
        """What the smooth field adds in each direction, tabulated: millions of points would take it minutes."""
        warp, step_px = self.xenium_from_image, _NODE_STEP_UM / self.image_pixel_um
        nodes = grid_points(*(np.arange(-2, side / step_px + 3) * step_px for side in self.image_shape[::-1]))
        rows = [(warp.field(row), warp.inverse(apply_affine(warp.matrix, row)) - row) for row in nodes]
        return np.ascontiguousarray(np.transpose(rows, (1, 3, 0, 2)))

    def _between_nodes(self, direction: int, points_px: Array) -> Array | float:
        if self.xenium_from_image.knots_xy is None:
            return 0.0
        places = points_px.T[::-1] * (self.image_pixel_um / _NODE_STEP_UM) + 2
        return np.column_stack(
            [map_coordinates(axis, places, order=1, mode="nearest") for axis in self._nodes[direction]]
        )


def read_footprints(mask: Mask | None, *, n_cells: int, pixel_size_um: float, run: TaskMap) -> Footprints:
    """A mask that is not there has no footprints."""
    parts = [Runs.of(np.zeros((1, 1), np.uint32))]
    if mask is not None:

        def read(box: Box) -> Runs:
            runs = Runs.of(mask.read(box)).moved(box.top, box.left)
            return runs._replace(label=mask.labels(runs.label))

        parts += run(read, mask.windows(), "Reading masks")
    runs = Runs.joined(parts)
    parts.clear()
    return Footprints.of(runs, n_cells=n_cells, pixel_size_um=pixel_size_um)


def save_footprints(path: Path, footprints: Footprints) -> None:
    np.savez(path, **{field.name: getattr(footprints, field.name) for field in fields(footprints)})


def load_footprints(path: Path) -> Footprints:
    with np.load(path) as stored:
        return Footprints(**{**stored, "pixel_size_um": float(stored["pixel_size_um"])})
