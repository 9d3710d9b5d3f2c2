"""A second simulated cortex, which shares no code or constant with the demo's and is less kind to typing.

Markers cover only part of a nucleus's rim, neuropil is nearly as bright as cells, sizes overlap between types, some
cells carry no marker, channels bleed and are misaligned, and nothing stains vessels.
"""

from typing import NamedTuple

import cv2
import numpy as np

MARKERS = {"DAPI": "nuclear", "MAP2": "neuron", "GFAP": "astrocyte", "IBA1": "microglia", "CNP": "oligodendrocyte"}
PIXEL_UM = 0.4


class _Kind(NamedTuple):
    share: float
    radius_um: float
    aspect: tuple[float, float]
    dapi: float
    marker: str | None = None
    rim_um: float = 0.0
    least_cover: float = 1.0  # of the rim
    over_nucleus: float = 0.0
    processes: int = 0


_KINDS = {
    "neuron": _Kind(0.45, 4.9, (1, 1.4), 0.6, "MAP2", 2.4, 0.8, 0.15, 2),
    "astrocyte": _Kind(0.14, 3.9, (1, 1.6), 0.7, "GFAP", 1.2, 0.5, 0.1, 5),
    "microglia": _Kind(0.09, 3.0, (1.1, 2.0), 1.0, "IBA1", 1.0, 0.9, 0.7, 3),
    "oligodendrocyte": _Kind(0.18, 3.1, (1, 1.25), 1.1, "CNP", 1.0, 0.65, 0.1, 1),
    "vascular": _Kind(0.08, 3.1, (2.1, 3.8), 0.9),
    "unknown": _Kind(0.06, 3.5, (1, 1.6), 0.8),
}
_FIBRES_PER_MM2 = {"MAP2": 9000, "GFAP": 2500, "IBA1": 1500, "CNP": 5000}


class RoughCortex(NamedTuple):
    channels: dict[str, np.ndarray]
    labels: np.ndarray
    cell_type: np.ndarray  # of label 1, 2, ...
    centres_xy: np.ndarray


def rough_cortex(seed, *, side_um=560.0, without=()):
    """`without` names the types that this piece of tissue has no cells of. Their processes still pass through it."""
    rng = np.random.default_rng(seed)
    side = round(side_um / PIXEL_UM)
    light = {marker: np.zeros((side, side), np.float32) for marker in MARKERS}
    for marker, density in _FIBRES_PER_MM2.items():
        for start in rng.uniform(0, side, (int(density * rng.uniform(0.5, 1.5) * side_um**2 / 1e6), 2)):
            _fibre(rng, light[marker], start, rng.uniform(0, 6.3), rng.uniform(0.15, 0.8))
    labels, granules = np.zeros((side, side), np.int32), np.zeros((side, side), np.float32)
    cells = _place(rng, side, without)
    for label, (name, centre, radius_px) in enumerate(cells, start=1):
        kind, stretch = _KINDS[name], np.sqrt(rng.uniform(*_KINDS[name].aspect))
        axes, degrees = radius_px * np.array([stretch, 1 / stretch]), rng.uniform(0, 360)
        if kind.marker:
            _body(rng, light[kind.marker], kind, centre, axes, degrees)
        _ellipse(labels, centre, axes, degrees, label)
        _ellipse(light["DAPI"], centre, axes, degrees, kind.dapi * rng.lognormal(0, 0.25))
        if rng.random() < (0.5 if name == "neuron" else 0.1):
            clump = centre + 1.2 * radius_px * _heading(rng.uniform(0, 6.3))
            for point in clump + rng.normal(0, 0.35 * radius_px, (rng.integers(3, 14), 2)):
                _ellipse(granules, point, np.full(2, 0.7 / PIXEL_UM), 0, rng.uniform(0.5, 1.5))
    channels = {marker: _photograph(rng, light, marker, granules, labels > 0) for marker in MARKERS}
    return RoughCortex(channels, labels, *(np.array(column) for column in list(zip(*cells, strict=True))[:2]))


