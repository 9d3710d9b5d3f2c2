"""Finding lesions in arrays."""

from functools import cache

import cv2
import numpy as np
import pytest
import shapely
from lesion_scenes import Look, f1, matches, rough_scene

from neuroplex.geometry import Box, blocks
from neuroplex.pathology import pieces
from neuroplex.pathology.find import find_in_arrays
from neuroplex.pathology.objects import LESION_KINDS

PIXEL_UM = Look().pixel_size_um
scene = cache(rough_scene)


@cache
def found_in_scene():
    return find_in_arrays(scene(100)[0], pixel_size_um=PIXEL_UM)


def outlines(found, kind):
    return [lesion.outline for lesion in found if lesion.kind == kind]


def planted(truth, *kinds):
    return [outline for kind, _, outline in truth if kind in kinds]


def plain_ground(side_px=600):
    return np.random.default_rng(0).normal(300, 15, (side_px, side_px)).astype(np.float32)


def with_disc(image, x_px, y_px, radius_um, level):
    mask = cv2.circle(np.zeros(image.shape, np.float32), (x_px, y_px), round(radius_um / PIXEL_UM), 1, cv2.FILLED)
    return image + level * mask


@pytest.mark.parametrize("kind", LESION_KINDS)
def test_lesions_of_many_forms_are_found_among_threads_and_lipofuscin(kind):
    found, true = outlines(found_in_scene(), kind), planted(scene(100)[1], kind)
    assert f1(found, true) >= 0.9
    edge_errors_um = [abs(found[i].area - true[j].area) / true[j].length for i, j in matches(found, true)]
    assert np.median(edge_errors_um) < PIXEL_UM


@pytest.mark.parametrize(
    "look", [Look(0.5, 80, 25, 6, dtype=np.uint8), Look(1.1, 0.5, 0, 0.005, dtype=np.float32)], ids=["8-bit", "float"]
)
def test_neither_brightness_nor_pixel_size_nor_a_vessel_stain_is_needed(look):
    images, truth = rough_scene(101, look)
    del images["vascular"]
    found = find_in_arrays(images, pixel_size_um=look.pixel_size_um)
    assert min(f1(outlines(found, kind), planted(truth, kind)) for kind in LESION_KINDS) >= 0.85


def test_a_control_has_vessels_and_no_lesions():
    images, truth = scene(102, diseased=False)
    found = find_in_arrays(images, pixel_size_um=PIXEL_UM)
    assert {lesion.kind for lesion in found} == {"vessel"}
    assert f1(outlines(found, "vessel"), planted(truth, "vessel")) >= 0.95


def test_a_background_that_was_subtracted_and_cut_off_at_zero_makes_no_lesions():
    images = scene(102, diseased=False)[0]
    cut = {role: np.maximum(image - np.median(image), 0) for role, image in images.items()}
    assert {lesion.kind for lesion in find_in_arrays(cut, pixel_size_um=PIXEL_UM)} == {"vessel"}


def test_tau_carried_into_the_vessel_stain_makes_no_vessel():
    true = shapely.union_all(planted(scene(100)[1], "vessel", "caa"))
    vessels = outlines(found_in_scene(), "vessel")
    assert len(vessels) > 10
    assert all(vessel.intersects(true) for vessel in vessels)


def test_objects_do_not_depend_on_the_blocks():
    in_small_blocks = find_in_arrays(scene(100)[0], pixel_size_um=PIXEL_UM, block_px=173)
    assert [lesion[:3] for lesion in in_small_blocks] == [lesion[:3] for lesion in found_in_scene()]


def test_a_plaque_of_100_um_on_a_block_corner_is_whole():
    image = with_disc(plain_ground(), 300, 300, 50, 200)
    (plaque,) = find_in_arrays({"amyloid": image}, pixel_size_um=PIXEL_UM, block_px=300)
    assert (plaque.kind, plaque.subtype) == ("plaque", "diffuse")
    assert plaque.area_um2 == pytest.approx(np.pi * 50**2, rel=0.03)
    assert plaque.centre_um == pytest.approx((300.5 * PIXEL_UM,) * 2, abs=0.2)


