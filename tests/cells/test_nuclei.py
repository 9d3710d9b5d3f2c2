from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from neuroplex.cells import nuclei
from neuroplex.cells.nuclei import find_nuclei, label_nuclei
from neuroplex.geometry import blocks


def plant(shape_um, pixel_size_um, *, pitch_um=19.0, seed=0):
    """Ellipses of 6 to 12 µm on a jittered grid, some four times as bright as others. Returns image and labels."""
    rng = np.random.default_rng(seed)
    truth = np.zeros([round(side / pixel_size_um) for side in shape_um], np.uint16)
    rows, columns = (np.arange(12, side - 10, pitch_um) for side in shape_um)
    for label, centre_um in enumerate(np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2), start=1):
        centre = (centre_um + rng.uniform(-2.5, 2.5, 2)) / pixel_size_um
        axes = np.array([1, rng.uniform(0.7, 1)]) * rng.uniform(6, 12) / pixel_size_um
        cv2.ellipse(truth, (centre.tolist(), axes.tolist(), rng.uniform(0, 180)), label, -1)
    return expose(rng, truth, pixel_size_um), truth


def expose(rng, truth, pixel_size_um):
    level = np.r_[0, rng.uniform(600, 2400, truth.max())]
    light = cv2.GaussianBlur(level[truth], (0, 0), 0.3 / pixel_size_um)
    return rng.poisson(light + 200).astype(np.uint16)


def overlaps(truth, found):
    """Each true nucleus's best intersection over union."""
    shared = np.zeros((truth.max() + 1, found.max() + 1))
    np.add.at(shared, (truth, found), 1)
    union = shared.sum(0) + shared.sum(1, keepdims=True) - shared
    return (shared / np.maximum(union, 1))[1:, 1:].max(axis=1, initial=0)


class Store:
    """Keeps what it is given, and refuses a window that is not a fresh, whole block."""

    def __init__(self, shape, block_px):
        self.labels = np.zeros(shape, np.uint32)
        self.unwritten = [box.slices for box in blocks(shape, block_px)]

    def __setitem__(self, index, block):
        self.unwritten.remove(index)
        assert block.dtype == np.uint32
        self.labels[index] = block


def on_threads(function, items, label):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(function, items))


@pytest.mark.parametrize("pixel_size_um", [0.108, 0.2125, 0.325, 0.65, 1.3])
def test_finds_planted_nuclei_at_any_pixel_size(pixel_size_um):
    image, truth = plant((110, 130), pixel_size_um)
    found = label_nuclei(image, pixel_size_um=pixel_size_um)
    assert found.max() == truth.max()
    assert overlaps(truth, found).min() > 0.55
    # A shift of the outlines as a whole would move every cell's position.
    shift_um = (np.argwhere(found).mean(axis=0) - np.argwhere(truth).mean(axis=0)) * pixel_size_um
    assert np.abs(shift_um).max() < 2


def test_block_size_and_threads_change_nothing():
    image, truth = plant((420, 450), 0.65)
    expected = label_nuclei(image, pixel_size_um=0.65)
    np.testing.assert_array_equal(np.unique(expected), np.arange(truth.max() + 1))
    for block_px in (50, 256):
        store = Store(image.shape, block_px)
        assert find_nuclei(image, store, pixel_size_um=0.65, run=on_threads, block_px=block_px) == truth.max()
        np.testing.assert_array_equal(store.labels, expected)


def test_a_nucleus_on_a_tile_border_is_found_once_and_whole(monkeypatch):
    image, truth = plant((300, 300), 0.5, pitch_um=17)
    in_one_tile = label_nuclei(image, pixel_size_um=0.5)
    monkeypatch.setattr(nuclei, "_TILE_PATCHES", 3)
    in_many = label_nuclei(image, pixel_size_um=0.5)
    assert in_many.max() == in_one_tile.max() == truth.max()
    assert overlaps(in_one_tile, in_many).min() > 0.95


@pytest.mark.parametrize(("dtype", "gain", "offset"), [("uint8", 0.05, 0), ("uint16", 1, 30000), ("float32", 1e-4, -1)])
def test_exposure_and_number_type_do_not_matter(dtype, gain, offset):
    image, truth = plant((110, 130), 0.5)
    found = label_nuclei((image * float(gain) + offset).astype(dtype), pixel_size_um=0.5)
    assert found.max() == truth.max()


@pytest.mark.parametrize("pixel_size_um", [0.2, 0.65, 1.3])
@pytest.mark.parametrize("kind", ["blank", "constant", "noise", "resampled noise", "hot pixels", "rare counts"])
def test_empty_glass_has_no_nuclei(kind, pixel_size_um):
    rng = np.random.default_rng(0)
    noise = rng.normal(100, 4, (400, 400))
    image = {
        "blank": 0 * noise,
        "constant": 0 * noise + 500,
        "noise": noise,
        "resampled noise": cv2.blur(noise, (2, 2)) * np.linspace(0.9, 1.1, 400),
        "hot pixels": noise + 3000 * (rng.random(noise.shape) < 1e-4),
        "rare counts": rng.poisson(0.05, noise.shape),
    }[kind]
    assert not label_nuclei(image.astype(np.uint16), pixel_size_um=pixel_size_um).any()


def test_a_scrap_of_tissue_on_wide_glass():
    scrap, truth = plant((60, 60), 0.65)
    image = np.random.default_rng(1).poisson(200, (1400, 1400)).astype(np.uint16)
    image[700 : 700 + len(scrap), 300 : 300 + len(scrap)] = scrap
    assert label_nuclei(image, pixel_size_um=0.65).max() == truth.max()


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (5, 7)])
def test_tiny_images(shape):
    image = np.random.default_rng(0).poisson(100, shape).astype(np.uint16)
    assert not label_nuclei(image, pixel_size_um=0.325).any()


def test_the_edge_of_what_was_measured_is_no_nucleus():
    image, truth = plant((150, 150), 0.325)
    measured = np.zeros(image.shape, np.uint8)
    cv2.circle(measured, (200, 220), 180, 1, -1)
    cv2.circle(measured, (420, 30), 14, 1, -1)  # an island the size of a nucleus
    truth[measured == 0] = 0
    found = label_nuclei((image + 5000) * measured, pixel_size_um=0.325, measured=measured)
    assert not found[measured == 0].any()
    assert all(truth[found == label].any() for label in range(1, found.max() + 1))
    assert overlaps(truth, found)[np.bincount(truth.ravel())[1:] > 250].min() > 0.55


def test_a_strip_longer_than_opencv_can_address():
    piece, truth = plant((30, 90), 0.325)
    image = np.random.default_rng(1).poisson(200, (len(piece), 40_000)).astype(np.uint16)
    image[:, -piece.shape[1] :] = piece
    found = label_nuclei(image, pixel_size_um=0.325)
    assert found.max() == truth.max()
    assert overlaps(truth, found[:, -piece.shape[1] :]).min() > 0.55
