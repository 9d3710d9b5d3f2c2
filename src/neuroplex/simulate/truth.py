"""What was planted in a simulated section, as plain files in `truth/<section>/`.

Positions are in the *tissue frame*: µm along the axes of cycle 1's camera. It differs from the frame of the registered
image by a shift alone, which is any cycle-1 tile's place in the results less its `corner_xy_um` here.

`cells.csv` has a row for each nucleus whose centre cycle 1 scanned:

- `cell_id`, `cell_type`, `subtype`, `x_um`, `y_um`, `nucleus_area_um2`
- `state` (homeostatic, intermediate or reactive) for astrocytes and microglia
- `region` (grey or white), `depth` (0 at the surface, 1 where white matter begins) and `layer` (I to VI, by depth)
- for each cycle N, whether the centre was `scanned_cN`, `lost_cN`, `folded_cN` or `blurred_cN`

`lesions.csv` has `lesion_id`, `kind` (plaque, tangle or caa), `subtype`, `x_um`, `y_um` and `area_um2`, likewise.
The area of a vessel with CAA includes its lumen.

`planted.json` has the section's `seed`, `pathology`, `staining`, `microscope`, `defects` and `carry_over`, and a list
of `cycles`, each with:

- `markers`, and `motion` as it was asked for
- `tiles`, in the file's order: the `stage_xy_um` that the file states, and the true `corner_xy_um`. That is the outer
  corner of the first pixel, lens distortion aside, in the cycle's *slide frame*. Cycle 1's is the tissue frame.
- `tissue_from_slide`: a point p goes to `affine` @ (p, 1), plus along each axis `amplitude_um` times the mean over that
  axis's waves of sin(`wave_vectors` . p + `phases`). `SectionPlan.tissue_um` works this out for any raw pixel.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from neuroplex.geometry import Array
from neuroplex.simulate.cells import cells_in
from neuroplex.simulate.defects import DefectKind
from neuroplex.simulate.lesions import all_lesions_in
from neuroplex.simulate.plan import SectionPlan
from neuroplex.simulate.shapes import area_um2
from neuroplex.simulate.tissue import Patch, layer_at, patches_near


def write_truth(folder: Path, plan: SectionPlan) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    true_cells(plan).to_csv(folder / "cells.csv", index=False, float_format="%.3f")
    true_lesions(plan).to_csv(folder / "lesions.csv", index=False, float_format="%.3f")
    planted = json.dumps(_planted(plan), indent=1, ensure_ascii=False, default=np.ndarray.tolist)
    (folder / "planted.json").write_text(planted, encoding="utf-8")


def true_cells(plan: SectionPlan) -> pd.DataFrame:
    rows = [
        (cell.cell_type, cell.subtype, *cell.centre_um, area_um2(cell.nucleus_um), cell.state)
        for patch in _patches(plan)
        for cell in cells_in(patch)
    ]
    cells = _table(plan, rows, "cell_id", ["cell_type", "subtype", "x_um", "y_um", "nucleus_area_um2", "state"])
    points_um = cells[["x_um", "y_um"]].to_numpy(float)
    depth = plan.tissue.depth(points_um)
    cells["region"], cells["depth"] = np.where(depth < 1, "grey", "white"), depth
    cells["layer"] = layer_at(depth)
    for cycle in plan.cycles:
        cells[f"scanned_c{cycle}"] = _scanned(plan, cycle, points_um)
        for kind in get_args(DefectKind):
            covers = [one.cover(*points_um.T) for one in plan.defects if one.kind == kind and one.affects(cycle)]
            cells[f"{kind}_c{cycle}"] = np.max([np.zeros(len(cells)), *covers], axis=0) > 0.5
    return cells


def true_lesions(plan: SectionPlan) -> pd.DataFrame:
    rows = [
        (lesion.kind, lesion.subtype, *lesion.centre_um, area_um2(lesion.outline_um))
        for patch in _patches(plan)
        for lesion in all_lesions_in(patch)
    ]
    return _table(plan, rows, "lesion_id", ["kind", "subtype", "x_um", "y_um", "area_um2"])


def _patches(plan: SectionPlan) -> list[Patch]:
    corners_um = plan.tile_corners_um(1)
    return patches_near(plan.tissue, np.vstack([corners_um, corners_um + plan.microscope.tile_um]))


def _table(plan: SectionPlan, rows: list[tuple[Any, ...]], id_column: str, columns: list[str]) -> pd.DataFrame:
    """The rows that cycle 1 scanned, numbered from 1."""
    table = pd.DataFrame(rows, columns=columns)
    table = table[_scanned(plan, 1, table[["x_um", "y_um"]].to_numpy(float))].reset_index(drop=True)
    table.insert(0, id_column, table.index + 1)
    return table


def _scanned(plan: SectionPlan, cycle: int, points_um: Array) -> Array:
    slide_um = plan.placement(cycle).slide_from_tissue(points_um)
    scanned = np.zeros(len(points_um), bool)
    for corner_um in plan.tile_corners_um(cycle):
        scanned |= ((slide_um >= corner_um) & (slide_um < corner_um + plan.microscope.tile_um)).all(axis=1)
    return scanned


def _planted(plan: SectionPlan) -> dict[str, Any]:
    cycles = [
        {
            "markers": plan.panel[cycle - 1],
            "motion": asdict(plan.motion(cycle)),
            "tissue_from_slide": asdict(plan.placement(cycle)),
            "tiles": [
                {"stage_xy_um": stage_um, "corner_xy_um": corner_um}
                for stage_um, corner_um in zip(
                    plan.microscope.stage_positions_um, plan.tile_corners_um(cycle), strict=True
                )
            ],
        }
        for cycle in plan.cycles
    ]
    return {key: value for key, value in asdict(plan).items() if key not in ("panel", "motions")} | {"cycles": cycles}
