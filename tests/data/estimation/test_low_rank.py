"""Tables with fewer rows than columns are kept as rows, and give the moments that full matrices would."""

import tracemalloc

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.data.estimation import outliers
from gti_framework.data.preparation import Preparation, apply_steps
from gti_framework.io.tables import statistics


def make_wide_table(n_rows=40, width=220):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n_rows, 2)) @ rng.standard_normal((2, width)) + rng.normal(
        5, 1, (n_rows, width)
    )


def add_defect(defect, X):
    rng = np.random.default_rng(1)
    if defect == "heavy":
        X = (X - 5) * np.geomspace(1, 3, len(X))[rng.permutation(len(X)), None]
    if defect == "outlier row":
        X[7] = 5 + 5 * X.std(axis=0) * rng.choice([-1, 1], X.shape[1])
    if defect == "serial":
        X = X + 0.8 * np.roll(X, 1, axis=0)
    if defect == "constant":
        X[:, 3] = 0.1
    if defect == "missing":
        X[rng.random(X.shape) < 0.03] = np.nan
    return X


@pytest.mark.parametrize("defect", ["none", "heavy", "outlier row", "serial", "constant"])
@pytest.mark.parametrize("steps", [{}, {"regress_out": [9], "standardize": True}, {"prewhiten": True}])
def test_the_moments_are_those_of_full_matrices(defect, steps, monkeypatch):
    X = add_defect(defect, make_wide_table())
    wide = apply_steps(X, Preparation(**steps)).moments
    monkeypatch.setattr(statistics, "WIDE_MIN_COLUMNS", 1000)
    monkeypatch.setattr(outliers.MahalanobisDistances, "has_heavy_tails", lambda sizes: defect == "heavy")
    full = apply_steps(X, Preparation(**steps)).moments
    assert wide.root is not None
    assert full.root is None
    np.testing.assert_allclose(wide.covariance, full.covariance, atol=1e-7)
    assert (wide.n_samples, wide.notes) == (full.n_samples, full.notes)
    word = {"heavy": "tails are heavy", "outlier row": "row 8", "serial": "dependent"}.get(defect, "")
    assert steps or word in " ".join(wide.notes)


def test_imputation_beats_mean_imputation():
    X, incomplete = make_wide_table(), add_defect("missing", make_wide_table())
    moments, naive = (
        gti.Samples(incomplete).moments,
        np.where(np.isnan(incomplete), np.nanmean(incomplete, axis=0), incomplete),
    )
    error, naive_error = (np.linalg.norm(C - np.cov(X.T)) for C in (moments.covariance, np.cov(naive.T)))
    assert error < 0.75 * naive_error
    assert moments.n_samples == round(40 * 0.97**2)


@pytest.mark.parametrize("defect", ["heavy", "serial"])
def test_no_square_matrix_is_allocated(defect):
    X = add_defect(defect, make_wide_table(12, 3000))
    tracemalloc.start()
    moments = gti.Samples(X).moments
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert moments.root.shape[0] == 3000
    assert peak < 8 * 3000**2 / 3
