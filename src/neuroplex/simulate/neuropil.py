"""What lies between the cells: pieces of cells whose nuclei are in other sections."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neuroplex.simulate.shapes import Shape, blob, branch, dots, wander
from neuroplex.simulate.tissue import Patch

_RADIAL = np.pi / 2
_ANY = 10.0


class _Fibres(NamedTuple):
    levels: dict[str, float]
    grey_per_mm2: float
    white_per_mm2: float
    length_um: float  # 0 for puncta
    width_um: float
    turn: float = 0.25
    angle: float = 0.0
    angle_spread: float = _ANY
    branched: bool = False


_FIBRES = (
    _Fibres({"MAP2": 0.45, "NRGN": 0.15}, 700, 0, 70, 1.4, 0.08, _RADIAL, 0.12),
    _Fibres({"MAP2": 0.35}, 9000, 100, 20, 0.7),
    _Fibres({"CNP": 0.5}, 900, 300, 60, 0.9, 0.1, _RADIAL, 0.15),
    _Fibres({"CNP": 0.45}, 4500, 5000, 22, 0.7, 0.35),
    _Fibres({"CNP": 0.6}, 0, 7000, 60, 0.9, 0.16, 0.0, 0.25),
    _Fibres({"GAD1/2": 0.5}, 14000, 300, 0, 0.8),
    _Fibres({"PVALB": 0.25}, 1500, 200, 16, 0.5, 0.4),
    _Fibres({"GFAP": 0.35}, 900, 4000, 28, 0.55),
    _Fibres({"IBA1": 0.5, "TMEM119": 0.6}, 1300, 1300, 10, 0.55, 0.6, branched=True),
    _Fibres({"IBA1": 0.4, "TMEM119": 0.4}, 3000, 3000, 0, 0.7),
    _Fibres({"lipofuscin": 0.6}, 500, 250, 0, 0.9),
)
_SHADES = (0.45, 0.8, 1.3)


def neuropil_shapes(patch: Patch) -> Iterator[Shape]:
    rng = patch.generator("neuropil")
    threads = _Fibres({"PHF": 0.5}, 1500 * patch.tissue.pathology, 0, 16, 0.7, 0.55)
    for fibres in (*_FIBRES, threads):
        starts_um = patch.scatter(rng, grey_per_mm2=fibres.grey_per_mm2, white_per_mm2=fibres.white_per_mm2)
        if fibres.length_um:
            angles = rng.normal(fibres.angle, fibres.angle_spread, len(starts_um))
            angles += np.pi * rng.integers(2, size=len(angles))
            paths_um = wander(rng, starts_um, angles, fibres.length_um, steps=5, turn=fibres.turn)
        else:
            paths_um = dots(starts_um)
        # One shape a shade, as a shape for each of thousands of fibres would be slow to draw.
        for index, shade in enumerate(_SHADES):
            some_um = paths_um[index :: len(_SHADES)]
            if fibres.branched:
                some_um = np.concatenate([some_um, branch(rng, some_um, fibres.length_um, turn=fibres.turn)])
            for stain, level in fibres.levels.items():
                yield Shape(stain, "fibres", some_um, level * shade, fibres.width_um)
    # Glancing cuts of nuclei, too faint to count as cells.
    for centre_um in patch.scatter(rng, grey_per_mm2=220, white_per_mm2=300):
        yield Shape("DAPI", "haze", blob(rng, centre_um, rng.uniform(2, 4), aspect=1.3), rng.uniform(0.04, 0.18))
