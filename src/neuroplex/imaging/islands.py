"""The separate pieces of tissue on a slide."""

import cv2
import numpy as np

from neuroplex.geometry import Array
from neuroplex.imaging.filters import blur, square_root
from neuroplex.imaging.matching import richness

GAP_UM = 120.0  # pieces closer than this are one section
MIN_AREA_SHARE = 0.1  # of the largest piece; smaller ones are debris
MARGIN_UM = 100.0


def find_islands(overview: Array, covered: Array, *, pixel_size_um: float) -> Array:
    """Label each piece of tissue in an overview, with a margin of glass, from 1 in reading order."""
    # Tissue shows by its nuclei, or by its glow where they are too small to see.
    inside = cv2.erode(covered.view(np.uint8), np.ones((9, 9), np.uint8)) > 0
    detail = richness(overview, 3) * inside
    light = blur(square_root(overview), max(1.0, 20 / pixel_size_um))
    glass, glow = np.percentile(light[inside], [5, 95]) if inside.any() else (0, 0)
    tissue = (detail > 0.25 * np.percentile(detail, 99.8)) | (inside & (light > max((glass + glow) / 2, 1.2 * glass)))

    def distance_um(to: Array) -> Array:
        return cv2.distanceTransform((~to).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5) * pixel_size_um

    joined = distance_um(tissue) < GAP_UM / 2
    count, pieces, sizes, centres = cv2.connectedComponentsWithStats(joined.view(np.uint8))
    areas = sizes[:, cv2.CC_STAT_AREA]
    kept = [piece for piece in range(1, count) if areas[piece] >= MIN_AREA_SHARE * areas[1:].max()]

    ordered: list[int] = []
    while kept:  # a row is every piece whose centre is level with the topmost one
        first = min(kept, key=lambda piece: centres[piece, 1])
        bottom = sizes[first, cv2.CC_STAT_TOP] + sizes[first, cv2.CC_STAT_HEIGHT]
        ordered += sorted((piece for piece in kept if centres[piece, 1] < bottom), key=lambda piece: centres[piece, 0])
        kept = [piece for piece in kept if piece not in ordered]

    islands, nearest = np.zeros(overview.shape, np.uint16), np.full(overview.shape, MARGIN_UM)
    for number, piece in enumerate(ordered, start=1):
        outline, _ = cv2.findContours((pieces == piece).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        distance = distance_um(cv2.drawContours(np.zeros(overview.shape, np.uint8), outline, -1, (1,), cv2.FILLED) > 0)
        islands[distance < nearest] = number
        nearest = np.minimum(nearest, distance)
    return islands
