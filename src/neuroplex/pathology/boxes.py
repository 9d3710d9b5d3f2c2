"""Profiles from drawn boxes."""

import numpy as np

from neuroplex.geometry import Array


def otsu_profile(pixels: Array, valid: Array) -> Array:
    """The Otsu foreground of the `valid` pixels of a box, with holes filled and all pieces together.

    It is empty where they are all alike.
    """
    from scipy.ndimage import binary_fill_holes
    from skimage.filters import threshold_otsu

    valid = valid & np.isfinite(pixels)
    levels, counts = np.unique(pixels[valid], return_counts=True)
    if len(levels) < 2:
        return np.zeros(pixels.shape, bool)
    # Over the values themselves, since bins would make the answer depend on the pixel type.
    threshold = threshold_otsu(hist=(counts, levels.astype(float)))
    return np.asarray(binary_fill_holes(valid & (pixels > threshold)) & valid)
