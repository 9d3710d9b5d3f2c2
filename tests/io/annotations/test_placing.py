import numpy as np
import pytest
import shapely

from neuroplex.errors import InputError
from neuroplex.io.annotations import Annotation, names_at, smallest_holding

IMAGE_UM = (0, 0, 1000, 1000)
REGION_UM = np.array([[100, 100], [700, 150], [400, 800], [100, 100]])


def qupath(ring_px):
    return {"geometry": {"type": "Polygon", "coordinates": [ring_px.tolist()]}, "properties": {"name": "grey"}}


def test_one_region_in_two_frames_selects_the_same_cells(read):
    def mirrored(points_um):
        return points_um * [-1, 1] + [1500, 0]

    cells_um = np.random.default_rng(0).uniform(0, 1000, (2000, 2))
    selection = "Selection,X,Y\n" + "".join(f"grey,{x},{y}\n" for x, y in mirrored(REGION_UM))
    by_qupath = names_at(read(qupath(REGION_UM / 0.325)).in_um(0.325, bounds_um=IMAGE_UM), cells_um)
    by_explorer = names_at(read(selection, "a.csv").in_um(0.2125, mirrored, bounds_um=IMAGE_UM), cells_um)
    np.testing.assert_array_equal(by_qupath, by_explorer)
    assert np.mean(by_qupath == "grey") == pytest.approx(0.2025, abs=0.03)


def test_a_drawing_wholly_outside_the_image_is_an_error(read):
    assert read(qupath(REGION_UM + 700)).in_um(1.0, bounds_um=IMAGE_UM)
    with pytest.raises(InputError, match=r"far\.json.*x 2100 to 2700.*wholly outside"):
        read(qupath(REGION_UM + 2000), "far.json").in_um(1.0, bounds_um=IMAGE_UM)


def test_edges_follow_a_map_that_bends(read):
    def bent(points_um):
        return points_um + np.sin(points_um[:, :1] * np.pi / 1000) * [0, 30]

    (shape,) = read(qupath(np.array([[0, 0], [1000, 0], [1000, 10], [0, 10]]))).in_um(1.0, bent)
    assert shape.geometry.bounds == pytest.approx((0, 0, 1000, 40), abs=0.01)


def test_a_map_that_does_not_reach_the_drawing_is_an_error(read):
    with pytest.raises(InputError, match="beyond the aligned area"):
        read({"type": "Point", "coordinates": [1, 2]}).in_um(1.0, lambda points_um: points_um * np.nan)


@pytest.mark.parametrize("seed", range(5))
def test_the_smallest_polygon_wins(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 40, (25, 2))
    boxes = shapely.box(*corners.T, *(corners + rng.integers(1, 20, (25, 2))).T)
    points = rng.integers(0, 60, (2000, 2)).astype(float)  # whole numbers, so that many lie on an edge
    points[0] = np.nan
    held = shapely.intersects_xy(boxes[:, None], *points.T)
    expected = np.where(held.any(axis=0), np.where(held, shapely.area(boxes)[:, None], np.inf).argmin(axis=0), -1)
    shapes = [*map(Annotation, boxes), Annotation(shapely.Point(points[1]))]
    np.testing.assert_array_equal(smallest_holding(shapes, points), expected)


def test_nothing_drawn_and_no_points(read):
    assert list(names_at(read([]).in_um(1.0, bounds_um=IMAGE_UM), np.ones((1, 2)))) == [None]
    assert len(names_at(read(qupath(REGION_UM)).shapes, np.empty((0, 2)))) == 0


def test_one_outline_outside_the_image_is_an_error_where_each_must_be_inside(read):
    drawing = read([qupath(REGION_UM), qupath(REGION_UM + 2000)], "two.json")
    assert len(drawing.in_um(1.0, bounds_um=IMAGE_UM)) == 2
    with pytest.raises(InputError, match=r"two\.json: the outline 'grey' \(x 2100 to 2700.*wholly outside"):
        drawing.in_um(1.0, bounds_um=IMAGE_UM, each_in_bounds=True)
