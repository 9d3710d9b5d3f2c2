"""What a person would draw on a simulated bundle's image: regions, and the outlines of some cell bodies."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from neuroplex.simulate.bundle_files import PIXEL_UM
from neuroplex.simulate.cells import Cell
from neuroplex.simulate.morphology import cell_shapes
from neuroplex.simulate.motion import Placement
from neuroplex.simulate.tissue import Tissue

Drawn = list[tuple[str, shapely.Geometry]]  # names, and shapes in the tissue frame

_OVERHANG_UM = 50.0
_OUTLINES_PER_TYPE = 20
_DRAWN_TYPES = ("neuron", "astrocyte", "microglia", "oligodendrocyte")


def regions(tissue: Tissue) -> Drawn:
    x_um = np.arange(-_OVERHANG_UM, tissue.width_um + _OVERHANG_UM, 10.0)
    pia_um = -tissue.below_pia_um(x_um, np.zeros(1))
    border_um = pia_um + tissue.cortex_um
    bands = {
        "Grey matter": (pia_um, border_um),
        "White matter": (border_um, np.maximum(border_um, tissue.height_um) + _OVERHANG_UM),
    }
    return [
        (name, shapely.Polygon(np.r_[np.c_[x_um, top], np.c_[x_um, foot][::-1]])) for name, (top, foot) in bands.items()
    ]


def cell_bodies(tissue: Tissue, cells: Sequence[Cell]) -> Drawn:
    """Of cells in grey matter, chosen by chance."""
    grey = sorted((cell for cell in cells if tissue.depth(cell.centre_um) < 1), key=lambda cell: cell.seed)
    drawn = []
    for cell_type in _DRAWN_TYPES:
        for cell in [cell for cell in grey if cell.cell_type == cell_type][:_OUTLINES_PER_TYPE]:
            parts = (
                shape.paths_um[0] for shape in cell_shapes(cell) if (shape.stain, shape.part) == ("shadow", "body")
            )
            drawn.append(
                (cell_type, shapely.union_all([shapely.Polygon(each).buffer(0.5, quad_segs=2) for each in parts]))
            )
    return drawn


def write_drawing(path: Path, drawn: Drawn, placement: Placement) -> None:
    """QuPath's GeoJSON, in the bundle's pixels."""
    features = [
        {
            "type": "Feature",
            "geometry": shapely.transform(
                shape, lambda um: (placement.slide_from_tissue(um) / PIXEL_UM).round(2)
            ).__geo_interface__,
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for name, shape in drawn
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), encoding="utf-8")
