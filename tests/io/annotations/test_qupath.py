import gzip
import json
import zipfile
from collections import Counter

import numpy as np
import pytest
import shapely

from neuroplex.geometry import um_from_px
from neuroplex.io.annotations import names_at, read_annotations, write_qupath_points


def square(start, end):
    return [[start, start], [end, start], [end, end], [start, end], [start, start]]


def polygon(*rings):
    return {"type": "Polygon", "coordinates": list(rings)}


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


SQUARE = polygon(square(0, 10))


@pytest.mark.parametrize(
    "document",
    [
        {"type": "FeatureCollection", "features": [feature(SQUARE)]},
        [feature(SQUARE)],
        feature(SQUARE),
        SQUARE,
        [SQUARE],
    ],
)
def test_every_top_level_form(read, document):
    drawing = read(document)
    assert (drawing.unit, drawing.frame) == ("px", None)
    assert [shape.geometry.bounds for shape in drawing.shapes] == [(0, 0, 10, 10)]


def test_packed_files_in_any_letter_case(read, tmp_path):
    text = json.dumps(feature(SQUARE, name="a"))
    with zipfile.ZipFile(tmp_path / "A.ZIP", "w") as archive:
        archive.writestr("A.GeoJSON", text)
        archive.writestr("__MACOSX/._A.GeoJSON", b"\0\5\26\7")
    plain = read(text, "no_suffix").shapes
    assert read(gzip.compress(text.encode()), "A.GEOJSON.GZ").shapes == plain
    assert read_annotations(tmp_path / "A.ZIP").shapes == plain


@pytest.mark.parametrize(
    ("classification", "name"),
    [
        ({"name": "Grey", "color": [1, 2, 3]}, "Grey"),
        ({"name": "Grey", "colorRGB": -3670016}, "Grey"),
        ({"names": ["Grey", "L2"], "color": [1, 2, 3]}, "Grey: L2"),
        ("Grey", "Grey"),
        (" Cortex\xa0ce\u0301re\u0301bral", "Cortex cérébral"),
        (None, "mine"),
        ({"name": "Unclassified"}, "mine"),
    ],
)
def test_class_or_else_name(read, classification, name):
    (shape,) = read(feature(SQUARE, name="mine", classification=classification)).shapes
    assert (shape.name, shape.own_name) == (name, "mine")


@pytest.mark.parametrize(
    "properties",
    [
        {"objectType": "cell", "measurements": {"Area": "NaN"}},
        {"object_type": "cell", "measurements": [{"name": "Area", "value": "NaN"}]},
    ],
)
def test_a_cell_keeps_its_nucleus_and_is_no_region(read, properties):
    cell = feature(polygon(square(2, 8)), name="neuron", **properties) | {"nucleusGeometry": polygon(square(4, 6))}
    shapes = read(feature(SQUARE, name="grey", childObjects=[cell])).in_um(0.5)
    assert [(shape.geometry.area, shape.detected) for shape in shapes] == [(25, False), (9, True)]
    assert shapes[1].nucleus.bounds == (2, 2, 3, 3)
    assert list(names_at(shapes, np.array([[2.5, 2.5]]))) == ["grey"]


def test_clicks_come_one_by_one(read):
    clicks = feature({"type": "MultiPoint", "coordinates": [[1, 2], [3, 4]]}, classification="neuron")
    shapes = read([clicks, feature({"type": "Point", "coordinates": [5, 6, 0]})]).shapes
    assert [(s.geometry.x, s.geometry.y, s.name) for s in shapes] == [(1, 2, "neuron"), (3, 4, "neuron"), (5, 6, "")]


def test_two_parts_a_hole_and_an_island(read):
    parts = [[square(0, 100), square(20, 80)], [square(40, 60)], [square(200, 210)]]
    shapes = read(feature({"type": "MultiPolygon", "coordinates": parts}, name="grey")).in_um(1.0)
    assert shapes[0].geometry.area == 100**2 - 60**2 + 20**2 + 10**2
    cells = np.repeat([[10], [30], [50], [150], [205]], 2, axis=1)
    assert list(names_at(shapes, cells)) == ["grey", None, "grey", None, "grey"]


