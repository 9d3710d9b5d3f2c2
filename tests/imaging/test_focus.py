import cv2
import numpy as np
import tifffile
from scenes import tissue

from neuroplex.imaging.focus import fuse_planes, misses_focus

SHARP = tissue((400, 400))[1]


def stack_with_focus_at(depth):
    """Four noisy planes, each blurred by its distance from `depth`, which varies along x."""
    ladder = np.array([cv2.GaussianBlur(SHARP, (0, 0), max(0.25 * step, 0.01)) for step in range(48)])
    steps = np.rint(8 * np.abs(np.arange(4)[:, None] - depth)).astype(int)
    planes = np.array([ladder[step, :, np.arange(400)].T for step in steps])
    return np.random.default_rng(0).poisson(planes).astype(np.uint16)


def test_a_tilted_focus_is_followed_and_intensities_are_kept():
    stack = stack_with_focus_at(np.rint(np.linspace(0, 3, 400)))
    fused = fuse_planes(stack)
    assert fused.image.dtype == np.uint16
    assert np.abs(fused.image - SHARP).mean() < 0.35 * min(np.abs(plane - SHARP).mean() for plane in stack)
    assert abs(fused.image.mean() / SHARP.mean() - 1) < 0.01
    assert not misses_focus(fused.sharp_detail)


def test_a_stack_that_misses_the_focus_is_noticed():
    assert misses_focus(fuse_planes(stack_with_focus_at(np.full(400, 4.5))).sharp_detail)


def test_real_beads_come_out_as_sharp_as_in_their_best_plane(shared):
    stack = tifffile.imread(shared / "data/zstack-beads/beads.tif")
    fused, smooth = fuse_planes(stack), cv2.GaussianBlur(stack.max(axis=0), (0, 0), 1.5)
    beads = (smooth == cv2.dilate(smooth, np.ones((11, 11)))) & (smooth > 3 * np.median(smooth))
    assert beads.sum() > 10
    peaks = [cv2.dilate(image, np.ones((5, 5)))[beads] for image in (fused.image, stack.max(axis=0))]
    assert np.median(peaks[0] / peaks[1]) > 0.95
    assert abs(np.median(fused.image) / np.median(stack) - 1) < 0.05
    assert not misses_focus(fused.sharp_detail)
