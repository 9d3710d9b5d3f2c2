"""The one interface behind which every microscope format hides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neuroplex.geometry import Array, Box, Shape


@dataclass(frozen=True)
class ScanHeader:
    """What a scan's files say about it, without a pixel being read."""

    path: Path  # as the user named it, for messages
    files: tuple[Path, ...]  # every file that pixels or positions come from
    n_channels: int
    n_planes: int
    tile_shape: Shape
    dtype: np.dtype[Any]
    pixel_size_um: float | None  # None where the files state none
    # One (x, y) a tile, in the stage's own axes, which may be flipped or swapped against the camera's.
    # An image that is already stitched is one large tile.
    positions_xy: Array
    position_unit_um: float | None  # None where the unit is unknown, as for rows and columns of a name pattern
    channel_names: tuple[str, ...] = ()
    exposures_ms: tuple[float | None, ...] = ()
    # True where `read` costs no more than a memory copy of the window. Other scans are decoded once, into scratch.
    mapped: bool = False
    positions_in_px: bool = False  # the unit of the positions is then whatever the pixel size turns out to be
    notes: tuple[str, ...] = ()  # what the user should know of how the files were read

    @property
    def n_tiles(self) -> int:
        return len(self.positions_xy)

    @property
    def summary(self) -> str:
        height, width = self.tile_shape
        return (
            f"{self.n_tiles} x {width} x {height} px of {self.pixel_size_um:.4g} µm, {self.dtype}, "
            f"channels: {self.n_channels}, z planes: {self.n_planes}"
        )


class Scan(ABC):
    """One cycle of one section, as the microscope wrote it. Safe to read from several threads."""

    header: ScanHeader

    @abstractmethod
    def read(self, tile: int, channel: int, box: Box) -> Array:
        """The window's pixels as (z, y, x), in native byte order, with only the planes that exist for this channel.

        The box lies inside the tile. The result may be read-only. Raises `InputError` for a damaged file.
        """

    def close(self) -> None:  # noqa: B027 (most readers hold nothing open)
        """Release the files."""
