"""Arterioles, glial states and the glia panel."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from neuroplex import __version__
from neuroplex.errors import InputError
from neuroplex.geometry import Box
from neuroplex.pipeline.demo import MARKER, prepare_demo
from neuroplex.pipeline.workers import Watcher
from neuroplex.simulate.plan import GLIA_PANEL, SectionPlan
from neuroplex.simulate.stains import Staining, View
from neuroplex.simulate.truth import true_cells, true_lesions

PLAIN = SectionPlan(seed=3, pathology=1)
PLAN = replace(PLAIN, panel=GLIA_PANEL, arterioles=True, reactive_glia=True)
PLACE = ["x_um", "y_um"]


def test_arterioles_displace_a_few_cells_and_move_nothing():
    before, after = (set(map(tuple, true_cells(plan)[PLACE].to_numpy())) for plan in (PLAIN, PLAN))
    assert after <= before
    assert len(after) > 0.95 * len(before)
    lesions = true_lesions(PLAN)
    assert np.array_equal(lesions.query("kind != 'caa'")[PLACE], true_lesions(PLAIN)[PLACE])
    assert {"parenchymal", "meningeal"} <= set(true_lesions(replace(PLAN, seed=1))["subtype"])
    assert true_lesions(replace(PLAN, pathology=0)).empty


def test_glia_turn_reactive_near_plaques():
    glia = true_cells(PLAN).query("state != ''")
    distance_um = KDTree(true_lesions(PLAN).query("kind == 'plaque'")[PLACE]).query(glia[PLACE])[0]
    is_reactive = (glia["state"] == "reactive").to_numpy()
    assert is_reactive[distance_um < 35].mean() > is_reactive[distance_um > 80].mean() + 0.25


def test_the_glia_panel_shows_the_states():
    assert (len(GLIA_PANEL), len({marker for cycle in GLIA_PANEL for marker in cycle} - {"DAPI"})) == (8, 16)
    view = View(PLAN.tissue, Staining(), Box(0, 0, 660, 660), 1.0)
    astrocytes = true_cells(PLAN).query("cell_type == 'astrocyte'")
    x, y = astrocytes[PLACE].to_numpy().astype(int).T
    levels = astrocytes.assign(**{marker: view.signal(marker)[y, x] for marker in ("YKL-40", "EAAT2", "GS")})
    by_state = levels.groupby("state")[["YKL-40", "EAAT2", "GS"]].median()
    assert by_state.idxmax().tolist() == ["reactive", "intermediate", "intermediate"]


def test_layers_follow_depth():
    cells = true_cells(PLAN)
    assert cells.groupby("layer")["depth"].mean().sort_values().index.tolist() == [
        "I",
        "II",
        "III",
        "IV",
        "V",
        "VI",
        "",
    ]
    assert "neuron" not in set(cells.query("layer == 'I'")["cell_type"])


def test_one_demo_never_overwrites_another(tmp_path):
    (tmp_path / MARKER).write_text(__version__)
    with pytest.raises(InputError, match="another panel"):
        prepare_demo(tmp_path, panel="glia", workers=1, watcher=Watcher())
