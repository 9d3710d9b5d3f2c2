"""The light that stained tissue gives off, for any window at any pixel size."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, um_from_px
from neuroplex.simulate.arterioles import arteriole_shapes, arterioles_in
from neuroplex.simulate.cells import cells_in
from neuroplex.simulate.glia import GLIA_PANEL_ONLY
from neuroplex.simulate.lesions import lesion_shapes, lesions_in
from neuroplex.simulate.morphology import cell_shapes, glia_panel_shapes
from neuroplex.simulate.neuropil import neuropil_shapes
from neuroplex.simulate.seeds import generator, smooth_noise
from neuroplex.simulate.shapes import Part, Shape, draw
from neuroplex.simulate.tissue import Patch, Tissue, patches_near, whiteness
from neuroplex.simulate.vessels import vessel_shapes, vessels_in

_HAZE_UM = 1.5
_MENINGES_UM = 0.5  # from this far above the surface
_OPTICAL_BLUR_UM = 0.33


class _Antibody(NamedTuple):
    counts: float  # of a typical positive cell
    background: float  # autofluorescence and stray binding, relative to that cell
    grey_neuropil: float = 0.0  # true staining too fine to resolve, likewise
    white_neuropil: float = 0.0


ANTIBODIES = {
    "DAPI": _Antibody(4200, 0.2),
    "MAP2": _Antibody(3500, 0.25, 0.14, 0.01),
    "NRGN": _Antibody(2200, 0.4, 0.2, 0.02),
    "CNP": _Antibody(3000, 0.25, 0.05, 0.3),
    "GAD1/2": _Antibody(1600, 0.6, 0.15, 0.0),
    "GFAP": _Antibody(4000, 0.28, 0.03, 0.12),
    "IBA1": _Antibody(1400, 1.1),
    "CD74": _Antibody(1600, 0.65),
    "PVALB": _Antibody(2200, 0.35, 0.08, 0.02),
    "TMEM119": _Antibody(1300, 0.7),
    "4G8": _Antibody(3500, 0.1),
    "APOE": _Antibody(2000, 0.5, 0.06, 0.04),
    "PHF": _Antibody(5000, 0.1),
    "Aβ1-40": _Antibody(2500, 0.14),
    "CD31": _Antibody(2200, 0.35),
    "ALDH1L1": _Antibody(2400, 0.4, 0.1, 0.05),
    "EAAT1": _Antibody(2000, 0.35, 0.2, 0.05),
    "EAAT2": _Antibody(2400, 0.3, 0.25, 0.04),
    "GS": _Antibody(2400, 0.35, 0.1, 0.05),
    "TSPO": _Antibody(1500, 0.5),
    "VIM": _Antibody(2500, 0.3),
    "YKL-40": _Antibody(1800, 0.45),
    "CD68": _Antibody(1800, 0.4),
    "FTL": _Antibody(2000, 0.4),
    "MHC2": _Antibody(1800, 0.45),
    "HuC/D": _Antibody(2600, 0.3),
}
# The glia panel's names for stains that the cortex panel has too.
SAME_STAIN = {"Aβ": "4G8", "PHF1": "PHF"}


@dataclass(frozen=True)
class Staining:
    """How well a section took its stains. The first three are factors on the usual."""

    gain: float = 1.0
    background: float = 1.0
    lipofuscin: float = 1.0
    spread: float = 0.25  # standard deviation of each marker's own log gain and log background
    dapi_kept: float = 0.85  # from one cycle to the next


class View:
    """A window of the tissue frame, with what its channels have in common. Images are float32 camera counts."""

    def __init__(self, tissue: Tissue, staining: Staining, window: Box, pixel_size_um: float) -> None:
        self._tissue, self._staining, self._pixel_size_um = tissue, staining, pixel_size_um
        self._box = window.grown(int(3 * _HAZE_UM / pixel_size_um) + 4)  # so that blurs see past the edge
        self._inner = window.within(self._box).slices
        x_um = um_from_px(np.arange(self._box.left, self._box.right), pixel_size_um)
        y_um = um_from_px(np.arange(self._box.top, self._box.bottom), pixel_size_um)
        self._corners_um = np.array([(x_um[0], y_um[0]), (x_um[-1], y_um[-1])])
        self._patches = patches_near(tissue, self._corners_um)

        below_um = tissue.below_pia_um(x_um, np.zeros(1)).astype(np.float32) + y_um.astype(np.float32)[:, None]
        self._inside = np.clip(below_um / 1.5, 0, 1)
        if tissue.arterioles and below_um.min() < 1.5:
            self._inside = np.maximum(self._inside, self._drawn("meninges", "body"))
        self._white = whiteness(below_um / tissue.cortex_um)
        self._glia_limitans = np.clip(1 - below_um / 14, 0, 1) * (below_um > -_MENINGES_UM)
        self._open = 1 - 0.4 * self._blurred(self._drawn("shadow", "body"), 0.5)
        medium = self._noise("medium", 4)
        self._in_plane = np.clip(0.7 + 0.25 * medium, 0.2, 1)  # fibres dip in and out of focus
        mottle = 0.05 * self._noise("fine", 1.1) + 0.03 * medium + 0.04 * self._noise("coarse", 27)
        self._glow = (1 + mottle) * (0.6 + 0.4 * self._open) * (1 + 0.15 * self._white)
        self._lipofuscin = self._drawn("lipofuscin", "fibres") * staining.lipofuscin

    def light(self, marker: str, cycle: int = 1) -> Array:
        """All that a marker's channel shows."""
        marker = SAME_STAIN.get(marker, marker)
        return self._seen(self._bound(marker, cycle) + self._background(marker))

    def signal(self, marker: str) -> Array:
        """Only what is specifically bound to a marker."""
        return self._seen(self._bound(SAME_STAIN.get(marker, marker), 1))

    def _bound(self, marker: str, cycle: int) -> Array:
        antibody = ANTIBODIES[marker]
        body, fibres = self._drawn(marker, "body"), self._drawn(marker, "fibres")
        sharp = fibres if marker == "DAPI" else fibres * self._in_plane
        level = body + sharp
        if antibody.grey_neuropil:
            neuropil = antibody.grey_neuropil + (antibody.white_neuropil - antibody.grey_neuropil) * self._white
            level += neuropil * (2.5 * self._open - 1.5)
        if marker == "GFAP":
            level += 0.6 * self._glia_limitans
        level *= 1 + 0.18 * self._noise(marker, 1.0)
        # The tissue's thickness gives everything a halo.
        level += self._hazy(self._drawn(marker, "haze") + 0.25 * body + (fibres - 0.7 * sharp))
        fading = self._staining.dapi_kept ** (cycle - 1) if marker == "DAPI" else 1.0
        bound: Array = level * (antibody.counts * self._staining.gain * self._luck("gain", marker) * fading)
        return bound

    def _background(self, marker: str) -> Array:
        antibody = ANTIBODIES[marker]
        glow = antibody.background * self._staining.background * self._luck("background", marker)
        granules = 0.06 if marker == "DAPI" else 0.3 + 0.6 * antibody.background
        background: Array = antibody.counts * glow * self._glow + antibody.counts * granules * self._lipofuscin
        return background

    def _luck(self, what: str, marker: str) -> float:
        return generator(self._tissue.seed, what, marker).lognormal(0, self._staining.spread)

    def _seen(self, counts: Array) -> Array:
        return self._blurred(counts * self._inside, _OPTICAL_BLUR_UM)[self._inner]

    def _blurred(self, image: Array, sigma_um: float) -> Array:
        sigma_px = sigma_um / self._pixel_size_um
        size = 2 * round(3 * sigma_px) + 1
        return cv2.GaussianBlur(image, (size, size), sigma_px)

    def _hazy(self, image: Array) -> Array:
        # Two boxes are near enough to a Gaussian, and faster at this width.
        size = 2 * round(1.2 * _HAZE_UM / self._pixel_size_um) + 1
        return cv2.blur(cv2.blur(image, (size, size)), (size, size))

    def _noise(self, name: str, scale_um: float) -> Array:
        return smooth_noise(self._tissue.seed, name, self._box, self._pixel_size_um, scale_um=scale_um)

    def _drawn(self, stain: str, part: Part) -> Array:
        low_um, high_um = self._corners_um
        visible: list[Shape] = []
        for patch in (_shapes_in(each, stain in GLIA_PANEL_ONLY) for each in self._patches):
            if (stain, part) in patch:
                shapes, lows_um, highs_um = patch[stain, part]
                visible += [shapes[i] for i in np.flatnonzero(((lows_um < high_um) & (highs_um > low_um)).all(axis=1))]
        return draw(visible, self._box, self._pixel_size_um)