def test_repairs_lose_no_area(read):
    bow_tie_left_open = polygon([[0, 0], [10, 10], [10, 0], [0, 10]])
    overlapping = {"type": "MultiPolygon", "coordinates": [[square(0, 10)], [square(5, 15)]]}
    drawing = read([bow_tie_left_open, overlapping, polygon([[0, 0], [5, 5], [9, 9]]), feature(None)])
    assert [shape.geometry.area for shape in drawing.shapes] == [50, 175]
    assert drawing.skipped == 2


@pytest.mark.parametrize("seed", range(30))
def test_a_scribble_holds_all_that_it_winds_round(read, seed):
    rng = np.random.default_rng(seed)
    ring, probes = rng.uniform(0, 100, (12, 2)), rng.uniform(0, 100, (500, 2))
    rays = (ring @ [1, 1j])[:, None] - probes @ [1, 1j]
    winding = np.angle(np.roll(rays, -1, axis=0) / rays).sum(axis=0) / (2 * np.pi)
    (shape,) = read(polygon(ring.tolist())).shapes
    assert shape.geometry.is_valid
    np.testing.assert_array_equal(shapely.contains_xy(shape.geometry, probes), winding.round() != 0)


def test_written_points_come_back_on_their_pixels(tmp_path):
    points_px = np.random.default_rng(0).uniform(0, 1e5, (40, 2))
    names = ["neuron", "Aβ: core", "", "microglia"] * 10
    write_qupath_points(tmp_path / "next.geojson", points_px, names)
    drawing = read_annotations(tmp_path / "next.geojson")
    assert drawing.frame is None
    assert [shape.name for shape in drawing.shapes] == names
    found_um = shapely.get_coordinates([shape.geometry for shape in drawing.in_um(0.5)])
    np.testing.assert_allclose(found_um, um_from_px(points_px, 0.5), rtol=0, atol=0.0026)  # rounded to 0.01 px


def test_written_classes_have_the_colour_that_qupath_demands(tmp_path):
    write_qupath_points(tmp_path / "next.geojson", np.zeros((2, 2)), ["neuron", "A: B"])
    features = json.loads((tmp_path / "next.geojson").read_text())["features"]
    simple, derived = (entry["properties"]["classification"] for entry in features)
    assert (simple["name"], derived["names"]) == ("neuron", ["A", "B"])
    assert len(simple["color"]) == len(derived["color"]) == 3


@pytest.mark.parametrize(
    "text",
    [
        "x\ty\tclass\tname\tcolor\t\n1.5\t2\tA: B\t\t-65536\n3\t4.25\t\tmine\t-65536\n",
        "x\ty\tz\tclass\tname\t\r1.5\t2\t0\tA: B\r3\t4.25\t0\t\tmine",
        "\ufeffMy points;;\r\n\r\n Name ;X;Y;Class\r\n;1,5;2;A: B\r\n;;;\r\nmine;3;4,25;\r\n",
        'x, y, class, name\n1.5, 2, "A: B"\nx, y, class, name\n3, 4.25, , mine\n',
    ],
)
def test_point_tables_as_people_save_them(read, text):
    drawing = read(text, "points.TSV")
    assert (drawing.unit, drawing.frame) == ("px", None)
    assert [(s.geometry.x, s.geometry.y, s.name) for s in drawing.shapes] == [(1.5, 2, "A: B"), (3, 4.25, "mine")]


def test_real_exports(shared):
    regions = read_annotations(shared / "data/qupath/TD_01_verysmall_mIF.geojson")
    assert Counter(s.name for s in regions.shapes) == {
        "class_1": 3,
        "class_2": 3,
        "calib1": 1,
        "calib2": 1,
        "calib3": 1,
    }
    cells = read_annotations(shared / "data/qupath/Single_cells.geojson")
    kinds = Counter((s.detected, s.geometry.area > 0) for s in cells.shapes)
    assert kinds == {(True, True): 121, (False, True): 7, (False, False): 3}
    assert cells.shapes[0].geometry.bounds == (296, 0, 982, 416)
    assert regions.frame is cells.frame is None
