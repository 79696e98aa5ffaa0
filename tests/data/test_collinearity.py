"""Singular tables: constant row sums and ill-conditioning are fitted, copies and totals are errors."""

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.data.preparation import Preparation, apply_steps


def compute_moments(data, **steps):
    return apply_steps(data, Preparation(**steps)).moments


@pytest.fixture
def contrasts():
    X = np.random.default_rng(0).standard_normal((400, 6)) * np.linspace(1, 2, 6)
    return X - X.mean(axis=1, keepdims=True)


@pytest.fixture
def voltages():
    """Voltages along a line with 12 buses, two of which have no load."""
    rng = np.random.default_rng(1)
    loads = rng.standard_normal((500, 12)) * ~np.isin(np.arange(12), [3, 7])
    drops = loads[:, ::-1].cumsum(axis=1)[:, ::-1] * rng.uniform(0.5, 2, 12)
    return pd.DataFrame(1 + 1e-3 * rng.standard_normal((500, 1)) + 1e-6 * drops.cumsum(axis=1))


@pytest.mark.parametrize(("decimals", "offset"), [(15, 0), (2, 0), (4, 5432.1)])
def test_rows_with_a_constant_sum_keep_their_contrasts(contrasts, decimals, offset):
    moments = compute_moments((contrasts + offset).round(decimals))
    assert moments.has_constant_row_sum
    assert moments.n_samples == 400
    np.testing.assert_allclose(moments.covariance, np.cov(contrasts.T), atol=2e-3)
    np.testing.assert_allclose(moments.covariance.sum(axis=1), 0, atol=1e-12)
    assert not moments.subset(np.arange(6) > 0).has_constant_row_sum


def test_baselines_accept_smooth_signals():
    path = np.eye(6, k=1) + np.eye(6, k=-1)
    eigenvalues, eigenvectors = np.linalg.eigh(np.diag(path.sum(axis=0)) - path)
    X = np.random.default_rng(3).standard_normal((2000, 5)) / np.sqrt(eigenvalues[1:]) @ eigenvectors[:, 1:].T
    weights = np.abs(gti.fit(X, "smoothness").shift)
    assert weights[path > 0].mean() > weights[path + np.eye(6) == 0].mean()
    assert gti.fit(X, "pgl").n_edges > 0


def test_lags_of_rows_with_a_constant_sum_are_an_error(contrasts):
    with pytest.raises(gti.InputError, match="rows sum to a constant, so lags"):
        gti.fit(contrasts, model=gti.SEM(lags=1))


def test_a_copy_is_an_error_beside_a_constant_row_sum(contrasts):
    X = np.column_stack([contrasts, contrasts[:, 0]])
    with pytest.raises(gti.InputError, match="columns 0, 6 are collinear"):
        compute_moments(X - X.mean(axis=1, keepdims=True))


def test_shares_need_log_ratios(contrasts):
    shares = np.exp(contrasts) / np.exp(contrasts).sum(axis=1, keepdims=True)
    with pytest.raises(gti.InputError, match=r"sum to 100 in every row; --clr"):
        compute_moments((100 * shares).round(3))
    moments = compute_moments(shares, clr=True)
    assert moments.has_constant_row_sum
    np.testing.assert_allclose(moments.covariance, np.cov(contrasts.T), atol=1e-12)
    with pytest.raises(gti.InputError, match=r"--clr needs positive values.*--log1p"):
        compute_moments(shares.round(1), clr=True)


@pytest.mark.parametrize("decimals", [10, 16])
def test_an_ill_conditioned_table_is_fitted_unless_it_has_a_copy_or_a_total(voltages, decimals):
    moments = compute_moments(voltages.round(decimals))
    np.testing.assert_allclose(moments.covariance, voltages.cov(), rtol=1e-7)
    assert np.linalg.eigvalsh(moments.covariance)[0] > 0
    for column in (3 * voltages[5], voltages[0] + voltages[5] + voltages[10]):
        with pytest.raises(gti.InputError, match="are collinear"):
            compute_moments(voltages.assign(extra=column).round(decimals))


def test_repeated_rows_of_a_rounded_table_are_not_collinear_columns():
    X = np.random.default_rng(2).standard_normal((30, 30)).round(3)
    assert compute_moments(np.vstack([X, X[:5]])).n_rows == 30
