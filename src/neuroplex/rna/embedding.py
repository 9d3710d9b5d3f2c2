"""From the counts of many sections to one map of their cells."""

from typing import Any, NamedTuple

import harmonypy
import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA

from neuroplex.geometry import Array
from neuroplex.rna.neighbours import Neighbours, nearest_neighbours
from neuroplex.rna.umap import fuzzy_graph, umap_layout
from neuroplex.tasks import TaskMap, in_turn

SEED = 0
MIN_CELLS = 30
MAX_GENES = 2000
MAX_Z_SCORE = 10.0
_FITTED_CELLS = 50_000  # enough to fix the leading components
_CHUNK_CELLS = 20_000


class Embedding(NamedTuple):
    """Rows are cells."""

    components: Array
    corrected: Array | None  # None with a single batch
    neighbours: Neighbours
    connectivities: Any
    umap: Array


def log_normalised(counts: Any) -> Any:
    """log(1 + count), with each cell scaled to the median total. Sparse (cells, genes) in and out."""
    totals = np.ravel(counts.sum(axis=1))
    factors = (np.median(totals[totals > 0]) if totals.any() else 1) / np.maximum(totals, 1)
    values = np.repeat(factors.astype(np.float32), np.diff(counts.indptr))
    np.log1p(np.multiply(values, counts.data, out=values, casting="unsafe"), out=values)
    return sparse.csr_matrix((values, counts.indices, counts.indptr), counts.shape)


def embed(
    expression: Any, batches: Array | None, *, n_components: int = 30, n_neighbours: int = 15, run: TaskMap = in_turn
) -> Embedding:
    """PCA of log-normalised expression, Harmony by batch, neighbours and UMAP. It needs `MIN_CELLS` cells."""
    components = principal_components(expression, n_components)
    corrected = harmonise(components, batches) if batches is not None and len(np.unique(batches)) > 1 else None
    points = components if corrected is None else corrected
    neighbours = nearest_neighbours(points, min(n_neighbours, len(points)) - 1, run=run)
    graph = fuzzy_graph(neighbours)
    return Embedding(components, corrected, neighbours, graph, umap_layout(graph, points[:, :2], seed=SEED))


def principal_components(expression: Any, n_components: int) -> Array:
    """Of the z-scores of the `MAX_GENES` most variable genes."""
    n_cells = expression.shape[0]
    sample = expression[np.sort(np.random.default_rng(SEED).permutation(n_cells)[:_FITTED_CELLS])]
    mean = np.ravel(sample.mean(axis=0, dtype=np.float64))
    variance = np.ravel(sample.power(2).mean(axis=0, dtype=np.float64)) - mean**2
    genes = np.sort(np.argsort(-variance, kind="stable")[:MAX_GENES])
    spread = np.sqrt(np.maximum(variance[genes], 1e-8))

    def z_scores(rows: Any) -> Array:
        values: Array = rows[:, genes].toarray()
        values -= mean[genes]
        values /= spread
        return np.minimum(values, MAX_Z_SCORE, out=values)

    pca = PCA(min(n_components, len(genes), n_cells - 1), svd_solver="covariance_eigh").fit(z_scores(sample))
    chunks = (expression[start : start + _CHUNK_CELLS] for start in range(0, n_cells, _CHUNK_CELLS))
    return np.vstack([pca.transform(z_scores(chunk)) for chunk in chunks]).astype(np.float32)


def harmonise(components: Array, batches: Array) -> Array:
    """Harmony (Korsunsky et al. 2019) with its usual settings. (cells, components) in and out."""
    n_clusters = int(np.clip(round(len(components) / 30), 2, 100))
    # harmonypy guesses the axes from the shape, and takes a square array to have cells as columns.
    result = harmonypy.run_harmony(
        components.T, {"batch": batches}, "batch", nclust=n_clusters, random_state=SEED, ncores=1, verbose=False
    )
    return np.asarray(result.Z_corr, np.float32)
