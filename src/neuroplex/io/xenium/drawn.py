"""A stand-in for the DAPI image of a bundle that has none."""

import numpy as np

from neuroplex.geometry import Array, Box
from neuroplex.io.scan import Scan, ScanHeader
from neuroplex.io.xenium.bundle import Bundle
from neuroplex.io.xenium.masks import Mask

DRAWN_CHANNEL = "Xenium mask"
_INSIDE, _OUTSIDE = 200, 20  # zeros would pass for an area that was not scanned


class DrawnMask(Scan):
    """A mask as a picture: enough to align on, and to give the results a frame."""

    def __init__(self, bundle: Bundle, mask: Mask) -> None:
        self._mask = mask
        self.header = ScanHeader(
            path=bundle.folder,
            files=tuple(path for path in (bundle.masks, bundle.nucleus_polygons, bundle.cell_polygons) if path),
            n_channels=1,
            n_planes=1,
            tile_shape=mask.shape,
            dtype=np.dtype(np.uint8),
            pixel_size_um=bundle.pixel_size_um,
            positions_xy=np.zeros((1, 2)),
            position_unit_um=None,
            channel_names=(DRAWN_CHANNEL,),
            mapped=True,
        )

    def read(self, tile: int, channel: int, box: Box) -> Array:
        return np.where(self._mask.read(box)[None] > 0, np.uint8(_INSIDE), np.uint8(_OUTSIDE))
