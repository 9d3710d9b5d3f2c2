"""The pathology stage, from a scan to its files and its part of the report."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from lesion_scenes import SIDE_UM, Look, rough_scene

from neuroplex import api
from neuroplex.errors import InputError
from neuroplex.io.annotations import read_annotations
from neuroplex.pipeline.pathology.distances import distance_columns
from neuroplex.report.pathology import blocks, methods

PIXEL_UM = 0.55  # so that the image spans four blocks
MARKERS = ("DAPI", "Abeta", "AT8", "CD31", "Iba1", "GFAP")


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A folder that is shared, so that the image and cells are made once, and the truth."""
    folder, (images, truth) = tmp_path_factory.mktemp("study"), rough_scene(103, Look(PIXEL_UM))
    metadata = {"axes": "CYX", "PhysicalSizeX": PIXEL_UM, "PhysicalSizeY": PIXEL_UM}
    tifffile.imwrite(folder / "scan.ome.tif", np.stack(list(images.values())), metadata=metadata)
    nuclei = np.zeros(images["nuclear"].shape, np.uint16)
    nuclei[25::50, 25::50] = np.arange(1, 22 * 22 + 1).reshape(22, 22)
    tifffile.imwrite(folder / "nuclei.tif", nuclei)
    return folder, truth


def write_study(folder, keys="", *, markers=MARKERS, tables=""):
    (folder / "study.toml").write_text(
        f"{tables}\n[[cycles]]\nmarkers = {json.dumps(markers)}\n"
        f'[[sections]]\nid = "s"\nimages = ["scan.ome.tif"]\nnuclei = "nuclei.tif"\n{keys}'
    )
    return folder / "study.toml"


def run(folder, keys="", **options):
    outcome = api.run(write_study(folder, keys, **options), until="pathology", workers=2)
    assert not outcome.failures
    return outcome.results.section("s")


def write_marks(path, marks):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.transform(shape, lambda um: um / PIXEL_UM).__geo_interface__,
            "properties": {"classification": {"name": name}},
        }
        for name, shape in marks
    ]
    path.write_text(json.dumps(features))


def planted(truth, kind):
    return [outline for each, _, outline in truth if each == kind]


def test_table_labels_and_outlines_agree(scene):
    section = run(scene[0])
    lesions, labels = section.lesions(), section.lesion_labels()[:]
    assert set(lesions["kind"]) == {"plaque", "tangle", "caa"}
    painted_um2 = np.bincount(labels.ravel())[lesions["lesion_id"]] * PIXEL_UM**2
    assert np.median(painted_um2 / lesions["area_um2"]) == pytest.approx(1, abs=0.03)
    drawn = read_annotations(section.folder / "lesions.geojson").in_um(PIXEL_UM)
    assert [shape.geometry.area for shape in drawn] == pytest.approx(lesions["area_um2"].tolist(), rel=0.01)
    means = lesions.groupby("kind")[["Abeta", "AT8"]].median()
    assert means.loc["tangle", "AT8"] > 2 * means.loc["plaque", "AT8"]
    assert means.loc["plaque", "Abeta"] > 2 * means.loc["tangle", "Abeta"]


@pytest.mark.parametrize("kind", ["plaque", "tangle", "caa"])
def test_cells_get_their_true_distances_and_flags(scene, kind):
    cells = run(scene[0]).cells()
    points_um = cells[["x_um", "y_um"]].to_numpy()
    true_um = shapely.distance(shapely.points(points_um), shapely.union_all(planted(scene[1], kind)))
    assert np.median(np.abs(cells[f"{kind}_distance_um"] - true_um)) < 1.0
    to_edge_um = np.minimum(points_um, SIDE_UM - points_um).min(axis=1)
    assert np.mean(cells[f"{kind}_unseen_nearer"] == (to_edge_um < true_um)) > 0.92


