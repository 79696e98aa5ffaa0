"""The `scip` backend."""

from typing import Any

import gti_framework as gti

# The default feasibility tolerance would leave the bound short of a proof.
INTEGER_PARAMS = {"numerics/feastol": 1e-9}


class SCIP(gti.CvxpyBackend):
    """An open-source solver of mixed-integer linear and second-order cone programs. It uses one thread."""

    name = "scip"
    solver = "SCIP"
    accepts = (gti.ConicProgram, gti.DiscreteLeastSquares, gti.BestDAG)
    time_limit_param = "limits/time"

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("pyscipopt", 'pip install "gti-framework[scip]"')

    def make_default_params(self, budget: gti.Budget, is_integer: bool) -> dict[str, Any]:
        return dict(INTEGER_PARAMS) if is_integer else {}

    def check_params(self) -> None:
        import pyscipopt

        model = pyscipopt.Model()
        model.hideOutput()
        unknown = self.options.params.keys() - model.getParams().keys() - {"verbose"}
        if unknown:
            raise ValueError(f"unknown parameter {min(unknown)!r}")
        model.setParams({key: value for key, value in self.options.params.items() if key != "verbose"})

    def check_output(self, output: Any) -> None:
        import cvxpy as cp

        status = output["scip_status"]
        if status == "userinterrupt":
            raise KeyboardInterrupt
        if status in ("memlimit", "unknown"):
            raise RuntimeError(f"status {status}")
        # cvxpy reports some limits as errors, and expects a point after the others.
        if status.endswith("limit"):
            output["status"] = cp.USER_LIMIT if "primal" in output else cp.INFEASIBLE_INACCURATE

    def read_lower_bound(self, output: Any) -> float:
        return output["model"].getDualbound()


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [SCIP]
