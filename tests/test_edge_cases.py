"""Requests at the edge of what is allowed, each of which must end in a graph or in one clear error."""

from itertools import combinations

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.search.orders.order_search import compute_min_variance_order
from gti_framework.study.generators import cyclic_graph, polynomial_filter, sem_samples, undirected_graph


def test_required_edges_may_form_a_cycle():
    rng = np.random.default_rng(0)
    X = sem_samples(rng, cyclic_graph(rng, 20, 20), 500)
    shift = gti.fit(X, model=gti.SEM(directed=True, required=[(2, 3), (3, 2)])).shift
    assert shift[2, 3] != 0 != shift[3, 2]


@pytest.mark.parametrize("seed", range(5))
def test_the_starting_order_is_a_permutation_whatever_is_required(seed):
    required = (np.random.default_rng(seed).random((9, 9)) < 0.3) & ~np.eye(9, dtype=bool)
    assert sorted(compute_min_variance_order(np.eye(9), np.ones(9), required)) == list(range(9))


@pytest.mark.parametrize("seed", range(3))
def test_constraints_that_the_data_contradict_still_give_a_graph(seed):
    rng = np.random.default_rng(seed)
    X = sem_samples(rng, undirected_graph(rng, 5, 6), 300)
    model = gti.SEM(stable=True, nonnegative=True, noise=0.01, required=list(combinations(range(5), 2)))
    result = gti.fit(X, model=model)
    assert result.n_edges == 10
    assert result.shift.min() >= 0
    assert np.linalg.eigvalsh(result.shift).max() < 1


def test_a_named_backend_may_have_no_use_in_a_resample():
    X = np.random.default_rng(0).standard_normal((30, 20))
    assert gti.bootstrap(X, 3, workers=1, backend="native").n_resamples == 3


def test_another_estimator_gets_the_whole_time_limit():
    budgets = []

    class BudgetRecorder(gti.Backend):
        name, accepts = "watcher", (gti.DiscreteLeastSquares,)

        def solve(self, problem, budget):
            budgets.append(budget)
            return problem.solution(np.ones(2), 0)

    class SolverCaller(gti.Estimator):
        name = "solving"

        def fit(self, data, context):
            context.solve(gti.DiscreteLeastSquares(np.eye(2), np.ones(2)))
            budgets.append(context.budget)
            return gti.Estimate(np.zeros((2, 2)))

    gti.fit(gti.Moments(np.eye(2), 100), SolverCaller(), backend=BudgetRecorder(), time_limit=1000)
    assert budgets[0] == gti.Budget(budgets[1].deadline, "full")


def test_a_polynomial_resample_stops_at_the_right_graph():
    rng = np.random.default_rng(0)
    S, h = undirected_graph(rng, 12, 15, (0.4, 1)), [1, 0.6, 0.2]
    X = rng.standard_normal((3000, 12)) @ polynomial_filter(S, h)
    resample = gti.Samples(X[rng.integers(3000, size=3000)]).moments
    resample = resample.with_changes(error_inflation=2.0)
    assert gti.fit(resample, model=gti.PolynomialModel(h)).stopped == "the graph explains the data"