@lru_cache(maxsize=192)
def _shapes_in(patch: Patch, glia_panel: bool) -> dict[tuple[str, Part], tuple[list[Shape], Array, Array]]:
    """A patch's shapes by stain and part, with the low and high corners of each. The glia panel's are made apart."""
    groups = defaultdict(list)
    for shape in chain(*map(glia_panel_shapes, cells_in(patch))) if glia_panel else _common_shapes(patch):
        if len(shape.paths_um):
            groups[shape.stain, shape.part].append(shape)
    return {key: (shapes, *_bounds_um(shapes)) for key, shapes in groups.items()}


def _common_shapes(patch: Patch) -> Iterator[Shape]:
    return chain(
        neuropil_shapes(patch),
        *(cell_shapes(cell, reactive_glia=patch.tissue.reactive_glia) for cell in cells_in(patch)),
        *map(vessel_shapes, vessels_in(patch)),
        *map(lesion_shapes, lesions_in(patch)),
        *map(arteriole_shapes, arterioles_in(patch)),
    )


def _bounds_um(shapes: list[Shape]) -> tuple[Array, Array]:
    points = [shape.paths_um.reshape(-1, 2) for shape in shapes]
    starts = np.cumsum([0, *map(len, points[:-1])])
    joined, widths_um = np.concatenate(points), np.array([[shape.width_um] for shape in shapes])
    return np.minimum.reduceat(joined, starts) - widths_um, np.maximum.reduceat(joined, starts) + widths_um
