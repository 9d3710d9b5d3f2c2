import itertools

import numpy as np
import pytest
from scenes import draw_nuclei, scan, tissue

from neuroplex.geometry import Box
from neuroplex.imaging.mosaic import Mosaic
from neuroplex.imaging.stitch import stitch
from neuroplex.transforms import IDENTITY

SCENE = tissue((1400, 1400))


def errors_px(stitching, scanned, tiles=slice(None)):
    misses = (stitching.layout.origins_xy - scanned.origins_xy)[tiles]
    return np.linalg.norm(misses - misses.mean(axis=0), axis=1)


def test_all_eight_stage_orientations_give_one_mosaic():
    scanned, mosaics = scan(SCENE), []
    for order, signs in itertools.product(([0, 1], [1, 0]), itertools.product((1, -1), repeat=2)):
        stage_from_camera = np.eye(2)[order] * signs
        found = stitch(scanned.tiles, scanned.stage_xy @ stage_from_camera.T)
        np.testing.assert_allclose(found.camera_from_stage @ stage_from_camera, np.eye(2), atol=0.02)
        assert errors_px(found, scanned).max() < 0.1
        mosaics.append(Mosaic(scanned.tiles, found.layout, 1).render([0], Box.whole(found.layout.shape), IDENTITY))
    for other in mosaics[1:]:
        np.testing.assert_allclose(other.channels[0], mosaics[0].channels[0], atol=1)


@pytest.mark.parametrize("unit", [1e-6, 1 / 255, 1000])
def test_the_unit_and_the_camera_angle_come_from_the_pixels(unit):
    scanned = scan(SCENE, camera_degrees=4.5)
    assert errors_px(stitch(scanned.tiles, scanned.stage_xy * unit + 17), scanned).max() < 0.1


def test_lens_distortion_is_absorbed_and_never_invented():
    assert stitch(scan(SCENE).tiles, scan(SCENE).stage_xy).layout.lens_px is None
    bent = scan(SCENE, lens_px=3)
    found = stitch(bent.tiles, bent.stage_xy)
    assert found.layout.lens_px[0] == pytest.approx(3, abs=0.3)
    assert found.seam_error_px < 0.1
    assert errors_px(found, bent).max() < 0.5


def test_empty_tiles_take_their_place_from_the_stage():
    scanned = scan(SCENE, (4, 4))
    lit = np.isin(np.arange(16), [5, 6, 9])
    scanned.tiles[~lit] = scan(0 * SCENE, (4, 4), seed=1).tiles[~lit]
    found = stitch(scanned.tiles, scanned.stage_xy)
    assert found.matched.tolist() == lit.tolist()
    assert errors_px(found, scanned, lit).max() < 0.1
    assert errors_px(found, scanned).max() < 12  # the stage's error, magnified by a model from three tiles


@pytest.mark.parametrize("grid", [(1, 1), (1, 2), (1, 5), (5, 1)])
def test_one_row_or_column(grid):
    scanned = scan(SCENE, grid)
    found = stitch(scanned.tiles, -scanned.stage_xy)
    assert found.matched.all()
    assert errors_px(found, scanned).max() < 0.1


@pytest.mark.parametrize("grid", [(3, 4), (1, 3)])
def test_tiles_that_only_touch_are_oriented_by_their_edges(grid):
    corners = np.array([(300 * column, 260 * row) for row, column in np.ndindex(*grid)])
    tiles = np.array([SCENE[:, y : y + 260, x : x + 300] for x, y in corners])
    found = stitch(tiles, corners[:, ::-1] * (-0.3, 0.3))
    np.testing.assert_array_equal(found.layout.origins_xy, corners)
    assert not found.matched.any()


def test_a_chance_match_between_two_nuclei_never_decides_the_layout():
    placed = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        scanned = scan(draw_nuclei(rng, (760, 760), centres_xy=rng.uniform(0, 760, (50, 2)))[None], (2, 2), seed=seed)
        found = stitch(scanned.tiles, scanned.stage_xy)
        if found.camera_from_stage is not None:
            placed += 1
            assert errors_px(found, scanned).max() < 10
    assert placed >= 24


def test_rows_and_columns_may_overlap_differently():
    corners = np.array([(280 * column, 170 * row) for row, column in np.ndindex(3, 3)])
    tiles = np.array([SCENE[:, y : y + 240, x : x + 300] for x, y in corners])
    grid = np.array([(300 * column, 240 * row) for row, column in np.ndindex(3, 3)], float)
    np.testing.assert_allclose(stitch(tiles, grid).layout.origins_xy, corners, atol=0.1)


def test_noise_alone_matches_nothing():
    scanned = scan(0 * SCENE + 200, depth=0.3)
    found = stitch(scanned.tiles, scanned.stage_xy, channels=(0, 1))
    assert found.camera_from_stage is None
    assert not found.matched.any()


def test_a_second_channel_ties_tiles_whose_first_is_blank():
    scanned = scan(SCENE * np.float32([0, 1])[:, None, None])
    assert errors_px(stitch(scanned.tiles, scanned.stage_xy, channels=(0, 1)), scanned).max() < 0.1
