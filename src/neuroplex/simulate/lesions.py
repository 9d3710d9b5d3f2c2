"""Amyloid plaques and neurofibrillary tangles."""

from collections.abc import Iterator

import numpy as np

from neuroplex.simulate.arterioles import arterioles_in
from neuroplex.simulate.cells import cells_in
from neuroplex.simulate.plaques import Lesion, scatter_plaques
from neuroplex.simulate.shapes import Shape, blob, heading, wander
from neuroplex.simulate.tissue import Patch


def lesions_in(patch: Patch) -> list[Lesion]:
    rng = patch.generator("lesions")
    lesions = scatter_plaques(patch, rng)
    for cell in cells_in(patch):
        if cell.subtype == "excitatory" and rng.random() < 0.1 * patch.tissue.pathology:
            # A flame that rises from beside the nucleus into the apical dendrite.
            centre_um = cell.centre_um + cell.radius_um * np.array([rng.uniform(-0.5, 0.5), -1.1])
            outline_um = blob(rng, centre_um, cell.radius_um, aspect=2.4, angle=np.pi / 2, bend=rng.uniform(-0.4, 0.4))
            lesions.append(Lesion("tangle", "flame", centre_um, outline_um[0], int(rng.integers(2**62))))
    return lesions


def all_lesions_in(patch: Patch) -> list[Lesion]:
    """Amyloid angiopathy too, which is drawn with its vessels."""
    laden = [vessel for vessel in arterioles_in(patch) if vessel.has_amyloid]
    return lesions_in(patch) + [Lesion("caa", one.place, one.centre_um, one.outline_um, one.seed) for one in laden]


def lesion_shapes(lesion: Lesion) -> Iterator[Shape]:
    rng = np.random.default_rng(lesion.seed)
    outline_um, level = lesion.outline_um[None], rng.lognormal(0, 0.2)
    if lesion.kind == "tangle":
        yield Shape("PHF", "body", outline_um, 1.3 * level)
        return
    radius_um = float(np.hypot(*(lesion.outline_um - lesion.centre_um).T).mean())
    for marker, share in {"4G8": 1.0, "APOE": 0.6, "Aβ1-40": 0.15 if lesion.subtype == "diffuse" else 0.5}.items():
        yield Shape(marker, "haze", outline_um, 0.3 * level * share)
    for angle in rng.uniform(0, 2 * np.pi, 22):
        clump_um = lesion.centre_um + radius_um * rng.uniform(0.2, 0.85) * heading(angle)
        clump = blob(rng, clump_um, radius_um * rng.uniform(0.07, 0.2), roughness=0.2)
        yield Shape("4G8", "body", clump, level * rng.uniform(0.12, 0.45))
    if lesion.subtype != "diffuse":
        core_um = blob(rng, lesion.centre_um, 0.33 * radius_um, roughness=0.12)
        for marker, share in {"4G8": 1.4, "APOE": 0.8, "Aβ1-40": 1.0}.items():
            yield Shape(marker, "body", core_um, level * share)
    if lesion.subtype == "neuritic":
        starts_um = lesion.centre_um + 0.7 * radius_um * heading(rng.uniform(0, 2 * np.pi, 16))
        yield Shape("PHF", "fibres", wander(rng, starts_um, rng.uniform(0, 7, 16), 7, turn=0.6), 0.8 * level, 1.5)
