import cv2
import numpy as np
import pytest
from scenes import motion, scan, tissue, vignette

from neuroplex.geometry import Box, blocks
from neuroplex.imaging.mosaic import Mosaic
from neuroplex.imaging.overlaps import overlapping_pairs, shared_window
from neuroplex.imaging.shading import estimate_scan_shading, estimate_shading
from neuroplex.transforms import TileLayout

TILE = Box(0, 0, 300, 300)


def true_layout(scanned):
    return TileLayout(TILE.shape, scanned.origins_xy)


def test_the_flat_field_and_the_offset_are_recovered():
    scanned = scan(tissue((1300, 1300)), (4, 4), depth=0.4)
    fit = estimate_shading(scanned.tiles, true_layout(scanned), channel=0)
    evened = fit.shading.gain[TILE.slices] * vignette(TILE.shape, 0.4)
    assert evened.std() / evened.mean() < 0.025  # the middle of a tile rests on 16 small samples of uneven tissue
    assert fit.offset == pytest.approx(100, abs=10)
    assert fit.mismatch_after < fit.mismatch_before / 2


def test_a_signal_below_the_offset_agrees_in_overlaps():
    scene = tissue((1300, 1300))
    scanned = scan(scene * np.float32(50 / scene[0].mean()), (4, 4), depth=0.4)
    shading = estimate_shading(scanned.tiles, true_layout(scanned), channel=0).shading
    for pair in overlapping_pairs(scanned.origins_xy, TILE.shape):
        boxes = shared_window(TILE.shape, scanned.origins_xy[pair[1]] - scanned.origins_xy[pair[0]])
        one, other = (
            shading.correct(scanned.tiles[tile, 0, *box.slices], box).mean()
            for tile, box in zip(pair, boxes, strict=True)
        )
        assert 20 < one < 80
        assert one == pytest.approx(other, rel=0.02)


@pytest.mark.parametrize("grid", [(1, 1), (2, 2)])
def test_a_few_tiles_with_a_plaque_in_each_are_left_alone(grid):
    scanned = scan(tissue(), grid, depth=0.3)
    for tile in scanned.tiles:
        cv2.circle(tile[0], (150, 120), 40, 9000, -1)
    fit = estimate_shading(scanned.tiles, true_layout(scanned), channel=0)
    assert fit.shading is None
    assert "too little evidence" in fit.note


def test_even_tiles_are_left_alone():
    scanned = scan(tissue())
    assert estimate_shading(scanned.tiles, true_layout(scanned), channel=0).shading is None


def test_a_plain_shift_renders_as_any_other_map_does():
    scanned = scan(tissue())
    mosaic, box = Mosaic(scanned.tiles, true_layout(scanned), 1), Box(0, 0, 1000, 1000)
    plain, turned = (mosaic.render([0], box, motion(degrees)) for degrees in (0, 1e-5))
    both = plain.covered & turned.covered
    np.testing.assert_allclose(plain.channels[0][both], turned.channels[0][both], atol=2)


def test_a_constant_channel_stays_constant_and_blocks_do_not_show():
    scanned = scan(tissue())
    scanned.tiles[:, 1] = 1234
    layout = true_layout(scanned)
    mosaic = Mosaic(
        scanned.tiles, layout, 1, [estimate_shading(scanned.tiles, layout, channel=c).shading for c in (0, 1)]
    )
    turn = motion(1.0)
    (nuclei, constant), covered = mosaic.render([0, 1], Box(0, 0, 1000, 1000), turn)
    assert 0.5 < covered.mean() < 0.8
    np.testing.assert_allclose(constant[covered], 1234, atol=0.05)
    for box in blocks(nuclei.shape, 170):
        part = mosaic.render([0], box, turn)
        same = part.covered == covered[box.slices]
        assert (~same).sum() <= 2  # pixels whose centre is on the very edge
        np.testing.assert_allclose(part.channels[0][same], nuclei[box.slices][same], atol=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_camera_s_channels_share_one_offset(seed):
    scanned = scan(tissue(), depth=0.25, seed=seed)
    one, other = (fit.offset for fit in estimate_scan_shading(scanned.tiles, true_layout(scanned)))
    assert one == pytest.approx(other)
    assert one == pytest.approx(100, abs=10)


def with_channel(scanned, pixels):
    tiles = np.concatenate([scanned.tiles, pixels[:, None].astype(np.uint16)], axis=1)
    return estimate_scan_shading(tiles, true_layout(scanned))


def test_another_detector_keeps_its_own_offset():
    scanned = scan(tissue(), depth=0.25)
    offsets = [fit.offset for fit in with_channel(scanned, scanned.tiles[:, 0] + 200)]
    assert offsets == pytest.approx([100, 100, 300], abs=15)


@pytest.mark.parametrize(("level", "left"), [(102, 2), (20, 20)])
def test_a_blank_channel_loses_the_offset_only_if_it_can_have_it(level, left):
    scanned = scan(tissue(), depth=0.25)
    blank = np.random.default_rng(0).normal(level, 3, scanned.tiles[:, 0].shape)
    shading = with_channel(scanned, blank)[2].shading
    assert (shading.correct(blank[0], TILE) if shading else blank[0]).mean() == pytest.approx(left, abs=8)
