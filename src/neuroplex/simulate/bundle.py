"""A simulated section as Xenium saw it before it was stained: mirrored, turned, a little deformed, in smaller pixels.

`truth/<section>/xenium_cells.csv` gives each Xenium cell's `cell_id`, `cell_type` and `subtype`, and its `x_um` and
`y_um` in the tissue frame.
"""

import math
import uuid
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from skimage.draw import polygon

from neuroplex.geometry import Array, Box, Shape, px_from_um, um_from_px
from neuroplex.imaging.filters import Enlarged
from neuroplex.simulate import bundle_files as files
from neuroplex.simulate.bundle_files import EXPANSION_UM, PIXEL_UM
from neuroplex.simulate.cells import Cell, cells_in
from neuroplex.simulate.motion import Motion, Placement, place
from neuroplex.simulate.plan import SectionPlan
from neuroplex.simulate.seeds import generator
from neuroplex.simulate.stains import View
from neuroplex.simulate.tissue import patches_near
from neuroplex.simulate.transcripts import CONTROLS, GENES, scatter_transcripts

_MARGIN_UM = 6.0  # beyond the scan, so that some cells lie outside it
_MAP_STEP_PX = 32
_BRIGHTNESS = 0.2  # of Xenium's DAPI, relative to the first cycle's


def write_bundle(folder: Path, plan: SectionPlan, *, truth: Path) -> tuple[Placement, list[Cell]]:
    """Write the bundle and its truth. Returns where the tissue lay on Xenium's slide, and the bundle's cells."""
    rng, tissue = generator(plan.seed, "xenium"), plan.tissue
    motion = Motion((_MARGIN_UM, _MARGIN_UM), degrees=90 + rng.uniform(-2, 2), mirror=True, warp_um=1.5)
    placement = place(tissue, motion, cycle=0)
    side_px = int((max(tissue.width_um, tissue.height_um) + 2 * _MARGIN_UM) / PIXEL_UM)
    shape = (side_px, side_px)
    nodes_um = placement.tissue_from_slide(um_from_px(Enlarged.node_points(shape, _MAP_STEP_PX), PIXEL_UM))
    near = [cell for patch in patches_near(tissue, nodes_um.reshape(-1, 2)) for cell in cells_in(patch)]
    outlines_px = [px_from_um(placement.slide_from_tissue(cell.nucleus_um), PIXEL_UM) for cell in near]
    whole = [index for index, each in enumerate(outlines_px) if each.min() >= 0 and each.max() < side_px - 1]
    cells, (nuclei, grown) = [near[index] for index in whole], _masks([outlines_px[index] for index in whole], shape)

    folder.mkdir(parents=True, exist_ok=True)
    numbers = np.sort(rng.choice(2**32, len(cells), replace=False))
    ids, centres_um = files.cell_ids(numbers), np.reshape([cell.centre_um for cell in cells], (-1, 2))
    files.write_cells(folder, numbers, nuclei, grown, placement.slide_from_tissue(centres_um))
    files.write_dapi(folder, _dapi(rng, plan, nodes_um, shape), str(uuid.UUID(bytes=rng.bytes(16), version=4)))
    found = scatter_transcripts(rng, tissue, near, nodes_um.reshape(-1, 2))
    points_um = placement.slide_from_tissue(found[["x_um", "y_um"]].to_numpy()).astype(np.float32).astype(float)
    seen = ((points_um >= 0) & (points_um < side_px * PIXEL_UM)).all(axis=1)
    x, y = (points_um[seen] / PIXEL_UM).astype(int).T
    found = found[seen].assign(
        x_um=points_um[seen, 0], y_um=points_um[seen, 1], label=grown[y, x], in_nucleus=nuclei[y, x] > 0
    )
    files.write_counts(folder, ids, GENES, CONTROLS, found)
    files.write_manifest(folder, plan.id, len(cells))

    truth.mkdir(parents=True, exist_ok=True)
    rows = [(id_, cell.cell_type, cell.subtype, *cell.centre_um) for id_, cell in zip(ids, cells, strict=True)]
    table = pd.DataFrame(rows, columns=["cell_id", "cell_type", "subtype", "x_um", "y_um"])
    table.to_csv(truth / "xenium_cells.csv", index=False, float_format="%.3f")
    return placement, cells


def _masks(outlines_px: Sequence[Array], shape: Shape) -> tuple[Array, Array]:
    """Label images of the nuclei, and of the cells that the vendor grows from them."""
    nuclei, cells, nearest = np.zeros(shape, np.uint32), np.zeros(shape, np.uint32), np.full(shape, np.inf, np.float32)
    reach_px = math.floor(EXPANSION_UM / PIXEL_UM)
    for label, outline in enumerate(outlines_px, start=1):
        box = Box.around(outline).grown(reach_px).clipped(Box.whole(shape))
        outside = np.ones(box.shape, np.uint8)
        outside[polygon(outline[:, 1] - box.top, outline[:, 0] - box.left, box.shape)] = 0
        distance = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        taken = (distance <= reach_px) & (distance < nearest[box.slices])
        nearest[box.slices][taken], cells[box.slices][taken] = distance[taken], label
        nuclei[box.slices][taken & (outside == 0)] = label
    return nuclei, cells


def _dapi(rng: np.random.Generator, plan: SectionPlan, nodes_um: Array, shape: Shape) -> Array:
    drawn_um = 2 * PIXEL_UM  # the optics leave no finer detail
    nodes_px = px_from_um(nodes_um, drawn_um)
    window = Box.around(nodes_px)
    light = View(plan.tissue, plan.staining, window, drawn_um).light("DAPI") * np.float32(_BRIGHTNESS)
    nodes_px -= (window.left, window.top)
    map_x, map_y = (Enlarged(nodes_px[..., axis], _MAP_STEP_PX)[Box.whole(shape).slices] for axis in (0, 1))
    seen = cv2.remap(light, map_x, map_y, cv2.INTER_LINEAR) + np.float32(10)
    seen += np.sqrt(np.maximum(seen, 0) / 2) * rng.standard_normal(shape, dtype=np.float32)
    return np.asarray(np.maximum(seen, 1), np.uint16)
