from functools import cache

import cv2
import numpy as np
import pytest
import tifffile
from rough_cortex import MARKERS, PIXEL_UM, rough_cortex
from scipy import ndimage

from neuroplex.cells.cell_types import call_types, type_cells
from neuroplex.cells.evidence import Stain, gather_evidence
from neuroplex.cells.label_next import worth_labelling
from neuroplex.cells.nuclei import label_nuclei
from neuroplex.cells.points import labels_at
from neuroplex.markers import CELL_TYPES

TARGETS = {"neuron": 0.97, "astrocyte": 0.9, "microglia": 0.94, "oligodendrocyte": 0.9, "vascular": 0.89}
cortex = cache(rough_cortex)


def stains_of(tissue, **changed):
    """The tissue's stains. A marker given as None is left out, and one given as an array has those pixels."""
    pixels = tissue.channels | changed
    return [Stain(pixels[name], role, name) for name, role in MARKERS.items() if pixels[name] is not None]


def evidence_of(tissue, stains, **options):
    label = np.arange(1, len(tissue.cell_type) + 1)
    return gather_evidence(stains, tissue.labels, label, tissue.centres_xy, pixel_size_um=PIXEL_UM, **options)


def typed(tissue, stains):
    return call_types(CELL_TYPES, type_cells(evidence_of(tissue, stains), stains).probabilities, min_probability=0.7)


def f1(truth, called, name):
    return 2 * np.sum((truth == name) & (called == name)) / (np.sum(truth == name) + np.sum(called == name))


@pytest.mark.parametrize("seed", [50, 51])
def test_types_are_recovered_and_cells_with_no_marker_are_unknown(seed):
    tissue = cortex(seed)
    called, _ = typed(tissue, stains_of(tissue))
    assert all(f1(tissue.cell_type, called, name) >= least for name, least in TARGETS.items())
    assert np.mean(called[tissue.cell_type == "unknown"] == "unknown") > 0.9


def test_exposure_and_offset_change_nothing():
    tissue = cortex(50)
    scaled = {name: tissue.channels[name] * np.float32(10.0**-i) + i for i, name in enumerate(("MAP2", "IBA1", "DAPI"))}
    np.testing.assert_allclose(
        typed(tissue, stains_of(tissue, **scaled))[1], typed(tissue, stains_of(tissue))[1], atol=0.02
    )


@pytest.mark.parametrize("marker", ["MAP2", "GFAP", "IBA1", "CNP"])
@pytest.mark.parametrize("fate", ["not in the panel", "blank", "noise"])
def test_a_type_whose_marker_is_lacking_is_unknown(marker, fate):
    tissue = cortex(50)
    noise = np.random.default_rng(0).poisson(100, tissue.labels.shape).astype(np.uint16)
    called, _ = typed(tissue, stains_of(tissue, **{marker: {"blank": 0 * noise, "noise": noise}.get(fate)}))
    assert MARKERS[marker] not in called
    # The lacking marker still bleeds into another channel, and there is nothing to tell that from a faint stain.
    assert np.mean(called[tissue.cell_type == MARKERS[marker]] == "unknown") > 0.75
    assert all(f1(tissue.cell_type, called, name) > 0.9 for name in set(CELL_TYPES[:4]) - {MARKERS[marker]})


def test_passing_processes_make_no_cells_of_a_type_that_is_absent():
    tissue = cortex(52, without=("microglia", "neuron"))
    called, _ = typed(tissue, stains_of(tissue))
    assert np.isin(called, ["microglia", "neuron"]).mean() < 0.01


def test_neurons_barely_brighter_than_the_neuropil_are_found():
    tissue = cortex(50)
    map2 = tissue.channels["MAP2"].astype(np.float32)
    grain = cv2.resize(np.random.default_rng(0).standard_normal((400, 400), np.float32), map2.shape)
    soma_counts = np.median(evidence_of(tissue, stains_of(tissue)).contrast[tissue.cell_type == "neuron", 1, 2])
    called, _ = typed(tissue, stains_of(tissue, MAP2=map2 + 0.8 * soma_counts * grain))
    assert f1(tissue.cell_type, called, "neuron") > 0.85


def test_a_stain_that_sticks_to_every_nucleus_makes_no_cells():
    tissue = cortex(50)
    dapi, iba1 = (tissue.channels[name].astype(np.float32) for name in ("DAPI", "IBA1"))
    called, _ = typed(tissue, stains_of(tissue, IBA1=iba1 + 0.2 * dapi * np.ptp(iba1) / np.ptp(dapi)))
    assert f1(tissue.cell_type, called, "microglia") > 0.9


def test_a_clump_of_lipofuscin_that_was_taken_for_a_nucleus_has_no_type():
    tissue = cortex(50)
    centres_xy = tissue.centres_xy[tissue.cell_type == "neuron"][:30] + np.array([16, 0])
    clumps = np.zeros_like(tissue.labels)
    for number, centre in enumerate(centres_xy.astype(int).tolist(), start=len(tissue.cell_type) + 1):
        cv2.circle(clumps, centre, 4, number, -1)
    glow = {name: (0.05 if name == "DAPI" else 0.6) * np.ptp(each) for name, each in tissue.channels.items()}
    spoilt = tissue._replace(
        channels={name: each + glow[name] * (clumps > 0) for name, each in tissue.channels.items()},
        labels=np.where(tissue.labels > 0, tissue.labels, clumps),
        cell_type=np.r_[tissue.cell_type, ["clump"] * 30],
        centres_xy=np.vstack([tissue.centres_xy, centres_xy]),
    )
    called, _ = typed(spoilt, stains_of(spoilt))
    assert np.mean(called[-30:] == "unknown") > 0.8