def _place(rng, side, without):
    names = [name for name in _KINDS if name not in without]
    shares = rng.dirichlet([60 * _KINDS[name].share + 1 for name in names])
    cells, discs = [], np.empty((0, 3))
    for name in rng.choice(names, int(2000 * (side * PIXEL_UM) ** 2 / 1e6), p=shares):
        centre, radius_px = rng.uniform(0, side, 2), _KINDS[name].radius_um * rng.lognormal(0, 0.14) / PIXEL_UM
        hosts = [cell for cell in cells[-20:] if cell[0] == "neuron"]
        if hosts and name != "neuron" and rng.random() < (0.35 if name == "oligodendrocyte" else 0.1):
            _, middle, host_px = hosts[rng.integers(len(hosts))]
            centre = middle + (host_px + radius_px) * rng.uniform(1.1, 1.3) * _heading(rng.uniform(0, 6.3))
        free = (np.hypot(*(discs[:, :2] - centre).T) > 1.08 * (discs[:, 2] + radius_px)).all()
        if free and centre.min() > 0 and centre.max() < side - 1:
            cells.append((str(name), centre, radius_px))
            discs = np.vstack([discs, [*centre, radius_px]])
    return cells


def _body(rng, plane, kind, centre, axes, degrees):
    level, rim_px = rng.lognormal(0, 0.4), kind.rim_um * rng.uniform(0.7, 1.4) / PIXEL_UM
    start, cover = rng.uniform(0, 360), 360 * min(rng.uniform(kind.least_cover, 1.15), 1)
    for angle in np.radians(degrees + start + rng.uniform(0, cover, kind.processes)):
        _fibre(rng, plane, centre, angle, 0.8 * level)
    _ellipse(plane, centre, axes + rim_px, degrees, level, (start, start + cover))
    _ellipse(plane, centre, axes, degrees, level * kind.over_nucleus)


def _photograph(rng, light, marker, granules, nuclei):
    def smooth(grain_um):
        knots = int(len(granules) * PIXEL_UM / grain_um) + 2
        return cv2.resize(
            rng.standard_normal((knots, knots), np.float32), granules.shape, interpolation=cv2.INTER_CUBIC
        )

    plane = light[marker] + rng.uniform(0.05, 0.15) * cv2.GaussianBlur(light[marker], (0, 0), 2 / PIXEL_UM)
    if marker != "DAPI":
        plane += rng.uniform(0, 0.06) * light[rng.choice(list(MARKERS))] + rng.uniform(0.3, 1) * granules
        glow = rng.uniform(0.1, 1) * (1 + 0.06 * smooth(2) + 0.05 * smooth(12))
        plane += glow * np.where(nuclei, np.float32(rng.uniform(0.8, 1.08)), np.float32(1))
        plane = np.roll(plane, rng.integers(-1, 2, 2), axis=(0, 1))
    plane = cv2.GaussianBlur(plane + 0.05, (0, 0), rng.uniform(0.3, 0.55) / PIXEL_UM) * np.exp(0.2 * smooth(250))
    counts = np.maximum(plane, 0) * np.exp(rng.uniform(np.log(150), np.log(5000)))
    return (counts + np.sqrt(2 * counts + 9) * rng.standard_normal(counts.shape, np.float32) + 100).astype(np.uint16)


def _heading(angle):
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def _fibre(rng, plane, start, angle, level):
    path = start + np.cumsum([(0, 0), *(6 / PIXEL_UM * _heading(angle + np.cumsum(rng.normal(0, 0.3, 4))))], axis=0)
    cv2.polylines(plane, [np.rint(path).astype(np.int32)], False, float(level), int(rng.integers(1, 3)))


def _ellipse(plane, centre, axes, degrees, value, arc=(0, 360)):
    centre, axes = (np.rint(16 * pair).astype(int).tolist() for pair in (centre, axes))
    cv2.ellipse(plane, centre, axes, degrees, *arc, float(value), -1, shift=4)
