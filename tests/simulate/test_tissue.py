"""The tissue: its shapes, its cells, and how they look in each stain."""

import cv2
import numpy as np
import pytest

from neuroplex.geometry import Box, px_from_um, um_from_px
from neuroplex.simulate.microscope import Microscope
from neuroplex.simulate.plan import SectionPlan
from neuroplex.simulate.shapes import Shape, area_um2, blob, draw
from neuroplex.simulate.stains import Staining, View
from neuroplex.simulate.truth import true_cells, true_lesions

PIXEL_UM = 0.5
PLAN = SectionPlan(seed=3, pathology=1)


@pytest.fixture(scope="module")
def view():
    return View(PLAN.tissue, Staining(), Box(0, 0, 1300, 1300), PIXEL_UM)


def level_near(image, table, width_um):
    """The mean over a square around each row's position."""
    size = round(width_um / PIXEL_UM) | 1
    x, y = np.rint(px_from_um(table[["x_um", "y_um"]].to_numpy(), PIXEL_UM)).astype(int).T
    return cv2.blur(image, (size, size))[y, x]


@pytest.mark.parametrize("pixel_um", [0.2125, 0.325, 0.65])
def test_an_outline_is_drawn_at_its_place_and_size(pixel_um):
    centre_um = np.array([20.3, 17.9])
    outline_um = blob(np.random.default_rng(0), centre_um, 4, aspect=1.3, roughness=0)
    image = draw([Shape("DAPI", "body", outline_um, 1.0)], Box(0, 0, 150, 150), pixel_um)
    moments = cv2.moments(image)
    centroid_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert um_from_px(centroid_px, pixel_um) == pytest.approx(centre_um, abs=0.25 * pixel_um)
    assert image.sum() * pixel_um**2 == pytest.approx(area_um2(outline_um[0]), rel=0.06)


@pytest.mark.parametrize("width_um", [0.5, 1.2, 2.2, 7])
@pytest.mark.parametrize("pixel_um", [0.2125, 0.325])
def test_a_line_gives_the_same_light_at_any_pixel_size(width_um, pixel_um):
    line = Shape("MAP2", "fibres", np.array([[[-20, 10.0], [80, 30]]]), 1.0, width_um)
    image = draw([line], Box(0, 0, 200, 150), pixel_um)
    assert image.sum(axis=0).mean() * pixel_um == pytest.approx(width_um, rel=0.15)


@pytest.mark.parametrize("marker", ["DAPI", "MAP2"])
def test_tissue_looks_the_same_through_any_window(view, marker):
    window = Box(350, 330, 650, 600)  # across patch borders
    whole = view.light(marker)[window.slices]
    part = View(PLAN.tissue, Staining(), window, PIXEL_UM).light(marker)
    # OpenCV draws a line a little differently once it has clipped it.
    assert np.abs(part - whole).mean() < 0.005 * whole.mean()


def test_tissue_looks_the_same_at_any_pixel_size(view):
    fine = View(PLAN.tissue, Staining(), Box(600, 600, 1200, 1200), PIXEL_UM / 2).light("DAPI")
    reduced, coarse = cv2.resize(fine, (300, 300), interpolation=cv2.INTER_AREA), view.light("DAPI")[300:600, 300:600]
    assert np.corrcoef(reduced.ravel(), coarse.ravel())[0, 1] > 0.98
    assert reduced.mean() == pytest.approx(coarse.mean(), rel=0.03)


@pytest.mark.parametrize(
    ("marker", "cell_type"),
    [
        ("MAP2", "neuron"),
        ("GFAP", "astrocyte"),
        ("IBA1", "microglia"),
        ("CNP", "oligodendrocyte"),
        ("CD31", "vascular"),
    ],
)
def test_a_marker_is_brightest_around_its_cell_type(view, marker, cell_type):
    cells = true_cells(PLAN)
    levels = cells.assign(near=level_near(view.signal(marker), cells, 14)).groupby("cell_type").near.median()
    assert levels[cell_type] > 1.5 * levels.drop(cell_type).max()


def test_neurons_keep_to_grey_matter_and_oligodendrocytes_fill_white():
    share = true_cells(PLAN).groupby("region").cell_type.value_counts(normalize=True)
    assert share["grey", "neuron"] > 0.3
    assert share.get(("white", "neuron"), 0) < 0.05
    assert share["white", "oligodendrocyte"] > 0.6


def test_only_disease_brings_lesions(view):
    lesions = true_lesions(PLAN)
    for kind, marker in [("plaque", "4G8"), ("tangle", "PHF")]:
        image, planted = view.light(marker), lesions[lesions.kind == kind]
        assert len(planted) >= 3
        assert level_near(image, planted, 5).min() > 2 * np.median(image)
    assert true_lesions(SectionPlan(seed=3)).empty


def test_cells_do_not_depend_on_the_camera_that_sees_them():
    finer = SectionPlan(seed=3, pathology=1, microscope=Microscope(tile_px=1408, pixel_size_um=0.1625))
    assert true_cells(finer).equals(true_cells(PLAN))