def test_a_lost_marker_is_no_evidence_and_a_repeat_stands_in():
    tissue = cortex(50)
    measured = np.ones(tissue.labels.shape, np.uint8)
    measured[:, :600] = 0
    lost = tissue.centres_xy[:, 0] < 580
    damaged = [Stain(each.pixels * measured, each.role, each.marker, measured) for each in stains_of(tissue)]

    called, probability = typed(tissue, damaged)
    assert np.isnan(probability[lost]).all()
    assert set(called[lost]) == {"unknown"}

    gfap = list(MARKERS).index("GFAP")
    called, _ = typed(tissue, [*stains_of(tissue, GFAP=None), damaged[gfap]])
    assert np.mean(called[lost & (tissue.cell_type == "astrocyte")] == "unknown") > 0.9
    assert f1(tissue.cell_type[lost], called[lost], "neuron") > 0.95
    assert f1(tissue.cell_type[~lost], called[~lost], "astrocyte") > 0.85

    called, _ = typed(tissue, [damaged[gfap], *stains_of(tissue)])
    assert f1(tissue.cell_type[lost], called[lost], "astrocyte") > 0.9


def test_carry_over_makes_no_vascular_cells():
    tissue = cortex(50)

    def bodies(cell_type):
        inside = np.r_[False, tissue.cell_type == cell_type][tissue.labels]
        return cv2.dilate(inside.astype(np.float32), np.ones((7, 7)))

    tau = 8000 * bodies("unknown")
    cd31 = np.random.default_rng(0).poisson(200 + 1000 * bodies("vascular") + 0.15 * tau).astype(np.uint16)

    def vascular(carried):
        called, _ = typed(tissue, [*stains_of(tissue), Stain(cd31, "vascular", "CD31", carried=carried)])
        return f1(tissue.cell_type, called, "vascular")

    assert vascular(((tau, 0.14),)) > 0.97
    assert vascular(()) < 0.9


def test_block_size_changes_nothing():
    tissue = cortex(50)
    whole, in_blocks = (evidence_of(tissue, stains_of(tissue), block_px=size) for size in (4096, 300))
    for expected, found in zip(whole, in_blocks, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_cells_with_no_nucleus_in_the_image_have_no_probability():
    tissue = cortex(50)
    stains = stains_of(tissue)
    label, centres_xy = np.array([0, 99_999, 2, 1]), np.array([(9, 9), (50, 50), (-400, 9), tissue.centres_xy[0]])
    for count in (0, 3, 4):
        evidence = gather_evidence(stains, tissue.labels, label[:count], centres_xy[:count], pixel_size_um=PIXEL_UM)
        assert np.isnan(type_cells(evidence, stains).probabilities[:, 0]).tolist() == [True, True, True, False][:count]


@pytest.mark.parametrize("field", [1, 2])
def test_real_microglia_are_the_nuclei_brightest_in_iba1(shared, field):
    dapi, iba1 = (tifffile.imread(shared / f"data/cortex-dapi-iba1/{name}{field}.tif") for name in ("DAPI", "IBA"))
    labels = label_nuclei(dapi, pixel_size_um=0.32)
    label = np.arange(1, labels.max() + 1)
    centres_xy = np.array(ndimage.center_of_mass(labels > 0, labels, label))[:, ::-1]
    stains = [Stain(dapi, "nuclear"), Stain(iba1, "microglia")]
    evidence = gather_evidence(stains, labels, label, centres_xy, pixel_size_um=0.32)
    microglia = type_cells(evidence, stains).probabilities[:, CELL_TYPES.index("microglia")] >= 0.7
    rank = np.argsort(np.argsort(-ndimage.median(iba1 - cv2.medianBlur(iba1, 101).astype(float), labels, label)))
    assert 0.02 < microglia.mean() < 0.08
    assert microglia[rank < 10].mean() >= 0.8
    assert rank[microglia].max() < 0.12 * len(label)


def test_a_low_probability_is_unknown():
    probabilities = np.array([[0.7, 0.1, 0.2], [0.2, 0.69, 0.11], [0.05, 0.05, 0.9], [np.nan] * 3])
    names, probability = call_types(["neuron", "OPC", "unknown"], probabilities, min_probability=0.7)
    assert names.tolist() == ["neuron", "unknown", "unknown", "unknown"]
    np.testing.assert_array_equal(probability, [0.7, 0.69, 0.05, np.nan])


def test_doubtful_cells_and_rare_classes_are_labelled_first():
    probabilities = np.array([[1, 0]] * 200 + [[0.55, 0.45]] * 50 + [[0, 1]] * 5 + [[np.nan] * 2] * 5)
    rows = worth_labelling(probabilities, np.arange(260) != 250, count=24)
    assert len(set(rows)) == 24
    assert set(rows[rows >= 250]) == {251, 252, 253, 254}
    assert np.sum(rows < 200) < 8


def test_a_point_takes_the_nucleus_under_or_just_beside_it():
    labels = np.zeros((20, 2100), np.uint32)
    labels[5:10, 1020:1024], labels[5:10, 1025:1030], labels[0, 0] = 7, 4_000_000_000, 3
    points_xy = np.array([(1023.4, 7), (1024.4, 7), (1031, 7), (1033, 7), (-1, -1), (-5000, 7), (500, 900)])
    assert labels_at(labels, points_xy, reach_px=2).tolist() == [7, 4_000_000_000, 4_000_000_000, 0, 3, 0, 0]
