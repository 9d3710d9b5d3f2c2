"""What each kind of cell looks like, marker by marker."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array
from neuroplex.simulate.cells import SOMA_PER_NUCLEUS, Cell
from neuroplex.simulate.glia import FACTORS, LEVELS, STATES
from neuroplex.simulate.shapes import Shape, blob, branch, dots, heading, wander

_DAPI = {"neuron": 0.5, "astrocyte": 0.65, "microglia": 1.05, "oligodendrocyte": 1.2, "vascular": 0.9}
_EXPRESSION = {
    "excitatory": {"MAP2": 1.0, "NRGN": 1.0},
    "inhibitory": {"MAP2": 0.7, "GAD1/2": 1.0},
    "PVALB": {"MAP2": 0.7, "GAD1/2": 0.9, "PVALB": 1.1},
    "GFAP-high": {"GFAP": 1.1, "APOE": 0.25},
    "GFAP-low": {"GFAP": 0.3, "APOE": 0.2},
    "homeostatic": {"IBA1": 1.0, "TMEM119": 1.0, "CD74": 0.15},
    "CD74-high": {"IBA1": 1.25, "TMEM119": 0.5, "CD74": 1.1},
    "free": {"CNP": 1.0},
    "satellite": {"CNP": 0.9},
    "endothelial": {"CD31": 0.8},
}
# The level over the nucleus, relative to the cytoplasm. Small soluble proteins enter it.
_OVER_NUCLEUS = {"NRGN": 0.8, "PVALB": 0.9, "IBA1": 0.75, "CD31": 0.7, "ALDH1L1": 0.7, "GS": 0.7, "HuC/D": 0.8}
# The level in processes, relative to the soma.
_IN_PROCESSES = {"NRGN": 0.4, "GAD1/2": 0.3, "PVALB": 0.5, "APOE": 0.3, "CD74": 0.6, "TMEM119": 1.3}
_IN_PROCESSES |= {"HuC/D": 0.1, "ALDH1L1": 0.7, "GS": 0.6, "YKL-40": 0.5, "TSPO": 0.6, "CD68": 0.5, "FTL": 0.7}


class _Processes(NamedTuple):
    paths_um: Array
    width_um: float
    level: float


def cell_shapes(cell: Cell, *, reactive_glia: bool = False) -> Iterator[Shape]:
    rng = np.random.default_rng(cell.seed)
    yield from _nucleus(rng, cell)
    soma_um, processes = _BODIES[cell.cell_type](rng, cell)
    yield Shape("shadow", "body", soma_um, 0.35)
    vigour = rng.lognormal(0, 0.22)
    for marker, typical in _EXPRESSION[cell.subtype].items():
        level = typical * vigour * rng.lognormal(0, 0.2)
        if reactive_glia and marker in FACTORS:
            level *= FACTORS[marker][STATES.index(cell.state)]
        yield from _stained(cell, soma_um, processes, marker, level)
    if rng.random() < (0.55 if cell.cell_type == "neuron" else 0.06):
        pole_um = cell.centre_um + 1.3 * cell.radius_um * heading(rng.uniform(0, np.pi))
        for _ in range(2):
            granules_um = pole_um + rng.normal(0, 0.27 * cell.radius_um, (rng.integers(2, 9), 2))
            yield Shape("lipofuscin", "fibres", dots(granules_um), rng.lognormal(-0.2, 0.35), rng.uniform(0.9, 1.4))


def glia_panel_shapes(cell: Cell) -> Iterator[Shape]:
    """The same body, in the markers that only the glia panel has."""
    levels = {marker: each[STATES.index(cell.state)] for marker, each in LEVELS.get(cell.cell_type, {}).items()}
    if cell.cell_type == "neuron":
        levels = {"HuC/D": 1.0}
    if not levels:
        return
    rng = np.random.default_rng(cell.seed)
    list(_nucleus(rng, cell))  # the body comes next in the cell's stream
    soma_um, processes = _BODIES[cell.cell_type](rng, cell)
    vigour = rng.lognormal(0, 0.22) ** 0.5
    for marker, typical in levels.items():
        yield from _stained(cell, soma_um, processes, marker, typical * vigour * rng.lognormal(0, 0.2))


def _stained(cell: Cell, soma_um: Array, processes: list[_Processes], marker: str, level: float) -> Iterator[Shape]:
    yield Shape(marker, "body", soma_um, level)
    yield Shape(marker, "body", cell.nucleus_um[None], level * _OVER_NUCLEUS.get(marker, 0.3), on_top=True)
    for paths_um, width_um, share in processes:
        yield Shape(marker, "fibres", paths_um, level * share * _IN_PROCESSES.get(marker, 1), width_um)


def _nucleus(rng: np.random.Generator, cell: Cell) -> Iterator[Shape]:
    level = _DAPI[cell.cell_type] * rng.lognormal(0, 0.2)
    outline_um = cell.nucleus_um[None]
    yield Shape("shadow", "body", outline_um, 1.0)
    # Some nuclei lie mostly above or below the focal plane.
    sharpness = rng.uniform(0.35, 0.7) if rng.random() < 0.25 else 1.0
    yield Shape("DAPI", "body", outline_um, level * sharpness)
    yield Shape("DAPI", "haze", outline_um, level * (1 - sharpness))
    count = rng.integers(4, 11)
    towards_um = rng.permutation(cell.nucleus_um)[:count] - cell.centre_um
    chromatin_um = cell.centre_um + towards_um * 0.85 * np.sqrt(rng.random((count, 1)))
    yield Shape("DAPI", "fibres", dots(chromatin_um), 0.6 * sharpness, 1.1)
    if cell.cell_type == "neuron":
        # A nucleolus holds little DNA, and is ringed by dense chromatin.
        nucleolus_um = cell.centre_um + rng.normal(0, 0.18 * cell.radius_um, 2)
        yield Shape("DAPI", "body", blob(rng, nucleolus_um, 1.2), 0.5 * level * sharpness, on_top=True)
        ring_um = nucleolus_um + 1.4 * heading(rng.uniform(0, 2 * np.pi, 4))
        yield Shape("DAPI", "fibres", dots(ring_um), 0.55 * sharpness, 1.1)


def _rim(cell: Cell, width_um: Array | float) -> Array:
    """The nucleus's outline, moved outwards."""
    outward = cell.nucleus_um - cell.centre_um
    rim_um: Array = cell.nucleus_um + outward * (width_um / np.hypot(*outward.T))[:, None]
    return rim_um[None]


