"""Randomness that depends on what is asked for, never on what was asked for before."""

import zlib

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, um_from_px


def generator(seed: int, *names: object) -> np.random.Generator:
    """An independent stream for each list of names, such as `("cells", row, column)`."""
    return np.random.default_rng([seed, *(zlib.crc32(str(name).encode()) for name in names)])


def smooth_noise(seed: int, name: str, window: Box, pixel_size_um: float, *, scale_um: float) -> Array:
    """A window on an endless pattern, with mean 0, spread about 1, and features about `scale_um` wide."""
    rng = generator(seed, "noise", name)
    salt, angle = int(rng.integers(2**32)), rng.uniform(0.2, 1.3)
    # A turned lattice keeps its grain from lining up with the pixels.
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / scale_um
    corners = np.array([(x, y) for y in (window.top, window.bottom) for x in (window.left, window.right)])
    corners_in_lattice = um_from_px(corners, pixel_size_um) @ turn.T
    lattice = Box.around(corners_in_lattice).grown(2)
    origin = corners_in_lattice[0] - (lattice.left, lattice.top)
    # Linear interpolation is faster, and shows its kinks only where a feature spans many pixels.
    interpolation = cv2.INTER_LINEAR if scale_um < 8 * pixel_size_um else cv2.INTER_CUBIC
    return cv2.warpAffine(
        _hashed(lattice, salt),
        np.column_stack([turn * pixel_size_um, origin]),
        window.shape[::-1],
        flags=interpolation | cv2.WARP_INVERSE_MAP,
    )


def _hashed(lattice: Box, salt: int) -> Array:
    """A value at each lattice point that depends only on the point and the salt."""
    x = np.arange(lattice.left, lattice.right).astype(np.uint32) * np.uint32(0x9E3779B1)
    y = np.arange(lattice.top, lattice.bottom).astype(np.uint32) * np.uint32(0x7FEB352D)
    bits = (x + np.uint32(salt)) ^ y[:, None]
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        bits ^= bits >> 15
        bits *= np.uint32(multiplier)
    values: Array = (bits >> 16).astype(np.float32) * (5 / 2**16) - 2.5
    return values
