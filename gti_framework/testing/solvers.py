"""Conformance checks for backends and relaxations."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gti_framework.base.errors import SolverError
from gti_framework.core.budget import Budget
from gti_framework.core.components import Backend, Relaxation
from gti_framework.core.problem import Problem, Solution
from gti_framework.io.config import gather_settings
from gti_framework.optimization.best_dag import BestDAG
from gti_framework.optimization.dispatch import Dispatcher
from gti_framework.optimization.problems import (
    ConicProgram,
    DiscreteLeastSquares,
    LiftedProgram,
    SparseOrthogonalFactor,
)
from gti_framework.testing.cases import CASES, SolverCase
from gti_framework.testing.rules import (
    ConformanceError,
    call_silently,
    check_declaration,
    prefix_errors,
    require_that,
    require_unmodified,
)


def check_backend(backend: Any, problems: Sequence[Problem] = ()) -> None:
    """Check that `backend` prints nothing, is deterministic, and returns feasible points and valid bounds.

    It is run on small problems with known optima, of every built-in type that it accepts, and on `problems`.
    """
    part = check_declaration(backend, Backend, Problem)
    _check_cases(part, part.solve, problems)


def check_relaxation(
    relaxation: Any, problems: Sequence[Problem] = (), backend: str | Backend = "auto"
) -> None:
    """Apply the checks of `check_backend` to `relaxation`, on the built-in cases and on `problems`.

    `backend` solves the convex problems that the relaxation produces.
    """
    part = check_declaration(relaxation, Relaxation, Problem)
    settings = gather_settings(relaxation=part, backend=backend)
    _check_cases(part, lambda problem, budget: Dispatcher(settings, budget)(problem), problems)


def _check_cases(
    part: Backend | Relaxation, solve: Callable[[Problem, Budget], Solution], problems: Sequence[Problem]
) -> None:
    built_in = (cases() for kind, cases in CASES.items() if issubclass(kind, part.accepts))
    given = (SolverCase(f"problems[{k}]", problem) for k, problem in enumerate(problems))
    solved_count = 0
    for case in itertools.chain(*built_in, given):
        if part.refusal(case.problem) is None:
            with prefix_errors(f"{part.name}, on {case.title}"), require_unmodified(case.problem):
                try:
                    _check_case(solve, case)
                except ConformanceError:
                    raise
                except Exception as error:
                    raise ConformanceError(
                        f"it raised {error!r}; if it does not support this problem, `refusal` must say so"
                    ) from error
            solved_count += 1
    require_that(solved_count, f"{part.name} took none of the problems; pass the check some that it takes")


def _check_case(solve: Callable[[Problem, Budget], Solution], case: SolverCase) -> None:
    def solve_and_check(budget: Budget) -> Solution:
        solution = call_silently(lambda: solve(case.problem, budget))
        _check_claims(solution, case)
        return solution

    first, second = solve_and_check(Budget()), solve_and_check(Budget())
    require_that(
        abs(first.objective - second.objective) <= case.tolerance, "it must be deterministic: fix its seed"
    )
    require_that(first.status != "time_limit", 'the status "time_limit" needs a time limit')
    if case.is_easy and case.optimum is not None:
        require_that(
            first.objective <= case.optimum + case.tolerance,
            f"it must find the optimum of this simple problem, {case.optimum:.6g}, not {first.objective:.6g}",
        )
    with prefix_errors('with the effort "start"'):
        solve_and_check(Budget(effort="start"))
    # A solver that times out before it has a point may raise SolverError.
    with prefix_errors("with no time left"), suppress(SolverError):
        solve_and_check(Budget.of(0))


def _check_claims(solution: Solution, case: SolverCase) -> None:
    require_that(isinstance(solution, Solution), f"it must return a Solution, not {type(solution).__name__}")
    require_that(not solution.refuted, "; ".join(solution.refuted))
    require_that(
        solution.status in ("optimal", "feasible", "time_limit"), f"unknown status {solution.status!r}"
    )
    require_that(
        isinstance(solution.x, np.ndarray) and np.isfinite(solution.x).all(), "`x` must be a finite array"
    )
    _check_point(solution, case)
    best_known = solution.objective if case.optimum is None else case.optimum
    require_that(
        solution.lower_bound <= best_known + case.tolerance,
        f"its lower bound {solution.lower_bound:.9g} exceeds the attainable objective {best_known:.9g}",
    )
    if solution.status == "optimal":
        require_that(
            solution.objective <= best_known + case.tolerance,
            f'it calls the objective {solution.objective:.9g} "optimal", but the optimum is {best_known:.9g}',
        )


def _check_point(solution: Solution, case: SolverCase) -> None:
    x, problem = solution.x, case.problem
    # The iterate of a convex solve that timed out need not be feasible.
    finished = solution.status != "time_limit"
    objective = solution.objective
    match problem:
        case DiscreteLeastSquares():
            require_that(x.shape == (len(problem.candidates),), "`x` must have an entry for each variable")
            require_that(
                all(map(np.isin, x, problem.candidates, strict=True)),
                "each x_i must be exactly one of its candidates",
            )
            objective = problem.objective(x)
        case BestDAG():
            require_that(
                x.shape == problem.prices.shape, "`x` must have an entry for each ordered pair of nodes"
            )
            require_that(not (flaw := problem.flaw(x)), f"`x` {flaw}: x[i, j] is the edge j → i")
            objective = problem.objective(x)
        case SparseOrthogonalFactor():
            square = x.shape == problem.root.shape
            require_that(square and np.allclose(x.T @ x, np.eye(len(x)), atol=1e-5), "`x` must be orthogonal")
            # A relaxation may restate the objective; the core has then recomputed it.
            objective = objective if solution.fingerprint else problem.objective(x)
        case LiftedProgram() if finished:
            require_that(x.shape == problem.cost.shape, "`x` must be the matrix X")
            require_that(problem.infeasibility(x) <= case.tolerance, "`x` must meet the constraints")
            objective = float(np.sum(problem.cost * x))
            if solution.dual is not None:
                gap = objective - problem.certified_bound(solution.dual)
                require_that(gap <= 10 * case.tolerance, "`dual` must prove the optimum; check its signs")
        case ConicProgram() if finished:
            is_assigned = all(variable.value is not None for variable in problem.program.variables())
            require_that(is_assigned, "it must set the value of every variable of `program`")
            require_that(
                np.array_equal(x, np.asarray(problem.variable.value)), "`x` must be the value of `variable`"
            )
            for index, constraint in enumerate(problem.program.constraints):
                violation = float(np.max(constraint.violation()))
                require_that(
                    violation <= case.tolerance or solution.status != "optimal",
                    f"`x` violates constraints[{index}] ({type(constraint).__name__}) by {violation:.3g}",
                )
            objective = float(np.asarray(problem.program.objective.value))
    require_that(
        abs(solution.objective - objective) <= case.tolerance, "`objective` must be the objective at `x`"
    )
