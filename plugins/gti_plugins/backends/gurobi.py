"""The `gurobi` backend."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

import gti_framework as gti

if TYPE_CHECKING:
    import gurobipy

    from gti_framework.optimization.binary_form import BinaryForm

# Set before an environment starts, this also suppresses the license banner.
SILENT = {"OutputFlag": 0}
# The default gaps and tolerances would accept a wrong point where two objectives nearly tie.
INTEGER_PARAMS = {"MIPGap": 5e-10, "MIPGapAbs": 1e-9, "IntFeasTol": 1e-9, "FeasibilityTol": 1e-9}
LICENSE_REMEDY = "name a full licence in GRB_LICENSE_FILE"
RENEWAL_REMEDY = f"the bundled licence expires, so run pip install --upgrade gurobipy, or {LICENSE_REMEDY}"


class Gurobi(gti.CvxpyBackend):
    """A commercial solver of linear, quadratic and second-order cone programs, with integer variables."""

    name = "gurobi"
    solver = "GUROBI"
    accepts = (gti.ConicProgram, gti.DiscreteLeastSquares, gti.BestDAG)
    thread_count_param = "Threads"
    _environment: gurobipy.Env

    @classmethod
    def availability(cls) -> gti.Availability:
        if not (installed := gti.Availability.of_package("gurobipy", 'pip install "gti-framework[gurobi]"')):
            return installed
        import gurobipy as gp

        try:
            gp.Env(params=SILENT).dispose()
        except gp.GurobiError as error:
            return gti.Availability(False, _describe_license_error(error), RENEWAL_REMEDY)
        return installed

    def make_default_params(self, budget: gti.Budget, is_integer: bool) -> dict[str, Any]:
        return SILENT | (INTEGER_PARAMS if is_integer else {})

    def make_solver_options(self, budget: gti.Budget, is_integer: bool) -> dict[str, Any]:
        # The environment holds all parameters, because a model does not accept those of a license server.
        environment = self._environment
        time_limit = min(environment.getParam("TimeLimit"), budget.remaining)
        return {"env": environment, "TimeLimit": time_limit, "verbose": environment.getParam("OutputFlag")}

    def check_params(self) -> None:
        import gurobipy as gp

        with gp.Env(empty=True) as environment:
            _set_params(environment, SILENT | self.options.params)

    def check_output(self, output: Any) -> None:
        _check_status(output["model"])

    def read_lower_bound(self, output: Any) -> float:
        # If no point beats the user's Cutoff, ObjBound is not a bound on the optimum.
        return min(output["model"].ObjBound, output["model"].Params.Cutoff)

    def convert_error(self, error: Exception) -> gti.GTIError | None:
        from gurobipy import GRB

        # cvxpy wraps the errors of a solve.
        match getattr(error.__cause__ or error, "errno", None):
            case GRB.Error.NO_LICENSE:
                return gti.BackendUnavailable(f"{_describe_license_error(error)}; {RENEWAL_REMEDY}")
            case GRB.Error.SIZE_LIMIT_EXCEEDED:
                return gti.BackendUnavailable(
                    "the problem exceeds the size limit of gurobi's licence (2,000 variables or constraints, "
                    f"or 200 variables if quadratic); {LICENSE_REMEDY}, or use backend='auto'"
                )
        return super().convert_error(error)

    def _solve_problem(self, problem: gti.Problem, budget: gti.Budget) -> gti.Solution:
        import gurobipy as gp

        params = super().make_solver_options(budget, is_integer=not isinstance(problem, gti.ConicProgram))
        # All programs of this call share one environment. A copy holds it, so that concurrent calls are safe.
        session = copy.copy(self)
        try:
            with gp.Env(empty=True) as environment:
                _set_params(environment, params)
                session._environment = environment.start()
                return gti.CvxpyBackend._solve_problem(session, problem, budget)
        except gp.GurobiError as error:
            raise self.convert_error(error) or error from None

    def _solve_binary_form(self, form: BinaryForm, budget: gti.Budget) -> tuple[gti.Vector | None, float]:
        """Pass `form` as a quadratic objective, which Gurobi solves without the cone's extra variables."""
        import gurobipy as gp

        B, target, successors = form.matrix, form.target, form.successors
        with gp.Model(env=self._environment) as model:
            u = model.addMVar(B.shape[1], vtype=gp.GRB.BINARY)
            model.setMObjective(B.T @ B, -2 * target @ B, target @ target)
            if len(successors):
                model.addConstr(u[successors.tolist()] <= u[(successors - 1).tolist()])
            model.Params.TimeLimit = min(model.Params.TimeLimit, budget.remaining)
            model.optimize()
            _check_status(model)
            return np.array(u.X) if model.SolCount else None, self.read_lower_bound({"model": model})


def _set_params(environment: gurobipy.Env, params: dict[str, Any]) -> None:
    for key, value in params.items():
        environment.setParam("OutputFlag" if key == "verbose" else key, value)


def _check_status(model: gurobipy.Model) -> None:
    from gurobipy import GRB, GurobiError

    # Gurobi catches SIGINT.
    if model.Status == GRB.INTERRUPTED:
        raise KeyboardInterrupt
    # A solve that raised an error leaves LOADED or INPROGRESS, which cvxpy hides if there is a point.
    if model.Status in (GRB.LOADED, GRB.INPROGRESS, GRB.NUMERIC, GRB.MEM_LIMIT):
        raise GurobiError(GRB.Error.NUMERIC, f"the solve ended with status {model.Status}")


def _describe_license_error(error: Exception) -> str:
    return f"gurobipy is installed but has no usable licence ({' '.join(str(error).split())})"


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [Gurobi]
