"""Assign 20 million simulated transcripts to 100,000 cells, and time SpatialData's `aggregate` on the same files.

python benchmarks/transcripts.py --peer PYTHON_WITH_SPATIALDATA [--peer-share 1]

The section is 8 x 6 mm. Each job runs in a process of its own, on one thread. Times are processor time, without imports
or compilation. Ours includes reading the masks and the transcripts; SpatialData's starts with its polygons built.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

PIXEL_UM, TILE_PX, TILES_ACROSS, TILES_DOWN = 0.2125, 1024, 40, 25
CELLS_PER_TILE, TRANSCRIPTS_PER_TILE, GENES = 100, 20_000, 480
MAX_VERTICES = 25  # of the vendor's own boundary tables


def draw_tile(rng):
    """Nuclei and their cells, which every tile repeats under new labels, and the cells' outlines in µm."""
    import cv2
    from skimage.segmentation import expand_labels

    nuclei, steps = np.zeros((TILE_PX, TILE_PX), np.int32), np.linspace(80, TILE_PX - 80, 10)
    centres = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2) + rng.uniform(-24, 24, (CELLS_PER_TILE, 2))
    for label, centre in enumerate(centres, start=1):
        cv2.ellipse(
            nuclei, (centre.tolist(), (rng.uniform(6, 10, 2) / PIXEL_UM).tolist(), rng.uniform(0, 180)), label, -1
        )
    cells, outlines = expand_labels(nuclei, 5 / PIXEL_UM), []
    for label in range(1, CELLS_PER_TILE + 1):
        contour = cv2.findContours((cells == label).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][
            :, 0
        ]
        outlines.append(
            (contour[np.linspace(0, len(contour), MAX_VERTICES, endpoint=False, dtype=int)] + 0.5) * PIXEL_UM
        )
    return nuclei.astype(np.uint32), cells.astype(np.uint32), (centres + 0.5) * PIXEL_UM, np.array(outlines)


def write_bundle(folder, rows):
    import zarr

    rng = np.random.default_rng(0)
    *masks, centres_um, outlines_um = draw_tile(rng)
    n_cells, shape = rows * TILES_ACROSS * CELLS_PER_TILE, (rows * TILE_PX, TILES_ACROSS * TILE_PX)
    root = zarr.open_group(folder / "cells.zarr", mode="w", zarr_format=2)
    root.create_array("cell_id", data=np.c_[np.arange(n_cells), np.ones(n_cells)].astype(np.uint32))
    options = {"chunks": (TILE_PX, TILE_PX), "compressors": {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1}}
    arrays = [root.create_array(f"masks/{n}", shape=shape, dtype="u4", **options) for n in (0, 1)]
    names, tables = pa.array([f"GENE{number}" for number in range(GENES)]), []
    corners_px = np.array([(column, row) for row in range(rows) for column in range(TILES_ACROSS)]) * TILE_PX
    for tile, (left, top) in enumerate(corners_px):
        for array, mask in zip(arrays, masks, strict=True):
            array[top : top + TILE_PX, left : left + TILE_PX] = mask + (mask > 0) * np.uint32(tile * CELLS_PER_TILE)
        size = TRANSCRIPTS_PER_TILE
        points_um = centres_um[rng.integers(CELLS_PER_TILE, size=size)] + rng.normal(0, 5, (size, 2))
        x_um, y_um = (points_um + np.array([left, top]) * PIXEL_UM).astype(np.float32).T
        genes = names.take((GENES * rng.random(size) ** 3).astype(int))
        tables.append(
            pa.table({"feature_name": genes, "x_location": x_um, "y_location": y_um, "qv": np.full(size, 40, "f4")})
        )
    pq.write_table(pa.concat_tables(tables), folder / "transcripts.parquet", use_dictionary=["feature_name", "qv"])
    np.save(folder / "outlines.npy", np.concatenate(outlines_um + corners_px[:, None, None] * PIXEL_UM))
    with zipfile.ZipFile(folder / "cells.zarr.zip", "w") as archive:
        for path in filter(Path.is_file, (folder / "cells.zarr").rglob("*")):
            archive.write(path, path.relative_to(folder / "cells.zarr"))
    shutil.rmtree(folder / "cells.zarr")
    (folder / "experiment.xenium").write_text(json.dumps({"pixel_size": PIXEL_UM}))


