"""Flat and dark fields that the user measured."""

from pathlib import Path

import numpy as np

from neuroplex.errors import InputError
from neuroplex.geometry import Array, Box
from neuroplex.io.conventions import counted
from neuroplex.io.scan import Scan, ScanHeader
from neuroplex.io.scans import open_scan


def open_field(path: Path, scan: ScanHeader) -> Scan:
    """Open a field, reading only its header, and make sure that it fits the scan."""
    field = open_scan(path)
    header = field.header
    if header.tile_shape != scan.tile_shape:
        sizes = [f"{width} x {height} px" for height, width in (header.tile_shape, scan.tile_shape)]
        raise InputError(f"{path} is {sizes[0]}, but the tiles of {scan.path} are {sizes[1]}. Measure it at that size.")
    if header.n_channels not in (1, scan.n_channels):
        raise InputError(
            f"{path} has {counted(header.n_channels, 'channel')}, but {scan.path} has {scan.n_channels}. "
            "Give one for each channel, or one for all."
        )
    return field


def read_field(path: Path, scan: ScanHeader) -> list[Array]:
    """One image for each channel of the scan. Repeated exposures are averaged."""
    field = open_field(path, scan)
    header = field.header
    tiles, whole = range(header.n_tiles), Box.whole(header.tile_shape)
    stacks = [
        np.concatenate([field.read(tile, channel, whole) for tile in tiles]) for channel in range(header.n_channels)
    ]
    field.close()
    if len(stacks) == 1 and len(stacks[0]) == scan.n_channels:  # BaSiCPy and ImageJ save channels as plain pages
        stacks = list(stacks[0][:, None])
    images = [stack.mean(axis=0, dtype=np.float32) for stack in stacks]
    if not np.isfinite(images).all():
        raise InputError(f"{path} holds pixels that are not numbers. Measure it again.")
    return images * (scan.n_channels // len(images))
