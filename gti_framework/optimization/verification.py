"""Verification of a solver's point, objective, lower bound and status, before a model uses them."""

import hashlib
import math
from dataclasses import fields, replace
from typing import Any, NamedTuple, get_args

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import SolverError
from gti_framework.core.problem import Problem, Solution, Status
from gti_framework.optimization.best_dag import BestDAG
from gti_framework.optimization.local_search import LocalSearch
from gti_framework.optimization.problems import (
    ConicProgram,
    DiscreteLeastSquares,
    LiftedProgram,
    SparseOrthogonalFactor,
)

# Convex solvers stop at a tolerance, so only a relative error above this value counts as a false claim.
CONVEX_TOLERANCE = 1e-2


class VerificationResult(NamedTuple):
    """The recomputed properties of a solver's point.

    Attributes
    ----------
    x : array
        The solver's point, or a feasible replacement if there is a `violation`.
    objective : float
        The objective at `x`.
    tolerance : float
        The absolute tolerance for comparisons of objectives.
    violation : str, optional
        The constraint that the solver's point violates.
    witness_objective : float
        The objective of another feasible point. A valid lower bound cannot exceed it.
    scale : float, optional
        The magnitude of the objective, for problems on which solvers can be compared.
    """

    x: Matrix
    objective: float
    tolerance: float
    violation: str | None = None
    witness_objective: float = math.inf
    scale: float | None = None


def verify_solution(problem: Problem, solution: Solution, solver_label: str) -> Solution:
    """Return `solution` with its false claims removed and listed in `refuted`.

    Raises `SolverError`, naming `solver_label`, if `solution` is malformed.
    """
    if not isinstance(solution, Solution) or solution.status not in get_args(Status):
        raise SolverError(f"{solver_label} returned no Solution with a known status")
    try:
        solution = replace(
            solution, objective=float(solution.objective), lower_bound=float(solution.lower_bound)
        )
    except TypeError, ValueError:
        raise SolverError(f"{solver_label} returned an objective or a bound that is not a number") from None
    try:
        verified = _evaluate_solution(problem, solution)
    except _MalformedPointError as error:
        raise SolverError(f"{solver_label} answered {problem.describe()} with {error}") from None
    if verified is None:
        return replace(solution, problem=problem.describe())

    refuted, bound = list(solution.refuted), solution.lower_bound
    best_known = min(verified.objective, verified.witness_objective)
    if verified.violation:
        refuted.append(f"its answer {verified.violation}")
    elif not np.isclose(solution.objective, verified.objective, 0, verified.tolerance, equal_nan=True):
        refuted.append(f"it gave the objective {solution.objective:.6g}, which is {verified.objective:.6g}")
    if bound > best_known + verified.tolerance:
        refuted.append(f"it gave the lower bound {bound:.6g}, but a point with {best_known:.6g} exists")
    elif solution.status == "optimal" and verified.objective > best_known + verified.tolerance:
        refuted.append(
            f"it called {verified.objective:.6g} optimal, but a point with {best_known:.6g} exists"
        )

    status = solution.status
    if len(refuted) > len(solution.refuted) or math.isnan(bound):
        bound, status = -math.inf, "feasible" if status == "optimal" else status
    elif status == "optimal" and verified.scale is not None:
        # "optimal" implies lower_bound = objective. An explicit bound below that contradicts it.
        bound = verified.objective if bound == -math.inf else bound
        status = "optimal" if bound >= verified.objective - verified.tolerance else "feasible"
    return replace(
        solution,
        x=verified.x,
        objective=verified.objective,
        lower_bound=min(bound, verified.objective),
        status=status,
        problem=problem.describe(),
        refuted=tuple(refuted),
        scale=verified.scale,
        fingerprint="" if verified.scale is None else _compute_fingerprint(problem),
    )


class _MalformedPointError(Exception):
    """The point has the wrong shape or dtype, or is not finite."""


