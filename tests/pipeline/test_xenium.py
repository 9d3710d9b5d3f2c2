import shutil
from dataclasses import replace

import numpy as np
import pytest
from rna.bundles import (
    FEATURES,
    PIXEL_UM,
    STAINS,
    run,
    scanned,
    tiny,
    write_bundle,
    write_matrix,
    write_scan,
    write_study,
)
from skimage.measure import regionprops
from skimage.segmentation import expand_labels

from neuroplex import api
from neuroplex.errors import InputError
from neuroplex.geometry import apply_affine, px_from_um, um_from_px
from neuroplex.transforms import Warp

TISSUE = tiny()
LARGE = tiny(1, side_px=900, spacing_px=52)
GENES = list(FEATURES)[:4]
SCAN = {"images": ["c1.ome.tif"], "xenium": "b"}


def counts_of(results, tissue, version=4):
    cells = results.cells()
    return cells[[f"s1:{id_}" for id_ in tissue.ids(version)], GENES].layers["counts"].toarray()


def bundle_study(folder, tissue=TISSUE, version=4, settings="", **options):
    write_bundle(folder / "b", tissue, version, **options)
    return write_study(folder, {"xenium": "b"}, extra=f"[xenium]\n{settings}")


def centres_um(mask):
    return um_from_px(np.array([region.centroid[::-1] for region in regionprops(mask)]), PIXEL_UM)


@pytest.mark.parametrize("version", [1.0, 1.3, 2, 4])
def test_a_bundle_alone_gives_its_cells_counts_and_own_channels(tmp_path, version):
    results = run(bundle_study(tmp_path, version=version, n_stains=4))

    section = results.section("s1")
    cells = section.cells()
    assert cells["cell_id"].tolist() == TISSUE.ids(version)
    np.testing.assert_array_equal(counts_of(results, TISSUE, version), TISSUE.counts_in(TISSUE.cells)[:, :4])
    np.testing.assert_array_equal(section.nuclei()[:], TISSUE.nuclei)
    np.testing.assert_array_equal(section.cell_masks()[:], TISSUE.cells)
    np.testing.assert_allclose(cells[["x_um", "y_um"]], centres_um(TISSUE.nuclei), atol=1e-6)
    np.testing.assert_allclose(
        cells["DAPI_nucleus"], [each.intensity_mean for each in regionprops(TISSUE.nuclei, TISSUE.dapi)]
    )
    assert version < 2 or cells[STAINS[1:]].mean().tolist() == [100, 200, 300]


@pytest.mark.parametrize(("setting", "quality"), [("", 20), ("min_quality = 19.9", 19.9), ("min_quality = 30", 30)])
def test_quality_decides_what_is_counted_and_controls_are_kept_apart(tmp_path, setting, quality):
    results = run(bundle_study(tmp_path, settings=setting))

    expected, cells = TISSUE.counts_in(TISSUE.cells, quality), results.cells()
    assert cells.var_names.tolist() == GENES
    np.testing.assert_array_equal(cells.layers["counts"].toarray(), expected[:, :4])
    np.testing.assert_array_equal(cells.obsm["controls"].toarray(), expected[:, 4:])
    np.testing.assert_array_equal(
        cells.obs[["n_transcripts", "n_controls"]].T, [expected[:, :4].sum(1), expected[:, 4:].sum(1)]
    )
    fates = results.section("s1").qc()["xenium"]["transcripts"]
    assert fates["low_quality"] == (TISSUE.transcripts["qv"] < np.float32(quality)).sum()
    assert (fates["in_cells"], sum(fates.values())) == (expected[:, :4].sum(), len(TISSUE.transcripts))
    assert fates["outside_cells"] > 0


