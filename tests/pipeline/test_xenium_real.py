"""The vendor's own bundles. `pytest -s` prints the figures that the docs quote."""

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from rna.bundles import run, scanned, write_scan, write_study
from scipy import sparse

from neuroplex.geometry import apply_affine


def vendor_matrix(folder):
    with h5py.File(folder / "cell_feature_matrix.h5") as file:
        group = file["matrix"]
        values = sparse.csr_matrix((group["data"][:], group["indices"][:], group["indptr"][:]), group["shape"][:][::-1])
        table = pd.DataFrame(values.toarray(), group["barcodes"][:].astype(str), group["features/name"][:].astype(str))
        return table.loc[:, group["features/feature_type"][:] == b"Gene Expression"]


def our_matrix(results):
    cells = results.cells()
    return pd.DataFrame(cells.layers["counts"].toarray(), cells.obs["cell_id"].tolist(), cells.var_names.tolist())


def test_ileum_keeps_the_vendors_counts_and_a_recount_on_its_masks_agrees(shared, tmp_path):
    folder = shared / "data/xenium-3.0-mouse-ileum"
    vendor = vendor_matrix(folder)

    results = run(write_study(tmp_path, {"xenium": str(folder)}), until="report")
    pd.testing.assert_frame_equal(our_matrix(results), vendor)
    assert results.section("s1").qc()["xenium"]["counts_from"] == "matrix"

    results = run(write_study(tmp_path, {"xenium": str(folder)}, extra='[xenium]\nmask = "cell"\nmin_quality = 0'))
    stated = pd.read_parquet(folder / "transcripts.parquet").set_index("transcript_id")
    ours = results.section("s1").transcripts().set_index("transcript_id").loc[stated.index]
    same = ours["cell_id"].fillna("UNASSIGNED") == stated["cell_id"]
    good = stated["qv"] >= 20
    print(
        f"\nileum: {same.sum()} of {len(same)} transcripts agree, and {same[good].sum()} of the {good.sum()} good ones"
    )
    assert same.mean() >= 0.99
    assert same[good].mean() >= 0.99


@pytest.mark.parametrize(
    ("degrees", "window_px"), [(37.0, (1100, 1300, 4700, 2200)), (203.0, (1150, 1350, 1850, 2150))]
)
def test_a_cycle_made_of_the_ovarys_dapi_is_aligned_and_measured_by_cell_id(shared, tmp_path, degrees, window_px):
    folder = shared / "data/xenium-4.0-human-ovary"
    dapi = tifffile.imread(folder / "morphology_focus/ch0000_dapi.ome.tif")
    root = zarr.open_group(zarr.storage.ZipStore(folder / "cells.zarr.zip"), mode="r")
    ids = pd.read_parquet(folder / "cells.parquet")["cell_id"]
    levels = np.random.default_rng(0).uniform(200, 4000, len(ids))
    planted = np.r_[0, levels[root["polygon_sets/0/cell_index"][:]]].astype(np.float32)[root["masks/0"][:]]
    image, scan_from_xenium = scanned([dapi, planted], degrees=degrees, mirror=True, window_px=window_px, blur_px=1.0)
    write_scan(tmp_path / "c1.ome.tif", image)

    keys = {"images": ["c1.ome.tif"], "xenium": str(folder)}
    cells = run(write_study(tmp_path, keys, markers=["DAPI", "Level"]), until="cells").section("s1").cells()

    cells = cells.set_index("cell_id").loc[ids]
    true_um = apply_affine(scan_from_xenium, root["cell_summary"][:][:, 3:5])
    inside = ((true_um > 5) & (true_um < np.array(image.shape[:0:-1]) * 0.325 - 5)).all(axis=1)
    errors_um = np.linalg.norm(cells[["x_um", "y_um"]] - true_um, axis=1)[inside]
    nucleus, cell = (np.corrcoef(cells[name][inside], levels[inside])[0, 1] for name in ("Level_nucleus", "Level"))
    print(f"\novary at {degrees}°, {inside.sum()} cells: median error {np.median(errors_um):.3f} µm, ", end="")
    print(f"largest {errors_um.max():.3f}; r = {nucleus:.4f} in the nucleus, {cell:.3f} with the rim")
    assert inside.sum() > 250
    assert errors_um.max() < 0.15
    assert nucleus >= 0.98
    assert cells["Level"][(true_um < -20).any(axis=1)].isna().all()


def test_a_bundle_of_csv_tables_alone_is_counted_and_says_what_it_lacks(shared, tmp_path):
    source, folder = shared / "data/xenium-1.0-mouse-brain", tmp_path / "bundle"
    folder.mkdir()
    (folder / "experiment.xenium").write_bytes((source / "experiment.xenium").read_bytes())
    for path in source.glob("*.csv"):  # moved near the origin, to spare the test an empty image of 6 mm
        table = pd.read_csv(path)
        table[[name for name in table if name in ("vertex_x", "x_location")]] -= 4700
        table[[name for name in table if name in ("vertex_y", "y_location")]] -= 6300
        table.to_csv(folder / path.name, index=False)
    stated = pd.read_csv(source / "transcripts.csv").query("qv >= 20")

    results = run(write_study(tmp_path, {"xenium": "bundle"}, extra='[xenium]\nmask = "bundle"'), until="report")

    outlined = stated["cell_id"].isin(pd.read_csv(source / "cell_boundaries.csv")["cell_id"])
    genes = stated[outlined & ~stated["feature_name"].str.match("NegControl|BLANK")]
    assert our_matrix(results).sum(axis=1).to_dict() == genes["cell_id"].astype(str).value_counts().to_dict()
    assert "DAPI" not in results.section("s1").cells()
    assert "cells that it does not list" in results.report_path.read_text()
    for lack in ("morphology_focus", "cells.zarr.zip", "cell_feature_matrix.h5"):
        assert f"has no {lack}" in results.report_path.read_text()
