"""Relative cortical depth, and the layers that it stands for."""

import re

import numpy as np

from neuroplex.geometry import Array
from neuroplex.markers import spelling_key
from neuroplex.pathology.layers_grid import Grid, pieces

LAYERS = ("I", "II", "III", "IV", "V", "VI")
# Where layers II to VI begin: round figures for human association cortex. Areas differ, so these give estimates only.
LAYER_STARTS = (0.10, 0.18, 0.48, 0.56, 0.76)

_THICKNESS_UM = (150.0, 6000.0)
_MOST_THICKNESS_RATIO = 1.8  # to the section's median; thicker is cut obliquely, or measured to another gyrus
_LEAST_COSINE = 0.7  # between the way from the surface and the way to white matter
_RIM_DEPTH = 0.06  # well inside layer I
_LEAST_SURFACE_LENGTH = 0.4  # in thicknesses, which a vessel's lumen or a small tear does not reach


def find_depth(grid: Grid, *, grey: Array, white: Array, glass: Array, neurons: Array | None) -> Array:
    """0 at the pial surface and 1 at white matter, in the squares of `grey` that lie between the two; else NaN.

    `neurons` counts them in each square, with NaN where that is unknown. Without it, any edge that runs along the
    white matter is taken for the surface.
    """
    depth = np.full(grid.shape, np.nan, np.float32)
    edge = glass & (grid.distance_um(grey) < 1.5 * grid.step_um)
    if not white.any() or not edge.any():
        return depth
    to_white_um = grid.distance_um(white) - grid.distance_um(~white)
    sigma_um = float(np.clip(np.median(to_white_um[edge]) / 8, 2 * grid.step_um, 200))
    outwards = _direction(grid, to_white_um, sigma_um)
    # An edge that the knife made runs across the layers.
    to_glass_um = grid.distance_um(glass) - grid.distance_um(~glass)
    along_white = -(outwards * _direction(grid, to_glass_um, sigma_um)).sum(axis=0) > _LEAST_COSINE
    candidates = edge & along_white & (to_white_um > _THICKNESS_UM[0]) & (to_white_um < _THICKNESS_UM[1])
    surface = _pial(grid, candidates, grey, to_white_um, neurons)
    if not surface.any():
        return depth

    # Both borders lie half a step short of the squares beyond them.
    to_surface_um = (_nearest(surface) - np.indices(grid.shape)) * grid.step_um
    above_um = np.hypot(*to_surface_um) - grid.step_um / 2
    thickness_um = above_um + np.maximum(to_white_um - grid.step_um / 2, 0)
    # Under a closed sulcus or a stretch that was not scanned, the nearest surface lies to one side.
    between = grey & ((outwards * to_surface_um).sum(axis=0) > _LEAST_COSINE * above_um - 2 * grid.step_um)
    between &= thickness_um < _MOST_THICKNESS_RATIO * np.median(to_white_um[surface])
    depth[between] = np.clip(above_um[between] / thickness_um[between], 0, 1)
    return depth


def _nearest(mask: Array) -> Array:
    """The row and column, (2, y, x), of the nearest true square."""
    from scipy.ndimage import distance_transform_edt

    return np.asarray(distance_transform_edt(~mask, return_distances=False, return_indices=True))


def _direction(grid: Grid, distance_um: Array, sigma_um: float) -> Array:
    """Unit vectors, (2, y, x), in which a distance grows."""
    everywhere = np.ones(grid.shape, bool)
    slope = np.array([grid.mean_near(part, everywhere, sigma_um) for part in np.gradient(distance_um)])
    return np.asarray(slope / np.maximum(np.hypot(*slope), 1e-9))


def _pial(grid: Grid, candidates: Array, grey: Array, to_white_um: Array, neurons: Array | None) -> Array:
    """The stretches that are long and have a layer I, which a tear or a block trimmed through the cortex lacks."""
    if not candidates.any():
        return candidates
    count, labels = pieces(
        grid.distance_um(candidates) < max(3 * grid.step_um, np.median(to_white_um[candidates]) / 10)
    )
    labels *= candidates
    squares = np.bincount(labels.ravel(), minlength=count)
    thickness_um = np.bincount(labels.ravel(), to_white_um.ravel(), count) / np.maximum(squares, 1)
    clear = squares * grid.step_um > _LEAST_SURFACE_LENGTH * thickness_um
    if neurons is not None and (known := grey & ~np.isnan(neurons)).any():
        stretch = labels[*_nearest(candidates)]
        rim = known & (grid.distance_um(candidates) - grid.step_um / 2 < _RIM_DEPTH * thickness_um[stretch])
        expected = np.bincount(stretch[rim], minlength=count) * neurons[known].mean()
        clear &= (expected >= 3) & (np.bincount(stretch[rim], neurons[rim], count) < 0.45 * expected)
    return np.asarray(clear[labels] & candidates)


def layers_at(depth: Array) -> Array:
    """A name from `LAYERS` for each depth, or None for NaN."""
    return np.array([*LAYERS, None], object)[np.where(np.isnan(depth), -1, np.digitize(depth, LAYER_STARTS))]


_NUMERAL = r"(iv|vi|v|i{1,3}|[1-6])(?:[abc](?:α|β|alpha|beta)?)?"
_PREFIX = r"(?:layers?|laminae?|l)[\s_.-]*"
_LAYER_NAME = re.compile(
    rf"(?:.*[\s:_-](?={_PREFIX}))?({_PREFIX})?{_NUMERAL}(?:\s*(?:[/+&,_–-]|to|and)\s*(?:{_PREFIX})?{_NUMERAL})?"
)


def layer_named(region: str) -> str | None:
    """`III` for a region called `Layer 3`, `L3b` or `III`, and `II-III` for `L2/3`. A bare number is no layer."""
    found = _LAYER_NAME.fullmatch(region.strip().casefold()[-60:])
    if found is None or (not found[1] and spelling_key(found[2]).isdecimal()):
        return None
    names = [LAYERS[int(each) - 1] if each.isdecimal() else each.upper() for each in found.groups()[1:] if each]
    # `Layer III_2` is a second outline of layer III.
    return "-".join(names) if LAYERS.index(names[-1]) > LAYERS.index(names[0]) else names[0]
