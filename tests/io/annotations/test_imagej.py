from math import pi

import numpy as np
import pytest
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi, roiread, roiwrite

from neuroplex.io.annotations import read_annotations


def outline(points, kind=ROI_TYPE.POLYGON, name="grey"):
    roi = ImagejRoi.frompoints(points, name=name)
    roi.roitype = kind
    return roi


def composite(path):
    path = np.array(path, dtype="f4")
    return ImagejRoi(roitype=ROI_TYPE.RECT, shape_roi_size=len(path), multi_coordinates=path).tobytes()


def square_path(a, b):
    return [0, a, a, 1, b, a, 1, b, b, 1, a, b, 4]


def test_areas_count_from_corners_and_points_and_lines_from_centres(tmp_path):
    xy = [[2, 3], [6, 3], [6, 9]]
    kinds = (ROI_TYPE.POLYGON, ROI_TYPE.POLYLINE, ROI_TYPE.POINT)
    roiwrite(tmp_path / "RoiSet.zip", [outline(xy, kind, kind.name) for kind in kinds], mode="w")
    shapes = read_annotations(tmp_path / "RoiSet.zip").shapes
    assert [shape.name for shape in shapes] == ["POLYGON", "POLYLINE", "POINT", "POINT", "POINT"]
    assert [s.geometry.bounds for s in shapes[:3]] == [(2, 3, 6, 9), (2.5, 3.5, 6.5, 9.5), (2.5, 3.5, 2.5, 3.5)]


@pytest.mark.parametrize(
    ("kind", "arc", "area"),
    [(ROI_TYPE.RECT, 0, 800), (ROI_TYPE.OVAL, 0, 200 * pi), (ROI_TYPE.RECT, 10, 800 - 25 * (4 - pi))],
)
def test_rectangles_and_ovals(read, kind, arc, area):
    roi = ImagejRoi(roitype=kind, left=10, top=5, right=50, bottom=25, rounded_rect_arc_size=arc)
    (shape,) = read(roi.tobytes(), "L2.ROI").shapes
    assert shape.name == "L2"
    assert shape.geometry.bounds == pytest.approx((10, 5, 50, 25))
    assert shape.geometry.area == pytest.approx(area, rel=5e-4)


def test_composite_with_two_parts_a_hole_and_an_island(read):
    path = square_path(20, 80) + square_path(200, 210) + square_path(0, 100) + square_path(40, 60)
    assert read(composite(path), "a.roi").shapes[0].geometry.area == 100**2 - 60**2 + 20**2 + 10**2


@pytest.mark.parametrize(("curve", "area"), [([2, 30, 60, 60, 0], 1200), ([3, 0, 50, 60, 50, 60, 0], 1800)])
def test_composite_with_curves(read, curve, area):
    assert read(composite([0, 0, 0, *curve, 4]), "a.roi").shapes[0].geometry.area == pytest.approx(area, rel=0.01)


def test_a_fitted_spline_bulges_between_its_nodes(read):
    angles = np.arange(6) * pi / 3
    roi = outline(200 + 100 * np.column_stack([np.cos(angles), np.sin(angles)]))
    roi.options |= ROI_OPTIONS.SPLINE_FIT
    assert read(roi.tobytes(), "a.roi").shapes[0].geometry.area == pytest.approx(pi * 100**2, rel=0.01)


@pytest.mark.parametrize("left", [-20, 40_000, 70_000.5, 140_000.5])
def test_coordinates_beyond_16_bits(read, left):
    roi = outline(np.array([[left, 0], [left + 9, 0], [left, 9]]))
    assert read(roi.tobytes(), "a.roi").shapes[0].geometry.bounds == (left, 0, left + 9, 9)


def test_an_oval_beyond_16_bits(read):
    roi = ImagejRoi(roitype=ROI_TYPE.OVAL, version=228, xd=70_000.5, yd=1, widthd=8, heightd=4)
    roi.options = ROI_OPTIONS.SUB_PIXEL_RESOLUTION
    assert read(roi.tobytes(), "a.roi").shapes[0].geometry.bounds == pytest.approx((70_000.5, 1, 70_008.5, 5))


def test_counters_are_classes(read):
    roi = outline([[1, 1], [5, 5]], ROI_TYPE.POINT, "cells")
    roi.counters, roi.counter_positions = np.array([0, 2], "u1"), np.zeros(2, "u4")
    assert [shape.name for shape in read(roi.tobytes(), "a.roi").shapes] == ["cells: 0", "cells: 2"]


def test_a_caption_is_no_region(read):
    roi = ImagejRoi(roitype=ROI_TYPE.RECT, subtype=ROI_SUBTYPE.TEXT, version=228, right=9, bottom=9, text="look")
    assert read(roi.tobytes(), "a.roi").shapes == ()


def test_real_roi_set(shared):
    path = shared / "data/imagej-roi/RoiSet.zip"
    shapes = read_annotations(path).shapes
    assert len(shapes) == 25
    assert [(s.name, s.geometry.bounds) for s in shapes] == [
        (roi.name, (roi.left, roi.top, roi.right, roi.bottom)) for roi in roiread(path)
    ]
