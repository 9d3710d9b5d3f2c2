"""Training examples for the nuclei network: standardised images at working resolution, with their targets."""

import cv2
import numpy as np
from simulated_nuclei import log_uniform, simulate_field

from neuroplex.cells.contrast import survey_levels
from neuroplex.cells.working_grid import WORKING_PIXEL_UM, WorkingGrid
from neuroplex.geometry import Box
from neuroplex.tasks import in_turn

EXAMPLE_PX = 192
# The ids of the benchmark's images, and of others that are kept back to check on it, start like this.
HELD_OUT = ("0", "1", "2", "d", "9bb6e39d5f44", "9ebcfaf23229", "a6515d730778")
VALIDATION = "f"
_FADE_PX = 1.5


def read_dsb2018(folder, *, held_out=False):
    """Each fluorescence image of `stage1_train` that is not held out, or that is: its id, pixels and labels."""
    for case in sorted(folder.iterdir()):
        if case.name.startswith(HELD_OUT) != held_out:
            continue
        colour = cv2.imread(str(case / "images" / f"{case.name}.png"))
        if np.ptp(colour, axis=2).any() or np.median(colour) > 100:  # brightfield
            continue
        labels = np.zeros(colour.shape[:2], np.uint16)
        for label, path in enumerate(sorted(case.glob("masks/*.png")), start=1):
            labels[cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 0] = label
        yield case.name, colour[..., 0].copy(), labels


def median_diameter_px(labels):
    return 2 * np.sqrt(np.median(np.unique(labels[labels > 0], return_counts=True)[1]) / np.pi)


def standardised(image, pixel_size_um):
    """The image as `find_nuclei` scales it, and how many working pixels one of its pixels became."""
    grid = WorkingGrid(image, None, pixel_size_um)
    patches = Box.whole(grid.shape)
    relative = survey_levels(grid, in_turn).relative(grid.read(patches), patches)
    return relative, len(relative) / grid.scan_box(patches).bottom


def example(relative, fine_labels):
    """Planes (image, inside, flow x, flow y, weight), from labels at twice the working resolution."""
    side = len(relative)
    inside = cv2.resize((fine_labels > 0).astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    quarters = fine_labels.reshape(side, 2, side, 2).swapaxes(1, 2).reshape(side, side, 4)
    votes = (quarters[..., None] == quarters[..., None, :]).sum(axis=-1) * (quarters > 0)
    # A tie goes to a quarter that differs from pixel to pixel, so that outlines are not pushed one way.
    votes = 4 * votes + (np.arange(side * side).reshape(side, side, 1) + np.arange(4)) % 4
    labels = np.take_along_axis(quarters, votes.argmax(axis=-1)[..., None], -1)[..., 0]
    labels = np.where(labels > 0, labels, cv2.dilate(labels, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))))

    y, x = np.nonzero(labels)
    label = labels[y, x]
    area = np.maximum(np.bincount(label, inside[y, x]), 1e-3)

    def mean(values):
        return (np.bincount(label, values * inside[y, x]) / area)[label]

    dx, dy = mean(x) - x, mean(y) - y
    xx, xy, yy = mean(dx * dx) + 0.3, mean(dx * dy), mean(dy * dy) + 0.3
    # The inverse square root of the covariance, at unit determinant: in a long nucleus the flow first makes for the
    # axis, so that it points away from a neighbour that lies alongside.
    root = np.sqrt(xx * yy - xy**2)
    flow = np.array([(yy + root) * dx - xy * dy, (xx + root) * dy - xy * dx]) / np.sqrt(root * (xx + yy + 2 * root))
    planes = np.zeros((5, side, side), np.float16)
    planes[0], planes[1] = relative, inside
    planes[2:4, y, x] = flow / np.sqrt((flow**2).sum(axis=0) + _FADE_PX**2)
    # Small nuclei count for as much as large ones in a score, so their pixels weigh more.
    planes[4, y, x] = np.clip(np.sqrt(150 / area[label]), 0.5, 2)
    return planes


def simulated_example(rng):
    image, pixel_size_um, labels = simulate_field(rng)
    relative, _ = standardised(image, pixel_size_um)
    if rng.random() < 0.15:  # the edge of a scan
        edge = rng.integers(EXAMPLE_PX // 4, EXAMPLE_PX // 2)
        relative[:edge], labels[: 2 * edge] = 0, 0
    return example(relative, labels)


def real_example(rng, image, labels):
    """A window of a labelled image, around one of its nuclei, at a random scale and angle."""
    relative, scale = standardised(image, log_uniform(rng, 5.5, 11) / median_diameter_px(labels))
    rows, columns = np.nonzero(labels)
    chosen = rng.integers(len(rows))
    centre_xy = (np.array([columns[chosen], rows[chosen]]) + rng.normal(0, 12 / scale, 2)) * scale
    turn = rng.uniform(0, 6.3) * (rng.random() < 0.6)
    stretch = log_uniform(rng, 0.85, 1.18)
    linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * [stretch, 1 / stretch]
    corner_xy = centre_xy - linear @ [EXAMPLE_PX / 2, EXAMPLE_PX / 2]

    def window(source, source_scale, zoom, method):
        # Both grids count from a pixel's outer corner; OpenCV counts from its centre.
        step = linear / (zoom * source_scale)
        matrix = np.c_[step, corner_xy / source_scale + step @ [0.5, 0.5] - 0.5]
        return cv2.warpAffine(source, matrix, (zoom * EXAMPLE_PX,) * 2, flags=method | cv2.WARP_INVERSE_MAP)

    return example(window(relative, 1, 1, cv2.INTER_CUBIC), window(labels, scale, 2, cv2.INTER_NEAREST))


def random_crop(rng, planes, side_px):
    """A crop under one of the eight flips and turns, with its brightness, sharpness and noise changed."""
    top, left = rng.integers(0, EXAMPLE_PX - side_px + 1, 2)
    crop = planes[:, top : top + side_px, left : left + side_px].astype(np.float32)
    if rng.random() < 0.5:
        crop = crop[[0, 1, 3, 2, 4]].swapaxes(1, 2)
    for axis, flow_plane in [(2, 2), (1, 3)]:
        if rng.random() < 0.5:
            crop = np.flip(crop, axis)
            crop[flow_plane] *= -1
    image = crop[0] * np.float32(rng.lognormal(0, 0.35))
    if rng.random() < 0.15:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.2, 0.5) / WORKING_PIXEL_UM)
    if rng.random() < 0.25:
        image += log_uniform(rng, 0.004, 0.04) * rng.standard_normal(image.shape, np.float32)
    crop[0] = image + rng.normal(0, 0.015) + (rng.uniform(0, 0.25) if rng.random() < 0.15 else 0)
    return crop
