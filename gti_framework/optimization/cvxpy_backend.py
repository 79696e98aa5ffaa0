"""`CvxpyBackend`: the base class of backends that call a solver through cvxpy."""

import math
import os
import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from gti_framework.base.arrays import Vector
from gti_framework.base.errors import ConfigError, GTIError, SolverError, SolverRuntimeError
from gti_framework.base.options import Options as BaseOptions
from gti_framework.core.budget import Budget
from gti_framework.core.components import Availability, Backend
from gti_framework.core.problem import Problem, Solution
from gti_framework.data.base import Data
from gti_framework.optimization.best_dag import BestDAG
from gti_framework.optimization.binary_form import BinaryForm
from gti_framework.optimization.dag_program import DAGProgram
from gti_framework.optimization.problems import ConicProgram, DiscreteLeastSquares, LiftedProgram

if TYPE_CHECKING:
    import cvxpy


class CvxpyBackend(Backend):
    """A solver that cvxpy supports. A subclass needs only `name` and `solver`.

    The problem types that it accepts follow from cvxpy's description of the solver, unless the subclass sets
    `accepts`. A mixed-integer solver needs `read_lower_bound` to prove optimality.

    Attributes
    ----------
    solver : str
        cvxpy's name of the solver, such as "OSQP".
    time_limit_param, thread_count_param : str, optional
        The solver's parameters for its time limit in seconds and for its number of threads.
    warm_start : bool
        Whether to start from the previous solution of the same program.
    """

    accepts: ClassVar[tuple[type, ...]] = (ConicProgram, LiftedProgram, DiscreteLeastSquares, BestDAG)
    solver: str
    time_limit_param: str | None = None
    thread_count_param: str | None = None
    warm_start = False

    class Options(BaseOptions):
        # No value is a list, so that a study sweeps over one.
        params: dict[str, bool | int | float | str | dict[str, Any]] = Field(
            default={}, description="The solver's parameters, by its own names."
        )

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(*values, **named)
        if self.accepts is CvxpyBackend.accepts:
            vars(self)["accepts"] = _find_supported_types(self.solver)

    @classmethod
    def availability(cls) -> Availability:
        import cvxpy as cp

        if cls.solver in cp.installed_solvers():
            return Availability()
        return Availability(False, f"cvxpy does not find the solver {cls.solver}", "install its package")

    def refusal(self, task: Data | Problem) -> str | None:
        if isinstance(task, ConicProgram) and not _can_solve(self.solver, task.program):
            return f"{self.solver} does not support its constraints or variables"
        return super().refusal(task)

    def make_default_params(self, budget: Budget, is_integer: bool) -> dict[str, Any]:
        """Return the defaults that `params` override, given `budget` and whether the program `is_integer`."""
        return {}

    def make_solver_options(self, budget: Budget, is_integer: bool) -> dict[str, Any]:
        """Return cvxpy's keyword arguments: the defaults, the user's `params`, and the limits.

        `budget` and `is_integer` are as for `make_default_params`.
        """
        params = self.make_default_params(budget, is_integer)
        # Solvers with their own thread pools ignore this variable, which limits the workers of a study.
        thread_count = os.environ.get("OMP_NUM_THREADS", "")
        if self.thread_count_param and thread_count.isdecimal():
            params[self.thread_count_param] = int(thread_count)
        params |= self.options.params
        if self.time_limit_param and budget.remaining < math.inf:
            user_limit = float(params.get(self.time_limit_param, 0))
            # Some solvers read a limit of zero or less as no limit.
            seconds = min(budget.remaining, user_limit if user_limit > 0 else math.inf)
            params[self.time_limit_param] = max(seconds, 1e-6)
        return params

    def check_params(self) -> None:
        """Raise any exception if the solver rejects `options.params`. It is reported as a `ConfigError`."""

    def read_lower_bound(self, output: Any) -> float:
        """Return the bound that an integer solve proved, from the raw `output` of cvxpy's interface."""
        return -math.inf

    def check_output(self, output: Any) -> None:
        """Raise an exception if the raw `output` shows an interrupt or a failure that cvxpy would hide."""

    def convert_error(self, error: Exception) -> GTIError | None:
        """Return the exception to raise for the solver's `error`, or None if it only means "no point"."""
        return SolverRuntimeError(f"{self.name} failed: {_format_error(error)}")

    def solve(self, problem: Problem, budget: Budget) -> Solution:
        if self.options.params:
            try:
                self.check_params()
            except Exception as error:
                raise ConfigError(f"{self.name} refused its params: {_format_error(error)}") from None
        return self._solve_problem(problem, budget)

    def _solve_problem(self, problem: Problem, budget: Budget) -> Solution:
        if not isinstance(problem, self.accepts):
            raise ConfigError(f"{self.name} cannot solve this problem: {self.refusal(problem)}")
        match problem:
            case DiscreteLeastSquares():
                form = BinaryForm(problem)
                u, bound = (None, math.inf) if form.is_empty else self._solve_binary_form(form, budget)
                return form.make_solution(u, bound, budget.expired)
            case BestDAG():
                solve_program = partial(self._solve_feasible_program, budget=budget)
                return DAGProgram(problem, solve_program, budget).solve_problem()
            case LiftedProgram():
                return self._solve_lifted(problem, budget)
        assert isinstance(problem, ConicProgram)
        return self._solve_conic(problem, budget)

    def _solve_binary_form(self, form: BinaryForm, budget: Budget) -> tuple[Vector | None, float]:
        """Return the best point of `form`, if any, and a lower bound on its squared residual norm."""
        u, bound = self._solve_feasible_program(form.to_conic_program(), budget)
        return u, max(bound, 0.0) ** 2

    def _solve_feasible_program(self, problem: ConicProgram, budget: Budget) -> tuple[Vector | None, float]:
        """Return the point and the lower bound. The point is None if a limit was reached before the first."""
        import cvxpy as cp

        status, bound = self._run_solver(problem.program, budget)
        if status in cp.settings.SOLUTION_PRESENT:
            return np.asarray(problem.variable.value), bound
        if status == cp.INFEASIBLE_INACCURATE or budget.expired:
            return None, -math.inf
        raise SolverRuntimeError(f"{self.name} failed on a feasible, bounded program (status {status})")

    def _solve_conic(self, problem: ConicProgram, budget: Budget) -> Solution:
        """Solve `problem`. On a timeout without a new point, return the previous solve's point, if any."""
        import cvxpy as cp

        status, _ = self._run_solver(problem.program, budget)
        if status not in cp.settings.SOLUTION_PRESENT and not budget.expired:
            if status in (cp.INFEASIBLE, cp.UNBOUNDED, cp.settings.INFEASIBLE_OR_UNBOUNDED):
                raise SolverError(f"{self.name} found the problem {status.replace('_', ' ')}")
            raise SolverError(f"{self.name} stopped without a solution (status {status})")
        x, objective = problem.variable.value, problem.program.objective.value
        if x is None or objective is None or not np.isfinite(x).all():
            reason = "reached the time limit" if budget.expired else "stopped"
            raise SolverError(f"{self.name} {reason} without a solution")
        solution = Solution(np.array(x), np.asarray(objective).item())
        if status == cp.OPTIMAL:
            return replace(solution, status="optimal")
        return replace(solution, status="time_limit") if budget.expired else solution

    def _solve_lifted(self, lifted: LiftedProgram, budget: Budget) -> Solution:
        import cvxpy as cp

        order, split = len(lifted.cost), lifted.n_equalities
        scale = float(np.abs(lifted.cost.diagonal()).mean()) or 1.0
        X = cp.Variable((order, order), PSD=True)
        sides = cp.multiply(lifted.square, X[lifted.index, lifted.index])
        sides += cp.multiply(lifted.linear, X[0, lifted.index])
        # With this sign, cvxpy's multipliers follow the convention of `LiftedProgram`.
        shortfall = lifted.bound - sides
        constraints = [shortfall[:split] == 0] if split else []
        constraints += [shortfall[split:] <= 0] if split < len(lifted.index) else []
        program = cp.Problem(cp.Minimize(cp.sum(cp.multiply(lifted.cost / scale, X))), constraints)
        try:
            solution = self._solve_conic(ConicProgram(program, X), budget)
        except SolverError as error:
            if isinstance(error, SolverRuntimeError) or not budget.expired:
                raise
            solution = Solution(np.diag(lifted.ceilings), math.nan, status="time_limit")
        duals = [constraint.dual_value for constraint in constraints]
        dual = None if any(part is None for part in duals) else scale * np.hstack(duals)
        objective = float(np.vdot(lifted.cost, solution.x))
        return Solution(solution.x, objective, lifted.certified_bound(dual), solution.status, dual)

    def _run_solver(self, program: cvxpy.Problem, budget: Budget) -> tuple[str, float]:
        """Solve `program`, and set its variables if there is a point. Return the status and the bound."""
        import cvxpy as cp

        try:
            # Compile first, so that the solver's time limit excludes the time already spent on it.
            data, chain, inverse_data = program.get_problem_data(self.solver, solver_opts={})
        except (cp.SolverError, cp.error.DCPError, cp.error.ParameterError) as error:
            reason = str(error).strip().splitlines()[0]
            raise SolverError(f"{self.name} cannot take this program: {reason}") from None
        is_integer = program.is_mixed_integer()
        options = self.make_solver_options(budget, is_integer)
        verbose = bool(options.pop("verbose", False))
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            try:
                output = chain.solve_via_data(program, data, self.warm_start, verbose, options)
                self.check_output(output)
                bound = self.read_lower_bound(output) if is_integer else -math.inf
                solution = chain.invert(output, inverse_data)
            except Exception as error:
                if converted := self.convert_error(error):
                    raise converted from None
                return cp.INFEASIBLE_INACCURATE, -math.inf
        if solution.status in cp.settings.SOLUTION_PRESENT:
            if not all(np.isfinite(value).all() for value in solution.primal_vars.values()):
                return cp.SOLVER_ERROR, bound
            program.unpack(solution)
        return solution.status, bound


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _can_solve(solver: str, program: cvxpy.Problem) -> bool:
    """Return whether cvxpy's interface to `solver` supports the cones and the variables of `program`."""
    from cvxpy.problems.problem_form import ProblemForm
    from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

    interfaces = [table[solver] for table in (SOLVER_MAP_CONIC, SOLVER_MAP_QP) if solver in table]
    form = ProblemForm(program)
    # A nonconvex program is reported when it is compiled, with cvxpy's explanation.
    return not program.is_dcp() or any(interface.can_solve(form) for interface in interfaces)


def _find_supported_types(solver: str) -> tuple[type[Problem], ...]:
    """Return the problem types that `solver` supports, by testing a minimal program of each."""
    import cvxpy as cp

    x, u = cp.Variable((2, 2)), cp.Variable(2, boolean=True)
    constraints = {
        ConicProgram: x >= 0,
        LiftedProgram: x >> 0,
        DiscreteLeastSquares: cp.norm(u) <= 1,
        BestDAG: u >= 0,
    }
    programs = {kind: cp.Problem(cp.Minimize(0), [constraint]) for kind, constraint in constraints.items()}
    return tuple(kind for kind, program in programs.items() if _can_solve(solver, program))