@pytest.mark.parametrize(
    ("version", "setting", "expansion_um"),
    [(1.3, "", 5), (2, "", 5), (2, 'mask = "bundle"', 15), (4, 'mask = "nucleus"', 0), (4, "expansion_um = 2.5", 2.5)],
)
def test_nuclei_grown_too_far_are_recounted_unless_a_setting_chooses_the_mask(tmp_path, version, setting, expansion_um):
    tissue = tiny(spacing_px=150, expansion_um=15.0)

    results = run(bundle_study(tmp_path, tissue, version, setting))

    grown = expand_labels(tissue.nuclei, expansion_um / PIXEL_UM)
    np.testing.assert_array_equal(counts_of(results, tissue), tissue.counts_in(grown)[:, :4])
    np.testing.assert_array_equal(results.section("s1").cell_masks()[:], grown)
    told = [
        warning for warning in results.section("s1").qc()["warnings"] if "by 15 µm" in warning and "at 5 µm" in warning
    ]
    assert len(told) == (setting == "")


def test_cells_with_no_nucleus_or_two_keep_one_row_and_stained_outlines_are_not_regrown(tmp_path):
    tissue = tiny(spacing_px=150, expansion_um=15.0)
    # Cell 1 loses its nucleus, and cell 2 swallows the last.
    nuclei = np.select([tissue.nuclei == 1, tissue.nuclei == tissue.n_cells], [0, 2], tissue.nuclei)
    tissue = replace(
        tissue, nuclei=nuclei, cells=np.where(tissue.cells == tissue.n_cells, 2, tissue.cells), stained=[0, 1]
    )

    results = run(bundle_study(tmp_path, tissue), until="report")

    cells = results.section("s1").cells()
    assert cells["n_nuclei"].tolist() == [0, 2] + [1] * (tissue.n_cells - 2)
    assert cells.loc[0, ["area_um2", "DAPI_nucleus"]].isna().all()
    assert cells.loc[0, "DAPI"] == pytest.approx(tissue.dapi[tissue.cells == 1].mean())
    np.testing.assert_allclose(cells.loc[0, ["x_um", "y_um"]].astype(float), centres_um(tissue.cells)[0])
    assert cells.loc[1, "area_um2"] == pytest.approx((nuclei == 2).sum() * PIXEL_UM**2)
    mask = np.where(np.isin(tissue.cells, (1, 2)), tissue.cells, expand_labels(nuclei * (nuclei != 2), 5 / PIXEL_UM))
    np.testing.assert_array_equal(counts_of(results, tissue), tissue.counts_in(mask)[:, :4])


