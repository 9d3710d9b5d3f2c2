import json

import pytest

from neuroplex.io.annotations import read_annotations


def square_rows(a, b, form="grey,{},{},Unclassified\n"):
    return "".join(form.format(*xy) for xy in [(a, a), (a, a), (b, a), (b, b), (a, b), (a, a)])


def test_one_selection_named_in_a_comment(read):
    drawing = read("#Selection name: grey\r\n#Area (µm^2): 100\r\nX,Y\r\n" + square_rows(0, 10, "{},{}\r\n"), "a.csv")
    assert (drawing.unit, drawing.frame) == ("um", "xenium")
    assert [(shape.name, shape.geometry.area) for shape in drawing.in_um(0.2125)] == [("grey", 100)]


@pytest.mark.parametrize(("second", "area"), [((20, 30), 200), ((2, 4), 96), ((5, 15), 175)])
def test_outlines_that_share_a_name(read, second, area):
    (shape,) = read("Selection,X,Y,Class\n" + square_rows(0, 10) + square_rows(*second), "a.csv").shapes
    assert (shape.name, shape.geometry.area) == ("grey", area)


@pytest.mark.parametrize("suffix", ["csv", "geojson"])
def test_real_selections_have_their_stated_areas(shared, suffix):
    folder = shared / "data/xenium-explorer-selections"
    comments = (folder / "selections.csv").read_text(encoding="utf-8").splitlines()[:2]
    names, areas_um2 = (line.split(": ")[1].split(", ") for line in comments)
    drawing = read_annotations(folder / f"selections.{suffix}")
    shapes = drawing.in_um(0.2125)
    assert drawing.frame == "xenium"
    assert [(shape.name, shape.own_name) for shape in shapes] == [("samples", name) for name in names]
    assert [shape.geometry.area for shape in shapes] == pytest.approx(list(map(float, areas_um2)), rel=1e-6)


def test_real_geojson_keeps_its_frame_until_qupath_saves_it(shared, read):
    features = json.loads((shared / "data/xenium-explorer-selections/selections.geojson").read_bytes())["features"]
    assert read([dict(reversed(feature.items())) for feature in features]).frame == "xenium"
    assert read([feature | {"id": "eed9a4f6-c4f0-4185-9ccd-fbe220449d00"} for feature in features]).frame is None


def test_a_retyped_row_stays_in_its_outline(read):
    (shape,) = read("Selection,X,Y,Class\né,0,0,Grey\ne\u0301,4,0,grey\né ,0,3,Grey\n", "a.csv").shapes
    assert (shape.name, shape.geometry.area) == ("Grey", 6)
