import itertools
import math

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.models.sem.spectral_estimator import SignFamily
from gti_framework.study import generators


@pytest.fixture(scope="session")
def make_degenerate_problem():
    """Seeded small problems: any shape, rank and scale, with ties, singletons and near-equal candidates."""

    def make_problem(seed, far_candidates=False):
        rng = np.random.default_rng(seed)
        n, m = rng.integers(1, 10), rng.integers(1, 15)
        W = rng.normal(size=(m, n))
        match rng.integers(6):
            case 0:
                W = W[:, : 1 + n // 3] @ rng.normal(size=(1 + n // 3, n))
            case 1:
                W *= 10 ** rng.uniform(-6, 2, n)
            case 2:
                W = np.round(W)
            case 3:
                W[:, n // 2], W[:, -1] = W[:, 0], 0
        sets = [rng.normal(size=rng.integers(1, 5)) for _ in range(n)]
        match rng.integers(4):
            case 0 | 1:
                sets = [rng.permutation([-1.0, 1.0]) for _ in range(n)]
            case 2:
                sets = [np.append(c[:2], c[0] + 10 ** rng.uniform(-9, -2)) for c in sets]
        if far_candidates:
            sets = [np.append(c[:2], 10 ** rng.uniform(1, 7)) for c in sets]
        b = W @ [c[0] for c in sets] + rng.choice([0, 1e-7, 1e-3, 0.3, 3]) * rng.normal(size=m)
        scale = rng.choice([1e-6, 1, 1e6])
        return gti.DiscreteLeastSquares(scale * W, scale * b, sets)

    return make_problem


@pytest.fixture(scope="session")
def make_sign_problem():
    """The sign problem of a random undirected graph, from T samples."""

    def make_problem(n_nodes, n_samples, seed=0, equal_noise=False):
        rng = np.random.default_rng(seed)
        shift = generators.undirected_graph(rng, n_nodes, 2 * n_nodes)
        if n_samples == math.inf:
            covariance = generators.sem_covariance(shift)
        else:
            covariance = np.cov(generators.sem_samples(rng, shift, n_samples).T)
        W = SignFamily(covariance, np.eye(n_nodes)).W
        if equal_noise:
            candidates = [[-1, 1]] * (n_nodes - 1) + [[1]]
            return gti.DiscreteLeastSquares(W - W.mean(axis=0), np.zeros(n_nodes), candidates)
        return gti.DiscreteLeastSquares(W, np.ones(n_nodes))

    return make_problem


@pytest.fixture(scope="session")
def enumerate_optimum():
    def find_optimum(problem):
        points = np.array(list(itertools.product(*problem.candidates)))
        return ((points @ problem.matrix.T - problem.target) ** 2).sum(axis=1).min()

    return find_optimum


@pytest.fixture(scope="session")
def assert_valid():
    """Assert that the point is feasible, and that its objective, lower bound and status are correct."""

    def check_solution(problem, solution, optimum):
        slack = 1e-8 * (np.sum(problem.matrix**2) + np.sum(problem.target**2))
        assert solution.refuted == ()
        assert all(map(np.isin, solution.x, problem.candidates, strict=True))
        assert solution.objective == problem.objective(solution.x)
        assert 0 <= solution.lower_bound <= min(solution.objective, optimum + 1e-3 * slack)
        if solution.status == "optimal":
            assert solution.objective <= optimum + slack

    return check_solution
