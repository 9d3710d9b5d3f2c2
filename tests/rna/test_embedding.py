import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from neuroplex.rna.embedding import embed, harmonise, log_normalised
from neuroplex.rna.neighbours import nearest_neighbours
from neuroplex.rna.summaries import rna_against_protein


def correlations(ours, theirs):
    return np.array([np.corrcoef(a, b)[0, 1] for a, b in zip(ours.T, theirs.T, strict=True)])


def test_harmony_agrees_with_the_reference_on_blood_cells(shared):
    meta, before, reference = (
        pd.read_csv(shared / f"data/harmony-pbmc/pbmc_3500_{name}.tsv.gz", sep="\t")
        for name in ("meta", "pcs", "pcs_harmonized")
    )
    before, reference = (table.select_dtypes("number").to_numpy()[:, -30:] for table in (before, reference))

    found = correlations(harmonise(before, meta["donor"].to_numpy()), reference)

    print(f"\nHarmony: r from {found.min():.4f}; uncorrected, from {correlations(before, reference).min():.3f}")
    assert found.min() >= 0.9


def test_rows_stay_cells_when_there_are_as_many_as_components():
    components = np.random.default_rng(0).normal(size=(40, 40))
    assert correlations(harmonise(components, np.arange(40) % 2).T, components.T).min() > 0.8


def test_the_embedding_parts_types_and_mixes_sections():
    rng = np.random.default_rng(0)
    kind, section = rng.integers(4, size=900), rng.integers(2, size=900)
    rates = rng.lognormal(0, 1, (4, 80))[kind] * rng.lognormal(0, 0.5, (2, 80))[section]
    expression = log_normalised(sparse.csr_matrix(rng.poisson(rates * rng.lognormal(0, 0.3, (900, 1)))))

    corrected, plain = embed(expression, section), embed(expression, None)

    np.testing.assert_allclose(np.ptp(np.expm1(expression.toarray()).sum(axis=1)), 0, atol=0.01)
    on_map = nearest_neighbours(corrected.umap, 10).cell
    assert (kind[on_map] == kind[:, None]).mean() > 0.99
    assert (
        (section[on_map] == section[:, None]).mean()
        < 0.6
        < 0.95
        < (section[plain.neighbours.cell] == section[:, None]).mean()
    )
    assert trustworthiness(corrected.corrected, corrected.umap) > 0.9


def test_identical_cells_still_get_a_place():
    counts = np.repeat(np.random.default_rng(0).poisson(3, (2, 10)), 30, axis=0)
    assert np.isfinite(embed(log_normalised(sparse.csr_matrix(counts)), np.arange(60) % 2).umap).all()


def test_the_search_by_groups_finds_nearly_all_true_neighbours(monkeypatch):
    monkeypatch.setattr("neuroplex.rna.neighbours._GROUP_SIZE", 50)
    monkeypatch.setattr("neuroplex.rna.neighbours._QUERIES_PER_TASK", 1500)
    points = np.random.default_rng(0).normal(size=(4000, 8)).astype(np.float32)

    with threadpool_limits(1):
        found = nearest_neighbours(points, 10)

    exact = NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[1]
    assert (found.cell[:, :, None] == exact[:, None]).any(axis=2).mean() > 0.95
    np.testing.assert_allclose(found.distance, np.linalg.norm(points[found.cell] - points[:, None], axis=2), atol=1e-4)


def test_a_difference_in_staining_between_sections_is_no_correlation():
    rng = np.random.default_rng(0)
    section = np.repeat([0, 1], 2000)
    transcripts, protein = rng.poisson(1 + 5 * section), rng.normal(1000 * section, 10)
    protein[:50] = np.nan
    table = rna_against_protein(transcripts, protein, section)
    assert abs(table["spearman"][0]) < 0.05
    assert table["cells"].sum() == 3950
