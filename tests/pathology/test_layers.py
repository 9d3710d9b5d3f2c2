from dataclasses import dataclass

import numpy as np
import pytest
from cortex_points import CORTICES, WITHOUT_SURFACE, WITHOUT_WHITE_MATTER, Cortex

from neuroplex.pathology.layers_depth import layer_named, layers_at


@pytest.mark.parametrize("name", CORTICES)
def test_white_matter_and_depth_are_recovered(name):
    truth, white, depth = Cortex(7, **CORTICES[name]).estimate()
    assert np.mean(white == (truth > 1)) > 0.95
    given = ~np.isnan(depth)
    assert not given[white].any()
    assert given[truth < 1].mean() > 0.7  # the rest lies under surface that is outside the scan
    assert np.median(np.abs(depth - truth)[given]) < 0.03  # under half of the thinnest layer


@pytest.mark.parametrize("name", WITHOUT_SURFACE)
def test_without_a_pial_surface_there_is_white_matter_but_no_depth(name):
    truth, white, depth = Cortex(7, **WITHOUT_SURFACE[name]).estimate()
    assert np.mean(white == (truth > 1)) > 0.95
    assert np.isnan(depth).all()


@pytest.mark.parametrize("name", WITHOUT_WHITE_MATTER)
def test_tissue_that_only_lacks_neurons_is_not_white_matter(name):
    for seed in range(3):
        _, white, depth = Cortex(seed, **WITHOUT_WHITE_MATTER[name]).estimate()
        assert not white.any()
        assert np.isnan(depth).all()


@dataclass(frozen=True)
class ClosedSulcus(Cortex):
    """Two banks that touch along x = 3000 µm, down to y = 3500 µm."""

    def place(self, points_um):
        x, y = points_um.T
        to_sulcus_um = np.hypot(x - 3000, np.maximum(y - 3500, 0))
        return np.minimum(y - 300, to_sulcus_um) / self.thickness_um, y > 300


def test_the_banks_of_a_closed_sulcus_get_no_depth_from_the_crown():
    truth, white, depth = ClosedSulcus(7, side_um=6000, thickness_um=1500, rim_glia_ratio=2).estimate()
    assert np.mean(white == (truth > 1)) > 0.95
    given = ~np.isnan(depth)
    assert given.sum() > 0.2 * (truth < 1).sum()
    assert np.mean(np.abs(depth - truth)[given] > 0.15) < 0.05


def test_layers_follow_depth():
    depth = np.array([0, 0.12, 0.3, 0.5, 0.6, 1, np.nan])
    assert layers_at(depth).tolist() == ["I", "II", "III", "IV", "V", "VI", None]


@pytest.mark.parametrize(
    ("region", "layer"),
    [
        *[(name, "III") for name in ("Layer 3", "L3", "III", "layer_IIIb", "Cortex: layer 3", "Layer III_2")],
        *[(name, "II-III") for name in ("L2/3", "Layers II-III", "layer 2 and 3")],
        ("Layer I", "I"),
        ("LIV", "IV"),
        ("Layer 4Cβ", "IV"),
        ("VI", "VI"),
        *[(name, None) for name in ("3", "Grey matter", "CA1", "V1", "Layer 7", "Layer 12", "Vessel 1", "ROI 2", "")],
    ],
)
def test_a_region_names_its_layer(region, layer):
    assert layer_named(region) == layer