def test_twenty_channels_mirrored_and_turned_are_measured_by_xenium_id(tmp_path):
    write_bundle(tmp_path / "b", LARGE)
    levels = np.random.default_rng(0).uniform(200, 3000, (19, LARGE.n_cells + 1))
    planes = [LARGE.dapi, *(level[LARGE.cells] for level in levels)]
    image, scan_from_xenium = scanned(planes, degrees=90, mirror=True, window_px=(0, 0, 900, 640))
    write_scan(tmp_path / "c1.ome.tif", image)
    markers = ["DAPI", *(f"M{number}" for number in range(19))]

    section = run(write_study(tmp_path, SCAN, markers=markers), until="report").section("s1")

    cells, xenium_um = section.cells(), centres_um(LARGE.nuclei)
    assert cells["cell_id"].tolist() == LARGE.ids()
    inside = xenium_um[:, 1] < 615 * PIXEL_UM
    off = np.array([region.bbox[2] > 652 for region in regionprops(LARGE.nuclei)])
    assert np.abs(cells[["x_um", "y_um"]] - apply_affine(scan_from_xenium, xenium_um))[inside].max(axis=None) < 0.05
    measured = cells.loc[inside, [f"{name}_nucleus" for name in markers[1:]]]
    assert np.median(np.abs(measured - 100 - levels[:, 1:].T[inside])) < 5
    assert off.sum() > 50
    assert cells.loc[off, markers].isna().all(axis=None)
    assert (cells.loc[off, "c1_tissue"] == "not scanned").all()
    assert (cells.loc[off, "n_transcripts"] > 0).all()

    stored = section.transforms()["xenium"]
    back_px = Warp.from_json(stored["xenium_from_image"])(px_from_um(cells[["x_um", "y_um"]].to_numpy(), 0.325))
    np.testing.assert_allclose(um_from_px(back_px, stored["pixel_size_um"]), xenium_um, atol=0.02)
    carried = section.transcripts().dropna(subset="cell_id")
    x, y = (carried[["x_um", "y_um"]].to_numpy() // 0.325).astype(int).T
    on_image = (x >= 0) & (y >= 0) & (x < image.shape[2]) & (y < image.shape[1])
    under = section.cell_masks()[:][y[on_image], x[on_image]]
    assert (under == cells.set_index("cell_id").loc[carried["cell_id"][on_image], "label"]).mean() > 0.97


@pytest.fixture
def turned(tmp_path):
    """A scan of `LARGE`, and the matrix from its pixels to Xenium's."""
    image, scan_from_xenium = scanned([LARGE.dapi] * 2, degrees=151, mirror=False)
    write_scan(tmp_path / "c1.ome.tif", image)
    um_from_pixels = [np.array([[size, 0, size / 2], [0, size, size / 2], [0, 0, 1]]) for size in (PIXEL_UM, 0.325)]
    return np.linalg.inv(scan_from_xenium @ um_from_pixels[0]) @ um_from_pixels[1]


def miss_px(results, true_matrix):
    points = np.array([(300.0, 300.0), (500, 350), (400, 550)])
    return np.abs(results.section("s1").xenium_from_image()[0](points) - apply_affine(true_matrix, points)).max()


@pytest.mark.parametrize("form", ["matrix", "keypoints"])
def test_explorers_rough_alignment_is_a_start_that_gets_refined(tmp_path, monkeypatch, turned, form):
    write_bundle(tmp_path / "b", LARGE)
    rough, points = (
        turned + np.array([[0, 0, 9], [0, 0, -7], [0, 0, 0]]),
        np.array([(200, 200), (600, 250), (350, 600)]),
    )
    if form == "matrix":
        np.savetxt(tmp_path / "a.csv", rough, delimiter=",")
    else:
        header = "fixedX,fixedY,alignmentX,alignmentY"
        np.savetxt(
            tmp_path / "a.csv", np.c_[apply_affine(rough, points), points], delimiter=",", header=header, comments=""
        )
    monkeypatch.setattr("neuroplex.imaging.register.guess_similarities", lambda *images, **options: [])
    keys = SCAN | {"xenium_alignment": "a.csv"}

    assert miss_px(run(write_study(tmp_path, keys, markers=["DAPI", "M"]), "xenium"), turned) < 0.2
    unrefined = run(
        write_study(tmp_path, keys, markers=["DAPI", "M"], extra="[xenium]\nrefine_alignment = false"), "xenium"
    )
    assert miss_px(unrefined, rough) < 1e-3
    assert any("no check against the images" in warning for warning in unrefined.section("s1").qc()["warnings"])


def test_a_bundle_from_another_section_is_refused_with_the_overlay(tmp_path, turned):
    write_bundle(tmp_path / "b", tiny(2, side_px=900, spacing_px=52))

    outcome = api.run(write_study(tmp_path, SCAN, markers=["DAPI", "M"]), workers=1)

    (failure,) = outcome.failures
    overlay = outcome.results.section("s1").failure_folder("xenium") / "xenium_overlay.png"
    assert (failure.stage, overlay.exists(), str(overlay) in failure.message) == ("xenium", True, True)
    assert not (outcome.results.section("s1").folder / "cells.parquet").exists()
    assert "Why it failed" in outcome.report_path.read_text()


def test_a_bundle_with_no_image_is_aligned_on_its_nuclei_and_removing_it_leaves_no_trace(tmp_path, turned):
    shutil.rmtree(write_bundle(tmp_path / "b", LARGE) / "morphology_focus")

    results = run(write_study(tmp_path, SCAN, markers=["DAPI", "M"]), "cells")
    section = results.section("s1")
    assert miss_px(results, turned) < 0.5
    assert any("no morphology_focus image" in lack for lack in section.qc()["xenium"]["lacks"])

    run(write_study(tmp_path, {"images": SCAN["images"]}, markers=["DAPI", "M"]), "xenium")
    assert section.xenium_from_image() is None
    assert "xenium" not in section.transforms()
    assert not list(section.folder.glob("*.parquet"))


@pytest.mark.parametrize(
    "removed", [["transcripts.parquet"], ["cell_feature_matrix.h5"], ["transcripts.parquet", "cell_feature_matrix.h5"]]
)
def test_a_partial_bundle_counts_what_it_can(tmp_path, removed):
    study = bundle_study(tmp_path)
    for name in removed:
        (tmp_path / "b" / name).unlink()

    results = run(study, until="report")

    totals = results.section("s1").cells()["n_transcripts"]
    assert (
        totals.isna().all()
        if len(removed) == 2
        else totals.tolist() == TISSUE.counts_in(TISSUE.cells)[:, :4].sum(1).tolist()
    )
    assert f"has no {removed[0]}" in results.report_path.read_text()


def test_protein_rows_of_the_matrix_are_scaled_and_are_no_genes(tmp_path):
    study = bundle_study(tmp_path, settings='mask = "nucleus"')
    stored = np.c_[TISSUE.counts_in(TISSUE.cells), 10 * np.arange(TISSUE.n_cells)]
    write_matrix(
        tmp_path / "b", TISSUE.ids(), stored, FEATURES | {"ACTB ": "Protein Expression"}, protein_scaling_factor=10
    )

    cells = run(study).cells()

    assert cells.var_names.tolist() == GENES
    np.testing.assert_allclose(cells.obsm["xenium_protein"][:, 0], np.arange(TISSUE.n_cells))


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    "name",
    [
        "experiment.xenium",
        "cells.zarr.zip",
        "cell_feature_matrix.h5",
        "transcripts.parquet",
        "morphology_focus/ch0000_dapi.ome.tif",
    ],
)
def test_the_check_names_a_file_that_was_cut_short(tmp_path, name):
    study = bundle_study(tmp_path)
    cut_in_half(tmp_path / "b" / name)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        api.check(study)


