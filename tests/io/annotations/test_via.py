import csv
import io
import json
from math import pi

import pytest

from neuroplex.errors import InputError
from neuroplex.io.annotations import read_annotations

HEADER = "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes\n"
BOX = {"name": "rect", "x": 1, "y": 2, "width": 10, "height": 20}
ATTRIBUTES_3 = {
    "1": {"aname": "Type", "type": 3, "options": {"0": "plaque", "1": "tangle"}},
    "2": {"aname": "seen", "type": 2, "options": {"0": "core", "1": "halo"}},
}


def quoted(*values):
    text = io.StringIO()
    csv.writer(text).writerow(map(json.dumps, values))
    return text.getvalue()


def via2(form, shape, attributes):
    """One shape on one image, beside an image that has none."""
    if "csv" in form:
        rows = f'blank.png,5,"{{}}",0,0,"{{}}","{{}}"\ns1, left.png,9,"{{}}",1,0,{quoted(shape, attributes)}'
        return "#" * (form == "csv 1") + HEADER + rows
    region = {"shape_attributes": shape, "region_attributes": attributes}
    images = {
        "blank.png5": {"filename": "blank.png", "regions": []},
        "s1, left.png9": {"filename": "s1, left.png", "regions": {"0": region} if form == "json 1" else [region]},
    }
    return {"_via_settings": {}, "_via_img_metadata": images} if form == "project" else images


def via3(form, xy, values):
    if form == "csv":
        return (
            "# Exported using VGG Image Annotator\n"
            '# - metadata of {""1"":""3""} indicates attribute with id "1"\n'
            f"# ATTRIBUTE = {json.dumps(ATTRIBUTES_3, separators=(',', ':'))}\n"
            "# CSV_HEADER = metadata_id,file_list,flags,temporal_coordinates,spatial_coordinates,metadata\n"
            + quoted("note", ["a.png"], 0, [], [], {})
            + quoted("m", ["a.png"], 0, [], xy, values)
        )
    return {
        "attribute": ATTRIBUTES_3,
        "file": {"7": {"fname": "a.png"}},
        "view": {"1": {"fid_list": [7]}},
        "metadata": {"note": {"vid": "1", "xy": [], "av": {}}, "m": {"vid": "1", "xy": xy, "av": values}},
    }


@pytest.mark.parametrize("form", ["csv 1", "csv 2", "json 1", "json 2", "project"])
@pytest.mark.parametrize(
    ("shape", "bounds", "area"),
    [
        (BOX, (1, 2, 11, 22), 200),
        ({"name": "point", "cx": 3, "cy": 4}, (3, 4, 3, 4), 0),
        ({"name": "circle", "cx": 3, "cy": 4, "r": 2}, (1, 2, 5, 6), 4 * pi),
        ({"name": "ellipse", "cx": 9, "cy": 9, "rx": 4, "ry": 1}, (5, 8, 13, 10), 4 * pi),
        ({"name": "ellipse", "cx": 9, "cy": 9, "rx": 4, "ry": 1, "theta": pi / 2}, (8, 5, 10, 13), 4 * pi),
        ({"name": "polygon", "all_points_x": [0, 4, 0], "all_points_y": [0, 0, 3]}, (0, 0, 4, 3), 6),
        ({"name": "polyline", "all_points_x": [0, 4, 0], "all_points_y": [0, 0, 3]}, (0, 0, 4, 3), 0),
    ],
)
def test_versions_1_and_2(read, form, shape, bounds, area):
    (found,) = read(via2(form, shape, {"lesion": "plaque"}), "via").shapes
    assert (found.name, found.image) == ("plaque", "s1, left.png")
    assert found.geometry.bounds == pytest.approx(bounds)
    assert found.geometry.area == pytest.approx(area, rel=5e-4)


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    ("xy", "bounds", "area"),
    [
        ([1, 3, 4], (3, 4, 3, 4), 0),
        ([2, 1, 2, 10, 20], (1, 2, 11, 22), 200),
        ([3, 3, 4, 2], (1, 2, 5, 6), 4 * pi),
        ([4, 9, 9, 4, 1], (5, 8, 13, 10), 4 * pi),
        ([5, 0, 0, 4, 3], (0, 0, 4, 3), 0),
        ([6, 0, 0, 4, 0, 0, 3], (0, 0, 4, 3), 0),
        ([7, 0, 0, 4, 0, 0, 3], (0, 0, 4, 3), 6),
        ([8, 1, 5, 4, 2, 11, 9, 6, 22], (1, 2, 11, 22), 200),
        ([9, 1, 4, 3, 6, 5, 4], (1, 2, 5, 6), 4 * pi),
    ],
)
def test_version_3(read, form, xy, bounds, area):
    (found,) = read(via3(form, xy, {"1": "1", "2": "0"}), "via").shapes
    assert (found.name, found.image) == ("tangle", "a.png")
    assert found.geometry.bounds == pytest.approx(bounds)
    assert found.geometry.area == pytest.approx(area, rel=5e-4)


def test_names_from_the_annotators_own_attributes(read):
    def name(document):
        return read(document).shapes[0].name

    assert name(via2("project", BOX, {"note": "faint", "Cell type": "astrocyte"})) == "astrocyte"
    assert name(via2("project", BOX, {"a": "plaque", "b": {"halo": True, "core": True, "x": False}})) == (
        "plaque: core: halo"
    )
    assert name(via3("json", [1, 3, 4], {"2": "0,1"})) == "core: halo"


def test_a_polygon_longer_than_a_default_csv_cell(read):
    long = {"name": "polygon", "all_points_x": [*range(30_000), 0], "all_points_y": [0] * 30_000 + [2]}
    assert read(via2("csv 2", long, {}), "via.csv").shapes[0].geometry.area == 29_999


def test_shapes_of_several_images_are_never_mixed(read):
    rows = "".join(f'{image},9,"{{}}",1,0,{quoted(BOX, {"a": image})}' for image in ("crops/A.png", "b.png"))
    drawing = read(HEADER + rows, "via.csv")
    assert [shape.name for shape in drawing.in_um(1.0, image="a.png")] == ["crops/A.png"]
    with pytest.raises(InputError, match=r"via\.csv.*2 images"):
        drawing.in_um(1.0)


@pytest.mark.parametrize(
    ("stem", "count", "images", "name"), [("via1", 12, 3, 'ellipse "red"'), ("via2", 18, 6, "Date")]
)
def test_real_csv_and_json_agree(shared, stem, count, images, name):
    table, document = (read_annotations(shared / f"data/via/{stem}.{suffix}") for suffix in ("csv", "json"))
    assert table.shapes == document.shapes
    assert (len(table.shapes), len(table.images), table.shapes[0].name) == (count, images, name)