def soft_disc(x_um, radius_um, edge_um):
    y_um, from_left_um = np.indices((600, 600)) * PIXEL_UM
    return (1 - np.tanh((np.hypot(from_left_um - x_um, y_um - 200) - radius_um) / (2 * edge_um))) / 2


def plaque_radii_um(light):
    found = find_in_arrays({"amyloid": plain_ground() + light.astype(np.float32)}, pixel_size_um=PIXEL_UM)
    return sorted(np.sqrt(outline.area / np.pi) for outline in outlines(found, "plaque"))


@pytest.mark.parametrize("level", [300, 3000, 30000])
def test_a_soft_plaque_does_not_grow_with_its_brightness(level):
    assert plaque_radii_um(level * soft_disc(200, 25, 4)) == pytest.approx([25], abs=2.5)


def test_a_soft_core_does_not_pass_for_the_whole_plaque():
    assert plaque_radii_um(300 * soft_disc(200, 20, 2) + 1500 * soft_disc(200, 9, 2)) == pytest.approx([20], abs=1.5)


def test_a_faint_plaque_is_kept_where_it_touches_a_bright_one():
    light = 1600 * soft_disc(170, 25, 0.3) + 400 * soft_disc(209, 15, 0.3)
    assert plaque_radii_um(light) == pytest.approx([15, 25], abs=1)


def test_subtypes_and_plaques_that_touch():
    amyloid, tau = plain_ground(), plain_ground().T
    for x_px, y_px in ((100, 100), (300, 200), (300, 400), (356, 400)):
        amyloid = np.maximum(amyloid, with_disc(plain_ground(), x_px, y_px, 20, 300))
    amyloid = with_disc(amyloid, 100, 100, 6, 1500)
    for angle in np.arange(9) * 0.7:
        tau = with_disc(tau, round(300 + 22 * np.cos(angle)), round(200 + 22 * np.sin(angle)), 2.5, 1000)
    found = find_in_arrays({"amyloid": amyloid, "tau": tau}, pixel_size_um=PIXEL_UM)
    assert [lesion.subtype for lesion in found] == ["compact", "neuritic", "diffuse", "diffuse"]


def test_amyloid_on_bare_glass_is_meningeal_caa_or_debris():
    ground = plain_ground()
    ground[:200] -= 250
    amyloid = with_disc(ground, 450, 80, 10, 1000)
    for y_px in (150, 400):
        amyloid = with_disc(with_disc(amyloid, 200, y_px, 16, 1000), 200, y_px, 12, -1000)
    found = find_in_arrays({"amyloid": amyloid}, pixel_size_um=PIXEL_UM)
    assert [lesion[:2] for lesion in found] == [("caa", "meningeal"), ("caa", "parenchymal")]


@pytest.mark.parametrize("image", [np.zeros((90, 70)), np.full((90, 70), np.nan), np.ones((1, 5)), plain_ground()])
def test_blank_images_hold_nothing(image):
    roles = ("nuclear", "amyloid", "tau", "vascular")
    assert find_in_arrays(dict.fromkeys(roles, image), pixel_size_um=PIXEL_UM) == []


def test_confluent_staining_is_cut_the_same_way_whatever_the_blocks():
    mask = np.zeros((40, 2500), bool)
    mask[5:30, 100:2400] = True
    for block_px in (300, 1024):
        cut = [pieces.cut(mask[box.slices], box, least_px=9) for box in blocks(mask.shape, block_px)]
        boxes = [piece.box for piece in pieces.join(cut, least_px=9)]
        assert boxes == [Box(5, 100, 30, 1024), Box(5, 1024, 30, 2048), Box(5, 2048, 30, 2400)]


@pytest.mark.parametrize(("crop", "largest"), [(0, "plaque"), (1, "caa"), (3, "plaque"), (4, "caa")])
def test_the_largest_deposit_in_real_human_amyloid(shared, crop, largest):
    """Brightfield, so the stain's density stands in for fluorescence. The kinds are model-labelled."""
    path = sorted((shared / "data/human-amyloid-ihc").glob("*.jpg"))[crop]
    density = -np.log((cv2.imread(str(path)) + 1.0) / 256) @ (0.5, 0.5, -0.8)
    found = find_in_arrays({"amyloid": density}, pixel_size_um=0.5)
    assert max(found, key=lambda lesion: lesion.area_um2).kind == largest
