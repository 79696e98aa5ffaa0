"""The implicit root of a covariance, against dense linear algebra and the explicit root."""

import numpy as np
import pytest
from scipy import sparse

import gti_framework as gti
from gti_framework.data.covariance import LowRankCovariance
from gti_framework.data.sparse_root import SparseCovariance, SparseRoot
from gti_framework.search.screened import entry_cache, tuning
from gti_framework.search.screened.implicit import ImplicitRoot
from gti_framework.search.screened.roots import LatentFactors
from gti_framework.search.screened.screening import find_strongest_correlations
from gti_framework.study.generators import dag, undirected_graph


@pytest.fixture(params=["dense", "sparse"])
def covariance_and_root(request):
    rng = np.random.default_rng(0)
    entries, direction = rng.poisson(0.3, (300, 90)).astype(float), rng.uniform(0.5, 1, 90)
    direction /= np.linalg.norm(direction)
    root = entries - np.outer(entries @ direction, direction)
    if request.param == "dense":
        return LowRankCovariance(root), root
    return SparseCovariance(SparseRoot(sparse.csr_array(entries), direction)), root


def test_products_of_implicit_rows_are_exact(covariance_and_root, monkeypatch):
    monkeypatch.setattr(entry_cache, "MAX_MISSING_ENTRIES", 500)
    (covariance, root), rng = covariance_and_root, np.random.default_rng(1)
    np.testing.assert_allclose(np.asarray(covariance), root @ root.T, atol=1e-10)
    directions = np.linalg.qr(rng.standard_normal((90, 2)))[0]
    factors = LatentFactors(directions, root @ directions, np.array([3.0, 1.5]))
    A, pairs = (
        sparse.random_array((300, 300), density=0.01, rng=rng).tocsr(),
        rng.integers(300, size=(2, 900)),
    )
    rows, deflated = ImplicitRoot(covariance, 90, None).create_rows(factors), factors.deflate_root(root)
    np.testing.assert_allclose(
        rows.apply_operator(A).compute_products(rows, tuple(pairs)),
        (A @ deflated @ deflated.T)[*pairs],
        atol=1e-10,
    )


def test_strongest_correlations_match_a_full_sort(covariance_and_root):
    covariance, root = covariance_and_root
    scales = covariance.diagonal() ** -0.5
    correlations = root @ root.T * np.outer(scales, scales)
    loadings = np.random.default_rng(1).uniform(-0.5, 0.5, (300, 1))
    partial = (correlations - loadings @ loadings.T) / np.sqrt((1 - loadings**2) * (1 - loadings.T**2))
    expected = np.zeros((300, 300), bool)
    for matrix in correlations, partial:
        # The largest entry of each row is the diagonal.
        expected |= np.abs(matrix) >= np.sort(np.abs(matrix))[:, -6, None]
    found = find_strongest_correlations(covariance.scale_nodes(scales), loadings, 5)
    np.testing.assert_allclose(found.toarray(), correlations * (expected | expected.T), atol=1e-5)


@pytest.mark.parametrize("model", [gti.SEM(stable=True), gti.Markov(), gti.SEM(acyclic=True)])
def test_implicit_root_gives_the_graph_of_the_explicit_root(model, monkeypatch):
    rng = np.random.default_rng(0)
    is_acyclic = getattr(model.options, "acyclic", False)
    S = (dag if is_acyclic else undirected_graph)(rng, 210, 150, (0.5, 1))
    S *= 1 if is_acyclic else 0.85 / np.linalg.norm(S, 2)
    noise = rng.standard_normal((210, 200)) + np.outer(rng.normal(0, 0.6, 210), rng.standard_normal(200))
    X = np.linalg.solve(np.eye(210) - S, noise).T
    explicit = gti.fit(X, model=model)
    monkeypatch.setattr(tuning, "MAX_EXPLICIT_ROOT_COST", 0)
    implicit = gti.fit(X, model=model)
    is_shared = (explicit.shift != 0) & (implicit.shift != 0)
    assert is_shared.sum() > 0.97 * max(np.count_nonzero(result.shift) for result in (explicit, implicit))
    np.testing.assert_allclose(implicit.loadings, explicit.loadings, atol=0.15)
    assert np.median(np.abs(implicit.shift - explicit.shift)[is_shared]) < 0.003
    assert np.median(np.abs(implicit.stderr[is_shared] / explicit.stderr[is_shared] - 1)) < 0.03
