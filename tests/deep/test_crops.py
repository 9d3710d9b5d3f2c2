from dataclasses import replace

import cv2
import numpy as np
import pytest

from neuroplex.cells.crops import CropShape, CropSource, map_crops
from neuroplex.cells.crops_contrast import BACKGROUND_LEVEL, Contrast, survey_contrasts

SHAPE = CropShape(side_px=34, pixel_size_um=0.4, local_channel=1)
AS_IS = Contrast(BACKGROUND_LEVEL, 255)


def section(centres_um, *, pixel_size_um=0.4, size_um=(120, 160)):
    """Nuclei of 3 µm radius, with a channel that rises along x and one that rises along y."""
    y_um, x_um = (np.indices([round(side / pixel_size_um) for side in size_um]) + 0.5) * pixel_size_um
    nuclei = np.zeros(x_um.shape, np.uint32)
    for label, (x, y) in enumerate(centres_um, start=1):
        nuclei[np.hypot(x_um - x, y_um - y) < 3] = label
    channels = [np.rint(4 * um % 256).astype(np.uint16) for um in (x_um, y_um)]
    return CropSource(channels, [AS_IS, AS_IS], nuclei, [np.ones(nuclei.shape, np.uint8)], pixel_size_um)


def crops_of(source, centres_um, labels=None, **options):
    centres_xy = np.reshape(centres_um, (-1, 2)) / source.pixel_size_um - 0.5
    labels = np.arange(1, len(centres_xy) + 1) if labels is None else np.array(labels)
    batches = map_crops(lambda crops: crops, source, SHAPE, centres_xy=centres_xy, labels=labels, **options)
    return {int(cell): crop for cells, crops in batches for cell, crop in zip(cells, crops, strict=True)}


def test_a_crop_is_its_window_with_a_ring_around_its_own_nucleus_only():
    centres_um = [(40, 40), (46.4, 40)]
    source = section(centres_um)
    crop = crops_of(source, centres_um)[0]
    window = np.s_[83:117, 83:117]
    np.testing.assert_array_equal(crop[:2], [channel[window] for channel in source.channels])
    y_um, x_um = (np.indices((34, 34)) - 16.5) * 0.4
    expected = np.exp(-np.maximum(np.hypot(x_um, y_um) - 3, 0) / SHAPE.ring_decay_um)
    # Distances count from pixel centres, which lie up to a pixel inside the true outline.
    np.testing.assert_allclose(crop[2] / 255, expected, atol=1 - np.exp(-0.4 / SHAPE.ring_decay_um))
    assert crop[2][source.nuclei[window] == 1].min() == 255
    np.testing.assert_allclose(crop[3], crop[1] * (crop[2] / 255), atol=1)


@pytest.mark.parametrize("block_px", [16, 50, 128])
def test_crops_do_not_depend_on_the_block_size(block_px):
    centres_um = np.mgrid[5:160:10, 5:120:10].reshape(2, -1).T + np.random.default_rng(0).uniform(-1, 1, (192, 2))
    source = section(centres_um)
    whole, in_blocks = crops_of(source, centres_um), crops_of(source, centres_um, block_px=block_px)
    assert whole.keys() == in_blocks.keys()
    assert len(whole) > 185
    assert all(np.array_equal(whole[cell], in_blocks[cell]) for cell in whole)


def test_each_block_with_cells_is_read_once_and_no_other():
    reads = []

    class Watched(np.ndarray):
        def __getitem__(self, index):
            reads.append(index[1].start)
            return np.asarray(self)[index]

    centres_um = [(409.6, 10), (420, 10), (15_000, 10)]
    source = section(centres_um, size_um=(20, 16_000))
    crops = crops_of(replace(source, nuclei=source.nuclei.view(Watched)), centres_um)
    assert sorted(crops) == [0, 1, 2]
    assert reads == [0, 1024, 36 * 1024]


@pytest.mark.parametrize("pixel_size_um", [0.16, 0.65])
def test_another_pixel_size_gives_the_same_crop(pixel_size_um):
    centres_um = [(40, 30)]
    own = crops_of(section(centres_um), centres_um)[0].astype(float)
    other = crops_of(section(centres_um, pixel_size_um=pixel_size_um), centres_um)[0]
    np.testing.assert_allclose(other[:2], own[:2], atol=2)  # 0.5 µm along the ramps
    assert np.abs(other[2] - own[2]).mean() < 12


@pytest.mark.parametrize("as_nan", [False, True])
def test_cells_that_were_not_measured_are_left_out(as_nan):
    centres_um = [(20, 50), (55, 50), (60, 80), (100, 50)]
    source = section(centres_um)
    if as_nan:
        source = replace(source, channels=[channel.astype(np.float32) for channel in source.channels])
    (source.channels[1] if as_nan else source.measured[0])[:, 150:] = np.nan if as_nan else 0
    crops = crops_of(source, centres_um)
    assert sorted(crops) == [0, 1]
    assert (crops[1][:2, :, -3:] == BACKGROUND_LEVEL).all()


def test_cells_outside_the_image_or_without_a_nucleus_are_left_out():
    source = section([(40, 40)])
    centres_um = [(-30, 40), (40, 1e12), (np.nan, np.nan), (80, 80), (80, 80), (40, 40)]
    assert list(crops_of(source, centres_um, labels=[1, 1, 1, 0, 7, 1])) == [5]
    assert crops_of(source, []) == {}


def surveyed(image, measured=None):
    centres_xy = np.mgrid[10:290:20, 10:290:20].reshape(2, -1).T
    masks = [] if measured is None else [measured]
    (contrast,) = survey_contrasts([image], masks, centres_xy=centres_xy, side_px=10)
    out = np.empty(image.shape, np.uint8)
    contrast.eight_bit(image, out=out)
    return out


def stained():
    image = np.random.default_rng(1).normal(500, 10, (300, 300))
    for x in range(10, 290, 20):
        cv2.circle(image, (x, x), 4, 2000, -1)
    return image


def test_gain_offset_and_unmeasured_pixels_do_not_change_the_contrast():
    usual = surveyed(stained().astype(np.uint16))
    assert usual[10, 10] == 255
    assert abs(np.median(usual) - BACKGROUND_LEVEL) <= 2
    np.testing.assert_allclose(surveyed(stained() * 0.001 - 3), usual.astype(float), atol=1)
    measured = np.indices((300, 300))[1] < 150
    np.testing.assert_allclose(
        surveyed(stained() * measured, measured)[measured], usual[measured].astype(float), atol=1
    )


def test_a_channel_that_stains_nothing_stays_dark():
    assert np.percentile(surveyed(np.random.default_rng(2).normal(500, 10, (300, 300))), 99) < 140
    assert (surveyed(np.full((300, 300), 700, np.uint16)) == BACKGROUND_LEVEL).all()
