import cv2
import numpy as np
import pytest
from scenes import draw_fibres, scatter, smooth_noise

from neuroplex.imaging.carry_over import find_carry_over
from neuroplex.imaging.filters import blur, reduce

SHAPE = (2000, 2000)
SMALL = (800, 800)
PLANTED = [(0, 1, pytest.approx(0.15, abs=0.03))]


def seen(image, seed):
    """With shot noise, at the 1.3 µm that quality control works on."""
    noise = np.sqrt(np.maximum(image, 0) + 9) * np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    return reduce(image + noise, 2)


def carry_over(*planes):
    image = np.array([seen(plane + 300, seed) for seed, plane in enumerate(planes)])
    masks = dict.fromkeys((1, 2), np.ones(image.shape[1:], np.uint8))
    return find_carry_over(image, {0: 1} | dict.fromkeys(range(1, len(planes)), 2), masks)


def stain(rng, shape, centres, level, share=1.0):
    image = np.zeros(shape, np.float32)
    for centre in centres[rng.random(len(centres)) < share].astype(int).tolist():
        cv2.circle(image, centre, 9, level * rng.lognormal(0, 0.3), -1)
    return blur(image, 1)


def texture(rng, sigma_px):
    noise = smooth_noise(rng, SMALL, sigma_px)
    return np.maximum(1 + 0.4 * noise / noise.std(), 0)


@pytest.mark.parametrize("own_per_megapixel", [0, 300, 2000])
def test_carry_over_is_measured_under_the_channel_s_own_signal(own_per_megapixel):
    rng = np.random.default_rng(0)
    source, own, other = (draw_fibres(rng, SHAPE, count) for count in (300, own_per_megapixel, 900))
    assert carry_over(source, own + 0.15 * source, other) == PLANTED


@pytest.mark.parametrize("own_share", [0.3, 0.75])
def test_a_small_section_whose_target_stains_the_source_s_cells_too(own_share):
    rng = np.random.default_rng(0)
    centres = scatter(rng, SMALL, 40)
    source, own = stain(rng, SMALL, centres, 3000, 0.3), stain(rng, SMALL, centres, 3000, own_share)
    assert carry_over(source, own + 0.15 * source) == PLANTED
    assert carry_over(source, own) == []


def test_a_textured_target():
    rng = np.random.default_rng(0)
    source, own = stain(rng, SMALL, scatter(rng, SMALL, 60), 3000), 1500 * texture(rng, 3)
    assert carry_over(source, own + 0.15 * source) == PLANTED
    assert carry_over(source, own) == []


def test_a_smooth_source():
    rng = np.random.default_rng(0)
    source, own = 2000 * texture(rng, 24), stain(rng, SMALL, scatter(rng, SMALL, 60), 3000)
    assert carry_over(source, own + 0.15 * source) == PLANTED
    assert carry_over(source, own) == []


@pytest.mark.parametrize("shape", [SMALL, SHAPE])
def test_markers_that_share_cells_are_not_accused(shape):
    rng = np.random.default_rng(0)
    centres = scatter(rng, shape, 60)
    assert carry_over(stain(rng, shape, centres, 4000), stain(rng, shape, centres, 1200)) == []


def test_granules_that_shine_in_every_channel_are_no_carry_over():
    rng = np.random.default_rng(0)
    centres = scatter(rng, (1900, 1900), 120).astype(int) + 20
    granules = np.zeros(SHAPE, np.float32)
    granules[centres[:, 1], centres[:, 0]] = 60_000
    granules = blur(granules, 1.5)
    assert carry_over(*(gain * granules + draw_fibres(rng, SHAPE, 50) for gain in (1, 0.5, 0.7, 0.4, 0.6))) == []
