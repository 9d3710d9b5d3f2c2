import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score

from neuroplex.deep.recipes import RECIPES, class_weights, learning_rate
from neuroplex.deep.scores import evaluate, fit_temperature
from neuroplex.deep.split import split_cells


def cells(n_donors, sections_each, n_patches=10):
    index = np.arange(1800)
    section = index * n_donors * sections_each // len(index)
    units = {"donor": section // sections_each, "section": section, "patch": section * 100 + index // 3 % n_patches}
    return index % 3, units


def test_fifteen_donors_are_split_as_published():
    targets, units = cells(15, 2)
    split = split_cells(targets, units, seed=0)
    donors = [set(units["donor"][rows]) for rows in (split.training, split.validation, split.test)]
    assert [len(each) for each in donors] == [11, 2, 2]
    assert len(set.union(*donors)) == 15


@pytest.mark.parametrize(
    ("design", "test_unit", "validation_unit"),
    [
        ((2, 1), "donor", "patch"),
        ((1, 4), "section", "section"),
        ((1, 1), "patch", "patch"),
        ((1, 1, 1), "cell", "cell"),
    ],
)
def test_small_studies_hold_out_the_coarsest_unit_they_can(design, test_unit, validation_unit):
    targets, units = cells(*design)
    split = split_cells(targets, units, seed=0)
    assert (split.test_unit, split.validation_unit) == (test_unit, validation_unit)
    assert sorted([*split.training, *split.validation, *split.test]) == list(range(len(targets)))
    groups = units.get(test_unit, np.arange(len(targets)))
    assert set(groups[split.test]).isdisjoint(groups[split.training])


@pytest.mark.parametrize("seed", range(5))
def test_a_class_of_one_donor_is_trained_on(seed):
    targets, units = cells(4, 1)
    targets[:20] = 3
    assert np.sum(targets[split_cells(targets, units, seed=seed).training] == 3) == 20


def test_class_weights_and_schedule_are_as_published():
    weights = class_weights(np.repeat([0, 1, 2], [100, 25, 4]), ["neuron", "microglia", "unknown"])
    np.testing.assert_allclose(weights, np.array([0.1, 0.2, 0.5 * 0.2]) / (0.8 / 3))
    losses = [1.0, 0.8, 0.9, 0.85, 0.7, 0.75, 0.6, 0.6, 0.6]
    rates = [learning_rate(RECIPES["resnet18"], share_done=0, validation_losses=losses[:n]) for n in range(10)]
    assert rates == [1e-4] * 4 + [5e-5] * 5 + [2.5e-5]


def test_a_planted_overconfidence_is_measured_and_undone():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 2, (5000, 4))
    targets = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_temperature(2.5 * scores, targets) == pytest.approx(2.5, rel=0.08)
    honest, too_sure = (evaluate(softmax(k * scores, axis=1), targets, min_probability=0.7) for k in (1, 2.5))
    assert honest["calibration_error"] < 0.03 < 0.15 < too_sure["calibration_error"]
    np.testing.assert_allclose(honest["f1"], f1_score(targets, scores.argmax(axis=1), average=None))


def test_a_class_with_no_test_cell_has_no_f1():
    scores = evaluate(np.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]), np.array([0, 1]), min_probability=0.7)
    assert scores["f1"] == [1, 0, None]
    assert scores["confusion"] == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]
    assert (scores["macro_f1"], scores["accuracy_when_sure"]) == (0.5, None)
