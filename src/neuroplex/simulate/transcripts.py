"""The RNA of simulated cells: a small brain panel, with the background and the errors of a real run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from neuroplex.geometry import Array
from neuroplex.simulate.cells import Cell
from neuroplex.simulate.shapes import heading
from neuroplex.simulate.tissue import Tissue

# A typical cell's transcripts, by its type and then by its subtype.
_EXPRESSION = {
    "neuron": {"SNAP25": 16, "RBFOX3": 7, "MAP2": 9, "MAPT": 5, "GRIK3": 2, "SYT1": 12, "NEFL": 8, "ENC1": 4},
    "excitatory": {"SLC17A7": 14, "NRGN": 18, "SLC17A6": 2, "SATB2": 5},
    "inhibitory": {"GAD1": 9, "GAD2": 6, "SST": 4, "VIP": 4, "RELN": 2},
    "PVALB": {"GAD1": 9, "GAD2": 6, "PVALB": 9, "SYT2": 4, "LHX6": 3},
    "astrocyte": {"AQP4": 8, "ALDH1L1": 3, "GLUL": 7, "S100B": 4, "SLC1A2": 9, "GJA1": 6, "APOE": 3},
    "GFAP-high": {"GFAP": 12, "CHI3L1": 2, "SERPINA3": 2},
    "GFAP-low": {"GFAP": 3},
    "microglia": {"AIF1": 4, "C1QA": 4, "C1QB": 4, "C3": 5, "TYROBP": 3, "TREM2": 2, "CSF1R": 5},
    "homeostatic": {"TMEM119": 4, "P2RY12": 6, "CX3CR1": 4, "CD74": 2},
    "CD74-high": {"TMEM119": 1, "CD74": 12, "HLA-DRA": 6, "SPP1": 4, "APOE": 4, "CD68": 3},
    "oligodendrocyte": {"MBP": 9, "MOG": 4, "MOBP": 6, "MAG": 4, "CNP": 7, "OLIG1": 3, "OLIG2": 2, "PLP1": 14},
    "vascular": {"CLDN5": 9, "FLT1": 6, "PECAM1": 5, "RGS5": 3, "PDGFRB": 2, "IFITM3": 5},
}
_EVERYWHERE = {"ACTB": 3, "GAPDH": 3, "APP": 2, "CLU": 2}
GENES = sorted({gene for levels in (*_EXPRESSION.values(), _EVERYWHERE) for gene in levels})
CONTROLS = [f"NegControlProbe_{number:05}" for number in range(1, 5)] + [
    f"NegControlCodeword_{500 + number:04}" for number in range(4)
]

_BACKGROUND_PER_UM2 = 0.025  # in the processes of cells that lie elsewhere
_CONTROL_SHARE = 0.004
_LOW_QUALITY_SHARE = 0.12
_CYTOPLASM_UM = {"neuron": 2.2, "astrocyte": 3.0, "microglia": 2.4}


def scatter_transcripts(
    rng: np.random.Generator, tissue: Tissue, cells: Sequence[Cell], corners_um: Array
) -> pd.DataFrame:
    """`feature` (an index into `GENES + CONTROLS`), `x_um` and `y_um` in the tissue frame, and `qv`."""
    # Each section has its own depth and its own bias by gene, which is what Harmony is there to remove.
    efficiency = rng.lognormal(0, 0.15) * rng.lognormal(0, 0.3, len(GENES))
    typical = np.array([_levels(cell) for cell in cells]).reshape(-1, len(GENES)) * efficiency
    counts = rng.poisson(typical * rng.lognormal(0, 0.4, (len(cells), 1)) * rng.gamma(4, 1 / 4, typical.shape))
    source, gene = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(GENES))
    centres_um = np.reshape([cell.centre_um for cell in cells], (-1, 2))
    radius_um = np.array([cell.radius_um for cell in cells])[source]
    beyond_um = rng.exponential(np.array([_CYTOPLASM_UM.get(cell.cell_type, 1.2) for cell in cells])[source])
    distance_um = np.where(
        rng.random(len(source)) < 0.45, radius_um * np.sqrt(rng.random(len(source))), radius_um + beyond_um
    )
    own_um = centres_um[source] + distance_um[:, None] * heading(rng.uniform(0, 2 * np.pi, len(source)))

    low_um, high_um = corners_um.min(axis=0), corners_um.max(axis=0)
    stray_um = rng.uniform(low_um, high_um, (int(_BACKGROUND_PER_UM2 * np.prod(high_um - low_um)), 2))
    mixture = counts.sum(axis=0) + 1
    feature = np.r_[gene, rng.choice(len(GENES), len(stray_um), p=mixture / mixture.sum())]
    misread = rng.random(len(feature)) < _CONTROL_SHARE
    feature[misread] = len(GENES) + rng.integers(len(CONTROLS), size=misread.sum())
    poor = rng.random(len(feature)) < np.where(misread, 0.8, _LOW_QUALITY_SHARE)
    quality = np.where(poor, rng.uniform(3, 20, len(feature)), np.minimum(rng.uniform(20, 70, len(feature)), 40))
    points_um = np.vstack([own_um, stray_um])
    table = pd.DataFrame({"feature": feature, "x_um": points_um[:, 0], "y_um": points_um[:, 1], "qv": quality})
    return table[tissue.depth(points_um) > 0]


def _levels(cell: Cell) -> list[float]:
    parts = (_EVERYWHERE, _EXPRESSION[cell.cell_type], _EXPRESSION.get(cell.subtype, {}))
    return [sum(part.get(gene, 0) for part in parts) for gene in GENES]
