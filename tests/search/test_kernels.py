import itertools

import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import minimize

import gti_framework as gti
from gti_framework.search.noise import KnownNoise
from gti_framework.search.orders.order_search import OrderSearch
from gti_framework.search.orders.parents import INFINITE_PENALTY, NodeScore
from gti_framework.search.whitening.annealing import run_annealing
from gti_framework.search.whitening.manifold import (
    RegularizedWhiteningManifold,
    WhiteningManifold,
    compute_polar_factor,
)
from gti_framework.search.whitening.problem import Iterate, SparseFactorizationProblem
from gti_framework.search.whitening.tuning import ANNEALING_SCHEDULE
from gti_framework.selection.operation_budget import OperationBudget
from gti_framework.study import generators
from gti_framework.study.metrics import nse


def build_problem(S, symmetric):
    return SparseFactorizationProblem(
        WhiteningManifold(np.eye(len(S)) - S),
        symmetric,
        KnownNoise(np.ones(len(S))),
        0.02,
        ~np.eye(len(S), dtype=bool),
    )


def test_the_polar_factor_agrees_with_scipy():
    M = np.random.default_rng(0).normal(size=(30, 30))
    assert np.allclose(compute_polar_factor(M), scipy.linalg.polar(M)[0], atol=1e-7)


def test_regularized_projection_minimizes_the_proximal_objective():
    rng = np.random.default_rng(0)
    C, Y = np.cov(rng.normal(size=(4, 3))), np.eye(4) + 0.3 * rng.normal(size=(4, 4))

    def compute_objective(flat):
        Z = flat.reshape(4, 4)
        return -np.linalg.slogdet(Z)[1] + np.sum(Z @ C * Z) / 2 + 0.4 * np.sum((Z - Y) ** 2) / 2

    assert np.allclose(
        RegularizedWhiteningManifold(C, np.ones(4), 0.4).project_matrix(Y).ravel(),
        minimize(compute_objective, Y.ravel()).x,
        atol=1e-4,
    )


def test_annealing_stays_on_the_whitening_manifold():
    rng = np.random.default_rng(0)
    problem = build_problem(generators.cyclic_graph(rng, 12, 20), False)
    start = problem.project_graph(np.zeros((12, 12)), np.ones(12))
    actual = run_annealing(problem, start, 100, ANNEALING_SCHEDULE, rng, OperationBudget())
    assert np.allclose(actual.Z.T @ actual.Z, start.Z.T @ start.Z, atol=1e-4)
    assert problem.compute_row_costs(actual).sum() < problem.compute_row_costs(start).sum()


def test_recombination_joins_the_correct_blocks_of_two_iterates():
    S = scipy.linalg.block_diag(*[np.diag([1.5, 1.2], 1) + np.diag([1.5, 1.2], -1)] * 2)
    problem = build_problem(S, True)
    correct, incorrect = (problem.project_graph(shift, np.ones(6)).Z for shift in (S, 0 * S))
    first, second = (
        Iterate(np.vstack([top[:3], bottom[3:]]), np.ones(6))
        for top, bottom in ((correct, incorrect), (incorrect, correct))
    )
    assert np.allclose(problem.recombine_iterates(first, second).Z, correct)
    assert problem.recombine_iterates(Iterate(correct, np.ones(6)), first) is None


@pytest.mark.parametrize("seed", range(6))
def test_the_order_search_finds_the_best_of_all_dags(seed):
    rng = np.random.default_rng(seed)
    R = np.corrcoef(generators.sem_samples(rng, generators.dag(rng, 5, 6), 500).T)

    def compute_cost(node, parents):
        parents = list(parents)
        explained = R[node, parents] @ np.linalg.solve(R[np.ix_(parents, parents)], R[parents, node])
        return 500 * np.log(1 - explained) + 10 * len(parents)

    def compute_best_cost(node, predecessors):
        return min(
            compute_cost(node, chosen)
            for k in range(len(predecessors) + 1)
            for chosen in itertools.combinations(predecessors, k)
        )

    best = min(
        sum(compute_best_cost(node, order[:k]) for k, node in enumerate(order))
        for order in itertools.permutations(range(5))
    )
    search = OrderSearch(
        NodeScore(
            R[None], np.zeros(5, int), 10 + INFINITE_PENALTY * np.eye(5), np.ones(5), True, 500.0, False
        ),
        5,
        OperationBudget(),
    )
    actual = search.run_local_search(
        search.run_local_search(search.fit_order(np.arange(5)), rng, 5, tolerance=14.0), rng, 2
    )
    assert actual.costs.sum() == pytest.approx(best)


@pytest.mark.parametrize("coloured", [False, True])
def test_native_searches_the_orthogonal_factor(coloured):
    rng = np.random.default_rng(1)
    S = generators.cyclic_graph(rng, 12, 14, (0.3, 1))
    L = np.linalg.cholesky(generators.coloured_noise(rng, 12)) if coloured else np.eye(12)
    problem = gti.SparseOrthogonalFactor(
        np.linalg.inv(np.linalg.cholesky(generators.sem_covariance(S, L @ L.T))), L
    )
    solution = gti.solve(problem, backend="native")
    assert solution.status == "feasible"
    assert np.allclose(solution.x @ solution.x.T, np.eye(12))
    assert nse(problem.shift(solution.x), S) < 0.01
