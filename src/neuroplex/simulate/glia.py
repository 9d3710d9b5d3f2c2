"""The three states of astrocytes and microglia, and the markers of the glia panel that tell them apart."""

import numpy as np

from neuroplex.geometry import Array
from neuroplex.simulate.plaques import plaques_in
from neuroplex.simulate.seeds import generator
from neuroplex.simulate.tissue import Patch

STATES = ("homeostatic", "intermediate", "reactive")
# Each marker's level in the three states. The directions are those reported for human temporal cortex.
LEVELS = {
    "astrocyte": {
        "ALDH1L1": (1.0, 1.0, 1.1),
        "EAAT1": (0.6, 0.7, 1.0),
        "EAAT2": (0.45, 1.4, 0.5),
        "GS": (0.8, 1.25, 0.35),
        "TSPO": (0.2, 0.3, 0.7),
        "VIM": (0.15, 0.25, 0.8),
        "YKL-40": (0.15, 0.45, 1.3),
    },
    "microglia": {
        "CD68": (0.2, 0.55, 1.3),
        "FTL": (0.25, 1.1, 0.8),
        "MHC2": (0.15, 0.45, 1.2),
        "TSPO": (0.25, 0.6, 1.2),
    },
}
GLIA_PANEL_ONLY = frozenset({"HuC/D", *LEVELS["astrocyte"], *LEVELS["microglia"]})
# With `Tissue.reactive_glia`, the state also scales markers of the cortex panel.
FACTORS = {"GFAP": (1.0, 0.75, 1.45)}
REACTIVE_SUBTYPE = {"astrocyte": "GFAP-high", "microglia": "CD74-high"}

# The shares of the states in each subtype, in healthy tissue.
_SHARES = {"GFAP-low": (1, 0, 0), "GFAP-high": (0, 0.7, 0.3), "homeostatic": (0.6, 0.4, 0), "CD74-high": (0, 0, 1)}
_REACH_UM = 30.0
_BESIDE_A_PLAQUE = 0.85  # the chance of turning reactive
_ANYWHERE_IN_DISEASE = 0.1


def glial_state(patch: Patch, subtype: str, centre_um: Array, seed: int) -> str:
    """Empty for a cell of any other type."""
    if subtype not in _SHARES:
        return ""
    usual, turned = generator(seed, "state").random(2)
    if patch.tissue.reactive_glia and turned < _chance_of_reacting(patch, centre_um):
        return "reactive"
    return STATES[int(np.searchsorted(np.cumsum(_SHARES[subtype])[:-1], usual, side="right"))]


def _chance_of_reacting(patch: Patch, centre_um: Array) -> float:
    gaps_um = [
        np.hypot(*(plaque.centre_um - centre_um)) - np.hypot(*(plaque.outline_um[0] - plaque.centre_um))
        for neighbour in patch.around()
        for plaque in plaques_in(neighbour)
    ]
    gap_um = max(min(gaps_um, default=np.inf), 0)
    return float(
        _ANYWHERE_IN_DISEASE * patch.tissue.pathology + _BESIDE_A_PLAQUE * np.exp(-((gap_um / _REACH_UM) ** 2))
    )
