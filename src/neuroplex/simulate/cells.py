"""Which cells there are, and where their nuclei lie."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array
from neuroplex.simulate.arterioles import arterioles_in
from neuroplex.simulate.glia import REACTIVE_SUBTYPE, glial_state
from neuroplex.simulate.shapes import blob, heading
from neuroplex.simulate.tissue import Patch
from neuroplex.simulate.vessels import vessels_in

SOMA_PER_NUCLEUS = 1.55  # the ratio of a neuron's radii


class Kind(NamedTuple):
    cell_type: str
    subtype: str
    grey_per_mm2: float  # before crowded cells are dropped
    white_per_mm2: float
    radius_um: float
    aspect: float
    bend: float = 0.0


_SCATTERED = (
    Kind("neuron", "excitatory", 560, 8, 5.4, 1.15),
    Kind("neuron", "inhibitory", 85, 4, 4.6, 1.2),
    Kind("neuron", "PVALB", 65, 0, 4.8, 1.2),
    Kind("astrocyte", "GFAP-high", 170, 250, 4.0, 1.3),
    Kind("astrocyte", "GFAP-low", 110, 20, 4.0, 1.3),
    Kind("microglia", "homeostatic", 140, 170, 2.8, 1.75, 0.35),
    Kind("microglia", "CD74-high", 35, 50, 2.9, 1.6, 0.3),
    Kind("oligodendrocyte", "free", 290, 1900, 3.0, 1.08),
)
_SATELLITE = Kind("oligodendrocyte", "satellite", 0, 0, 2.9, 1.08)
_ENDOTHELIAL = Kind("vascular", "endothelial", 0, 0, 2.9, 3.0, 0.15)


class Cell(NamedTuple):
    cell_type: str
    subtype: str
    centre_um: Array
    radius_um: float  # of a circle with about the nucleus's area
    angle: float  # of the nucleus's long axis
    nucleus_um: Array  # its outline, (points, 2)
    seed: int  # for all else about the cell
    state: str = ""  # of an astrocyte or a microglial cell


class _Candidate(NamedTuple):
    kind: Kind
    centre_um: Array
    radius_um: float
    angle: float
    rank: float  # of two that overlap, the higher stays
    host: int | None = None  # a satellite's neuron, as an index among the patch's candidates

    @property
    def room_um(self) -> float:
        """Small enough that some nuclei touch."""
        return self.radius_um * (SOMA_PER_NUCLEUS - 0.15 if self.kind.cell_type == "neuron" else self.kind.aspect**0.3)


@lru_cache(maxsize=256)
def cells_in(patch: Patch) -> list[Cell]:
    """The patch's cells. Crowding is judged against all candidates nearby, so no patch depends on another's result."""
    own = _candidates(patch)
    if not own:
        return []
    around = patch.around()
    rivals = [candidate for neighbour in around for candidate in _candidates(neighbour)]
    discs = np.array([(*rival.centre_um, rival.room_um, rival.rank) for rival in rivals])
    # Vessels rank above all cells but their own.
    lumens = [(*point, vessel.width_um / 2, 1) for n in around for vessel in vessels_in(n) for point in vessel.path_um]
    x_um, y_um, room_um, rank = np.vstack([discs, *lumens]).T
    stays = [
        not np.any(
            (np.hypot(x_um - one.centre_um[0], y_um - one.centre_um[1]) < room_um + one.room_um) & (rank > one.rank)
        )
        for one in own
    ]
    rng = patch.generator("nuclei")
    cells = [
        _cell(rng, one) for one, free in zip(own, stays, strict=True) if free and (one.host is None or stays[one.host])
    ]
    # Cells give way to arterioles last, so that the others are the same with them and without.
    walls = [vessel.inside(-3)[0].astype(np.float32) for n in around for vessel in arterioles_in(n)]
    return [
        _with_state(patch, cell)
        for cell in cells
        if all(cv2.pointPolygonTest(wall, cell.centre_um.tolist(), False) < 0 for wall in walls)
    ]


def _with_state(patch: Patch, cell: Cell) -> Cell:
    state = glial_state(patch, cell.subtype, cell.centre_um, cell.seed)
    return cell._replace(state=state, subtype=REACTIVE_SUBTYPE[cell.cell_type] if state == "reactive" else cell.subtype)


def _cell(rng: np.random.Generator, candidate: _Candidate) -> Cell:
    kind, centre_um, radius_um, angle = candidate[:4]
    aspect = 1 + (kind.aspect - 1) * rng.uniform(0.4, 1.5)
    outline_um = blob(rng, centre_um, radius_um, aspect=aspect, angle=angle, bend=kind.bend * rng.uniform(0.3, 1.3))[0]
    return Cell(kind.cell_type, kind.subtype, centre_um, radius_um, angle, outline_um, int(rng.integers(2**62)))


@lru_cache(maxsize=256)
def _candidates(patch: Patch) -> list[_Candidate]:
    rng = patch.generator("cells")
    found: list[_Candidate] = []

    def add(kind: Kind, centre_um: Array, angle: float, rank: float, host: int | None = None) -> None:
        size = rng.uniform(0.82, 1.18) if host is None else rng.uniform(0.85, 1)
        found.append(_Candidate(kind, centre_um, kind.radius_um * size, angle, rank, host))

    for kind in _SCATTERED:
        points_um = patch.scatter(rng, grey_per_mm2=kind.grey_per_mm2, white_per_mm2=kind.white_per_mm2)
        for centre_um, depth in zip(points_um, patch.tissue.depth(points_um), strict=True):
            is_neuron = kind.cell_type == "neuron"
            if is_neuron and depth < 0.09:  # layer I
                continue
            add(kind, centre_um, rng.uniform(0, 2 * np.pi), rng.random())
            if is_neuron and rng.random() < 0.2:
                gap_um = found[-1].room_um + 1.03 * _SATELLITE.radius_um
                beside_um = centre_um + gap_um * heading(rng.uniform(0, 2 * np.pi))
                add(_SATELLITE, beside_um, rng.uniform(0, 2 * np.pi), rng.random(), host=len(found) - 1)
    for vessel in vessels_in(patch):
        steps_um = np.diff(vessel.path_um, axis=0)
        every = max(round(26 / float(np.hypot(*steps_um[0]))), 1)
        for index in range(rng.integers(min(every, len(steps_um))), len(steps_um), every):
            angle = float(np.arctan2(steps_um[index, 1], steps_um[index, 0]))
            to_wall_um = heading(angle + np.pi / 2) * rng.choice([-1, 1]) * (vessel.width_um / 2 - 1.4)
            add(_ENDOTHELIAL, vessel.path_um[index] + to_wall_um, angle, 1 + rng.random())
    return found
