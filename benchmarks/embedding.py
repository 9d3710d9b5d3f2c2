"""Embed 500,000 simulated cells of 480 genes from 15 sections on one thread, and report memory, time and quality.

python benchmarks/embedding.py [--cells N]
python benchmarks/embedding.py --cells 10000 --peer     also lays out the same neighbours with umap-learn
"""

import argparse
import resource
import sys
import time

import numpy as np
from scipy import sparse
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from neuroplex.rna.embedding import embed, log_normalised

GENES, SECTIONS, TYPES, STATES, MEDIAN_TRANSCRIPTS, SAMPLE = 480, 15, 12, 6, 200, 2000


def simulate(rng, n_cells):
    """Types of unequal size that vary along a few axes, and a bias by section and gene."""
    kind = rng.choice(TYPES, n_cells, p=np.arange(1, TYPES + 1) / (TYPES * (TYPES + 1) / 2))
    section = np.sort(rng.integers(SECTIONS, size=n_cells))
    by_type = rng.normal(0, 1.2, GENES) + rng.normal(0, 0.6, (TYPES, GENES))
    by_section, by_state = rng.normal(0, 0.3, (SECTIONS, GENES)), rng.normal(0, 0.2, (STATES, GENES))
    parts = []
    for rows in np.array_split(np.arange(n_cells), n_cells // 10_000 + 1):
        rates = np.exp(
            by_type[kind[rows]] + by_section[section[rows]] + rng.normal(size=(len(rows), STATES)) @ by_state
        )
        rates *= MEDIAN_TRANSCRIPTS * rng.lognormal(0, 0.5, (len(rows), 1)) / rates.sum(axis=1, keepdims=True)
        parts.append(sparse.csr_matrix(rng.poisson(rates).astype(np.int32)))
    return sparse.vstack(parts, "csr"), kind, section


def describe(name, layout, points, kind, section, sample):
    near = NearestNeighbors(n_neighbors=11).fit(layout).kneighbors(layout[sample])[1][:, 1:]
    same_type, same_section = ((each[near] == each[sample, None]).mean() for each in (kind, section))
    trust = trustworthiness(points[sample], layout[sample], n_neighbors=15)
    print(f"{name}: trustworthiness {trust:.3f}; of neighbours on the map, {same_type:.1%} share the type ", end="")
    print(f"and {same_section:.1%} the section (chance {1 / SECTIONS:.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=500_000)
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    counts, kind, section = simulate(rng, options.cells)

    start = time.process_time()
    expression = log_normalised(counts)
    found = embed(expression[np.arange(options.cells)], section)  # a copy of the kept cells, as in a run
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{options.cells:,} cells, {counts.nnz:,} counts: {time.process_time() - start:.0f} core-s, {peak_gb:.2f} GB")

    sample, points = rng.permutation(options.cells)[:SAMPLE], found.corrected
    exact = NearestNeighbors(n_neighbors=15, algorithm="brute").fit(points).kneighbors(points[sample])[1][:, 1:]
    print(f"true neighbours found: {(found.neighbours.cell[sample, :, None] == exact[:, None]).any(axis=2).mean():.1%}")
    describe("UMAP", found.umap, points, kind, section, sample)
    if options.peer:
        start = time.process_time()
        from umap import UMAP

        own = np.arange(options.cells)[:, None]
        table = np.hstack([own, found.neighbours.cell]), np.hstack([0 * own, found.neighbours.distance], dtype="f4")
        theirs = UMAP(min_dist=0.3, precomputed_knn=table, random_state=0, n_jobs=1).fit(points)
        describe(
            f"umap-learn, {time.process_time() - start:.0f} core-s", theirs.embedding_, points, kind, section, sample
        )
        print(f"largest difference between the graphs' weights: {abs(theirs.graph_ - found.connectivities).max():.4f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
