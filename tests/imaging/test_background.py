import numpy as np
import pytest

from neuroplex.geometry import Box, blocks
from neuroplex.imaging.background import rolling_ball, subtract_background


@pytest.mark.parametrize("radius_px", [10, 25, 50, 200])
def test_blocks_agree_with_imagej(shared, radius_px):
    reference = np.load(shared / "reference/rolling_ball.npz")
    image, wanted = reference["image"], reference[f"background_r{radius_px}"]
    for box in blocks(image.shape, 201):
        found = rolling_ball(image, box, radius_px=radius_px).background
        assert np.abs(found - wanted[box.slices]).max() <= 0.51  # ImageJ's answer is rounded


@pytest.mark.parametrize("radius_px", [0.5, 7, 22.5, 60, 130])
def test_any_window_equals_the_whole_image(radius_px):
    rng = np.random.default_rng(0)
    image = (rng.integers(0, 60, (331, 405)) + np.arange(405) // 3).astype(np.uint8)
    whole = subtract_background(image, Box.whole(image.shape), radius_px=radius_px)
    for box in (Box(0, 0, 1, 1), Box(330, 404, 331, 405), Box(101, 203, 187, 260), Box(3, 390, 331, 405)):
        np.testing.assert_allclose(subtract_background(image, box, radius_px=radius_px), whole[box.slices], atol=1e-3)


def test_a_spot_keeps_its_height_beside_missing_pixels():
    image = np.full((200, 200), 700, np.float32)
    image[100:110, 100:110] += 300
    image[:, 120:] = np.nan
    result = subtract_background(image, Box.whole(image.shape), radius_px=50)
    np.testing.assert_allclose(result[100:110, 100:110], 300, atol=1)
    assert result[:90, :120].max() < 1
    assert np.isnan(result[:, 120:]).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (5, 3)])
def test_an_image_smaller_than_the_ball_is_all_background(shape):
    assert subtract_background(np.full(shape, 9, np.uint16), Box.whole(shape), radius_px=200).max() < 1e-3


def test_a_bad_radius_or_window_is_refused():
    with pytest.raises(ValueError, match="radius"):
        subtract_background(np.zeros((9, 9)), Box(0, 0, 9, 9), radius_px=0)
    with pytest.raises(ValueError, match="no window"):
        subtract_background(np.zeros((9, 9)), Box(0, 0, 10, 9), radius_px=5)
