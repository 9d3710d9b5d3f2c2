"""Find plaques, tangles, vessels and CAA across a section, block by block.

First each block's stained pixels are joined into pieces, whatever borders they cross. Then each piece is judged whole,
with its surroundings in the other stains. So the objects depend on neither the blocks nor the workers.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, blocks
from neuroplex.pathology import caa, pieces, plaques, tangles, vessels
from neuroplex.pathology.crop import MARGIN_UM, Crop, fine
from neuroplex.pathology.objects import Lesion, in_reading_order
from neuroplex.pathology.signal import Signal, Stain, calibrate
from neuroplex.pathology.tissue import OVERVIEW_PIXEL_UM, TissueMap, find_tissue
from neuroplex.tasks import TaskMap, in_turn

LESION_ROLES = ("amyloid", "amyloid40", "tau", "vascular")
_LEAST_AREA_UM2 = {
    "amyloid": plaques.LEAST_PIECE_UM2,
    "tau": tangles.LEAST_AREA_UM2,
    "vascular": vessels.LEAST_AREA_UM2,
}
_FILTER_REACH_UM = 16.0  # of the longest chain of filters that makes a mask


class _Candidate(NamedTuple):
    role: str
    piece: pieces.Piece


def find_lesions(
    signals: Mapping[str, Signal],
    tissue: TissueMap,
    *,
    pixel_size_um: float,
    min_plaque_area_um2: float = 50.0,
    run: TaskMap = in_turn,
    block_px: int = 1024,
) -> list[Lesion]:
    """Plaques, tangles, CAA and vessels, in that order and from the top down.

    `signals` has any of `LESION_ROLES`. Those under other names are witnesses: stains of other things, in which
    autofluorescence shows too.
    """
    roles = [role for role in _LEAST_AREA_UM2 if role in signals]
    if not roles:
        return []
    least_px = {role: _LEAST_AREA_UM2[role] / pixel_size_um**2 for role in roles}

    def cut(box: Box) -> dict[str, pieces.BlockPieces]:
        window = box.grown(int(_FILTER_REACH_UM / pixel_size_um) + 12)
        stained = _stained(_reader(signals, window, pixel_size_um), pixel_size_um)
        return {
            role: pieces.cut(mask[box.within(window).slices], box, least_px=least_px[role]) for role, mask in stained
        }

    by_block = run(cut, blocks(signals[roles[0]].stain.pixels.shape, block_px), "Finding lesions")
    groups = defaultdict(list)
    for role in roles:
        for piece in pieces.join([block[role] for block in by_block], least_px=least_px[role]):
            groups[piece.box.top // block_px, piece.box.left // block_px].append(_Candidate(role, piece))

    judge = partial(_judge, signals, tissue, pixel_size_um, min_plaque_area_um2)
    found = defaultdict(list)
    for lesions in run(judge, list(groups.values()), "Outlining lesions"):
        for lesion in lesions:
            found[lesion.kind].append(lesion)
    return in_reading_order(
        plaques.with_dense_as_compact(plaques.with_cores_absorbed(found["plaque"]))
        + tangles.without_neurites(tangles.without_faint_specks(found["tangle"]), found["plaque"])
        + found["caa"]
        + caa.mend_walls(found["wall"])
        + found["vessel"]
    )


def find_in_arrays(
    images: Mapping[str, Array], *, pixel_size_um: float, min_plaque_area_um2: float = 50.0, block_px: int = 1024
) -> list[Lesion]:
    """`find_lesions` for images in memory, by role. `nuclear` helps to tell tissue from glass; NaN is not measured.

    Pixels of 0.5 to 1 µm are best: finer ones only take longer.
    """
    factor = max(round(OVERVIEW_PIXEL_UM / pixel_size_um), 1)

    def overview(image: Array) -> Array:
        whole = np.pad(image.astype(np.float32), [(0, -side % factor) for side in image.shape], mode="edge")
        return cv2.resize(whole, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)

    small = {role: overview(image) for role, image in images.items()}
    measured = np.isfinite(np.sum(list(small.values()), axis=0))
    tissue = find_tissue(list(small.values()), small.get("nuclear"), measured, pixel_size_um=factor * pixel_size_um)
    signals = {
        role: calibrate(Stain(image), Stain(small[role]), tissue, pixel_size_um=pixel_size_um)
        for role, image in images.items()
        if role != "nuclear"
    }
    return find_lesions(
        signals, tissue, pixel_size_um=pixel_size_um, min_plaque_area_um2=min_plaque_area_um2, block_px=block_px
    )


def _reader(signals: Mapping[str, Signal], window: Box, pixel_size_um: float) -> Callable[[str], Array | None]:
    """Each stain is read once, and only if it is asked for."""
    return cache(lambda role: fine(signals[role].read(window), pixel_size_um) if role in signals else None)


def _stained(read: Callable[[str], Array | None], pixel_size_um: float) -> Iterator[tuple[str, Array]]:
    if (amyloid := read("amyloid")) is not None:
        yield "amyloid", plaques.amyloid_deposits(amyloid, read("amyloid40"), pixel_size_um)
    if (tau := read("tau")) is not None:
        yield "tau", tangles.thick_tau(tau, pixel_size_um)
    if (vascular := read("vascular")) is not None:
        yield "vascular", vessels.vessel_walls(vascular, tau, pixel_size_um)


def _judge(
    signals: Mapping[str, Signal],
    tissue: TissueMap,
    pixel_size_um: float,
    min_plaque_area_um2: float,
    candidates: list[_Candidate],
) -> list[Lesion]:
    margin_px = int(MARGIN_UM / pixel_size_um) + 2
    window = pieces.box_around(candidate.piece.box for candidate in candidates).grown(2 * margin_px)
    read = _reader(signals, window, pixel_size_um)
    witnesses = tuple(role for role in signals if role not in LESION_ROLES)
    judges: dict[str, Callable[[Crop], Iterator[Lesion]]] = {
        "amyloid": partial(plaques.judge_amyloid, min_plaque_area_um2=min_plaque_area_um2),
        "tau": tangles.judge_tangle,
        "vascular": vessels.judge_vessel,
    }

    def part(box: Box, role: str) -> Array | None:
        whole = read(role)
        return None if whole is None else whole[box.within(window).slices]

    found: list[Lesion] = []
    for role, piece in candidates:
        box = piece.box.grown(margin_px)
        found += judges[role](Crop(box, piece.mask(box), pixel_size_um, partial(part, box), witnesses, tissue))
    return found
