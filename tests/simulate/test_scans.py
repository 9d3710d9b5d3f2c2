"""Raw scans hold what the truth says was planted."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from neuroplex.geometry import Box, grid_points, px_from_um
from neuroplex.simulate import cohort
from neuroplex.simulate.defects import CarryOver, Defect
from neuroplex.simulate.microscope import Microscope
from neuroplex.simulate.motion import Motion
from neuroplex.simulate.plan import SectionPlan
from neuroplex.simulate.scans import scan_tile
from neuroplex.simulate.section import simulate_section
from neuroplex.simulate.stains import View
from neuroplex.simulate.truth import true_cells
from neuroplex.study import load_study

SMALL = Microscope(grid=(2, 2), tile_px=400)
PLAN = SectionPlan(seed=5, panel=(("DAPI", "PHF"), ("DAPI", "CD31")), microscope=SMALL, pathology=1)
PIXEL_UM = SMALL.pixel_size_um


def light(plan, cycle, tile=3):
    """A tile with the camera's offset and vignetting undone."""
    return (scan_tile(plan, cycle, tile) - np.float32(plan.microscope.offset_counts)) / plan.microscope.flat_field


def sharpness(image):
    return cv2.Laplacian(cv2.GaussianBlur(image, (0, 0), 1.5), -1).std()


@pytest.mark.parametrize(
    "motion",
    [Motion((9, -5)), Motion(degrees=130, mirror=True), Motion(scale=1.05, warp_um=4, warp_wavelength_um=400)],
)
def test_the_written_truth_says_where_every_pixel_came_from(tmp_path, motion):
    plan = replace(PLAN, motions={2: motion})
    simulate_section(tmp_path, plan)
    planted = json.loads((tmp_path / "truth/s01/planted.json").read_text())["cycles"][1]
    place = {key: np.array(value) for key, value in planted["tissue_from_slide"].items()}
    slide_um = planted["tiles"][3]["corner_xy_um"] + (grid_points(np.arange(400), np.arange(400)) + 0.5) * PIXEL_UM
    waves = np.sin((slide_um[..., None, None, :] * place["wave_vectors"]).sum(axis=-1) + place["phases"])
    tissue_um = slide_um @ place["affine"][:2, :2].T + place["affine"][:2, 2] + place["amplitude_um"] * waves.mean(-1)

    tissue = View(plan.tissue, plan.staining, Box(-200, -200, 1000, 1000), PIXEL_UM).light("DAPI", 2)
    expected = cv2.remap(tissue, (px_from_um(tissue_um, PIXEL_UM) + 200).astype(np.float32), None, cv2.INTER_LINEAR)
    raw = tifffile.imread(tmp_path / "raw/s01_c2.ome.tif", series=3)[0]
    seen = (raw - np.float32(100)) / SMALL.flat_field
    design = np.column_stack([slope.ravel() for slope in np.gradient(expected)])
    assert np.corrcoef(seen.ravel(), expected.ravel())[0, 1] > 0.99
    assert np.abs(np.linalg.lstsq(design, (seen - expected).ravel())[0]).max() < 0.03  # px of shift left over


def test_true_cells_lie_on_the_nuclei_of_cycle_1(tmp_path):
    simulate_section(tmp_path, PLAN)
    corner_um = json.loads((tmp_path / "truth/s01/planted.json").read_text())["cycles"][0]["tiles"][2]["corner_xy_um"]
    cells_px = px_from_um(pd.read_csv(tmp_path / "truth/s01/cells.csv")[["x_um", "y_um"]] - corner_um, PIXEL_UM)
    x, y = cells_px[((cells_px > 0) & (cells_px < 399)).all(axis=1)].round().astype(int).to_numpy().T
    dapi = cv2.blur(tifffile.imread(tmp_path / "raw/s01_c1.ome.tif", series=2)[0], (9, 9))
    assert len(x) > 10
    assert dapi[y, x].min() > 1.4 * np.median(dapi)