def test_the_check_refuses_a_matrix_of_other_cells_and_a_recount_without_transcripts(tmp_path):
    study = bundle_study(tmp_path, settings="expansion_percent = 50")
    (tmp_path / "b/transcripts.parquet").unlink()
    with pytest.raises(InputError, match=r"asks for a recount, but .* has no transcripts\.parquet"):
        api.check(study)
    write_matrix(tmp_path / "b", TISSUE.ids(1.0), TISSUE.counts_in(TISSUE.cells), FEATURES)
    with pytest.raises(InputError, match="cells that the bundle's masks lack"):
        api.check(study)


@pytest.mark.parametrize(
    ("settings", "keys", "message"),
    [
        ("expansion_um = 2\nexpansion_percent = 50", {}, "has both"),
        ('mask = "bundle"\nexpansion_um = 2', {}, "grows nuclei"),
        ("expansion = 2", {}, "expansion_um"),
        ("", {"nuclei": "b"}, "its cells are those of its `xenium`"),
        ("", {"xenium_alignment": "b"}, "needs `xenium` and `images`"),
    ],
)
def test_settings_that_contradict_are_refused(tmp_path, settings, keys, message):
    with pytest.raises(InputError, match=message):
        api.check(write_study(tmp_path, {"xenium": "b"} | keys, extra=f"[xenium]\n{settings}"))


def test_a_bundle_named_twice_is_pointed_out(tmp_path):
    write_bundle(tmp_path / "b", TISSUE)
    advice = api.check(write_study(tmp_path, {"xenium": "b"}, {"xenium": "./b/"})).advice
    assert "Section s2: Its bundle is that of section s1 too, so both list all its cells." in advice


@pytest.mark.parametrize("emptied", ["cells", "transcripts"])
def test_a_bundle_with_nothing_to_count_still_gets_its_report(tmp_path, emptied):
    nothing = np.zeros_like(TISSUE.cells)
    changes = {"cells": nothing, "nuclei": nothing} if emptied == "cells" else {"transcripts": TISSUE.transcripts[:0]}

    results = run(bundle_study(tmp_path, replace(TISSUE, **changes), settings="expansion_um = 3"), until="report")

    assert results.cells().n_obs == (0 if emptied == "cells" else TISSUE.n_cells)
    assert not results.cells().obs["kept"].any()
