"""Print how well and how fast nuclei are found.

    python benchmarks/nuclei.py DATA [--stage1-train FOLDER]

DATA holds `nuclei-dsb2018` and `xenium-4.0-human-ovary`. FOLDER is the one that the network was trained from;
the images in it that training left out are scored too.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import tifffile
import zarr

from neuroplex.cells.nuclei import label_nuclei

sys.path.append(str(Path(__file__).parents[1] / "training"))
from nuclei_examples import VALIDATION, median_diameter_px, read_dsb2018

XENIUM_PIXEL_UM = 0.2125
SCAN_PIXEL_UM = 0.325
MEDIAN_NUCLEUS_UM = 8.0


def count_matches(truth, found):
    """How many pairs overlap with IoU over 0.5, how many true nuclei there are, and how many were found."""
    true_area, found_area = np.bincount(truth.ravel()), np.bincount(found.ravel())
    both = (truth > 0) & (found > 0)
    pair, shared = np.unique(truth[both].astype(np.int64) * len(found_area) + found[both], return_counts=True)
    union = true_area[pair // len(found_area)] + found_area[pair % len(found_area)] - shared
    return np.array([(2 * shared > union).sum(), np.count_nonzero(true_area[1:]), np.count_nonzero(found_area[1:])])


def print_score(name, counts):
    matched, true, found = counts
    f1 = 2 * matched / (true + found)
    print(f"{name}: F1 {f1:.3f}, precision {matched / found:.3f}, recall {matched / true:.3f}, {true} nuclei")


def dsb2018(folder):
    """Each image, its labels, and the pixel size that makes its median nucleus 8 µm across."""
    for path in sorted(folder.glob("*_labels.png")):
        truth = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        image = cv2.imread(str(path.with_name(path.name.replace("_labels", ""))), cv2.IMREAD_UNCHANGED)
        yield image, truth, MEDIAN_NUCLEUS_UM / median_diameter_px(truth)


def print_left_out(folder):
    validation = [case for case in read_dsb2018(folder) if case[0].startswith(VALIDATION)]
    for name, cases in {"validation": validation, "held out": list(read_dsb2018(folder, held_out=True))}.items():
        counts = [
            count_matches(truth, label_nuclei(image, pixel_size_um=MEDIAN_NUCLEUS_UM / median_diameter_px(truth)))
            for _, image, truth in cases
        ]
        print_score(f"DSB2018, all {len(cases)} {name} images", sum(counts))


def ovary(folder):
    image = tifffile.imread(folder / "morphology_focus" / "ch0000_dapi.ome.tif", is_ome=False, level=0)
    with zarr.storage.ZipStore(folder / "cells.zarr.zip", mode="r") as store:
        return image, zarr.open(store, mode="r")["masks/0"][:]


def with_image(truth, image):
    """The labels less those that lie mostly on zeros: the vendor blanked more of the image than of the masks."""
    lit = np.bincount(truth[image > 0], minlength=truth.max() + 1)
    return truth * (2 * lit > np.bincount(truth.ravel()))[truth]


def on_two_threads(function, items, label):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, items))


def print_speed(name, field):
    """Time a section of 6,000 px a side that is tiled with `field` from edge to edge."""
    section = np.pad(field, [(0, 6000 - side) for side in field.shape], mode="symmetric")
    wall, cpu = time.perf_counter(), time.process_time()
    labels = label_nuclei(section, pixel_size_um=SCAN_PIXEL_UM, run=on_two_threads)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    megapixels = section.size / 1e6
    print(
        f"{name}, {labels.max() / (megapixels * SCAN_PIXEL_UM**2):,.0f} nuclei/mm²: "
        f"{megapixels / cpu:.1f} megapixels a core-second, {megapixels / wall:.1f} a second on two threads"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--stage1-train", type=Path)
    options = parser.parse_args()
    data = options.data
    cv2.setNumThreads(1)

    fields = list(dsb2018(data / "nuclei-dsb2018"))
    counts = [count_matches(truth, label_nuclei(image, pixel_size_um=size)) for image, truth, size in fields]
    print_score("DSB2018", sum(counts))
    if options.stage1_train:
        print_left_out(options.stage1_train)
    image, truth = ovary(data / "xenium-4.0-human-ovary")
    found = label_nuclei(image, pixel_size_um=XENIUM_PIXEL_UM)
    print_score("Xenium ovary, where it has an image", count_matches(with_image(truth, image), found))
    print_score("Xenium ovary, every label", count_matches(truth, found))

    # The bundle is empty but for a few windows; the largest is the field.
    _, _, windows, _ = cv2.connectedComponentsWithStats((image > 0).view(np.uint8))
    left, top, width, height, _ = windows[1 + windows[1:, cv2.CC_STAT_AREA].argmax()]
    for name, (field, size) in {
        "Sparse": fields[0][::2],
        "Dense": (image[top : top + height, left : left + width], XENIUM_PIXEL_UM),
    }.items():
        print_speed(name, cv2.resize(field, None, fx=size / SCAN_PIXEL_UM, fy=size / SCAN_PIXEL_UM))


if __name__ == "__main__":
    main()
