"""Find glial cell bodies: nuclei that the marker wraps, and thick bright bodies whose nucleus is not seen."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from neuroplex.cells.glia.stain import Contrast, Signal, connected, disc
from neuroplex.cells.runs import Runs
from neuroplex.cells.working_grid import WORKING_PIXEL_UM
from neuroplex.geometry import Array

_RAYS = 20
_LARGEST_NUCLEUS_UM = 10.0  # radius
# From the nucleus's edge: where its own cytoplasm is sought, and where the tissue around is.
_WRAP_UM = (-1.0, -0.25, 0.5, 1.25)
_AROUND_UM = (4.0, 5.5)
_BESIDE_UM = 15.0
THINNEST_SOMA_UM = 2.0  # radius
_LEVEL_STEP = 2**0.5
_SWELLING = 0.5
_UM2_PER_GRANULE = 20.0  # glia hold a granule or two; a denser body is a clump of them
# Where nuclei are stained, a body larger than this would show one.
_LARGEST_WITHOUT_NUCLEUS_UM2 = 200.0
_LARGEST_SOMA_UM2 = 500.0


class Nuclei(NamedTuple):
    """A window's nuclei."""

    labels: Array
    # From labels, what other evidence says of their being of this kind: 1 for, -1 against, 0 nothing.
    support: Callable[[Array], Array]
    evenly_stained: bool  # whether neighbouring cells of this kind are about as bright as each other


class Seeds(NamedTuple):
    labels: Array  # int32, from 1
    nucleus: Array  # the label of each seed's nucleus, or 0; entry 0 is no seed


def find_seeds(signal: Signal, contrast: Contrast, nuclei: Nuclei | None, granules_xy: Array) -> Seeds:
    """`granules_xy` are the pixels of the window known to hold lipofuscin, whose clumps look like bodies."""
    if nuclei is None:
        seeds, share, largest_um2 = Seeds(np.zeros(signal.height.shape, np.int32), np.zeros(1, np.uint32)), 0.15, np.inf
    else:
        seeds, share, largest_um2 = _wrapped_nuclei(signal, contrast, nuclei), 0.4, _LARGEST_SOMA_UM2
    least = max(6 * contrast.noise, share * contrast.bright)
    bodies = _bodies(signal, seeds.labels, least=least, largest_um2=largest_um2)
    bodies = _without_swellings(_without_lipofuscin(bodies, granules_xy), seeds.labels, signal)
    nucleus = nucleus_under(
        bodies, np.zeros_like(bodies) if nuclei is None else nuclei.labels, spoken_for=seeds.nucleus
    )
    if nuclei is not None:
        area_um2 = np.bincount(bodies[bodies > 0], minlength=len(nucleus) + 1)[1:] * WORKING_PIXEL_UM**2
        bodies = _without(bodies, 1 + np.flatnonzero((nucleus == 0) & (area_um2 > _LARGEST_WITHOUT_NUCLEUS_UM2)))
    labels = np.where(bodies > 0, bodies + (len(seeds.nucleus) - 1), seeds.labels)
    return Seeds(labels, np.r_[seeds.nucleus, nucleus])


def _without(bodies: Array, unwanted: Array) -> Array:
    return np.where(np.isin(bodies, unwanted), 0, bodies) if len(unwanted) else bodies


