"""Blood vessels, from an endothelial or basement-membrane stain."""

from collections.abc import Iterator

import numpy as np

from neuroplex.geometry import Array
from neuroplex.pathology import masks
from neuroplex.pathology.crop import Crop
from neuroplex.pathology.objects import Lesion

LEAST_AREA_UM2 = 20.0
_LEAST_LEVEL = 1.5
_WIDEST_LUMEN_UM2 = 20_000.0


def vessel_walls(vascular: Array, tau: Array | None, pixel_size_um: float) -> Array:
    """From fine signals. Wherever tau is stained the vessel stain may be its remnant, and so is no evidence."""
    peak = masks.local_peak(vascular, 2.5 / pixel_size_um)
    walls: Array = (peak > _LEAST_LEVEL) & (vascular > np.maximum(0.4 * peak, 1))
    if tau is not None:
        doubtful = masks.grown(tau > np.maximum(vascular / 2, 1), max(0.7 / pixel_size_um, 1))
        # A wall goes on under a thread that crosses it.
        walls &= masks.grown(walls & ~doubtful & (vascular > _LEAST_LEVEL), max(2.5 / pixel_size_um, 1))
    return walls


def judge_vessel(crop: Crop) -> Iterator[Lesion]:
    vascular = crop.stain("vascular")
    assert vascular is not None
    if masks.length_and_width_px(crop.piece)[1] < crop.px(3) or crop.is_false(crop.piece, vascular, rival="tau"):
        return
    whole = masks.filled(crop.piece)
    if (whole & ~crop.piece).sum() <= crop.area_px(_WIDEST_LUMEN_UM2):
        yield Lesion("vessel", None, crop.outline(whole), level=float(np.median(vascular[crop.piece])))