def _soma(cell: Cell, rim_um: float, angles: Array, peaks_um: Array | float) -> tuple[Array, Array]:
    """An outline drawn out to a point towards each angle, and those points."""
    outward = cell.nucleus_um - cell.centre_um
    cosines = heading(angles) @ outward.T / np.hypot(*outward.T)
    tips = cosines.argmax(axis=1)
    apart = np.arccos(np.clip(cosines / cosines.max(axis=1, keepdims=True), -1, 1))
    soma_um = _rim(cell, rim_um + (np.reshape(peaks_um, (-1, 1)) * np.exp(-apart / 0.3)).max(axis=0))
    return soma_um, soma_um[0, tips] - 0.8 * heading(angles)


def _spokes(rng: np.random.Generator, count: int, first: float) -> Array:
    return first + (np.arange(count) + rng.uniform(-0.45, 0.45, count)) * 2 * np.pi / count


def _neuron(rng: np.random.Generator, cell: Cell) -> tuple[Array, list[_Processes]]:
    pyramidal = cell.subtype == "excitatory"
    up = -np.pi / 2 + rng.normal(0, 0.13)
    angles = up + np.array([0, 2.3, -2.3]) if pyramidal else _spokes(rng, 3, cell.angle)
    peaks_um = cell.radius_um * np.array([1.6 if pyramidal else 0.6, 0.6, 0.6]) * rng.uniform(0.6, 1.2, 3)
    soma_um, tips_um = _soma(cell, (SOMA_PER_NUCLEUS - 1.2) * cell.radius_um, angles, peaks_um)
    basal_um = wander(rng, tips_um[1:], angles[1:], 24, turn=0.22)
    apical_um = wander(rng, tips_um[0], angles[:1], 65 if pyramidal else 25, steps=8, turn=0.07 if pyramidal else 0.2)
    return soma_um, [
        _Processes(apical_um[:, :5], 2.2 if pyramidal else 1.3, 0.7),
        _Processes(apical_um[:, 4:], 1.5 if pyramidal else 0.8, 0.55),
        _Processes(basal_um, 1.1, 0.55),
    ]


def _astrocyte(rng: np.random.Generator, cell: Cell) -> tuple[Array, list[_Processes]]:
    angles = _spokes(rng, int(rng.integers(3, 8)), cell.angle)
    soma_um, tips_um = _soma(cell, 0.4, angles, rng.uniform(0.8, 3.5, len(angles)))
    trunks_um = wander(rng, tips_um, angles, 15, turn=0.2)
    branches_um = branch(rng, trunks_um, 16, turn=0.25)
    twigs_um = branch(rng, branches_um, 8, turn=0.35)
    return soma_um, [
        _Processes(trunks_um, 1.2, 0.75),
        _Processes(branches_um, 0.6, 0.55),
        _Processes(twigs_um, 0.4, 0.25),
    ]


def _microglia(rng: np.random.Generator, cell: Cell) -> tuple[Array, list[_Processes]]:
    angles = _spokes(rng, int(rng.integers(2, 6)), cell.angle)
    soma_um, tips_um = _soma(cell, 0.8, angles, rng.uniform(1, 3.5, len(angles)))
    reach = 0.65 if cell.subtype == "CD74-high" else 1
    trunks_um = wander(rng, tips_um, angles, 15 * reach, turn=0.35)
    branches_um = branch(rng, trunks_um, 14 * reach, turn=0.5)
    twigs_um = branch(rng, branches_um, 8 * reach, turn=0.7)
    return soma_um, [
        _Processes(trunks_um, 0.9 / reach, 0.85),
        _Processes(branches_um, 0.6, 0.75),
        _Processes(twigs_um, 0.45, 0.55),
    ]


def _oligodendrocyte(rng: np.random.Generator, cell: Cell) -> tuple[Array, list[_Processes]]:
    angles = _spokes(rng, 2, cell.angle)
    soma_um, tips_um = _soma(cell, 0.9, angles, rng.uniform(0.2, 1.8, 2))
    return soma_um, [_Processes(wander(rng, tips_um, angles, 10), 0.5, 0.4)]


def _endothelial(rng: np.random.Generator, cell: Cell) -> tuple[Array, list[_Processes]]:
    return _rim(cell, 0.6), []


_BODIES = {
    "neuron": _neuron,
    "astrocyte": _astrocyte,
    "microglia": _microglia,
    "oligodendrocyte": _oligodendrocyte,
    "vascular": _endothelial,
}
