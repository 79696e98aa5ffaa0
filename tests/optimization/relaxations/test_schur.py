"""The Schur relaxation and its iteration."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ortho_group

import gti_framework as gti
from gti_framework.optimization.relaxations.schur import Schur, compute_dual_bound
from gti_framework.study.generators import (
    coloured_noise,
    cyclic_graph,
    sem_covariance,
    sem_samples,
    undirected_graph,
)
from gti_framework.study.metrics import nse
from gti_plugins.backends.scs import SCS


def make_factor_problem(seed, n_nodes=8, n_samples=None, symmetric=False, unit=1.0, weights=(0.1, 1)):
    rng = np.random.default_rng(seed)
    S = (undirected_graph if symmetric else cyclic_graph)(rng, n_nodes, n_nodes, weights)
    noise = coloured_noise(rng, n_nodes)
    C = np.cov(sem_samples(rng, S, n_samples, noise).T) if n_samples else sem_covariance(S, noise)
    root = np.linalg.inv(np.linalg.cholesky(C))
    return S, gti.SparseOrthogonalFactor(root / unit, np.linalg.cholesky(noise) * unit, symmetric)


def solve_with_schur(problem, backend="scs", params=None, **options):
    return gti.solve(problem, "schur", backend, options={"schur": options, backend: {"params": params or {}}})


@pytest.mark.parametrize("backend", ["scs", "clarabel"])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_an_exact_covariance_gives_the_graph_and_a_tight_bound(backend, symmetric, unit):
    # The relaxation is tight for weak graphs; for strong ones its optimum can lie inside the unit ball.
    S, problem = make_factor_problem(0, symmetric=symmetric, unit=unit, weights=(0.1, 0.3))
    solution = solve_with_schur(problem, backend)
    assert (solution.relaxation, solution.backend, solution.status) == ("schur", backend, "feasible")
    assert np.allclose(solution.x.T @ solution.x, np.eye(len(S)))
    assert nse(problem.shift(solution.x), S) < 1e-5
    assert 0.99 * solution.objective < solution.lower_bound <= 0.1 * np.abs(S).sum() + 1e-9


def test_iterations_improve_on_the_plain_relaxation():
    S, problem = make_factor_problem(1, n_nodes=15, n_samples=1000)
    plain, iterated = solve_with_schur(problem, max_iterations=0), solve_with_schur(problem)
    assert iterated.objective < plain.objective
    assert nse(problem.shift(iterated.x), S) < min(0.1, nse(problem.shift(plain.x), S))


def test_symmetry_tightens_the_relaxation():
    S, problem = make_factor_problem(1, symmetric=True)
    free, symmetric = solve_with_schur(replace(problem, symmetric=False)), solve_with_schur(problem)
    assert symmetric.lower_bound > free.lower_bound
    assert nse(problem.shift(symmetric.x), S) < 1e-5 < nse(problem.shift(free.x), S)


def test_alpha_sets_the_objective():
    _, problem = make_factor_problem(0, n_samples=200)
    solution = solve_with_schur(problem, alpha=0.3, max_iterations=1)
    S = problem.shift(solution.x)
    assert solution.objective == pytest.approx(np.linalg.norm(np.diag(S)) + 0.3 * np.abs(S).sum())


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("steps", [5, 25, 100])
def test_the_bound_survives_a_solver_that_stops_early(symmetric, steps):
    S, problem = make_factor_problem(2, symmetric=symmetric)
    solution = solve_with_schur(problem, params={"max_iters": steps}, max_iterations=0)
    assert 0 <= solution.lower_bound <= 0.1 * np.abs(S).sum() + 1e-9


def test_any_multipliers_give_a_valid_bound():
    rng = np.random.default_rng(0)
    problem = gti.SparseOrthogonalFactor(rng.normal(0, 0.3, (2, 2)), np.eye(2))
    best_objective = min(problem.objective(V) for V in ortho_group.rvs(2, 2000, random_state=rng))
    bounds = [
        compute_dual_bound(problem, 0.1, rng.normal(0, scale, (2, 2)))
        for scale in np.geomspace(0.1, 100, 500)
    ]
    assert 0.8 * best_objective < max(bounds) <= best_objective


def run_with_spy(problem, stop_at=None, **options):
    backend, programs = SCS(), []

    def solve_convex(conic):
        programs.append(conic.program)
        answer = backend.solve(conic, gti.Budget())
        return replace(answer, status="time_limit") if len(programs) == stop_at else answer

    return Schur(**options).solve(problem, solve_convex), programs


@pytest.mark.parametrize(
    ("options", "solves"), [({"max_iterations": 0}, 1), ({"max_iterations": 3}, 4), ({"tolerance": 100}, 2)]
)
def test_iterations_reuse_one_program(options, solves):
    _, programs = run_with_spy(make_factor_problem(0, n_samples=100)[1], **options)
    assert len(programs) == solves
    assert all(program is programs[0] for program in programs)
    assert programs[0].is_dpp()


@pytest.mark.parametrize("stop_at", [1, 2])
def test_a_time_limit_ends_the_iteration(stop_at):
    solution, programs = run_with_spy(make_factor_problem(0, n_samples=100)[1], stop_at)
    assert (solution.status, len(programs)) == ("time_limit", stop_at)


def test_refusals():
    with pytest.raises(gti.ConfigError, match="at most 50, not 80"):
        solve_with_schur(gti.SparseOrthogonalFactor(np.eye(80), np.eye(80)))
    with pytest.raises(gti.ConfigError, match="beta"):
        solve_with_schur(make_factor_problem(0)[1], beta=-1)