def test_burden_by_section_and_region(scene):
    folder, truth = scene
    left = shapely.box(0, 0, SIDE_UM / 2, SIDE_UM)
    write_marks(folder / "regions.geojson", [("Layer III", left)])
    section = run(folder, 'regions = "regions.geojson"')
    burden = pd.read_parquet(section.folder / "burden.parquet").query("kind == 'plaque'").groupby("scope").first()
    plaques = shapely.union_all(planted(truth, "plaque"))
    assert burden.loc["section", "area_fraction"] == pytest.approx(plaques.area / SIDE_UM**2, rel=0.12)
    for scope in ("region", "layer"):
        assert burden.loc[scope, "tissue_mm2"] == pytest.approx(left.area / 1e6, rel=0.04)
        assert burden.loc[scope, "count"] == len(shapely.get_parts(plaques & left))


def test_corrections_reach_every_result(scene):
    folder, truth = scene
    before = run(folder).lesions()["kind"].value_counts()
    marks = [("not a tangle", shapely.box(0, 0, 900, 900)), ("CAA: meningeal", planted(truth, "plaque")[0].centroid)]
    write_marks(folder / "fixes.geojson", [*marks, ("drop", shapely.Point(1, 1))])
    section = run(folder, 'corrections = "fixes.geojson"')
    assert section.lesions()["kind"].value_counts().to_dict() == {"plaque": before.plaque - 1, "caa": before.caa + 1}
    assert section.cells()["tangle_distance_um"].isna().all()
    assert any("1 of the 3 marks" in warning for warning in section.qc()["warnings"])


def test_a_correction_of_unknown_class_is_refused(scene):
    write_marks(scene[0] / "odd.geojson", [("Lewy body", shapely.Point(9, 9))])
    with pytest.raises(InputError, match=r"odd\.geojson has a mark of class 'Lewy body'"):
        api.check(write_study(scene[0], 'corrections = "odd.geojson"'))


def test_boxed_plaques_replace_the_automatic_ones_and_are_measured_from_their_centres(scene):
    folder, truth = scene
    box = max((outline for _, form, outline in truth if form == "holed"), key=shapely.area).buffer(4).envelope
    write_marks(folder / "boxes.geojson", [("diffuse plaque", box)])
    section = run(folder, 'boxes = "boxes.geojson"')
    (plaque,) = section.lesions().query("kind == 'plaque'").itertuples()
    assert (plaque.source, plaque.x_um) == ("boxed", pytest.approx(box.centroid.x))
    distances_um = distance_columns(section, np.array([[300.0, 300.0]]))["plaque_distance_um"].to_pylist()
    expected_um = box.centroid.distance(shapely.Point(300, 300)) - np.sqrt(plaque.area_um2 / np.pi)
    assert distances_um == pytest.approx([expected_um], abs=0.02)


def test_the_report_shows_each_kind_and_stays_small(scene):
    section = run(scene[0])
    shown = {block.title: block for block in blocks(section)}
    assert {"Lesions and vessels", "Plaques", "Tangles", "CAA", "Vessels", "Burden"} <= shown.keys()
    del shown["Regions and layers"]
    pictures = [picture for block in shown.values() for picture in getattr(block, "pictures", ())]
    assert sum(len(picture.url) for picture in pictures) < 400_000
    assert any("Abeta" in sentence for sentence in methods(section))


def test_what_was_not_stained_is_missing_and_not_none_found(scene):
    section = run(scene[0], markers=("DAPI", "X1", "X2", "CD31", "Iba1", "GFAP"))
    assert not (section.folder / "lesions.parquet").exists()
    assert set(pd.read_parquet(section.folder / "burden.parquet")["kind"]) == {"vessel"}
    assert section.cells()["plaque_distance_um"].isna().all()
    assert "Vessels" in [block.title for block in blocks(section)]

    section = run(scene[0], markers=("DAPI", "X1", "X2", "X3", "Iba1", "GFAP"))
    assert "pathology" in section.qc()["skipped"]
    assert all(column.null_count == 1 for column in distance_columns(section, np.ones((1, 2))).values())
