"""How well white matter, depth and layers are estimated, on simulated nuclei with a known depth.

python benchmarks/layers.py [FIRST_SEED [SEEDS]]
"""

import sys
import time
from pathlib import Path

import numpy as np

from neuroplex.pathology.layers_depth import layers_at

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from cortex_points import CORTICES, WITHOUT_SURFACE, WITHOUT_WHITE_MATTER, Cortex


def score(cortex: Cortex) -> list[float]:
    truth, white, depth = cortex.estimate()
    given = ~np.isnan(depth) & (truth < 1)
    errors = [np.nan] * 2
    if given.any():
        errors = [np.median(np.abs(depth - truth)[given]), np.mean(layers_at(depth[given]) == layers_at(truth[given]))]
    return [white.any(), given.any(), np.mean(white == (truth > 1)), given.sum() / (truth < 1).sum(), *errors]


def main(first_seed: int = 200, seeds: int = 20) -> None:
    print(f"Of {seeds} sections each: with white matter, with depth; then means of the share of tissue in the right")
    print("matter, the share of cortex with a depth, the median error of depth, and the share in the right layer.")
    for name, settings in (CORTICES | WITHOUT_SURFACE | WITHOUT_WHITE_MATTER).items():
        start = time.process_time()
        scores = np.array([score(Cortex(seed, **settings)) for seed in range(first_seed, first_seed + seeds)])
        means = np.ma.masked_invalid(scores[:, 2:]).mean(axis=0).filled(np.nan)
        figures = "".join(f"{mean:8.3f}" for mean in means) if scores[:, 0].any() else ""
        seconds = (time.process_time() - start) / seeds
        print(f"{name:32}{scores[:, 0].sum():4.0f}{scores[:, 1].sum():4.0f}{figures:32}{seconds:6.2f} CPU s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
