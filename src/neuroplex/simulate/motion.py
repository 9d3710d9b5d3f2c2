"""How a section moves and deforms between cycles."""

from dataclasses import dataclass

import numpy as np

from neuroplex.geometry import Array, apply_affine
from neuroplex.simulate.seeds import generator
from neuroplex.simulate.shapes import heading
from neuroplex.simulate.tissue import Tissue


@dataclass(frozen=True)
class Motion:
    """One cycle's movement from cycle 1, about the centre of the scan. The default is none."""

    shift_xy_um: tuple[float, float] = (0.0, 0.0)
    degrees: float = 0.0
    mirror: bool = False
    scale: float = 1.0
    warp_um: float = 0.0  # the most that smooth deformation can move a point along either axis
    warp_wavelength_um: float = 1500.0


def usual_motion(seed: int, cycle: int) -> Motion:
    """What putting a slide back on the stage does to it."""
    rng = generator(seed, "motion", cycle)
    x_um, y_um = rng.uniform(-14, 14, 2).tolist()
    return Motion((x_um, y_um), degrees=rng.uniform(-1, 1), scale=1 + rng.normal(0, 0.001), warp_um=1.5)


@dataclass(frozen=True)
class Placement:
    """Where the tissue lay in one cycle. The *slide frame* has that cycle's camera's axes, in µm."""

    affine: Array  # 3 x 3, tissue from slide
    amplitude_um: float
    wave_vectors: Array  # (axis, wave, 2), in radians per µm
    phases: Array  # (axis, wave)

    def tissue_from_slide(self, points_um: Array) -> Array:
        moved: Array = apply_affine(self.affine, points_um) + self._warp_um(points_um)
        return moved

    def slide_from_tissue(self, points_um: Array) -> Array:
        inverse = np.linalg.inv(self.affine)
        slide_um = apply_affine(inverse, points_um)
        for _ in range(10):  # converges because the warp's slope is far below 1
            slide_um = apply_affine(inverse, points_um - self._warp_um(slide_um))
        return slide_um

    def _warp_um(self, points_um: Array) -> Array:
        waves = np.sin(np.einsum("...k,awk->...aw", points_um, self.wave_vectors) + self.phases)
        warp_um: Array = self.amplitude_um * waves.mean(axis=-1)
        return warp_um


def place(tissue: Tissue, motion: Motion, cycle: int) -> Placement:
    """Give a motion its centre and its waves."""
    rng = generator(tissue.seed, "warp", cycle)
    angle = np.radians(motion.degrees)
    turn = np.column_stack([heading(angle) * (-1 if motion.mirror else 1), heading(angle + np.pi / 2)])
    centre_um = np.array([tissue.width_um, tissue.height_um]) / 2
    slide_from_tissue = np.eye(3)
    slide_from_tissue[:2, :2] = motion.scale * turn
    slide_from_tissue[:2, 2] = centre_um + motion.shift_xy_um - motion.scale * turn @ centre_um
    wavenumbers = 2 * np.pi / (motion.warp_wavelength_um * rng.uniform(0.65, 1.5, (2, 3, 1)))
    directions, phases = rng.uniform(0, 2 * np.pi, (2, 2, 3))
    return Placement(np.linalg.inv(slide_from_tissue), motion.warp_um, wavenumbers * heading(directions), phases)
