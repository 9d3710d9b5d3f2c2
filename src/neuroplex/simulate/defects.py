"""What goes wrong with a section, for quality control to find."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from neuroplex.geometry import Array
from neuroplex.simulate.shapes import heading

DefectKind = Literal["lost", "folded", "blurred"]

# How far from a pixel a defect fetches light.
DEFECT_REACH_UM = 12.0
_FOLD_SLIP_UM = 8.0
_DEFOCUS_UM = 2.2


@dataclass(frozen=True)
class Defect:
    """A ragged ellipse in the tissue frame. Loss and folds last from `cycle` onwards; a blur is in that cycle alone."""

    kind: DefectKind
    cycle: int
    centre_xy_um: tuple[float, float]
    radii_um: tuple[float, float]
    degrees: float = 0.0  # of the first radius, from x towards y

    def affects(self, cycle: int) -> bool:
        return cycle == self.cycle if self.kind == "blurred" else cycle >= self.cycle

    def is_near(self, low_um: Array, high_um: Array) -> bool:
        """Whether it can touch the box between two corners."""
        nearest_um = np.clip(self.centre_xy_um, low_um, high_um)
        return bool(np.hypot(*(nearest_um - self.centre_xy_um)) < 1.5 * max(self.radii_um) + DEFECT_REACH_UM)

    def cover(self, x_um: Array, y_um: Array) -> Array:
        """1 inside and 0 outside, with a soft edge. The arguments are broadcast."""
        cos, sin = heading(np.radians(self.degrees)).tolist()
        x_um, y_um = x_um - self.centre_xy_um[0], y_um - self.centre_xy_um[1]
        along, across = (x_um * cos + y_um * sin) / self.radii_um[0], (y_um * cos - x_um * sin) / self.radii_um[1]
        around = np.arctan2(across * self.radii_um[1], along * self.radii_um[0])
        edge = 1 + 0.1 * np.sin(3 * around + 1) + 0.05 * np.sin(7 * around) + 0.02 * np.sin(19 * around)
        softness_um = 12 if self.kind == "blurred" else 1.5
        cover: Array = np.clip(0.5 + (edge - np.hypot(along, across)) * min(self.radii_um) / softness_um, 0, 1)
        return cover

    def spoil(self, light: Array, cover: Array, pixel_size_um: float) -> Array:
        """The tissue's light, with the defect in it."""
        if self.kind == "lost":
            spoilt = np.zeros_like(light)
        elif self.kind == "blurred":
            spoilt = cv2.GaussianBlur(light, (0, 0), _DEFOCUS_UM / pixel_size_um)
        else:
            # A fold is three layers deep, and the upper two are displaced and out of focus.
            right, down = np.rint(heading(np.radians(self.degrees + 90)) * _FOLD_SLIP_UM / pixel_size_um).astype(int)
            layers = np.roll(light, (down, right), axis=(0, 1)) + np.roll(light, (-down, -right), axis=(0, 1))
            spoilt = 0.8 * (light + cv2.GaussianBlur(layers, (0, 0), 0.8 / pixel_size_um))
        mixed: Array = light + cover * (spoilt - light)
        return mixed


@dataclass(frozen=True)
class CarryOver:
    """A fraction of one marker's specific signal that survives stripping and shows in a later marker's channel."""

    source: str
    target: str
    fraction: float