def ours(folder, job):
    from neuroplex.io.xenium.bundle import open_bundle
    from neuroplex.io.xenium.cells import read_segmentation
    from neuroplex.pipeline.xenium.counts import Rule, count_transcripts, vendor_counts
    from neuroplex.pipeline.xenium.frame import read_footprints
    from neuroplex.rna.assign import CellMask
    from neuroplex.rna.footprints import Territories
    from neuroplex.tasks import in_turn

    bundle = open_bundle(folder)
    cells = read_segmentation(bundle)
    Territories(read_footprints(None, n_cells=1, pixel_size_um=1, run=in_turn)).labels_at(np.ones(1), np.ones(1))
    start = time.process_time()
    mask, reach_um = (cells.cells, 0.0) if job == "cell masks" else (cells.nuclei, 5.0)
    footprints = read_footprints(mask, n_cells=len(cells.ids), pixel_size_um=PIXEL_UM, run=in_turn)
    masks_s = time.process_time() - start
    rule = Rule(CellMask([Territories(footprints, reach_um)]), job)
    found = count_transcripts(bundle.transcripts, cells.ids, vendor_counts(bundle, cells.ids), rule, min_quality=20)
    return {"seconds": time.process_time() - start, "masks_s": masks_s, "assigned": int(found.counts.values.sum())}


def theirs(folder):
    import dask
    import dask.dataframe as dd
    import geopandas
    import shapely
    import spatialdata
    from spatialdata.models import PointsModel, ShapesModel

    dask.config.set(scheduler="synchronous")
    shapes = ShapesModel.parse(geopandas.GeoDataFrame(geometry=shapely.polygons(np.load(folder / "outlines.npy"))))
    table = dd.read_parquet(folder / "transcripts.parquet")
    table["feature_name"] = table["feature_name"].astype(
        pd.CategoricalDtype([f"GENE{number}" for number in range(GENES)])
    )
    points = PointsModel.parse(table, coordinates={"x": "x_location", "y": "y_location"}, feature_key="feature_name")
    start = time.process_time()
    found = spatialdata.aggregate(values=points, by=shapes, value_key="feature_name", agg_func="count")
    return {"seconds": time.process_time() - start, "assigned": int(found["table"].X.sum())}


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_own_process(python, job, folder):
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    command = [python, "-W", "ignore", __file__, "--job", job, "--folder", folder]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | one_thread).stdout
    return json.loads(printed.splitlines()[-1])


def compare(scratch, rows, peer, jobs):
    folder, tiles = scratch / str(rows), rows * TILES_ACROSS
    in_own_process(sys.executable, "write", folder)
    print(f"{tiles * TRANSCRIPTS_PER_TILE:,} transcripts, {tiles * CELLS_PER_TILE:,} cells", flush=True)
    results = {job: in_own_process(sys.executable, job, folder) for job in jobs}
    results |= {"SpatialData": in_own_process(peer, "SpatialData", folder)} if peer else {}
    for job, found in results.items():
        print(f"  {job}: {found['seconds']:.1f} core-s, {found['peak_gb']:.2f} GB, {found['assigned']:,} in cells")
        if "masks_s" in found:
            print(f"    {found['masks_s']:.1f} core-s of that went on reading the mask", flush=True)
        if peer and "masks_s" in found:
            whole, rest = results["SpatialData"]["seconds"] / (found["seconds"] - np.array([0, found["masks_s"]]))
            print(f"    {whole:.1f} times faster than SpatialData, or {rest:.1f} with both sides' cells in memory")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has spatialdata")
    parser.add_argument("--peer-share", type=float, default=0.4, help="how much of the section it is given")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job == "write":
        options.folder.mkdir()
        print(json.dumps(write_bundle(options.folder, int(options.folder.name))))
    elif options.job:
        found = theirs(options.folder) if options.job == "SpatialData" else ours(options.folder, options.job)
        print(json.dumps(found | {"peak_gb": peak_gb()}))
    else:
        peer_rows = round(options.peer_share * TILES_DOWN) if options.peer else TILES_DOWN
        with tempfile.TemporaryDirectory() as scratch:
            for rows in dict.fromkeys((TILES_DOWN, peer_rows)):
                compare(
                    Path(scratch), rows, options.peer if rows == peer_rows else None, ("cell masks", "nuclei + 5 µm")
                )


if __name__ == "__main__":
    main()
