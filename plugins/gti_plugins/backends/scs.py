"""The `scs` backend."""

from typing import Any

import numpy as np

import gti_framework as gti

MAX_ITERATIONS = {"start": 1_000, "bounded": 20_000, "full": 100_000}


class SCS(gti.CvxpyBackend):
    """A first-order conic solver: moderate accuracy, with cheap iterations and warm starts on large cones."""

    name = "scs"
    solver = "SCS"
    accepts = (gti.ConicProgram, gti.LiftedProgram)
    time_limit_param = "time_limit_secs"
    warm_start = True
    preference = 30

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("scs", "pip install scs")

    def make_default_params(self, budget: gti.Budget, is_integer: bool) -> dict[str, Any]:
        return {"max_iters": MAX_ITERATIONS[budget.effort]}

    def check_params(self) -> None:
        import scs
        from scipy import sparse

        # SCS validates its parameters only when it is given a problem.
        trivial = {"A": sparse.csc_matrix([[1.0]]), "b": np.ones(1), "c": np.zeros(1)}
        scs.SCS(trivial, {"l": 1}, **self.options.params | {"verbose": False})

    def check_output(self, output: Any) -> None:
        import scs

        # SCS catches SIGINT, and cvxpy reports that as a solver error.
        if output["info"]["status_val"] == scs.SIGINT:
            raise KeyboardInterrupt


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [SCS]