def _wrapped_nuclei(signal: Signal, contrast: Contrast, nuclei: Nuclei) -> Seeds:
    runs = Runs.of(nuclei.labels)
    label, index = np.unique(runs.label, return_inverse=True)
    area = np.bincount(index, runs.length)
    middles = (runs.row, runs.column + (runs.length - 1) / 2)
    centres = np.array([np.bincount(index, middle * runs.length) / area for middle in middles])
    angles = np.arange(_RAYS) * 2 * np.pi / _RAYS
    heading = np.array([np.sin(angles), np.cos(angles)])

    def along_rays(image: Array, reach_px: Array) -> Array:
        """Shape (nuclei, rays, steps)."""
        places = np.rint(centres[:, :, None, None] + heading[:, None, :, None] * reach_px).astype(np.intp)
        sampled: Array = image[places[0].clip(0, image.shape[0] - 1), places[1].clip(0, image.shape[1] - 1)]
        return sampled

    steps = np.arange(0.5, _LARGEST_NUCLEUS_UM / WORKING_PIXEL_UM)
    edge_px = (along_rays(nuclei.labels, steps) == label[:, None, None]).sum(axis=2, keepdims=True)
    wrap = along_rays(signal.height, edge_px + np.array(_WRAP_UM) / WORKING_PIXEL_UM).max(axis=2)
    around = along_rays(signal.height, edge_px + np.array(_AROUND_UM) / WORKING_PIXEL_UM).mean(axis=2)
    # A neighbour's soma or a passing process touches one side; a cell's own cytoplasm goes most of the way round.
    most, half, best = np.sort(wrap, axis=1)[:, [_RAYS // 4, _RAYS // 2, _RAYS * 17 // 20]].T
    tissue = np.maximum(np.sort(around, axis=1)[:, _RAYS // 3], 0)
    unit = max(contrast.noise, 0.025 * contrast.bright)
    clear = (most - tissue > 3 * unit) & (most > 0.3 * best) & (most > 2 * tissue)
    # GFAP often lies on one side only, but then evenly along it.
    clear |= (half - tissue > 6 * unit) & (half > 0.6 * best) & (half > 4 * tissue)
    plain = (most - tissue > max(6 * unit, 0.4 * contrast.bright)) & (most > 0.5 * best)
    likely = (half - tissue > 3 * unit) & (half > 0.25 * best)
    support = nuclei.support(label)
    chosen = np.select([support > 0, support < 0], [likely, plain & clear], clear)
    chosen &= signal.measured[*np.rint(centres).astype(np.intp)]
    if nuclei.evenly_stained:
        # A faintly wrapped nucleus right beside a bright soma lies under the root of a process.
        rows = np.flatnonzero(chosen)
        pairs = rows[KDTree(centres.T[rows]).query_pairs(_BESIDE_UM / WORKING_PIXEL_UM, output_type="ndarray")]
        chosen[pairs[half[pairs] < 0.5 * half[pairs[:, ::-1]]]] = False

    number = (np.cumsum(chosen) * chosen).astype(np.int32)
    painted = runs._replace(label=number[index]).painted(signal.height.shape)
    return Seeds(painted, np.r_[0, label[chosen]].astype(np.uint32))


def _bodies(signal: Signal, seeds: Array, *, least: float, largest_um2: float) -> Array:
    """Label the thick bodies that are not part of a seed's cell, by lowering a level over the stain.

    An island that holds no seed by the time the level is at half its peak has a body of its own. Only thick processes
    join islands, so that the lobes of one cell stay together and cells that merely touch do not.
    """
    pixel_um = 2 * WORKING_PIXEL_UM
    halved = cv2.resize(signal.height, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    body, land = (cv2.morphologyEx(halved, cv2.MORPH_OPEN, disc(um, pixel_um)) for um in (THINNEST_SOMA_UM, 1.0))
    taken = cv2.dilate((seeds[::2, ::2] > 0).view(np.uint8), disc(2.0, pixel_um)) > 0
    found, count = np.zeros(body.shape, np.int32), 0
    places = np.flatnonzero(body > least / 2)
    places = places[np.argsort(-body.ravel()[places], kind="stable")]
    heights, is_taken = body.ravel()[places], taken.ravel()[places]
    n_levels = int(np.log(max(heights.max(initial=0) / least, 1)) / np.log(_LEVEL_STEP)) + 1
    for level in least / 2 * _LEVEL_STEP ** np.arange(n_levels)[::-1]:
        island = connected(land > _LEVEL_STEP * level)[1].ravel()[places]
        free = np.flatnonzero((heights >= 2 * level) & ~np.isin(island, island[is_taken]))
        peaks = free[np.unique(island[free], return_index=True)[1]]
        if len(peaks):
            piece = connected(body > level)[1].ravel()[places]
            is_taken[peaks] = True
            new = piece[peaks][np.bincount(piece)[piece[peaks]] * pixel_um**2 <= largest_um2]
            number = np.zeros(piece.max() + 1, np.int32)
            number[new] = count + 1 + np.arange(len(new))
            found.ravel()[places] += number[piece]
            count += len(new)
    return found.repeat(2, axis=0).repeat(2, axis=1)


def _without_lipofuscin(bodies: Array, granules_xy: Array) -> Array:
    n_granules = np.bincount(bodies[granules_xy[:, 1], granules_xy[:, 0]], minlength=bodies.max() + 1)
    area_um2 = np.bincount(bodies[bodies > 0], minlength=len(n_granules)) * WORKING_PIXEL_UM**2
    return _without(bodies, 1 + np.flatnonzero(n_granules[1:] * _UM2_PER_GRANULE > area_um2[1:]))


def _without_swellings(bodies: Array, seeds: Array, signal: Signal) -> Array:
    """A body far weaker than both the typical soma and another that it is joined to is a swelling on a process."""
    if not bodies.any():
        return bodies
    somata = np.where(seeds > 0, seeds + bodies.max(), bodies)
    places = np.flatnonzero(somata > 0)
    soma = somata.ravel()[places]
    strength = np.bincount(soma, signal.height.ravel()[places])
    network = np.zeros(len(strength), np.intp)
    network[soma] = connected(signal.stained | (somata > 0))[1].ravel()[places]
    strongest = np.zeros(network.max() + 1)
    np.maximum.at(strongest, network, strength)
    typical = np.median(strongest[np.unique(network[soma])])
    kept = strength >= _SWELLING * np.minimum(strongest[network], typical)
    return np.asarray((np.cumsum(kept & (network > 0)) * kept).astype(np.int32)[bodies] * (seeds == 0))


def nucleus_under(bodies: Array, nuclei: Array, *, spoken_for: Array) -> Array:
    """For each body, the nucleus that lies under much of it or wholly in it, or 0."""
    inside = np.flatnonzero(bodies > 0)
    body, nucleus = bodies.ravel()[inside], nuclei.ravel()[inside]
    (of_body, of_nucleus), shared = np.unique([body, nucleus], axis=1, return_counts=True)
    linked = np.zeros(bodies.max() + 1, np.uint32)
    area, used = np.bincount(body), set(spoken_for.tolist())
    everywhere = np.sort(nuclei[nuclei > 0]) if len(inside) else nucleus
    nucleus_area = np.searchsorted(everywhere, of_nucleus, "right") - np.searchsorted(everywhere, of_nucleus)
    fits = (shared > 0.35 * area[of_body]) | (shared > 0.8 * nucleus_area)
    for pair in np.argsort(-shared, kind="stable"):
        if fits[pair] and of_nucleus[pair] not in used and not linked[of_body[pair]]:
            linked[of_body[pair]] = of_nucleus[pair]
            used.add(of_nucleus[pair])
    return linked[1:]
