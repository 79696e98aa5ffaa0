"""Tests that run every available backend on the same problems."""

import math
import subprocess
import sys

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.core.registry import get_registry
from gti_framework.study import generators
from gti_framework.study.metrics import nse


def require_backend(name):
    availability = get_registry().find_component(gti.Backend, name).availability()
    if not availability:
        pytest.skip(availability.reason)
    return name


EXACT = ["native", "exhaustive", "gurobi", "mosek", "scip"]
CONVEX = ["native", "scs", "clarabel", "mosek"]
ALL = sorted({*EXACT, *CONVEX})


@pytest.mark.parametrize("backend", EXACT)
def test_exact_backends_prove_the_optimum(backend, make_degenerate_problem, enumerate_optimum, assert_valid):
    require_backend(backend)
    for seed in range(40 if backend == "scip" else 120):
        problem = make_degenerate_problem(seed)
        solution = gti.solve(problem, "none", backend)
        assert solution.status == "optimal", seed
        assert_valid(problem, solution, enumerate_optimum(problem))


@pytest.mark.parametrize("backend", EXACT)
def test_far_candidates_never_give_a_false_proof(
    backend, make_degenerate_problem, enumerate_optimum, assert_valid
):
    require_backend(backend)
    for seed in range(20 if backend == "scip" else 60):
        problem = make_degenerate_problem(seed, far_candidates=True)
        solution = gti.solve(problem, "none", backend)
        assert_valid(problem, solution, enumerate_optimum(problem))
        assert solution.status == "optimal" or backend in ("gurobi", "mosek", "scip")


@pytest.mark.parametrize("backend", CONVEX)
def test_convex_hull_bounds_and_usually_finds_the_optimum(
    backend, make_degenerate_problem, enumerate_optimum, assert_valid
):
    require_backend(backend)
    found = 0
    for seed in range(30):
        problem = make_degenerate_problem(seed)
        solution, optimum = gti.solve(problem, "convex-hull", backend), enumerate_optimum(problem)
        assert_valid(problem, solution, optimum)
        found += solution.objective <= optimum + problem.tolerance(solution.x)
    assert found >= 28


@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_solution_is_scale_invariant(backend, scale, make_sign_problem):
    problem = make_sign_problem(14, 1000)
    plain = gti.solve(problem, backend=require_backend(backend))
    scaled = gti.solve(
        gti.DiscreteLeastSquares(scale * problem.matrix, scale * problem.target), backend=backend
    )
    np.testing.assert_array_equal(scaled.x, plain.x)
    assert scaled.lower_bound / scale**2 == pytest.approx(plain.lower_bound, rel=1e-3)


@pytest.mark.parametrize("backend", ALL)
def test_config_file_selects_the_backend(backend, tmp_path, capfd):
    shift = generators.undirected_graph(np.random.default_rng(3), 12, 24)
    config = tmp_path / "gti.toml"
    config.write_text(f'backend = "{require_backend(backend)}"\nrefine = false\n[options.sem]\nnoise = 1.0\n')
    result = gti.fit(gti.Moments(generators.sem_covariance(shift), math.inf), config=config)
    assert {solution.backend for solution in result.solutions} == {backend}
    assert nse(result.shift, shift) < 1e-10
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("backend", ALL)
def test_expired_budget_returns_a_point_and_a_bound(backend, make_sign_problem, assert_valid, capfd):
    problem = make_sign_problem(24, 30)
    solution = gti.solve(problem, backend=require_backend(backend), time_limit=1e-9)
    assert solution.status == "time_limit" or backend == "native"
    assert_valid(problem, solution, gti.solve(problem).objective)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("backend", ALL)
def test_problem_without_free_variables_is_optimal(backend):
    problem = gti.DiscreteLeastSquares([[1, 0], [2, 0]], [0, 1], [[3], [-1, 1]])
    solution = gti.solve(problem, backend=require_backend(backend))
    assert (solution.objective, solution.status) == (34, "optimal")


def test_exhaustive_refuses_more_than_max_points():
    with pytest.raises(gti.ConfigError, match=r"2\^2000 points.*native"):
        gti.solve(gti.DiscreteLeastSquares(np.ones((1, 2000)), [0]), backend="exhaustive")


def test_exhaustive_spans_blocks():
    rng = np.random.default_rng(0)
    W, planted = rng.normal(size=(25, 22)), rng.choice([-1, 1], 22)
    solution = gti.solve(gti.DiscreteLeastSquares(W, W @ planted), backend="exhaustive")
    np.testing.assert_array_equal(solution.x, planted)


def test_loading_the_backends_imports_no_solver():
    script = f"""
import importlib, sys
for name in {[*ALL, "highs", "cvxpy"]}:
    importlib.import_module("gti_plugins.backends." + name)
import gti_framework.optimization.relaxations.semidefinite
heavy = {{"cvxpy", "numba", "scipy", "scs", "clarabel", "mosek", "gurobipy", "highspy", "pyscipopt"}}
print(*sorted(heavy & {{*sys.modules}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
