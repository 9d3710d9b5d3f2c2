"""The image stage on scans of known geometry, through the Python call."""

import json

import cv2
import numpy as np
import pytest
import tifffile
import zarr
from scan_files import write_ome_tiff
from scenes import (
    PIXEL_UM,
    draw_fibres,
    misses_px,
    motion,
    scan,
    scene_from_image,
    study_of,
    tissue,
    vignette,
    write_study,
)

from neuroplex import api
from neuroplex.errors import InputError
from neuroplex.geometry import grid_points

SCENE = tissue()
FIRST = scan(SCENE, depth=0.3)
MOVED = motion(1, (23.4, -11.7), bend_px=2)
SECOND = scan(SCENE, depth=0.3, scene_from_scan=MOVED, seed=1)


def run(study, until="image"):
    outcome = api.run(study, until=until)
    assert outcome.failures == []
    return outcome.results.sections[0]


def scene_on_image(section, first, plane, cycle=1):
    height, width = section.image().shape[1:]
    where = grid_points(np.arange(width), np.arange(height)) + scene_from_image(section, first, cycle)
    return cv2.remap(plane, where.astype(np.float32), None, cv2.INTER_CUBIC)


def correlation(section, channel, cycle, expected):
    measured = section.measured(cycle)[:] > 0
    return np.corrcoef(section.image()[channel][measured], expected[measured])[0, 1]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return run(study_of(tmp_path_factory.mktemp("plain"), [FIRST, SECOND], [["DAPI", "Aβ"], ["DAPI", "A&B"]]), "cells")


