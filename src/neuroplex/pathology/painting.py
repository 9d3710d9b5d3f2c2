"""Turn outlines into label images, and measure channels within them."""

import cv2
import numpy as np
import shapely

from neuroplex.geometry import Array, Box, px_from_um

_SUBPIXEL_BITS = 4


class Painter:
    """Outline `i` has the label `i + 1`. Where two overlap, the smaller lies on top."""

    def __init__(self, outlines: Array, pixel_size_um: float) -> None:
        self._pixel_size_um = pixel_size_um
        self._tree, self._areas = shapely.STRtree(outlines), shapely.area(outlines)
        # OpenCV fills every pixel that an edge passes through.
        inset = shapely.buffer(outlines, -pixel_size_um / 2, join_style="mitre")
        self._outlines = np.where(shapely.is_empty(inset), outlines, inset)

    def paint(self, box: Box) -> Array:
        labels = np.zeros(box.shape, np.uint32)
        bounds_um = np.array([box.left, box.top, box.right, box.bottom]) * self._pixel_size_um
        for index in sorted(self._tree.query(shapely.box(*bounds_um)), key=lambda index: (-self._areas[index], index)):
            rings = shapely.get_rings(shapely.get_parts(self._outlines[index]))
            rings_px = [px_from_um(shapely.get_coordinates(ring), self._pixel_size_um) for ring in rings]
            own = Box.around(np.concatenate(rings_px)).clipped(box)
            if not own.empty:
                corners = [
                    np.rint((ring - (own.left, own.top)) * 2**_SUBPIXEL_BITS).astype(np.int32) for ring in rings_px
                ]
                mask = cv2.fillPoly(np.zeros(own.shape, np.uint8), corners, (1,), shift=_SUBPIXEL_BITS)
                labels[own.within(box).slices][mask > 0] = index + 1
        return labels


def sums_by_label(labels: Array, channels: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The labels that are present, and for each (channel, label) its light, measured pixels and all pixels.

    A channel is its light and where that was measured.
    """
    inside = labels > 0
    present, index = np.unique(labels[inside], return_inverse=True)
    sums = [
        [np.bincount(index, weights, len(present)) for weights in (light[inside] * seen[inside], seen[inside], None)]
        for light, seen in channels
    ]
    return present, np.reshape(sums, (len(channels), 3, len(present)))
