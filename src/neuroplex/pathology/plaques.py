"""Amyloid plaques: what is left of the amyloid once vessel walls are set aside."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import shapely

from neuroplex.geometry import Array
from neuroplex.pathology import caa, masks
from neuroplex.pathology.crop import Crop
from neuroplex.pathology.objects import Lesion, outlines_of
from neuroplex.pathology.tangles import stained_tau, thick_tau

LEAST_PIECE_UM2 = 12.0
_LEAST_LEVEL = 1.4
_GRANULAR_AREA_UM2 = 150.0
_CORE_CONTRAST = 2.6  # over the plaque's own body
_DENSE_CONTRAST = 3.0  # over the section's fainter plaques
_LEAST_NEURITE_SHARE = 0.05
_THINNING = 1.5


def amyloid_deposits(amyloid: Array, amyloid40: Array | None, pixel_size_um: float) -> Array:
    """From fine signals. Smoothing joins the flecks of a diffuse plaque."""
    either = amyloid if amyloid40 is None else np.maximum(amyloid, amyloid40)
    return np.asarray(masks.smoothed(either, 1.3 / pixel_size_um) > 0.8)


def judge_amyloid(crop: Crop, *, min_plaque_area_um2: float) -> Iterator[Lesion]:
    """Plaques, vessels with CAA, and walls of kind `wall`, which are for `caa.mend_walls`."""
    amyloid = crop.stain("amyloid")
    assert amyloid is not None
    rest = crop.piece.copy()
    for ring in caa.rings(crop):
        if not crop.is_false(ring, amyloid, rival="tau"):
            yield caa.as_caa(crop, ring)
        rest &= ~masks.grown(ring, max(crop.px(1.5), 1))
    beside_ring = not np.array_equal(rest, crop.piece)
    if beside_ring:
        rest = masks.opened(rest, crop.px(3))  # not the ring's own halo

    for body in _bodies(crop, rest, amyloid):
        if crop.is_false(body, amyloid, rival="tau"):
            continue
        if caa.is_large_vessel(crop, body, amyloid) or (not beside_ring and caa.is_broken_wall(crop, body)):
            yield caa.as_caa(crop, body)._replace(kind="wall")
        elif not crop.is_adrift(body) and (crop.witnesses or not _is_granular(crop, body, amyloid)):
            for plaque in _separated(crop, masks.filled(masks.closed(body, crop.px(2))), amyloid):
                if (outline := crop.outline(plaque)).area >= min_plaque_area_um2:
                    level = float(np.median(amyloid[plaque]))
                    yield Lesion("plaque", _subtype(crop, plaque, amyloid), outline, level=level)


def with_cores_absorbed(plaques: Sequence[Lesion]) -> list[Lesion]:
    """A clear halo may part a core from the rest of its plaque."""
    outlines, result = outlines_of(plaques), dict(enumerate(plaques))
    for core, host in shapely.STRtree(outlines).query(shapely.point_on_surface(outlines), "within").T.tolist():
        if outlines[core].area < 0.5 * outlines[host].area:
            result.pop(core, None)
            if host in result and result[host].subtype == "diffuse":
                result[host] = result[host]._replace(subtype="compact")
    return list(result.values())


def with_dense_as_compact(plaques: Sequence[Lesion]) -> list[Lesion]:
    """A plaque that is dense throughout has no core to stand out from it, but stands out among the others."""
    faint = np.percentile([plaque.level for plaque in plaques], 20) if plaques else 0
    return [
        one._replace(subtype="compact") if one.subtype == "diffuse" and one.level > _DENSE_CONTRAST * faint else one
        for one in plaques
    ]


def _bodies(crop: Crop, piece: Array, amyloid: Array) -> Iterator[Array]:
    """The edge is at half the level of a deposit's body, however bright its core or the stain."""
    stained = piece & (amyloid > 1)
    if stained.sum() < crop.area_px(LEAST_PIECE_UM2):
        return
    is_inner = amyloid > 0.5 * masks.local_peak(amyloid, crop.px(3))

    def edge_of(deposit: Array, *, with_skirt: bool = False) -> float:
        # Neither the blurred rim nor the core may set the level, though either can be most of a small deposit.
        values, inner = amyloid[deposit], amyloid[deposit & is_inner]
        level = float(min(np.percentile(inner if len(inner) else values, 35), np.median(values)))
        return max(0.5 * (level if with_skirt else _without_skirt(level, values)), 0.8)

    def bodies_of(solid: Array) -> Iterator[Array]:
        return masks.parts(masks.closed(solid, crop.px(1.5)), crop.area_px(LEAST_PIECE_UM2))

    solid = piece & (amyloid > edge_of(stained))
    # The faint stretches of a vessel's wall are no skirt, and it would fall apart without them.
    for body in bodies_of(piece & (amyloid > edge_of(stained, with_skirt=True))):
        if caa.is_large_vessel(crop, body, amyloid):
            solid |= body
    # A faint plaque that touches a bright one would lie wholly below that one's edge.
    if len(lobes := _separated(crop, masks.filled(stained), amyloid)) > 1:
        for lobe in lobes:
            if (own := lobe & stained).any() and solid[own].mean() < 0.5:
                solid |= own & (amyloid > edge_of(own))
    for body in bodies_of(solid):
        if np.median(amyloid[body]) > _LEAST_LEVEL:
            yield body


