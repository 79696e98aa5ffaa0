"""A named exact backend runs until it proves the optimum, and never gives a worse graph than "auto"."""

import math

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.core.registry import get_registry
from gti_framework.study import generators
from gti_plugins.backends.native import Native

DAG_MODEL = gti.SEM(acyclic=True, noise="unequal")


def simulate_dag(node_count, seed):
    rng = np.random.default_rng(seed)
    shift = generators.dag(rng, node_count, 2 * node_count)
    return generators.sem_samples(rng, shift, 1000, rng.uniform(1, 4, node_count))


@pytest.mark.parametrize("refine", [True, "local"])
@pytest.mark.parametrize("backend", ["highs", "scip", "gurobi", "mosek"])
def test_named_backend_proves_the_score_of_exhaustive(backend, refine):
    if not get_registry().find_component(gti.Backend, backend).availability():
        pytest.skip(f"{backend} is unavailable")
    samples = simulate_dag(6, seed=3)
    result = gti.fit(samples, model=DAG_MODEL, backend=backend, refine=refine)
    expected = gti.fit(samples, model=DAG_MODEL, backend="exhaustive", refine=refine)
    assert {(solution.backend, solution.status) for solution in result.solutions} == {(backend, "optimal")}
    assert result.score == pytest.approx(expected.score, abs=1e-3)


def test_backend_that_proves_nothing_receives_and_keeps_the_graph_of_auto():
    incumbents = []

    class Unproved(gti.Backend):
        name, accepts = "unproved", (gti.BestDAG,)

        def solve(self, problem, budget):
            incumbents.append((problem.objective(problem.fallback), gti.solve(problem).objective))
            return gti.Solution(problem.fallback, problem.objective(problem.fallback), message="no licence")

    for seed in range(3):
        samples = simulate_dag(10, seed)
        result = gti.fit(samples, model=DAG_MODEL, backend=Unproved())
        assert result.score <= gti.fit(samples, model=DAG_MODEL).score + 1e-6
        assert "not proved" in result.summary()
        assert "(no licence)" in result.summary()
        assert "proved by the solver" not in result.summary()
    np.testing.assert_allclose(*np.transpose(incumbents))


@pytest.mark.parametrize(
    ("model", "refine", "fraction"),
    [(DAG_MODEL, True, 0.9), (gti.SEM(), True, 0.5), (gti.SEM(), "local", 0.9), (gti.SEM(), False, 1)],
)
def test_named_backend_gets_full_effort(model, refine, fraction):
    budgets = []

    class Spy(Native):
        def solve(self, problem, budget):
            budgets.append((budget.effort, budget.remaining))
            return super().solve(problem, budget)

    for time_limit in (None, 1e6):
        gti.fit(simulate_dag(6, seed=0), model=model, backend=Spy(), refine=refine, time_limit=time_limit)
        assert budgets[-1] == ("full", pytest.approx(fraction * (time_limit or math.inf), rel=0.01))


@pytest.mark.parametrize("model", [gti.SEM(), gti.SEM(acyclic=True)])
def test_local_refinement_credits_the_solver(model):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        shift = (generators.dag if model.options.acyclic else generators.undirected_graph)(rng, 7, 9)
        result = gti.fit(
            generators.sem_samples(rng, shift, 500), model=model, backend="exhaustive", refine="local"
        )
        assert "solver" in result.origin


@pytest.mark.parametrize(
    ("model", "row_count", "message"),
    [("markov", 100, "'markov' .* without an optimization problem"), ("sem", 6, "no more rows than nodes")],
)
def test_unused_backend_is_refused_with_the_reason(model, row_count, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.fit(simulate_dag(6, seed=0)[:row_count], model=model, backend="native")
