import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from glia_scenes import draw_glia, photograph, write_field

from neuroplex import api
from neuroplex.cells.glia import profiles
from neuroplex.report.glia import blocks, methods
from neuroplex.simulate.defects import Defect
from neuroplex.simulate.microscope import Microscope
from neuroplex.simulate.plan import SectionPlan
from neuroplex.simulate.section import simulate_section

PIXEL_UM, SHAPE_UM = 0.5, (200, 600)
# One of each lies on the border between two blocks of the label image.
ASTROCYTES_UM, MICROGLIA_UM = [(60, 50), (512, 150)], [(150, 50), (300, 150), (510, 50)]
CD68 = (200, 500, 900)


def write_study(folder, keys="", tables=""):
    astrocytes, their_nuclei = draw_glia(ASTROCYTES_UM, SHAPE_UM, PIXEL_UM)
    microglia, nuclei = draw_glia(MICROGLIA_UM, SHAPE_UM, PIXEL_UM, lines_um=[((400, 100), (410, 150))])
    nuclei = np.where(their_nuclei > 0, their_nuclei + 10, nuclei)
    y_um, x_um = (np.indices(nuclei.shape) + 0.5) * PIXEL_UM
    near = [np.maximum(abs(x_um - x), abs(y_um - y)) for x, y in ASTROCYTES_UM]
    levels = np.select([x_um < 220, x_um < 440], CD68[:2], CD68[2])
    channels = {
        "DAPI": photograph(nuclei > 0),
        "GFAP": photograph(astrocytes, seed=1),
        "Iba1": photograph(microglia, seed=2),
        "CD68": (300 + levels * microglia).astype(np.uint16),
        "VIM": (300 + 400 * (np.minimum(*near) < 11)).astype(np.uint16),  # over soma and stumps alone
    }
    study = write_field(folder, channels, PIXEL_UM, keys=f'nuclei = "nuclei.tif"\n{keys}', tables=tables)
    if not (folder / "nuclei.tif").exists():
        tifffile.imwrite(folder / "nuclei.tif", nuclei.astype(np.uint16))
    return study


def run(study, **options):
    outcome = api.run(study, **({"until": "glia", "workers": 1} | options))
    assert not outcome.failures
    return outcome.results.sections[0]


def write_boxes(path, boxes_um):
    features = []
    for name, *corners_um in boxes_um:
        a, b, c, d = (um / PIXEL_UM for um in corners_um)
        outline = {"type": "Polygon", "coordinates": [[[a, b], [c, b], [c, d], [a, d], [a, b]]]}
        features.append({"type": "Feature", "geometry": outline, "properties": {"classification": {"name": name}}})
    path.write_text(json.dumps(features))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that the image and cells are made once."""
    return tmp_path_factory.mktemp("study")


def test_profiles_have_their_nuclei_labels_and_means(folder):
    section = run(write_study(folder))
    found = section.glia()
    cells = found[found["has_soma"]].sort_values(["cell_type", "x_um"])
    assert cells["cell_id"].tolist() == ["11", "12", "1", "2", "3"]
    np.testing.assert_allclose(cells[["x_um", "y_um"]], ASTROCYTES_UM + MICROGLIA_UM, atol=0.6)
    assert found.loc[~found["has_soma"], "cell_id"].isna().tolist() == [True]
    assert found["plaque_distance_um"].isna().all()
    assert cells["VIM"].tolist() == pytest.approx([400, 400, 0, 0, 0], abs=2)

    labels = {kind: section.glia_labels(kind)[:] for kind in ("astrocyte", "microglia")}
    for row in found.itertuples():
        mask = labels[row.cell_type] == row.label
        assert mask.sum() * PIXEL_UM**2 == pytest.approx(row.area_um2, rel=0.02)
        if row.cell_type == "microglia":
            assert pytest.approx(section.image()[3][mask].mean() - 300, abs=1) == row.CD68


def test_the_report_warns_of_gfap_and_shows_each_kind(folder):
    section = run(write_study(folder))
    assert {"Astrocytes", "Microglia, one by one"} <= {block.title for block in blocks(section)}
    assert "reactive-leaning" in " ".join(methods(section))


@pytest.mark.parametrize("include", [False, True])
def test_layer_1_is_left_out_unless_asked_for(folder, include):
    write_boxes(folder / "layers.geojson", [("Layer I", 0, 0, 600, 90), ("Layer II", 0, 90, 600, 200)])
    tables = f"[glia]\ninclude_layer_1 = {json.dumps(include)}"
    found = run(write_study(folder, 'regions = "layers.geojson"', tables)).glia()
    assert (found["layer"] == np.where(found["y_um"] < 90, "I", "II")).all()
    assert (found["in_analysis"] == (include | (found["layer"] == "II"))).all()


def test_boxes_replace_the_automatic_profiles_of_their_kind(folder):
    write_boxes(folder / "boxes.geojson", [("microglia", 470, 14, 546, 86)])
    section = run(write_study(folder, 'boxes = "boxes.geojson"'))
    found = section.glia()
    assert found["cell_type"].tolist() == ["astrocyte", "astrocyte", "microglia"]
    boxed = found.iloc[2]
    assert (boxed["x_um"], boxed["y_um"], boxed["cell_id"], boxed["branch_points"]) == (508, 50, "3", 4)
    mask = section.glia_labels("microglia")[:] == boxed["label"]
    assert boxed["CD68"] == pytest.approx(section.image()[3][mask].mean() - 300, abs=1)


def test_workers_do_not_change_the_result(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "_TILE_PATCHES", 16)
    one, two = (run(write_study(folder), out=tmp_path / str(count), workers=count) for count in (1, 2))
    assert one.glia()["has_soma"].sum() == 5
    pd.testing.assert_frame_equal(one.glia(), two.glia())
    np.testing.assert_array_equal(one.glia_labels("microglia")[:], two.glia_labels("microglia")[:])


def test_a_failed_stain_gives_an_empty_table_and_a_warning(tmp_path):
    section = run(write_field(tmp_path, {"IBA1": photograph(np.zeros((300, 300)))}, PIXEL_UM), until=None)
    assert section.glia().empty
    assert {"IBA1", "branch_points", "layer"} <= set(section.glia())
    assert any("IBA1 outlines no microglia" in warning for warning in section.qc()["warnings"])


def test_repeats_are_measured_once_and_lost_tissue_is_missing(tmp_path):
    plan = SectionPlan(
        seed=5,
        panel=(("DAPI", "GFAP", "ALDH1L1"), ("DAPI", "GFAP", "VIM")),
        microscope=Microscope(grid=(1, 1), tile_px=900, pixel_size_um=0.5),
        defects=(Defect("lost", 2, (220, 250), (100, 80)),),
    )
    section = run(simulate_section(tmp_path, plan))
    found = section.glia()
    assert section.qc()["glia"]["markers"] == ["DAPI", "GFAP", "ALDH1L1", "VIM"]
    assert section.qc()["glia"]["kinds"]["astrocyte"]["channel"] == "ALDH1L1"
    from_loss_um = np.hypot(found["x_um"] - 220, found["y_um"] - 250)
    assert set(found["VIM"][from_loss_um < 60].isna()) == {True}
    assert found["VIM"][from_loss_um > 130].notna().mean() > 0.7
    assert found["GFAP"].notna().all()
