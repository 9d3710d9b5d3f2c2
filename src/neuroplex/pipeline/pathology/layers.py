"""A section's regions and layers: as drawn, or else as estimated."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from neuroplex.geometry import Array
from neuroplex.io.annotations import Annotation, names_at
from neuroplex.pathology.layers_depth import layer_named, layers_at
from neuroplex.pathology.layers_grid import Grid
from neuroplex.pipeline.drawn.annotations import region_shapes
from neuroplex.pipeline.pathology.layers_estimate import WHITE, Estimate, estimate_layers, neurons_were_typed
from neuroplex.pipeline.stage import Inputs, SectionJob
from neuroplex.results import SectionResults, read_json, write_json
from neuroplex.rna.selection import white_regions
from neuroplex.study import Section, Study

_VERSION = 1


@dataclass(frozen=True)
class Layers:
    drawn: list[Annotation]  # in µm
    estimate: Estimate
    qc: dict[str, Any]  # for qc.json, under the one key `layers`

    def names(self, points_um: Array) -> pd.DataFrame:
        """`region`, `layer`, `depth` and which of them are estimates, for (n, 2) points; missing where unknown."""
        points_um = np.asarray(points_um, float).reshape(-1, 2)
        region, depth = self.estimate.at(points_um)
        layer = np.full(len(points_um), None, object)
        if self.drawn:
            # What the user left outside every region stays outside: an estimate must not add to their choice.
            region = names_at(self.drawn, points_um)
            depth[pd.Series(region).isin(white_regions(shape.name for shape in self.drawn))] = np.nan
            layer = names_at([shape._replace(name=layer_named(shape.name) or "") for shape in self.drawn], points_um)
        is_estimate = pd.isna(layer)
        layer[is_estimate] = layers_at(depth[is_estimate])
        return pd.DataFrame(
            {
                "region": pd.Series(region, dtype=object),
                "layer": pd.Series(layer, dtype=object),
                "depth": depth,
                "region_estimated": pd.arrays.BooleanArray(np.full(len(region), not self.drawn), pd.isna(region)),
                "layer_estimated": pd.arrays.BooleanArray(is_estimate, pd.isna(layer)),
            }
        )

    def columns(self, points_um: Array) -> dict[str, pa.Array]:
        """`names`, as columns of a result table."""
        return {
            name: pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)
            for name, values in self.names(points_um).items()
        }


def can_find_layers(job: SectionJob) -> bool:
    return bool(job.section.regions) or neurons_were_typed(job.results)


def layer_inputs(job: SectionJob) -> Inputs:
    settings = {"layers": _VERSION, "regions": [file.model_dump() for file in job.section.regions]}
    files = [job.study.path(file.path) for file in job.section.regions]
    return Inputs(files, settings, after=("image", "xenium", "cells", "types"))


def find_layers(study: Study, section: Section, results: SectionResults) -> Layers:
    """From the stages as far as `types`. Nothing is written."""
    drawn = region_shapes(study, section, results)
    estimate, why_not = estimate_layers(results, drawn)
    drawn_layers = any(layer_named(shape.name) for shape in drawn)
    summary = {
        "regions": "drawn" if drawn else "estimated" if (estimate.matter == WHITE).any() else None,
        "layers": "drawn" if drawn_layers else None if why_not else "estimated",
        "why_no_depth": why_not,
    }
    return Layers(drawn, estimate, {"layers": summary})


def make_layers(job: SectionJob, draft: SectionResults) -> Layers:
    """Find them, and save them in the pathology stage's folder for later stages and the report."""
    layers = find_layers(job.study, job.section, job.results)
    estimate, grid = layers.estimate, layers.estimate.grid
    names = layers.names(grid.centres_um())
    # One map for the report: the layer where there is one, else the region.
    parts = names["layer"].map("layer {}".format, na_action="ignore").where(names["layer"].notna(), names["region"])
    codes, found = pd.factorize(parts.where(estimate.tissue.ravel()), sort=True)
    areas_mm2 = np.bincount(codes[codes >= 0], minlength=len(found)) * grid.square_mm2
    summary = layers.qc["layers"] | {"area_mm2": dict(zip(found, areas_mm2.tolist(), strict=True))}
    drawn = [{"name": shape.name, "wkb": shapely.to_wkb(shape.geometry, hex=True)} for shape in layers.drawn]
    write_json(draft.layers_path, {"summary": summary, "step_um": grid.step_um, "drawn": drawn})
    maps = {"tissue": estimate.tissue, "matter": estimate.matter, "depth": estimate.depth}
    np.savez_compressed(draft.layer_maps_path, allow_pickle=False, parts=codes.reshape(grid.shape), **maps)
    return replace(layers, qc={"layers": summary})


def load_layers(results: SectionResults) -> Layers | None:
    """None where the pathology stage has not made them."""
    if not results.layers_path.exists():
        return None
    stored = read_json(results.layers_path)
    with np.load(results.layer_maps_path) as maps:
        grid = Grid(maps["depth"].shape, stored["step_um"])
        estimate = Estimate(grid, maps["tissue"], maps["matter"], maps["depth"])
    drawn = [Annotation(shapely.from_wkb(shape["wkb"]), shape["name"]) for shape in stored["drawn"]]
    return Layers(drawn, estimate, {"layers": stored["summary"]})
