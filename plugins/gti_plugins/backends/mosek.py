"""The `mosek` backend."""

import math
from typing import Any

import gti_framework as gti

# The default gap and integrality tolerance would accept a wrong point where two objectives nearly tie.
INTEGER_PARAMS = {"MSK_DPAR_MIO_TOL_REL_GAP": 2.5e-10, "MSK_DPAR_MIO_TOL_ABS_RELAX_INT": 1e-9}
LICENSE_REMEDY = "put a licence in ~/mosek/mosek.lic, or name it in MOSEKLM_LICENSE_FILE"


class Mosek(gti.CvxpyBackend):
    """A commercial solver of conic and mixed-integer conic programs."""

    name = "mosek"
    solver = "MOSEK"
    accepts = (gti.ConicProgram, gti.LiftedProgram, gti.DiscreteLeastSquares, gti.BestDAG)
    time_limit_param = "MSK_DPAR_OPTIMIZER_MAX_TIME"
    thread_count_param = "MSK_IPAR_NUM_THREADS"

    @classmethod
    def availability(cls) -> gti.Availability:
        if not (installed := gti.Availability.of_package("mosek", 'pip install "gti-framework[mosek]"')):
            return installed
        import mosek

        try:
            with mosek.Env() as environment:
                # The base system covers linear programs; cones need the nonlinear extension.
                environment.checkoutlicense(mosek.feature.pts)
                environment.checkoutlicense(mosek.feature.pton)
        except mosek.Error as error:
            reason = f"mosek is installed but has no usable licence (error {int(error.errno)})"
            return gti.Availability(False, reason, LICENSE_REMEDY)
        return installed

    def make_default_params(self, budget: gti.Budget, is_integer: bool) -> dict[str, Any]:
        return dict(INTEGER_PARAMS) if is_integer else {}

    def make_solver_options(self, budget: gti.Budget, is_integer: bool) -> dict[str, Any]:
        params = super().make_solver_options(budget, is_integer)
        # Without accept_unknown, cvxpy discards the point of a solve that reached a limit.
        return {"verbose": params.pop("verbose", False), "mosek_params": params, "accept_unknown": True}

    def check_params(self) -> None:
        import mosek
        from cvxpy.reductions.solvers.conic_solvers.mosek_conif import MOSEK

        params = {key: value for key, value in self.options.params.items() if key != "verbose"}
        with mosek.Task() as task:
            MOSEK.handle_options(task, False, {"mosek_params": params})

    def read_lower_bound(self, output: Any) -> float:
        import mosek

        task = output.get("task")
        if task is None or not task.getintinf(mosek.iinfitem.mio_obj_bound_defined):
            return -math.inf
        return task.getdouinf(mosek.dinfitem.mio_obj_bound)

    def convert_error(self, error: Exception) -> gti.GTIError | None:
        import mosek

        if isinstance(error, mosek.Error):
            if error.errno == mosek.rescode.err_undef_solution:
                return None
            if "licens" in str(error.errno) or error.errno == mosek.rescode.err_flexlm:
                return gti.BackendUnavailable(
                    f"mosek has no licence for this problem (error {int(error.errno)}); {LICENSE_REMEDY}"
                )
        return super().convert_error(error)


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [Mosek]
