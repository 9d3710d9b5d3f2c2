"""Time the measurement of cells against scikit-image's `regionprops_table`, and check that the two agree.

python benchmarks/measure.py
"""

import time
from functools import partial

import cv2
import numpy as np
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels

from neuroplex.cells.measure import measure_cells
from neuroplex.pipeline.workers import Watcher, worker_threads

SIDE_PX, CHANNELS, PIXEL_UM, RIM_UM = 4096, 12, 0.325, 2.0


def scatter_nuclei(rng, per_mm2):
    labels = np.zeros((SIDE_PX, SIDE_PX), np.int32)
    for label in range(1, int(per_mm2 * (SIDE_PX * PIXEL_UM / 1000) ** 2) + 1):
        axes_px = rng.uniform(5, 10, 2) / PIXEL_UM
        cv2.ellipse(labels, (rng.uniform(0, SIDE_PX, 2).tolist(), axes_px.tolist(), rng.uniform(0, 180)), label, -1)
    return labels.view(np.uint32)


def timed(function, *arguments, **options):
    """The result, and the least time of three calls."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def means_of(table):
    return np.column_stack([table[f"intensity_mean-{channel}"] for channel in range(CHANNELS)])


def compare(image, labels, run):
    channels_last = np.ascontiguousarray(np.moveaxis(image, 0, -1))  # the layout that suits scikit-image
    nuclei, nuclei_s = timed(regionprops_table, labels, channels_last, ("label", "centroid", "area", "intensity_mean"))
    grown, growing_s = timed(expand_labels, labels, RIM_UM / PIXEL_UM)
    cells, cells_s = timed(regionprops_table, grown, channels_last, ("label", "area", "intensity_mean"))

    ours = partial(measure_cells, image, labels, pixel_size_um=PIXEL_UM, run=run)
    _, bare_s = timed(ours, rim_um=0)
    given, given_s = timed(ours, rim_um=0, cell_labels=grown)
    _, rim_s = timed(ours, rim_um=RIM_UM)
    np.testing.assert_allclose(given.mean_nucleus, means_of(nuclei))
    np.testing.assert_allclose(given.mean, means_of(cells))

    print(f"{len(given.label):,} cells, {CHANNELS} channels, {SIDE_PX} px square")
    for job, ours_s, theirs_s in [
        ("nuclei alone", bare_s, nuclei_s),
        ("nuclei and given cells", given_s, nuclei_s + cells_s),
        ("nuclei and rims", rim_s, nuclei_s + growing_s + cells_s),
    ]:
        print(f"  {job}: {ours_s:.3f} s, scikit-image {theirs_s:.2f}, {theirs_s / ours_s:.1f} times faster")


def main():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 4096, (CHANNELS, SIDE_PX, SIDE_PX), dtype=np.uint16)
    with worker_threads(2, Watcher()) as run:  # as in a run; scikit-image uses one
        for per_mm2 in (1000, 6000):
            compare(image, scatter_nuclei(rng, per_mm2), run)


if __name__ == "__main__":
    main()
