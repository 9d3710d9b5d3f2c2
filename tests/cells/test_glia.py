import numpy as np
import pytest
import tifffile
from glia_scenes import SOMA_UM, TRUNK_UM, TWIG_UM, best_overlaps, draw_glia, matched, photograph
from rough_cortex import PIXEL_UM, rough_cortex

from neuroplex.cells.glia import profiles
from neuroplex.cells.glia.profiles import KINDS, label_glia
from neuroplex.cells.glia.shape import describe_shapes

ARBOR_UM = 4 * (TRUNK_UM - SOMA_UM + 2 * TWIG_UM)


def somata_um(columns):
    return np.column_stack([columns["x_um"], columns["y_um"]])[columns["has_soma"]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pixel_um", [0.16, 0.325, 0.76])
def test_a_drawn_cell_gives_its_shape_at_any_pixel_size(kind, pixel_um):
    light, nuclei = draw_glia([(60, 70)], (130, 130), pixel_um)
    labels, found = label_glia(photograph(light), kind, pixel_size_um=pixel_um, nuclei=nuclei)
    assert found["nucleus"].tolist() == [1]
    np.testing.assert_allclose(somata_um(found), [(60, 70)], atol=0.5)
    assert found["process_length_um"][0] == pytest.approx(ARBOR_UM, rel=0.1)
    assert found["soma_area_um2"][0] == pytest.approx(np.pi * SOMA_UM**2, rel=0.35)  # outlines lie at the blur's foot
    assert found["branch_points"].tolist() == [4]
    assert (labels[light > 0.5] == 1).mean() > 0.97
    assert not found["at_edge"].any()


@pytest.mark.parametrize("kind", KINDS)
def test_a_swollen_soma_keeps_its_nucleus_and_its_size(kind):
    light, nuclei = draw_glia([(60, 70)], (130, 130), 0.5, soma_um=9)
    _, found = label_glia(photograph(light), kind, pixel_size_um=0.5, nuclei=nuclei)
    assert found["nucleus"].tolist() == [1]
    assert found["soma_area_um2"][0] == pytest.approx(np.pi * 81, rel=0.25)


def test_a_soma_whose_nucleus_is_in_the_next_section_is_kept():
    light, nuclei = draw_glia([(50, 60), (150, 60)], (120, 200), 0.5)
    _, found = label_glia(photograph(light), "astrocyte", pixel_size_um=0.5, nuclei=nuclei * (nuclei == 1))
    assert found["nucleus"].tolist() == [1, 0]
    np.testing.assert_allclose(somata_um(found), [(50, 60), (150, 60)], atol=1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_grain_that_passed_for_a_nucleus_is_no_cell_but_a_round_cell_is(kind):
    light, nuclei = draw_glia([(50, 60)], (120, 200), 0.5)
    y_um, x_um = np.indices(nuclei.shape) * 0.5
    grain, round_cell = (np.hypot(x_um - x, y_um - 60) for x in (120, 170))
    nuclei = np.select([grain < 2, round_cell < 3.5], [2, 3], nuclei.astype(int)).astype(np.uint32)
    light = light + 0.5 * (grain < 2.5) + (round_cell < 5.5)
    _, found = label_glia(photograph(light), kind, pixel_size_um=0.5, nuclei=nuclei)
    assert found["nucleus"].tolist() == [1, 3]


def test_shapes_of_a_disc_and_a_bar():
    y, x = np.mgrid[:100, :200]
    disc = np.hypot(x - 40, y - 50) <= 20
    labels = disc.astype(np.int32)
    labels[48:52, 100:180] = 2
    found = describe_shapes(labels, disc, pixel_size_um=0.5)
    assert found["ramification"][0] == pytest.approx(1, abs=0.03)
    assert found["territory_um2"] == pytest.approx([np.pi * 100, 80], rel=0.07)
    assert found["process_length_um"] == pytest.approx([0, 40], abs=4)
    assert np.isnan(found["soma_area_um2"]).tolist() == [False, True]
    assert found["x_px"] == pytest.approx([40, 139.5])


@pytest.mark.parametrize("with_nuclei", [True, False])
def test_neighbours_whose_processes_touch_are_separated(with_nuclei):
    centres_um = [(50, 60), (95, 74)]
    light, nuclei = draw_glia(centres_um, (130, 150), 0.5)
    labels, found = label_glia(
        photograph(light), "microglia", pixel_size_um=0.5, nuclei=nuclei if with_nuclei else None
    )
    assert matched(somata_um(found), centres_um) == len(found["x_um"]) == 2
    for x_um, y_um in centres_um:
        own = draw_glia([(x_um, y_um)], (130, 150), 0.5)[0] > 0.5
        assert (labels[own] == labels[2 * y_um, 2 * x_um]).mean() > 0.85


@pytest.mark.parametrize(("kind", "has_soma"), [("microglia", [True, False]), ("astrocyte", [True])])
def test_only_microglia_keep_processes_with_no_soma(kind, has_soma):
    lines_um = [((120, 20), (130, 60)), ((130, 100), (134, 103))]  # a process, and a speck
    light, nuclei = draw_glia([(50, 60)], (130, 150), 0.5, lines_um=lines_um)
    _, found = label_glia(photograph(light), kind, pixel_size_um=0.5, nuclei=nuclei)
    assert found["has_soma"].tolist() == has_soma


def test_cells_across_tile_borders_count_once_and_stay_whole(monkeypatch):
    centres_um = [(128, 128), (40, 127), (130, 210), (215, 50)]
    light, nuclei = draw_glia(centres_um, (256, 256), 0.5)
    image = photograph(light)
    whole, _ = label_glia(image, "microglia", pixel_size_um=0.5, nuclei=nuclei)
    monkeypatch.setattr(profiles, "_TILE_PATCHES", 8)
    tiled, found = label_glia(image, "microglia", pixel_size_um=0.5, nuclei=nuclei)
    assert sorted(found["nucleus"]) == [1, 2, 3, 4]
    assert best_overlaps(whole, tiled).min() > 0.98


@pytest.mark.parametrize("convert", [lambda x: (x // 8).astype(np.uint8), lambda x: (x - 600.0) * 1e-5])
def test_the_scale_of_the_pixels_does_not_matter(convert):
    light, nuclei = draw_glia([(60, 70)], (130, 130), 0.5)
    image = photograph(light)
    usual, other = (label_glia(x, "microglia", pixel_size_um=0.5, nuclei=nuclei)[0] for x in (image, convert(image)))
    assert best_overlaps(usual, other) > 0.95


@pytest.mark.parametrize("image", [photograph(np.zeros((300, 300))), np.zeros((300, 300)), np.full((3, 2), np.nan)])
def test_noise_and_blanks_give_nothing(image):
    labels, found = label_glia(image, "microglia", pixel_size_um=0.5)
    assert not labels.any()
    assert not len(found["x_um"])


def test_an_unstained_sliver_on_glass_is_no_cell():
    light, nuclei = draw_glia([(50, 60)], (130, 260), 0.5)
    glow = np.full(light.shape, 600.0)
    glow[:, 240:] = 50
    glow[100:160, 400:414], nuclei[124:134, 402:412] = 600, 2
    _, found = label_glia(photograph(light, glow=glow), "microglia", pixel_size_um=0.5, nuclei=nuclei)
    assert found["nucleus"].tolist() == [1]


def test_unmeasured_pixels_belong_to_no_profile():
    light, nuclei = draw_glia([(40, 60), (130, 60)], (120, 170), 0.5)
    measured = np.ones(light.shape, np.uint8)
    measured[:, 110:] = 0
    labels, found = label_glia(photograph(light), "astrocyte", pixel_size_um=0.5, nuclei=nuclei, measured=measured)
    assert found["at_edge"].tolist() == [True]
    assert not labels[:, 110:].any()


@pytest.mark.parametrize(("kind", "marker"), [("astrocyte", "GFAP"), ("microglia", "IBA1")])
def test_glia_are_found_among_fibres_and_lipofuscin(kind, marker):
    tissue = rough_cortex(77)
    _, found = label_glia(tissue.channels[marker], kind, pixel_size_um=PIXEL_UM, nuclei=tissue.labels)
    true_um = (tissue.centres_xy[tissue.cell_type == kind] + 0.5) * PIXEL_UM
    assert 2 * matched(somata_um(found), true_um) / (len(true_um) + found["has_soma"].sum()) >= 0.85


def test_real_microglia_agree_with_their_published_masks(shared):
    stem = shared / "data/microglia-masks/MAX_pg22_1C8hF1--t1"
    labels, _ = label_glia(tifffile.imread(f"{stem}.tif"), "microglia", pixel_size_um=0.758)
    overlaps = best_overlaps(tifffile.imread(f"{stem}-labelMasks.tif"), labels)
    assert (overlaps >= 0.5).sum() >= 17
    assert np.median(overlaps) >= 0.6


def test_mismatched_arrays_are_refused():
    with pytest.raises(ValueError, match="shape"):
        label_glia(np.zeros((9, 9)), "microglia", pixel_size_um=0.5, nuclei=np.zeros((9, 8)))
