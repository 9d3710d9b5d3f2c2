"""Drawn glia of known shape, and the scoring that the tests and the benchmark share."""

import json

import cv2
import numpy as np
import tifffile
from scipy.spatial import KDTree

SAME_CELL_UM = 5.0
SOMA_UM, NUCLEUS_UM, TRUNK_UM, TWIG_UM = 4.5, 3.0, 20.0, 12.0
_DRAWN_UM = 0.125


def draw_glia(centres_um, shape_um, pixel_um, *, lines_um=(), soma_um=SOMA_UM):
    """The marker from 0 to 1, and the nuclei's labels. A cell has four trunks, each of which forks once."""
    shape = [round(side / pixel_um) for side in shape_um]
    fine = max(round(pixel_um / _DRAWN_UM), 1)
    marker, nuclei = np.zeros([side * fine for side in shape], np.uint8), np.zeros(shape, np.int32)

    def point(xy_um, step_um=pixel_um / fine):
        return np.rint(np.divide(xy_um, step_um) - 0.5).astype(int).tolist()

    def heading(angle):
        return np.array([np.cos(angle), np.sin(angle)])

    lines_um = list(lines_um)
    for centre in centres_um:
        for angle in 0.3 + np.arange(4) * np.pi / 2:
            fork = centre + TRUNK_UM * heading(angle)
            lines_um += [(centre, fork), *((fork, fork + TWIG_UM * heading(angle + turn)) for turn in (-0.6, 0.6))]
    for start, end in lines_um:
        cv2.line(marker, point(start), point(end), 200, round(fine / pixel_um))
    for label, centre in enumerate(centres_um, start=1):
        cv2.circle(marker, point(centre), round(soma_um * fine / pixel_um), 255, -1)
        cv2.circle(nuclei, point(centre, pixel_um), round(NUCLEUS_UM / pixel_um), label, -1)
    return cv2.resize(marker, shape[::-1], interpolation=cv2.INTER_AREA) / np.float32(255), nuclei.astype(np.uint32)


def photograph(light, *, seed=0, glow=600.0, gain=1000.0):
    return np.random.default_rng(seed).normal(glow + gain * light, 20).clip(0).astype(np.uint16)


def write_field(folder, channels, pixel_um, *, keys="", tables=""):
    """A study of one field and one cycle. Returns the study file."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "scan.ome.tif").exists():
        metadata = {"axes": "CYX", "PhysicalSizeX": pixel_um, "PhysicalSizeY": pixel_um}
        stack = np.stack(list(channels.values()))
        tifffile.imwrite(folder / "scan.ome.tif", stack, photometric="minisblack", metadata=metadata)
    (folder / "study.toml").write_text(
        f"{tables}\n[[cycles]]\nmarkers = {json.dumps(list(channels))}\n"
        f'[[sections]]\nid = "s"\nimages = ["scan.ome.tif"]\n{keys}'
    )
    return folder / "study.toml"


def matched(found_um, true_um):
    """How many true cells have a found one of their own nearby."""
    if not len(found_um):
        return 0
    distance_um, nearest = KDTree(found_um).query(true_um)
    return len(set(nearest[distance_um < SAME_CELL_UM]))


def best_overlaps(true, found):
    """Each true label's highest intersection over union with a found one."""
    shared = np.zeros((int(true.max()) + 1, int(found.max()) + 1))
    np.add.at(shared, (true.astype(int), found.astype(int)), 1)
    return (shared / (shared.sum(axis=0) + shared.sum(axis=1)[:, None] - shared))[1:, 1:].max(axis=1)