def test_every_channel_shows_the_scene_on_the_first_cycle_s_grid(plain):
    assert np.median(misses_px(plain, FIRST, SECOND)) < 0.1
    for channel in range(4):
        assert correlation(plain, channel, 1 + channel // 2, scene_on_image(plain, FIRST, SCENE[channel % 2])) > 0.99
    cycle = plain.qc()["cycles"][1]
    assert 0 < cycle["alignment_error_um"] < 0.1 * PIXEL_UM
    assert (cycle["tissue_lost"], cycle["tissue_folded"]) == (0, 0)


def test_the_store_opens_in_zarr(plain):
    group = zarr.open_group(plain.folder / "image.ome.zarr", mode="r")
    multiscale = group.attrs["multiscales"][0]
    assert (multiscale["version"], [axis["name"] for axis in multiscale["axes"]]) == ("0.4", ["c", "y", "x"])
    assert multiscale["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, PIXEL_UM, PIXEL_UM]
    assert [channel["label"] for channel in group.attrs["omero"]["channels"]] == ["DAPI", "Aβ", "DAPI_c2", "A&B"]
    assert group["labels"].attrs["labels"] == ["measured_c1", "measured_c2", "nuclei"]
    assert (group["0"].dtype, group["labels/nuclei/0"].dtype) == (np.uint16, np.uint32)
    np.testing.assert_array_equal(group["0"][:], plain.image()[:])
    np.testing.assert_allclose(
        group["1"][0, :300, :300], group["0"][0, :600, :600].reshape(300, 2, 300, 2).mean((1, 3)), atol=1
    )


def test_points_go_through_the_stored_transforms_and_back(plain):
    points = np.random.default_rng(0).uniform(0, 800, (50, 2))
    warp, layout = plain.mosaic_from_image(2), plain.tile_layout(2)
    in_tile = layout.tile_from_mosaic(4, warp(points))
    np.testing.assert_allclose(warp.inverse(layout.mosaic_from_tile(4, in_tile)), points, atol=0.01)


def test_cells_hold_their_own_pixels(plain):
    cells, labels, image = plain.cells(), plain.nuclei()[:], plain.image()[:]
    assert len(cells) == labels.max() > 500
    for cell in cells[::97].itertuples():
        y, x = np.nonzero(labels == cell.label)
        assert (cell.x_um, cell.y_um) == pytest.approx(((x.mean() + 0.5) * PIXEL_UM, (y.mean() + 0.5) * PIXEL_UM))
        assert cell.DAPI_nucleus == pytest.approx(image[0, y, x].mean())
    assert cells["c2_alignment_error_um"].median() < 0.1
    assert (cells["A&B"].isna() == (cells["c2_tissue"] != "sound")).all()


def test_the_nuclear_stain_is_found_by_name_in_each_cycle(tmp_path):
    scans = [
        scan(SCENE[order], scene_from_scan=moved, seed=len(order))
        for order, moved in (([0], motion()), ([1, 1, 1, 0], MOVED), ([1, 1, 1, 1, 0], motion(-2)))
    ]
    panel = [["DAPI"], ["GFAP", "488", "647", "Hoechst"], ["GFAP", "488", "647", "X", "DAPI"]]
    section = run(study_of(tmp_path, scans, panel))
    names = [channel["label"] for channel in section.image().channels]
    assert names == ["DAPI", "GFAP", "488", "647", "Hoechst", "GFAP_c3", "488_c3", "647_c3", "X", "DAPI_c3"]
    assert [cycle.get("aligned_on") for cycle in section.qc()["cycles"]] == [None, "Hoechst", "DAPI_c3"]
    assert correlation(section, 9, 3, section.image()[0]) > 0.95


@pytest.mark.parametrize("grid", [(1, 1), (1, 5), (5, 1)])
def test_one_tile_row_or_column(tmp_path, grid):
    scene, moved = tissue((1500, 1500)), motion(0.3, (6, -4))
    first, second = scan(scene, grid), scan(scene, grid, scene_from_scan=moved, seed=1)
    section = run(study_of(tmp_path, [first, second]))
    assert misses_px(section, first, second).max() < 0.3
    assert not section.qc()["cycles"][0]["illumination"][0]["corrected"]
    assert any("too little evidence" in warning for warning in section.qc()["warnings"])


def test_what_a_cycle_did_not_scan_is_missing(tmp_path):
    larger = scan(SCENE, (4, 3), (280, 330), corner_xy=(40, 10), seed=1)
    half = scan(SCENE, (3, 2), (300, 250), corner_xy=(80, 95), seed=2)
    section = run(study_of(tmp_path, [FIRST, larger, half, None]), "cells")
    cells = section.cells()
    assert misses_px(section, FIRST, larger).max() < 0.2
    assert cells["M2"].notna().all()
    assert cells["M3"][cells.x_um > 470 * PIXEL_UM].isna().all()
    assert cells["M3"][(cells.x_um < 430 * PIXEL_UM) & (cells.y_um > 30 * PIXEL_UM)].notna().all()
    assert cells["M4"].isna().all()
    assert set(cells["c4_tissue"]) == {"not scanned"}


def test_a_cycle_s_transform_does_not_depend_on_the_others(tmp_path, plain):
    dim = scan(SCENE * 0.05, scene_from_scan=motion(3, (50, 70)), offset=4000, seed=2)
    section = run(study_of(tmp_path, [FIRST, dim, SECOND]))
    assert section.mosaic_from_image(3).to_json() == plain.mosaic_from_image(2).to_json()
    assert np.median(misses_px(section, FIRST, dim)) < 0.3
    assert section.qc()["cycles"][1]["nuclear_signal"] == pytest.approx(0.055, abs=0.015)
    assert any("faded" in warning for warning in section.qc()["warnings"])


def test_a_section_that_missed_the_first_cycle_uses_its_second(tmp_path):
    section = run(study_of(tmp_path, [None, FIRST, SECOND]), "cells")
    assert section.qc()["reference_cycle"] == 2
    assert section.cells()["M1"].isna().all()
    assert section.cells()["M2"].notna().mean() > 0.95


def test_a_repeated_marker_stands_in_for_faded_nuclei(tmp_path):
    faded = scan(np.stack([0 * SCENE[0] + 300, SCENE[1]]), scene_from_scan=MOVED, seed=1)
    section = run(study_of(tmp_path, [FIRST, faded], [["DAPI", "GFAP"]] * 2), "cells")
    assert section.qc()["cycles"][1]["aligned_on"] == "GFAP_c2"
    assert np.median(misses_px(section, FIRST, faded)) < 0.2
    assert section.cells()["c2_tissue"].isin(["sound", "not scanned"]).mean() > 0.99
    assert any("faded" in warning for warning in section.qc()["warnings"])


@pytest.mark.parametrize("other", [tissue(seed=5), 0 * SCENE + 300], ids=["another section", "blank"])
def test_an_alignment_that_cannot_be_trusted_fails_with_its_evidence(tmp_path, other):
    outcome = api.run(study_of(tmp_path, [FIRST, SECOND, scan(other, seed=2)]))
    [failure], section = outcome.failures, outcome.results.sections[0]
    assert (failure.section, failure.stage) == ("s", "image")
    assert "cycle 3" in failure.message
    assert "cycle 2" not in failure.message
    assert "landmarks" in failure.message
    evidence = section.failure_folder("image")
    assert cv2.imread(evidence / "cycle_3_overlay.png").std() > 10
    assert json.loads((evidence / "cycle_3_matches.json").read_text())["patches_matched"] < 20
    assert not (section.folder / "image.ome.zarr").exists()
    assert "cycle 3 cannot be aligned" in outcome.report_path.read_text()


def test_landmarks_align_a_cycle_with_no_stain_in_common(tmp_path):
    moved = motion(40, (10, 5), mirrored=True)
    first, second = (
        scan(SCENE, (1, 1), (800, 800)),
        scan(SCENE * [[[0]], [[1]]], (1, 1), (800, 800), scene_from_scan=moved),
    )
    in_second = np.array([[100, 150], [700, 200], [350, 650], [400, 400]])
    rows = np.c_[moved(in_second + 90) - 90, in_second]
    np.savetxt(tmp_path / "marks.csv", rows, delimiter=";", header="FixedX;FixedY;AlignmentX;AlignmentY", comments="")
    section = run(study_of(tmp_path, [first, second], landmarks=["", "marks.csv"]), "report")
    assert section.qc()["cycles"][1]["aligned_on"] == "landmarks"
    assert correlation(section, 3, 2, section.image()[1]) > 0.98


def test_lost_tissue_is_missing_in_the_cell_table(tmp_path):
    damaged = SCENE.copy()
    damaged[:, 300:620, 200:600] = 5
    section = run(study_of(tmp_path, [FIRST, scan(damaged, depth=0.3, scene_from_scan=MOVED, seed=1)]), "cells")
    cells = section.cells().query("c2_tissue != 'not scanned'")
    x, y = (cells[["x_um", "y_um"]].to_numpy() / PIXEL_UM + scene_from_image(section, FIRST)).T
    inside_px = np.minimum(np.minimum(x - 200, 600 - x), np.minimum(y - 300, 620 - y))
    assert cells["M2"][inside_px > 0].isna().mean() >= 0.95
    assert cells["M2"][inside_px < -8].isna().mean() < 0.01
    assert cells["M1"].notna().all()
    assert section.qc()["cycles"][1]["tissue_lost"] == pytest.approx(320 * 400 / 810**2, abs=0.03)


def test_carry_over_is_reported_and_subtracted_on_request(tmp_path):
    own = draw_fibres(np.random.default_rng(3), SCENE.shape[1:], 200) + 300
    second = scan(np.stack([SCENE[0], own + 0.15 * SCENE[1]]), depth=0.3, scene_from_scan=MOVED, seed=1)
    slopes = []
    for extra in ("", "[image]\nsubtract_carry_over = true"):
        section = run(study_of(tmp_path, [FIRST, second], extra=extra))
        assert section.qc()["carry_over"] == [
            {"source": "M1", "target": "M2", "fraction": pytest.approx(0.15, abs=0.03)}
        ]
        slopes.append(np.polyfit(*(section.image()[channel, 100:700, 100:700].ravel() for channel in (1, 3)), 1)[0])
    assert slopes == pytest.approx([0.15, 0], abs=0.02)


def test_saturated_cells_are_named(tmp_path):
    scene = SCENE.copy()
    scene[1, 400:470, 400:470] = 1e5
    section = run(study_of(tmp_path, [scan(scene)]), "cells")
    cells = section.cells()
    assert section.qc()["saturated_share"] == {"DAPI": 0, "M1": pytest.approx(70**2 / 9 / 300**2, rel=0.2)}
    assert set(cells["saturated_channels"][cells["M1"] > 30_000]) == {"M1"}
    assert set(cells["saturated_channels"][cells["x_um"] < 150]) == {""}


def test_measured_fields_correct_a_scan_too_small_to_estimate_them(tmp_path):
    scanned = scan(SCENE, (2, 2), depth=0.4)
    flat = vignette((300, 300), 0.4)
    tifffile.imwrite(tmp_path / "flat.tif", (2000 * flat + 100).astype(np.uint16))
    tifffile.imwrite(tmp_path / "dark.tif", np.full((2, 300, 300), 100, np.uint16))
    study = study_of(tmp_path, [scanned])
    study.write_text(
        study.read_text().replace("[[sections]]", 'flat_field = "flat.tif"\ndark_field = "dark.tif"\n[[sections]]')
    )
    section = run(study)
    ratio = section.image()[1] / scene_on_image(section, scanned, SCENE[1]) / flat.mean()
    for window in (np.s_[10:60, 10:60], np.s_[130:180, 130:180], np.s_[250:300, 250:300]):
        assert np.median(ratio[window]) == pytest.approx(1, abs=0.02)
    tifffile.imwrite(tmp_path / "flat.tif", np.ones((30, 30), np.uint16))
    with pytest.raises(InputError, match=r"flat\.tif is 30 x 30 px"):
        api.check(study)


def test_z_stacks_are_fused_before_stitching(tmp_path):
    blurred = np.array([[cv2.GaussianBlur(plane, (0, 0), 3) for plane in tile] for tile in FIRST.tiles])
    stacks = np.repeat(blurred[:, :, None], 4, axis=2)
    for z in range(4):
        stacks[:, :, z, :, 75 * z : 75 * z + 75] = FIRST.tiles[..., 75 * z : 75 * z + 75]
    write_ome_tiff(tmp_path / "z.ome.tif", stacks, FIRST.stage_xy * PIXEL_UM, pixel_size_um=PIXEL_UM)
    section = run(write_study(tmp_path, [["DAPI", "M"]], {"s": {"images": ["z.ome.tif"]}}))
    assert correlation(section, 1, 1, scene_on_image(section, FIRST, SCENE[1])) > 0.98
    assert section.qc()["cycles"][0]["tiles_never_in_focus"] == []
    assert not list(section.folder.rglob("scratch"))


@pytest.mark.parametrize(("dtype", "scale", "stored"), [("uint8", 1 / 25, "uint16"), ("float32", 1e-4, "float32")])
def test_eight_bit_and_float_scans(tmp_path, dtype, scale, stored):
    scans = [
        type(each)((each.tiles * scale).astype(dtype), each.stage_xy, each.origins_xy, each.scene_from_scan)
        for each in (FIRST, SECOND)
    ]
    section = run(study_of(tmp_path, scans), "report")
    assert section.image().dtype == stored
    assert np.median(misses_px(section, *scans)) < 0.1
    assert section.cells()["DAPI_nucleus"].median() == pytest.approx(2400 * scale, rel=0.2)


def test_a_section_is_one_island_of_a_slide(tmp_path):
    scene = tissue((700, 1900))
    y, x = np.indices(scene.shape[1:])
    scene *= (np.hypot(x - 400, y - 350) < 250) | (np.hypot(x - 1400, y - 350) < 280)
    first, second = (
        scan(scene, (1, 1), (700, 1900), corner_xy=(0, 0), scene_from_scan=moved) for moved in (motion(), MOVED)
    )
    section = run(study_of(tmp_path, [first, second], island=2), "cells")
    x_px = section.cells()["x_um"] / PIXEL_UM + scene_from_image(section, first)[0]
    assert (x_px.min(), x_px.max()) == pytest.approx((1120, 1680), abs=25)
    assert section.cells()["M2"].notna().mean() > 0.98
    [failure] = api.run(study_of(tmp_path, [first, second], island=3), until="image").failures
    assert "2 pieces of tissue" in failure.message


def test_the_origin_stays_put_when_a_section_is_stitched_again(tmp_path):
    first = scan(SCENE)
    first.origins_xy[0] -= 9
    first.tiles[0] = scan(SCENE, (1, 1), corner_xy=first.origins_xy[0]).tiles[0]
    before = run(study_of(tmp_path, [first])).image()[0, 400:600, 400:600]
    first.tiles[0] = 100
    after = run(study_of(tmp_path, [first])).image()[0, 400:600, 400:600]
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.98


def test_the_user_s_own_nuclei_replace_ours(tmp_path, plain):
    labels = np.zeros(plain.image().shape[1:], np.uint16)
    labels[100:110, 200:220], labels[500:510, 500:510] = 7, 900
    cv2.imwrite(tmp_path / "masks.png", labels)
    cells = run(study_of(tmp_path, [FIRST], nuclei="masks.png"), "cells").cells()
    assert cells["cell_id"].tolist() == ["7", "900"]
    assert cells["area_um2"].tolist() == pytest.approx([200 * PIXEL_UM**2, 100 * PIXEL_UM**2])
    cv2.imwrite(tmp_path / "masks.png", labels[:50])
    assert "masks.png is" in api.run(tmp_path / "study.toml", until="cells").failures[0].message