def _evaluate_solution(problem: Problem, solution: Solution) -> VerificationResult | None:
    """Recompute feasibility and objective of `solution`. Return None if it makes no verifiable claim."""
    # The local search for a counterexample runs only if the solver claims a nontrivial bound.
    trivial_bound = 0.0 if isinstance(problem, DiscreteLeastSquares) else -math.inf
    claims_bound = solution.status == "optimal" or solution.lower_bound > trivial_bound
    match problem:
        case DiscreteLeastSquares():
            return _verify_discrete(
                problem, _validate_point(solution, (len(problem.candidates),)), claims_bound
            )
        case BestDAG():
            return _verify_dag(problem, _validate_point(solution, problem.prices.shape), claims_bound)
        case SparseOrthogonalFactor():
            return _verify_orthogonal(problem, _validate_point(solution, problem.root.shape))
        # The iterate of an unconverged convex solve need not be feasible.
        case LiftedProgram() if solution.status == "optimal":
            return _verify_lifted(problem, _validate_point(solution, problem.cost.shape))
        case ConicProgram():
            return _verify_conic(problem, _validate_point(solution, problem.variable.shape), solution)
        case LiftedProgram():
            return None
    return VerificationResult(solution.x, solution.objective, 1e-9 * abs(solution.objective))


def _validate_point(solution: Solution, shape: tuple[int, ...]) -> Matrix:
    x = np.asarray(solution.x)
    if x.shape != shape or x.dtype.kind not in "biuf" or not np.isfinite(x).all():
        raise _MalformedPointError(f"something other than a finite array of shape {shape}")
    return x.astype(float)


def _verify_discrete(problem: DiscreteLeastSquares, point: Matrix, claims_bound: bool) -> VerificationResult:
    x = problem.nearest(point)
    scale = float(np.sum(problem.matrix**2) + np.sum(problem.target**2)) or 1.0
    violation = None if np.allclose(x, point, rtol=1e-5, atol=1e-9) else "is not among the candidates"
    witness = problem.objective(LocalSearch(problem)(x)) if claims_bound else math.inf
    objective = problem.objective(x)
    return VerificationResult(x, objective, problem.tolerance(x) + 1e-9 * scale, violation, witness, scale)


def _verify_dag(problem: BestDAG, point: Matrix, claims_bound: bool) -> VerificationResult:
    violation = problem.flaw(point)
    x = problem.fallback if violation else (point != 0).astype(float)
    witness = min(map(problem.objective, [problem.fallback, problem.nudged(x)])) if claims_bound else math.inf
    scale = problem.weight * problem.n_nodes
    return VerificationResult(x, problem.objective(x), problem.tolerance(x), violation, witness, scale)


def _verify_orthogonal(problem: SparseOrthogonalFactor, V: Matrix) -> VerificationResult:
    violation, n = None, len(V)
    if not np.allclose(V.T @ V, np.eye(n), atol=1e-5):
        left, _, right = np.linalg.svd(V)
        V, violation = left @ right, "is not orthogonal"
    objective = problem.objective(V)
    return VerificationResult(V, objective, 1e-6 * (1 + objective), violation, scale=float(n))


def _verify_lifted(problem: LiftedProgram, X: Matrix) -> VerificationResult:
    max_trace = float(problem.ceilings.sum())
    violation = "breaks the constraints" if problem.infeasibility(X) > CONVEX_TOLERANCE * max_trace else None
    tolerance = CONVEX_TOLERANCE * max_trace * float(np.abs(problem.cost).max())
    return VerificationResult(X, float(np.vdot(problem.cost, X)), tolerance, violation)


def _verify_conic(problem: ConicProgram, x: Matrix, solution: Solution) -> VerificationResult | None:
    program, variable_value = problem.program, problem.variable.value
    if variable_value is None or program.objective.value is None:
        # The objective and the constraints need the values of all variables.
        return None
    violation = None if np.allclose(x, variable_value) else "is not the value of the program's variable"
    if solution.status == "optimal":
        magnitude = 1 + max(
            float(np.abs(np.asarray(variable.value)).max()) for variable in program.variables()
        )
        if any(
            np.max(constraint.violation()) > CONVEX_TOLERANCE * magnitude
            for constraint in program.constraints
        ):
            violation = "breaks the constraints"
    objective = float(np.asarray(program.objective.value).item())
    return VerificationResult(x, objective, CONVEX_TOLERANCE * (1 + abs(objective)), violation)


def _compute_fingerprint(problem: Any) -> str:
    """Hash the fields that define `problem`, so that equal problems have equal fingerprints."""
    digest = hashlib.sha256(type(problem).__name__.encode())
    for field in fields(problem):
        if field.compare:
            value = getattr(problem, field.name)
            digest.update(np.asarray(np.hstack(value) if isinstance(value, tuple) else value).tobytes())
    return digest.hexdigest()[:16]
