"""A stained piece with its surroundings in every stain, and the tests that all kinds of object share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from neuroplex.geometry import Array, Box, um_from_px
from neuroplex.pathology import masks
from neuroplex.pathology.objects import outline_of
from neuroplex.pathology.tissue import TissueMap

MARGIN_UM = 14.0
_FINE_UM = 0.55
_RIM_UM = 3.0
_ALIKE, _ALL_BUT_SAME = 0.55, 0.85  # correlations
_FAINTEST_ECHO = 0.06  # plaques have a weak autofluorescence of their own
_LARGEST_LIPOFUSCIN_UM2 = 400.0
_SURROUNDINGS_UM = (8.0, 30.0)


class _Echo(NamedTuple):
    """How another stain follows an object's pattern."""

    correlation: float
    slope: float
    covers: bool


def fine(signal: Array, pixel_size_um: float) -> Array:
    """Smoothed just enough to take out the camera's noise."""
    return masks.smoothed(signal, _FINE_UM / pixel_size_um)


@dataclass(frozen=True)
class Crop:
    box: Box
    piece: Array  # the mask of what is to be judged
    pixel_size_um: float
    stain: Callable[[str], Array | None]  # a role's fine signal in `box`; None where the panel lacks it
    witnesses: tuple[str, ...]  # the roles of stains that have nothing to do with lesions
    tissue: TissueMap

    def px(self, length_um: float) -> float:
        return length_um / self.pixel_size_um

    def area_px(self, area_um2: float) -> float:
        return area_um2 / self.pixel_size_um**2

    def outline(self, mask: Array) -> shapely.Geometry:
        return outline_of(mask, self.box, self.pixel_size_um)

    def is_false(self, mask: Array, own: Array, *, rival: str) -> bool:
        """Whether the pattern in `own` is autofluorescence, which most stains show, or a copy of the `rival` stain."""
        around = masks.grown(mask, max(self.px(_RIM_UM), 1))
        pattern = own[around] - own[around].mean()
        energy = float(pattern @ pattern) + 1e-20

        lit = mask & (own >= np.median(own[mask]))

        def echo(role: str) -> _Echo | None:
            if (other := self.stain(role)) is None or not other[mask].any():
                return None
            values = np.maximum(other[around], 0)  # all tissue is brighter than glass or a lumen
            values -= values.mean()
            shared = float(pattern @ values)
            # A fibre that passes by spoils a correlation, but not this.
            covers = np.percentile(other[lit], 10) > max(1, 2 * np.median(other[around & ~mask]))
            return _Echo(shared / np.sqrt(energy * float(values @ values) + 1e-20), shared / energy, bool(covers))

        witnesses, copy = list(filter(None, map(echo, self.witnesses))), echo(rival)
        is_small = mask.sum() < self.area_px(_LARGEST_LIPOFUSCIN_UM2)
        if is_small and copy and copy.correlation > _ALL_BUT_SAME and copy.slope > (0.7 if witnesses else 0.3):
            return True
        echoes = [*witnesses, copy] if copy else witnesses
        if not is_small:  # a fold or a speck of dirt, as opposed to a plaque that glia crowd into
            return len(witnesses) > 1 and all(each.correlation > _ALIKE and each.slope > 0.25 for each in echoes)
        if len(echoes) == len(witnesses) == 1:
            return echoes[0].correlation > _ALL_BUT_SAME and echoes[0].slope > _FAINTEST_ECHO
        alike = sum((each.correlation > _ALIKE or each.covers) and each.slope > _FAINTEST_ECHO for each in echoes)
        return alike >= max(2, (len(witnesses) + 1) / 2)

    def is_adrift(self, mask: Array) -> bool:
        """Whether it is debris on bare glass."""
        return self.tissue.by_glow and self.glass_share(mask) > 0.9

    def glass_share(self, mask: Array) -> float:
        """How much of the ground around an object is bare glass."""
        points_um = um_from_px(np.argwhere(mask)[:, ::-1] + (self.box.left, self.box.top), self.pixel_size_um)
        rows, columns = self.tissue.index_of(points_um)
        near_px, far_px = (length_um / self.tissue.pixel_size_um for length_um in _SURROUNDINGS_UM)
        window = Box.around(np.c_[columns, rows]).grown(int(far_px) + 1).clipped(Box.whole(self.tissue.mask.shape))
        own = np.zeros(window.shape, bool)
        own[rows - window.top, columns - window.left] = True
        distance = masks.distance_px(own)
        around = self.tissue.mask[window.slices][(distance > near_px) & (distance <= max(far_px, near_px + 1))]
        return 1 - float(around.mean()) if len(around) else 0.0
