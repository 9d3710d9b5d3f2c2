"""Where the amyloid plaques lie. Cells react to them, so they are known before the cells are."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array
from neuroplex.simulate.shapes import blob
from neuroplex.simulate.tissue import Patch


class Lesion(NamedTuple):
    kind: str
    subtype: str
    centre_um: Array
    outline_um: Array  # (points, 2)
    seed: int


def scatter_plaques(patch: Patch, rng: np.random.Generator) -> list[Lesion]:
    plaques = []
    for centre_um in patch.scatter(rng, grey_per_mm2=45 * patch.tissue.pathology, white_per_mm2=0):
        outline_um = blob(rng, centre_um, rng.uniform(9, 24), roughness=0.14)[0]
        subtype = str(rng.choice(["diffuse", "compact", "neuritic"]))
        if patch.tissue.depth(outline_um).min() > 0:
            plaques.append(Lesion("plaque", subtype, centre_um, outline_um, int(rng.integers(2**62))))
    return plaques


@lru_cache(maxsize=256)
def plaques_in(patch: Patch) -> list[Lesion]:
    return scatter_plaques(patch, patch.generator("lesions"))