def _without_skirt(level: float, values: Array) -> float:
    """Raise a level until it is the median of the values above its half, leaving out those of a core.

    The brighter a deposit with a soft edge, the more of its skirt counts as stained, which would drag the level down.
    """
    # A skirt has about as many pixels in each octave of brightness. They thin out above a body, and a core lies beyond.
    values, steps = np.sort(values), level * 2 ** np.arange(0, 24, 0.25)
    here, above = np.diff(np.searchsorted(values, steps * 2 ** np.array([[-0.5], [0.5], [1.5]])), axis=0)
    values = values[values < 2 * steps[np.argmax(here > _THINNING * above)]]
    while len(body := values[values > 0.5 * level]) and (raised := float(np.median(body))) > 1.02 * level:
        level = raised
    return level


def _is_granular(crop: Crop, body: Array, amyloid: Array) -> bool:
    """Whether it is a cell's worth of separate grains. With no other stain, nothing else tells lipofuscin."""
    if body.sum() > crop.area_px(_GRANULAR_AREA_UM2):
        return False
    broad = cv2.morphologyEx(amyloid, cv2.MORPH_OPEN, masks.disc(max(crop.px(1.7), 1)))
    return bool(broad[body].mean() < 0.7 * amyloid[body].mean())


def _cores(crop: Crop, plaque: Array, amyloid: Array) -> list[Array]:
    smooth = masks.smoothed(amyloid * plaque, crop.px(1.2))
    return list(masks.parts(smooth > _CORE_CONTRAST * np.percentile(amyloid[plaque], 40), crop.area_px(10)))


def _separated(crop: Crop, mask: Array, amyloid: Array) -> list[Array]:
    """Plaques that touch are parted at their waist, or between their cores."""
    if mask.sum() < crop.area_px(300):
        return [mask]
    depth = masks.smoothed(masks.distance_px(~mask), crop.px(1))
    peaks = np.argwhere((depth == masks.local_peak(depth, crop.px(3))) & (depth > crop.px(4)))
    cores = [np.argwhere(core).mean(axis=0).round().astype(int) for core in _cores(crop, mask, amyloid)]
    centres: list[Array] = []
    # The largest discs that fit are separate plaques, as long as each has its centre outside the others.
    for centre in [*sorted(peaks, key=lambda peak: -depth[*peak]), *cores]:
        if depth[*centre] > crop.px(4) and all(_are_apart(depth, centre, other) for other in centres):
            centres.append(centre)
    if len(centres) < 2:
        return [mask]
    rows, columns = np.nonzero(mask)
    nearest = np.argmin([np.hypot(rows - y, columns - x) - depth[y, x] for y, x in centres], axis=0)
    owner = np.full(mask.shape, -1)
    owner[rows, columns] = nearest
    return [max(masks.parts(owner == index), key=np.sum) for index in np.unique(nearest)]


def _are_apart(depth: Array, one: Array, other: Array) -> bool:
    between = depth[*np.linspace(one, other, 24).round().astype(int).T]
    smaller, larger = sorted((between[0], between[-1]))
    gap = np.hypot(*(one - other))
    return bool(gap > larger and (between.min() < 0.93 * smaller or gap > 0.75 * (smaller + larger)))


def _subtype(crop: Crop, plaque: Array, amyloid: Array) -> str:
    if (tau := crop.stain("tau")) is not None:
        neurites, near = stained_tau(tau, crop.pixel_size_um), masks.grown(plaque, crop.px(2))
        for tangle in masks.parts(thick_tau(tau, crop.pixel_size_um), crop.area_px(55)):
            if tangle.sum() > 0.8 * masks.hull(tangle).sum():
                neurites &= ~masks.grown(tangle, crop.px(1.5))
        threads = neurites[~near].mean() if not near.all() else 0.0
        is_many = neurites[near].sum() > crop.area_px(35)
        if is_many and neurites[near].mean() > max(_LEAST_NEURITE_SHARE, 2 * threads):
            return "neuritic"
    return "compact" if _cores(crop, plaque, amyloid) else "diffuse"
