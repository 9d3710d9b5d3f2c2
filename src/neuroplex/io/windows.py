"""Cutting windows out of stored pixels without loading more of a file than they need."""

import mmap
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from neuroplex.geometry import Array, Box

_KEEP_BYTES = 512 * 2**20


def map_window(path: Path, offset: int, dtype: np.dtype[Any], strides: tuple[int, int], box: Box) -> Array:
    """A read-only view of an uncompressed plane that starts at `offset`. The map goes when the view does."""
    (height, width), (row_bytes, pixel_bytes) = box.shape, strides
    if box.empty:
        return np.empty(box.shape, dtype.newbyteorder("="))
    first = offset + box.top * row_bytes + box.left * pixel_bytes
    end = first + (height - 1) * row_bytes + (width - 1) * pixel_bytes + dtype.itemsize
    start = first - first % mmap.ALLOCATIONGRANULARITY
    with path.open("rb", buffering=0) as file:
        rows = mmap.mmap(file.fileno(), end - start, access=mmap.ACCESS_READ, offset=start)
    window: Array = np.ndarray(box.shape, dtype, rows, first - start, strides)
    return window if dtype.isnative and window.flags.aligned else window.astype(dtype.newbyteorder("="))


def stacked(planes: list[Array]) -> Array:
    """Planes as (z, y, x), with no copy of a single one."""
    return planes[0][None] if len(planes) == 1 else np.stack(planes)


@dataclass
class _Piece:
    lock: threading.Lock = field(default_factory=threading.Lock)
    pixels: Array | None = None
    served: int = 0


class DecodedPieces:
    """Keeps a compressed piece that is larger than a window until the other windows have had their part of it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pieces: dict[Hashable, _Piece] = {}
        self._held_bytes = 0

    def cut(self, key: Hashable, decode: Callable[[], Array], index: Any) -> Array:
        """`decode()[index]`, where `decode` gives the same pixels for the same key."""
        with self._lock:
            piece = self._pieces.setdefault(key, _Piece())
        with piece.lock:
            pixels = decode() if piece.pixels is None else piece.pixels
            part: Array = pixels[index]
            piece.served += part.size
            with self._lock:
                if piece.pixels is None and self._pieces.get(key) is piece:
                    self._held_bytes += pixels.nbytes
                piece.pixels = pixels
                if piece.served >= pixels.size:
                    self._drop(key)
                # A few are kept whatever their size, since a whole channel may be one piece.
                while self._held_bytes > _KEEP_BYTES and len(self._pieces) > 8:
                    self._drop(next(iter(self._pieces)))
        return part

    def clear(self) -> None:
        with self._lock:
            self._pieces.clear()
            self._held_bytes = 0

    def _drop(self, key: Hashable) -> None:
        piece = self._pieces.pop(key, None)
        if piece is not None and piece.pixels is not None:
            self._held_bytes -= piece.pixels.nbytes
