"""Tables that are mostly zeros: their moments, their containers and their limits."""

import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import gti_framework as gti
from gti_framework.base.notes import has_note
from gti_framework.io.tables import raw_table, sparse_rows

GENE_COUNT = sparse_rows.SPARSE_MIN_COLUMNS + 9
GENES = [f"g{index}" for index in range(GENE_COUNT)]


def generate_counts(cell_count, library_size_spread=0.0, pair_count=0):
    """Return Poisson counts. Gene 2k + 1 shares half of its counts with gene 2k, for k < `pair_count`."""
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(-2.5, 0.5, GENE_COUNT) + rng.normal(0, library_size_spread, (cell_count, 1)))
    counts = rng.poisson(rates)
    counts[:, : 2 * pair_count] += np.repeat(rng.poisson(0.2, (cell_count, pair_count)), 2, axis=1)
    return counts


def test_moments_match_those_of_the_dense_rows():
    X = generate_counts(120).astype(float)
    X[:, 3], X[:, 4] = 7, 1e9 + np.random.default_rng(0).standard_normal(120)
    moments, varying = gti.Samples(sparse.coo_array(X)).moments, X.std(axis=0) > 0
    np.testing.assert_allclose(moments.covariance, np.cov(X.T), atol=1e-9)
    np.testing.assert_allclose(moments.mean, X.mean(axis=0))
    np.testing.assert_array_equal(moments.varying(), varying)
    expected = np.array([np.abs(stats.skew(X[:, 5:50])), stats.kurtosis(X[:, 5:50])])
    is_significant = moments.cumulants[:, 5:50] != 0
    assert is_significant.mean() > 0.9
    np.testing.assert_allclose(moments.cumulants[:, 5:50][is_significant], expected[is_significant])
    assert moments.n_samples == 120


def test_outliers_repeated_rows_and_serial_dependence_are_detected():
    X = generate_counts(300)
    X[0, 0], X[1:40, 0] = 5000, 1
    samples = gti.Samples(sparse.csr_array(X))
    assert has_note(samples.notes, "outlier_cells")
    assert samples.moments.variances[0] < 1
    assert gti.Samples(sparse.csr_array(X), robust=False).moments.variances[0] > 1e4
    assert gti.Samples(sparse.csr_array(np.tile(X[:100], (3, 1)))).moments.n_rows == 100
    assert gti.Samples(sparse.csr_array(X[:-3] + X[1:-2] + X[2:-1] > 1)).moments.n_samples < 250


def test_every_container_gives_the_same_graph(tmp_path):
    X = generate_counts(500, 0.4, pair_count=20)
    X[:, -1] = 0
    matrix, settings = sparse.csr_array(X.astype(np.float32)), {"model": "markov", "log1p": True}
    cells = anndata.AnnData(matrix.copy(), var=pd.DataFrame(index=GENES))
    cells.write_h5ad(tmp_path / "cells.h5ad")
    expected = gti.fit(matrix, **settings)
    np.testing.assert_array_equal(matrix.toarray(), X)
    assert expected.shift[range(0, 40, 2), range(1, 40, 2)].all()
    assert expected.n_edges < 24
    assert expected.edges().probability.median() > 0.99
    for data in pd.DataFrame(X, columns=GENES), cells, tmp_path / "cells.h5ad":
        result = gti.fit(data, **settings)
        assert list(result.nodes) == GENES
        np.testing.assert_allclose(result.shift, expected.shift, atol=1e-6)
    transposed = gti.fit(cells.T, transpose=True, drop=["g0"], **settings)
    assert list(transposed.nodes) == GENES[1:]
    assert transposed.n_edges == expected.n_edges - 1


@pytest.mark.parametrize("library_size_spread", [0, 0.6])
def test_independent_counts_get_no_edges(library_size_spread):
    result = gti.fit(sparse.csc_array(generate_counts(400, library_size_spread)), model=gti.SEM(acyclic=True))
    assert result.n_edges <= 1
    assert has_note(result.notes, "heavy_tails") == bool(library_size_spread)


def test_weak_cell_types_are_factors_and_not_edges():
    rng = np.random.default_rng(0)
    markers = 0.9 * (np.arange(GENE_COUNT) < 150) * rng.choice([-1, 1], GENE_COUNT)
    rates = np.exp(-2.3 + np.outer(rng.choice([-1, 1], 1000), markers))
    result = gti.fit(sparse.csr_array(rng.poisson(rates)), model="markov")
    assert result.loadings.shape[1] == 1
    assert result.n_edges <= 1


def test_dense_limits_do_not_apply_to_sparse_rows(monkeypatch):
    monkeypatch.setattr(raw_table, "MAX_NODES", 600)
    monkeypatch.setattr(raw_table, "MAX_WIDE_ROWS", 50)
    matrix = sparse.csr_array(generate_counts(60))
    samples = pickle.loads(pickle.dumps(gti.Samples(matrix)))
    assert gti.fit(samples).summary()
    for settings in {"ranks": True}, {"groups": np.arange(60) % 2}, {"model": gti.SEM(lags=1)}:
        with pytest.raises(gti.InputError, match="with more than 50 rows the limit is 600"):
            gti.fit(matrix, **settings)
    monkeypatch.setattr(sparse_rows, "MAX_SPARSE_ENTRIES", 1000)
    with pytest.raises(gti.InputError, match="nonzero cells, but the limit is 1,000"):
        gti.fit(matrix)
