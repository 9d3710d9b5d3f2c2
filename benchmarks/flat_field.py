"""Compare the brightness mismatch in the overlaps of real tiles: uncorrected, by BaSiCPy, and by neuroplex.

    python benchmarks/flat_field.py PEER_PYTHON

PEER_PYTHON is an interpreter that has `basicpy`, whose pins conflict with ours. The tiles are `data/brain-tiles` under
NEUROPLEX_TEST_DATA (default `../shared`). All three are scored at the same tile positions.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from neuroplex.geometry import Box
from neuroplex.imaging.overlaps import overlapping_pairs, shared_window
from neuroplex.imaging.shading import estimate_shading
from neuroplex.imaging.stitch import stitch
from neuroplex.io.scans import open_scan

TILES = Path(os.environ.get("NEUROPLEX_TEST_DATA", Path(__file__).parents[2] / "shared")) / "data/brain-tiles"
PEER = """
import sys, numpy as np
from basicpy import BaSiC
model = BaSiC(get_darkfield=sys.argv[2] == "True")
model.fit(np.load(sys.argv[1]).astype(np.float32))
np.save(sys.argv[3], np.array([model.flatfield, model.darkfield]))
"""
CELL_PX = 16


def mismatch(corrected, raw, layout):
    """The mean difference between two tiles' views of each 16 px square, over its raw brightness."""
    differences = []
    for pair in overlapping_pairs(layout.origins_xy, layout.tile_shape):
        boxes = shared_window(layout.tile_shape, layout.origins_xy[pair[1]] - layout.origins_xy[pair[0]])
        size = [max(1, side // CELL_PX) for side in boxes[0].shape[::-1]]
        (one, other), level = (
            [
                cv2.resize(tiles[tile][box.slices], size, interpolation=cv2.INTER_AREA)
                for tile, box in zip(pair, boxes, strict=True)
            ]
            for tiles in (corrected, raw)
        )
        differences.append((np.abs(one - other) / np.mean(level, axis=0)).ravel())
    return np.concatenate(differences).mean()


def main():
    scan = open_scan(TILES)
    whole = Box.whole(scan.header.tile_shape)
    tiles = np.array([scan.read(tile, 0, whole) for tile in range(scan.header.n_tiles)])
    raw, layout = tiles[:, 0].astype(np.float32), stitch(tiles, scan.header.positions_xy).layout
    print(f"uncorrected: {mismatch(raw, raw, layout):.2%}")
    start = time.perf_counter()
    shading = estimate_shading(tiles, layout, channel=0).shading
    seconds = time.perf_counter() - start
    print(f"neuroplex: {mismatch([shading.correct(tile, whole) for tile in raw], raw, layout):.2%} in {seconds:.1f} s")
    with tempfile.TemporaryDirectory() as scratch:
        np.save(f"{scratch}/tiles.npy", raw)
        for with_dark in (False, True):
            subprocess.run(
                [sys.argv[1], "-c", PEER, f"{scratch}/tiles.npy", str(with_dark), f"{scratch}/fields.npy"], check=True
            )
            flat, dark = np.load(f"{scratch}/fields.npy")
            print(f"BaSiCPy, dark field {with_dark}: {mismatch((raw - dark) / (flat / flat.mean()), raw, layout):.2%}")


if __name__ == "__main__":
    main()
