"""The `cvxpy` backend: any solver that cvxpy has installed, selected by an option."""

from typing import Any

from pydantic import Field

import gti_framework as gti
from gti_plugins.backends.clarabel import Clarabel
from gti_plugins.backends.gurobi import Gurobi
from gti_plugins.backends.highs import Highs
from gti_plugins.backends.mosek import Mosek
from gti_plugins.backends.scip import SCIP
from gti_plugins.backends.scs import SCS

# These solvers have backends that also handle their limits, bounds and licenses.
DEDICATED_BACKENDS = {backend.solver: backend for backend in (Clarabel, Gurobi, Highs, Mosek, SCIP, SCS)}


class Cvxpy(gti.Backend):
    """Any solver that cvxpy has installed. It accepts the problem types that cvxpy reports for it."""

    name = "cvxpy"
    accepts = gti.CvxpyBackend.accepts

    class Options(gti.CvxpyBackend.Options):
        solver: str = Field("CLARABEL", description="cvxpy's name of the solver, in any case.")
        time_limit_param: str | None = Field(None, description="The solver's parameter for a time limit.")

    def __init__(self, solver: str | None = None, **named: Any) -> None:
        super().__init__(**named | ({} if solver is None else {"solver": solver}))
        solver, installed = self.options.solver.upper(), _list_solvers()
        if solver not in installed:
            raise gti.ConfigError(
                f"cvxpy has no solver {self.options.solver!r} here; installed: {', '.join(installed)}"
            )
        self._backend = _make_backend_class(solver, self.options.time_limit_param)(params=self.options.params)
        if not (availability := self._backend.availability()):
            raise gti.BackendUnavailable(f"{availability.reason}; {availability.remedy}")
        vars(self)["accepts"] = self._backend.accepts

    def refusal(self, task: gti.Data | gti.Problem) -> str | None:
        if (reason := self._backend.refusal(task)) is None:
            return None
        classes = [_make_backend_class(solver) for solver in _list_solvers()]
        capable = [cls.solver for cls in classes if cls().refusal(task) is None and cls.availability()]
        return reason + (f"; solvers of cvxpy that can: {', '.join(capable)}" if capable else "")

    def solve(self, problem: gti.Problem, budget: gti.Budget) -> gti.Solution:
        return self._backend.solve(problem, budget)


def _list_solvers() -> list[str]:
    import cvxpy as cp

    return sorted(cp.installed_solvers())


def _make_backend_class(solver: str, time_limit_param: str | None = None) -> type[gti.CvxpyBackend]:
    members = {"name": f"cvxpy's {solver}", "solver": solver, "time_limit_param": time_limit_param}
    return DEDICATED_BACKENDS.get(solver) or type(solver, (gti.CvxpyBackend,), members)


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [Cvxpy]