def test_the_file_states_stage_positions_along_the_stage_axes(tmp_path):
    microscope = Microscope(grid=(1, 2), tile_px=100, planes=3, stage_axes=((0, 1), (-1, 0)))
    simulate_section(tmp_path, replace(PLAN, microscope=microscope))
    with tifffile.TiffFile(tmp_path / "raw/s01_c1.ome.tif") as tiff:
        assert [(series.axes, series.shape) for series in tiff.series] == [("CZYX", (2, 3, 100, 100))] * 2
        first, second = (image["Pixels"]["Plane"][0] for image in tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"])
    assert [second[key] - first[key] for key in ("PositionX", "PositionY")] == pytest.approx([0, -90 * PIXEL_UM])


def test_lens_distortion_moves_corners_and_not_the_centre():
    pixels = np.array([[199.5, 199.5], [399.5, 399.5]])
    moved_px = (replace(SMALL, distortion=0.01).seen_um(pixels) - SMALL.seen_um(pixels)) / PIXEL_UM
    assert moved_px == pytest.approx(np.array([[0, 0], [2, 2]]))


def test_the_sharp_plane_changes_across_a_tile():
    stack = light(replace(PLAN, microscope=replace(SMALL, planes=4)), 1)[0]
    assert np.argmax([sharpness(plane[:130, :130]) for plane in stack]) <= 1
    assert np.argmax([sharpness(plane[-130:, -130:]) for plane in stack]) >= 2


def test_carry_over_adds_its_fraction_of_the_source():
    still = replace(PLAN, motions={2: Motion()}, microscope=replace(SMALL, stage_error_um=0))
    source = light(still, 1, tile=0)[1, 0] - light(replace(still, pathology=0), 1, tile=0)[1, 0]
    carried = light(replace(still, carry_over=(CarryOver("PHF", "CD31", 0.15),)), 2, tile=0) - light(still, 2, tile=0)
    assert (carried[1, 0] * source).sum() / (source**2).sum() == pytest.approx(0.15, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "measure", "low", "high", "lasts"),
    [("lost", np.mean, 0, 0.05, True), ("folded", np.mean, 1.8, 3, True), ("blurred", sharpness, 0, 0.4, False)],
)
def test_a_defect_shows_in_its_cycles_and_in_the_truth(kind, measure, low, high, lasts):
    sound = replace(PLAN, panel=(("DAPI",),) * 3, motions={2: Motion(), 3: Motion()})
    spoilt = replace(sound, defects=(Defect(kind, 2, (182, 182), (55, 55)),))
    ratios = [np.divide(*(measure(light(p, c)[0, 0, 110:290, 110:290]) for p in (spoilt, sound))) for c in (1, 2, 3)]
    assert [low < ratio < high for ratio in ratios] == [False, True, lasts]

    cells = true_cells(spoilt)
    away_um = np.hypot(cells.x_um - 182, cells.y_um - 182)
    assert [cells[f"{kind}_c{cycle}"][away_um < 40].mean() for cycle in (1, 2, 3)] == [0, 1, lasts]
    assert not cells[f"{kind}_c2"][away_um > 70].any()


def test_cells_that_left_the_scan_are_marked():
    cells = true_cells(replace(PLAN, motions={2: Motion((100, 0))}))
    assert set(cells.scanned_c2[cells.x_um > 155]) == {False}
    assert cells.scanned_c2[cells.x_um < 140].mean() > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"panel": (("DAPI", "CD3"),)}, "Cannot simulate CD3"),
        ({"motions": {1: Motion()}}, "Only cycles 2 to 5"),
        ({"carry_over": (CarryOver("CD31", "PHF", 0.1),)}, "CD31 must be stained before PHF"),
    ],
)
def test_an_impossible_plan_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SectionPlan(**options)


def test_the_cohort_is_a_valid_study_and_the_same_on_threads(tmp_path, monkeypatch):
    plans = [replace(plan, microscope=Microscope(grid=(1, 2), tile_px=64)) for plan in cohort.cohort_plans()]
    monkeypatch.setattr(cohort, "cohort_plans", lambda seed, panel: plans)

    def on_threads(function, items, label):
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(function, items[::-1]))[::-1]

    study = load_study(cohort.simulate_cohort(tmp_path / "a"))
    cohort.simulate_cohort(tmp_path / "b", run=on_threads)
    first, second = (
        {p.relative_to(f): p.read_bytes() for p in f.rglob("*.*")} for f in (tmp_path / "a", tmp_path / "b")
    )
    assert first == second
    assert [len(cycle.markers) for cycle in study.cycles] == [4, 4, 5, 4, 2]
    assert all(study.path(image).exists() for section in study.sections for image in section.images)
    diagnosis = pd.read_csv(study.path(study.donors), index_col="donor").diagnosis
    assert [diagnosis[section.donor] == "AD" for section in study.sections] == [plan.pathology > 0 for plan in plans]


def test_each_donor_and_seed_has_its_own_tissue():
    assert len({plan.seed for seed in (0, 1) for plan in cohort.cohort_plans(seed)}) == 12
