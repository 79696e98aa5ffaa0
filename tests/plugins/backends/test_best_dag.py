import itertools
import math
from functools import cache

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.core.registry import get_registry
from gti_framework.optimization import dag_program
from gti_framework.study import generators
from gti_plugins.backends.highs import Highs

BACKENDS = [
    name
    for name in ("native", "exhaustive", "highs", "scip", "gurobi", "mosek")
    if get_registry().find_component(gti.Backend, name).availability()
]


@cache
def make_planted_problem(n, constrained=False, n_samples=100):
    rng = np.random.default_rng([n, constrained])
    shift = generators.dag(rng, n, n, (0.3, 0.9))
    R = np.corrcoef(generators.sem_samples(rng, shift, n_samples, rng.uniform(0.5, 2, n)).T)
    penalty = 2 * math.log(n_samples)
    if not constrained:
        return gti.BestDAG(R, n_samples, penalty)
    penalties = np.where(rng.random((n, n)) < 0.2, np.inf, penalty * rng.uniform(0.3, 2, (n, n)))
    penalties[0, 1] = penalties[2, 0] = -np.inf
    return gti.BestDAG(R, n_samples, penalties, nonnegative=n % 2, max_parents=2 + n % 3)


def compute_reference_optimum(problem):
    """The recursion on the last node, with every regression solved on its own."""
    R, penalties = problem.correlations, problem.prices

    def compute_node_cost(node, parents):
        required = penalties[node] == -np.inf
        if len(parents) > problem.max_parents or required[parents].sum() < required.sum():
            return math.inf
        weights = np.linalg.solve(R[parents][:, parents], R[node, parents])
        if problem.nonnegative and (weights[~required[parents]] < 0).any():
            return math.inf
        penalty_sum = penalties[node, parents][~required[parents]].sum()
        return problem.weight * math.log(1 - weights @ R[node, parents]) + penalty_sum

    @cache
    def minimize_over_subsets(node, others):
        return min(
            [
                compute_node_cost(node, list(others)),
                *(minimize_over_subsets(node, others - {j}) for j in others),
            ]
        )

    @cache
    def minimize_over_orders(nodes):
        return min(
            (minimize_over_orders(nodes - {j}) + minimize_over_subsets(j, nodes - {j}) for j in nodes),
            default=0.0,
        )

    return minimize_over_orders(frozenset(range(len(R))))


@pytest.mark.parametrize(("n", "priors"), [*itertools.product([3, 4, 5, 7, 9], [False, True]), (12, True)])
def test_exact_backends_prove_the_independent_optimum(n, priors):
    problem = make_planted_problem(n, priors)
    optimum = compute_reference_optimum(problem)
    for backend in BACKENDS:
        solution = gti.solve(problem, backend=backend)
        assert (solution.status, solution.refuted) == ("optimal", ())
        assert solution.objective == pytest.approx(optimum, abs=1e-6)
    assert gti.search_best_dag(problem, gti.Budget()).objective >= optimum - 1e-6


@pytest.mark.parametrize("cap", [0, 1, 2, 3])
def test_a_cap_keeps_exactly_the_smaller_parent_sets(cap):
    problem = make_planted_problem(9, n_samples=5000)
    members, costs = problem.parent_sets(4)
    small, capped = members.sum(axis=1) <= cap, problem.parent_sets(4, cap)
    np.testing.assert_array_equal(capped.members, members[small])
    np.testing.assert_allclose(capped.costs, costs[small])


def test_capped_parent_sets_prove_nothing_and_keep_the_bound_valid(monkeypatch):
    problem = make_planted_problem(7)
    monkeypatch.setattr(dag_program, "MAX_SET_COUNT", problem.count_sets(1))
    solution, optimum = gti.solve(problem, backend="highs"), gti.solve(problem).objective
    assert (solution.status, solution.refuted) == ("feasible", ())
    assert -math.inf < solution.lower_bound < optimum < solution.objective
    assert "size 1 or less" in solution.message


@pytest.mark.parametrize("constrained", [False, True])
def test_successors_are_the_nodes_that_allow_a_better_set(constrained):
    problem = make_planted_problem(7, constrained)
    for node in range(7):
        members, costs, successors = problem.list_ordered_sets(node)
        for parents, cost, marked in zip(members, costs, successors, strict=True):
            for other in np.flatnonzero(~parents):
                is_subset = ~(members & ~parents & (np.arange(7) != other)).any(axis=1)
                is_improvable = costs[is_subset].min() < cost
                assert marked[other] == (is_improvable and parents.sum() < problem.max_parents)


@pytest.mark.parametrize("max_triangle_nodes", [0, 16])
def test_widening_continues_past_programs_without_improvement(max_triangle_nodes, monkeypatch):
    monkeypatch.setattr(dag_program, "MAX_TRIANGLE_NODES", max_triangle_nodes)
    monkeypatch.setattr(dag_program, "INITIAL_COLUMN_COUNT", 2)
    rng = np.random.default_rng(0)
    samples = generators.sem_samples(rng, generators.dag(rng, 6, 12), 1000, rng.uniform(1, 4, 6))
    problem = gti.BestDAG(np.corrcoef(samples.T), 1000, 14.0)
    solution = gti.solve(problem, backend="highs")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(compute_reference_optimum(problem), abs=1e-6)


def test_size_limited_license_leaves_a_bound_and_a_message():
    class Limited(Highs):
        def read_lower_bound(self, output):
            raise OverflowError

        def convert_error(self, error):
            return gti.BackendUnavailable("too large for this license")

    problem = make_planted_problem(9)
    solution, optimum = gti.solve(problem, backend=Limited()), gti.solve(problem).objective
    assert (solution.status, solution.message) == ("feasible", "too large for this license")
    assert -math.inf < solution.lower_bound < optimum <= solution.objective + 1e-9


def test_native_gives_no_bound_above_exact_nodes():
    problem = make_planted_problem(30)
    searched = gti.solve(problem)
    assert (searched.status, searched.lower_bound) == ("feasible", -math.inf)
    incumbent = searched.x * (np.arange(30) > 0)
    with_incumbent = gti.solve(
        gti.BestDAG(problem.correlations, problem.weight, problem.prices, incumbent=incumbent)
    )
    np.testing.assert_array_equal(with_incumbent.x, incumbent)
    assert with_incumbent.fingerprint == searched.fingerprint
    with pytest.raises(gti.ConfigError, match=r"best DAG on 30 nodes.*max_nodes"):
        gti.solve(problem, backend="exhaustive")


@pytest.mark.parametrize("rows", [4, 50])
def test_singular_correlations_give_a_valid_graph(rows):
    X = np.random.default_rng(0).normal(size=(rows, 6))
    X[:, 5] = X[:, 0]
    solution = gti.solve(gti.BestDAG(np.corrcoef(X.T), rows, 5.0, max_parents=2))
    assert (solution.status, solution.refuted) == ("optimal", ())
    assert solution.x[0, 5] + solution.x[5, 0] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prices": -np.inf}, "required edges has a cycle"),
        ({"prices": [[0, -np.inf], [1, 0]], "max_parents": 0}, "more than 0 parents"),
        ({"prices": [1, 2, 3]}, "one number or 2 × 2"),
        ({"correlations": 2 * np.eye(2)}, "ones on its diagonal"),
        ({"correlations": [[1, 2], [2, 1]]}, "negative eigenvalue"),
        ({"weight": math.inf}, "positive and finite"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(gti.InputError, match=message):
        gti.BestDAG(**{"correlations": np.eye(2), "weight": 10, "prices": 1.0} | change)
