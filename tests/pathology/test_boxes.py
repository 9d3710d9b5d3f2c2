import numpy as np
import pytest
from skimage.draw import disk

from neuroplex.pathology.boxes import otsu_profile
from neuroplex.pipeline.drawn.box_files import kind_named


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 300), (np.float32, 0.001)])
def test_a_profile_has_its_holes_filled_and_all_its_pieces(dtype, scale):
    truth = np.zeros((40, 50), bool)
    truth[disk((20, 18), 12)] = truth[disk((8, 42), 4)] = True
    light = 100.0 * truth
    light[disk((20, 18), 5)] = 0  # the nucleus
    pixels = (scale * np.random.default_rng(0).normal(light + 40, 5)).astype(dtype)
    assert (otsu_profile(pixels, np.ones(truth.shape, bool)) == truth).all()


def test_what_was_not_measured_does_not_move_the_threshold():
    pixels = np.full((20, 20), 1000, np.uint16)
    pixels[5:9, 12:16], pixels[:, :10] = 1100, 0
    assert (otsu_profile(pixels, pixels > 0) == (pixels == 1100)).all()
    assert not otsu_profile(pixels, pixels == 1000).any()
    assert not otsu_profile(pixels, pixels > 2000).any()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *[(name, "astrocyte") for name in ("Astrocytes", "astro", "ALDH1L1", "GFAP+", "reactive astrocyte")],
        *[
            (name, "microglia")
            for name in ("Microglia", "Iba1", "plaque-associated microglia", "microglia near plaque")
        ],
        *[(name, "plaque") for name in ("Plaque", "Aβ", "diffuse plaque", "compact", "Plaque: neuritic")],
        *[(name, "tangle") for name in ("tangle", "NFT", "PHF1", "Neurofibrillary tangles")],
        *[(name, None) for name in ("", "vessel", "neuron", "CAA", "Aβ in vessel")],
    ],
)
def test_a_class_names_its_kind(name, kind):
    assert kind_named(name) == kind
