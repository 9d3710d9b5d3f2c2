import cv2
import numpy as np
import pytest
from scenes import PIXEL_UM, draw_nuclei, motion, scan, tissue

from neuroplex.geometry import grid_points
from neuroplex.imaging.mosaic import Mosaic
from neuroplex.imaging.register import Reference, matrix_from_landmarks, register

SCENE = tissue()[:1]
CORNER = np.array([100, 100])
POINTS = grid_points(np.linspace(0, 799, 15), np.linspace(0, 799, 15)).reshape(-1, 2)


def picture(scene, shape=(800, 800), *, corner_xy=CORNER, pixel_size_um=PIXEL_UM, **options):
    return Mosaic.of_image(scan(scene, (1, 1), shape, corner_xy=corner_xy, **options).tiles[0], pixel_size_um)


@pytest.fixture(scope="module")
def reference():
    return Reference(picture(SCENE))


def misses_px(found, moved, corner_xy=CORNER):
    return np.linalg.norm(moved(found.moving_from_fixed(POINTS) + corner_xy) - POINTS - CORNER, axis=1)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0.3, 1, 5, 90, 137, 180])
def test_any_rotation_and_mirror(reference, degrees, mirrored):
    moved = motion(degrees, (31.3, -17.8), mirrored=mirrored)
    found = register(reference, picture(SCENE, scene_from_scan=moved, seed=1))
    assert found.trusted
    assert found.moving_from_fixed.mirrored == mirrored
    assert found.moving_from_fixed.knots_xy is None  # no deformation is invented
    assert misses_px(found, moved).max() < 0.1


@pytest.mark.parametrize(("scale", "stated"), [(0.5, 0.5), (2.0, 2.0), (1.2, 1.0)])
def test_another_pixel_size_even_if_it_is_stated_wrongly(reference, scale, stated):
    moved, side = motion(20, scale=scale), int(1000 / scale)
    moving = picture(
        SCENE, (side, side), corner_xy=(0, 0), pixel_size_um=PIXEL_UM * stated, scene_from_scan=moved, seed=1
    )
    assert misses_px(register(reference, moving), moved, (0, 0)).max() < 0.2


def test_four_degrees_and_fourteen_pixels_of_warp(reference):
    moved = motion(4, bend_px=14)
    found = register(reference, picture(SCENE, scene_from_scan=moved, seed=1))
    assert np.median(misses_px(found, moved)) < 0.2
    assert np.median(found.errors_um) / PIXEL_UM == pytest.approx(np.median(misses_px(found, moved)), abs=0.1)


def test_a_dim_stain_on_a_large_offset(reference):
    moved = motion(2, (60, 40))
    found = register(reference, picture(SCENE * 0.02, scene_from_scan=moved, offset=5000, seed=1))
    assert found.trusted
    assert np.median(misses_px(found, moved)) < 0.2


def test_lost_tissue_and_a_fold_do_not_bend_a_rigid_pair(reference):
    damaged = SCENE.copy()
    damaged[0, :450, :480] = 20
    damaged[0, 600:660] += damaged[0, 720:660:-1]
    moved = motion(1, (20, 10))
    found = register(reference, picture(damaged, scene_from_scan=moved, seed=1))
    assert found.trusted
    assert misses_px(found, moved).max() < 0.2


@pytest.mark.parametrize("scene", [tissue(seed=1)[:1], 0 * SCENE + 300, 0 * SCENE], ids=["other", "blank", "dark"])
def test_another_section_or_a_blank_is_not_trusted(reference, scene):
    assert not register(reference, picture(scene, seed=1)).trusted


@pytest.mark.parametrize("tall", [False, True])
def test_a_strip_longer_than_32767_pixels(tall):
    strip = draw_nuclei(np.random.default_rng(0), (256, 40_000)) + 300
    shifted = np.roll(strip, (7, 45), axis=(0, 1))
    fixed, moving = (Mosaic.of_image(cv2.transpose(each) if tall else each, PIXEL_UM) for each in (strip, shifted))
    found = register(Reference(fixed), moving)
    far, shift = np.array([[39_000.0, 128], [45, 7]])[:, :: -1 if tall else 1]
    np.testing.assert_allclose(found.moving_from_fixed(far[None])[0], far + shift, atol=0.1)


def test_landmarks_tell_a_mirror_from_a_turn():
    moved = motion(70, (5, 9), mirrored=True, scale=1.5)
    matrix = matrix_from_landmarks(POINTS[[0, 20, 200]], moved(POINTS[[0, 20, 200]]))
    np.testing.assert_allclose(POINTS @ matrix[:2, :2].T + matrix[:2, 2], moved(POINTS), atol=1e-6)


def without_background(seed, moved=lambda xy: xy):
    """Sparse nuclei in small pixels, on the exact zeros that a background subtraction leaves."""
    nuclei = cv2.resize(draw_nuclei(np.random.default_rng(seed), (700, 700), 50), None, fx=2, fy=2)
    where = moved(grid_points(np.arange(1400), np.arange(1400))).astype(np.float32)
    return Mosaic.of_image(cv2.remap(nuclei, where, None, cv2.INTER_LINEAR).astype(np.uint16), PIXEL_UM / 2)


def test_a_background_of_zeros_is_no_gap_in_the_scan():
    reference, moved = Reference(without_background(0)), motion(33, mirrored=True, centre=700)
    found = register(reference, without_background(0, moved))
    assert len(found.points_xy) > 80
    assert np.abs(moved(found.moving_from_fixed(POINTS)) - POINTS).max() < 0.2
    assert not register(reference, without_background(1)).trusted
