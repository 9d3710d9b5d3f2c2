import numpy as np
import pytest
import shapely
from rna.bundles import tiny
from scipy.ndimage import distance_transform_edt

from neuroplex.cells.runs import Runs
from neuroplex.geometry import grid_points
from neuroplex.pipeline.xenium.frame import XeniumFrame
from neuroplex.rna.assign import Tally, percent_reach_um
from neuroplex.rna.compare import NuclearMasks, ScoredCells, outline_windows_um, score_masks
from neuroplex.rna.footprints import Footprints, Territories
from neuroplex.rna.genes import MARKER_GENES, on_panel, type_named
from neuroplex.rna.selection import is_grey_matter
from neuroplex.transforms import Warp

PIXEL_UM = 0.25


def footprints_of(labels, n_cells):
    return Footprints.of(Runs.of(labels), n_cells=n_cells, pixel_size_um=PIXEL_UM)


def test_each_pixel_goes_to_the_nearest_nucleus_that_reaches_it():
    nuclei = tiny(side_px=250, spacing_px=45).nuclei
    nuclei[nuclei == 3] = 0
    n_cells = nuclei.max()
    reach_um = np.random.default_rng(0).uniform(0, 12, n_cells)
    reach_um[4] = np.nan
    distances = np.array([distance_transform_edt(nuclei != label) for label in range(1, n_cells + 1)])
    distances[2] = distances[~(distances * PIXEL_UM <= reach_um[:, None, None])] = np.inf
    expected = np.where(np.isfinite(distances.min(axis=0)), distances.argmin(axis=0) + 1, 0)

    territories = Territories(footprints_of(nuclei, n_cells), reach_um)

    for within_pixel in (0.0, 0.999):
        x_um, y_um = np.moveaxis(grid_points(*[np.arange(250) + within_pixel] * 2), -1, 0) * PIXEL_UM
        np.testing.assert_array_equal(territories.labels_at(x_um, y_um), expected)
    assert not territories.labels_at(np.array([-1, np.nan, 1e12, np.inf]), np.full(4, 10.0)).any()


def test_a_percentage_grows_the_radius_and_two_nuclei_share_their_area():
    y, x = np.mgrid[:100, :200]
    nuclei = footprints_of((np.hypot(x % 100 - 50, y - 50) < 16).astype(int), 1)
    assert percent_reach_um(nuclei, 50, np.array([2])) == pytest.approx(0.5 * 16 * PIXEL_UM, rel=0.01)


def test_a_mask_with_nothing_in_it_takes_no_transcripts():
    empty = footprints_of(np.zeros((5, 5), int), 2)
    assert np.isnan(empty.centres_um).all()
    assert not Territories(empty, 5.0).labels_at(np.ones(3), np.ones(3)).any()


def test_counts_do_not_depend_on_the_batches():
    rng = np.random.default_rng(0)
    labels, features = rng.integers(0, 51, 6_000_000), rng.integers(0, 30, 6_000_000)
    tally = Tally(50)
    for part in np.array_split(np.arange(len(labels)), 7):
        tally.add(labels[part], features[part])
    np.testing.assert_array_equal(tally.counts(30).toarray(), np.bincount(labels * 30 + features).reshape(51, 30)[1:])


def test_points_carried_by_the_tabulated_field_agree_with_the_warp_itself():
    rng = np.random.default_rng(0)
    warp = Warp(np.array([[0, 1.53, 40], [1.53, 0, -9], [0, 0, 1]]), rng.normal(0, 6, (12, 12, 2)), 370.0)
    frame, points_um = XeniumFrame(warp, 0.2125, 0.325, (3000, 3000)), rng.uniform(0, 975, (2000, 2))
    exact_um = (warp(points_um / 0.325 - 0.5) + 0.5) * 0.2125
    assert np.abs(frame.to_xenium(points_um) - exact_um).max() < 0.02
    assert np.abs(frame.to_image(exact_um) - points_um).max() < 0.02


def test_scores_of_a_cell_worked_by_hand():
    y, x = np.mgrid[:240, :240]
    nucleus = (np.hypot(x - 119.5, y - 119.5) < 16).astype(int)  # 4 µm in radius, at (30, 30)
    outlines = np.array([shapely.box(23, 23, 37, 37)])
    own_um, other_um = [0, 1, 5, 6.5, 7.5, 8.5, 11, 12.5], [2, 8.7, 10, 13]  # the window ends at 12
    points_um = np.array([(30 + distance, 30) for distance in own_um + other_um])
    cells = ScoredCells(np.array([1]), np.array([0]), outline_windows_um(outlines), outlines)

    table = score_masks(
        NuclearMasks.of(footprints_of(nucleus, 1)), cells, points_um, np.repeat([0, 1], [8, 4]), ["a", "b"]
    )

    outcomes = table.set_index("mask")[["true_positives", "false_positives", "false_negatives"]]
    assert outcomes.T.to_dict("list") == {
        "drawn": [4, 1, 3],
        "nucleus": [2, 1, 5],
        "5 µm": [6, 2, 1],
        "50%": [3, 1, 4],
        "100%": [5, 1, 2],
    }
    assert table.loc[0, ["precision", "recall", "f1"]].tolist() == pytest.approx([4 / 5, 4 / 7, 2 / 3])


def test_names_of_genes_types_and_regions_are_taken_as_people_write_them():
    assert on_panel(MARKER_GENES, ["Aqp4", "Xist", "Mbp"]) == {"astrocyte": ["Aqp4"], "oligodendrocyte": ["Mbp"]}
    named = [type_named(name, list(MARKER_GENES)) for name in ("Neurons", "mic 12", "Iba1", "oligo", "", "plaque")]
    assert named == ["neuron", "microglia", "microglia", "oligodendrocyte", None, None]
    grey = [
        "Grey matter",
        "gray_matter",
        "GM",
        "grey",
        "Cortex",
        "L1",
        "L2/3",
        "Layer IV",
        "layers II-III",
        "VI",
        "L4Cα",
        "Layer 5a",
    ]
    assert [name for name in grey if not is_grey_matter(name)] == []
    others = ["White matter", "WM", "meninges", "grey/white border", "CA1", "Selection 1", "1", "vessel", "fold"]
    assert [name for name in others if is_grey_matter(name)] == []
