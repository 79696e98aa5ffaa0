"""Recovery from exact covariances, including degenerate spectra on which the spectral estimator fails."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import gti_framework as gti
from gti_framework.study import generators
from gti_framework.study.metrics import nse


def build_triangle(a, b, c):
    return np.array([[0, a, b], [a, 0, c], [b, c, 0]], dtype=float)


def build_single_edge(a):
    return np.array([[0, a], [a, 0]], dtype=float)


def build_klein_graph(a, b, c):
    return np.array([[0, a, b, c], [a, 0, c, b], [b, c, 0, a], [c, b, a, 0]], dtype=float)


STAR = np.pad(np.ones((1, 4)), ((0, 4), (1, 0))) + np.pad(np.ones((4, 1)), ((1, 0), (0, 4)))


def fit_exact(S, noise=1.0, seed=0, jitter=0.0, **options):
    C = generators.sem_covariance(S, 1.0)
    E = np.random.default_rng(seed).normal(size=C.shape) * jitter
    return gti.fit(gti.Moments(C + E + E.T, np.inf), model=gti.SEM(noise=noise, **options), seed=seed)


def contains_graph(S, result):
    return any(np.allclose(S, found, atol=1e-6) for found in [result.shift, *result.alternatives])


@pytest.mark.parametrize("seed", range(3))
class TestDegenerateSpectra:
    @pytest.mark.parametrize("jitter", [0, 1e-13])
    @pytest.mark.parametrize(
        "S", [build_triangle(1.2, 0, 1.6), STAR, block_diag(build_single_edge(0.5), build_single_edge(1.5))]
    )
    def test_repeated_eigenvalues_do_not_hide_the_graph(self, S, jitter, seed):
        result = fit_exact(S, seed=seed, jitter=jitter)
        assert np.allclose(result.shift, S, atol=1e-6)
        assert np.array_equal(result.shift != 0, S != 0)

    @pytest.mark.parametrize(
        ("S", "equivalent_graph"),
        [
            (build_triangle(2, 1, 1), build_triangle(2, -1, -1)),
            (build_klein_graph(-2, -1.5, 0.5), build_klein_graph(0, -0.5, -2.5)),
        ],
    )
    def test_equivalent_graphs_are_both_reported(self, S, equivalent_graph, seed):
        result = fit_exact(S, seed=seed)
        assert contains_graph(S, result)
        assert contains_graph(equivalent_graph, result)

    @pytest.mark.parametrize("S", [build_klein_graph(1, 0, 1), build_klein_graph(1, 1, 1)])
    def test_an_unidentifiable_graph_is_reported_with_an_alternative(self, S, seed):
        result = fit_exact(S, seed=seed)
        assert result.alternatives
        for found in [result.shift, *result.alternatives]:
            assert np.allclose(generators.sem_covariance(found), generators.sem_covariance(S), atol=1e-6)

    @pytest.mark.parametrize("noise", ["auto", "equal"])
    @pytest.mark.parametrize("weight", [0.5, 2])
    def test_with_unknown_scale_the_smaller_radius_wins(self, weight, noise, seed):
        result = fit_exact(build_single_edge(weight), noise, seed)
        assert np.allclose(result.shift, build_single_edge(0.5))
        assert contains_graph(build_single_edge(2), result)

    def test_an_even_cycle_of_three_ties_with_its_reverse(self, seed):
        S = 0.5 * np.roll(np.eye(3), 1, axis=0)
        result = fit_exact(S, seed=seed, directed=True)
        assert contains_graph(S, result)
        assert contains_graph(S.T, result)
        assert not result.edges()["determined"].any()

    @pytest.mark.parametrize("S", [np.array([[0, 0.8], [0.5, 0]]), np.diag([2.0, 2.0], -1)])
    def test_small_directed_graphs(self, S, seed):
        assert np.allclose(fit_exact(S, seed=seed, directed=True).shift, S, atol=1e-6)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("coloured", [False, True])
@pytest.mark.parametrize("n_edges", [20, 190])
def test_planted_graphs_are_recovered(n_edges, coloured, refine):
    rng = np.random.default_rng(n_edges)
    S = generators.undirected_graph(rng, 20, n_edges)
    noise = generators.coloured_noise(rng, 20) if coloured else 1.0
    data = gti.Moments(generators.sem_covariance(S, noise), np.inf)
    assert nse(gti.fit(data, model=gti.SEM(noise=noise), refine=refine).shift, S) < 1e-10


def test_the_spectral_estimator_finds_an_unknown_scale():
    S = generators.undirected_graph(np.random.default_rng(0), 12, 30)
    assert nse(gti.fit(gti.Moments(generators.sem_covariance(S, 7.0), np.inf), refine=False).shift, S) < 1e-10


def test_a_cyclic_graph_with_coloured_noise():
    rng = np.random.default_rng(0)
    S, noise = generators.cyclic_graph(rng, 15, 15), generators.coloured_noise(rng, 15)
    data = gti.Moments(generators.sem_covariance(S, noise), np.inf)
    assert nse(gti.fit(data, model=gti.SEM(directed=True, noise=noise)).shift, S) < 1e-10


def test_a_very_weak_edge_is_found():
    S = generators.undirected_graph(np.random.default_rng(1), 12, 14)
    i, j = np.argwhere(np.triu(S == 0, 1))[5]
    S[i, j] = S[j, i] = 1e-4
    assert np.array_equal(fit_exact(S, "auto").shift != 0, S != 0)


def test_a_covariance_saved_with_six_digits_gives_no_extra_edges():
    S = generators.undirected_graph(np.random.default_rng(2), 20, 20, (0.1, 0.4))
    result = gti.fit(gti.Moments(generators.sem_covariance(S).round(6), np.inf))
    assert np.array_equal(result.shift != 0, S != 0)
