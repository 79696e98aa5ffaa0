"""The `highs` backend."""

from typing import Any

import gti_framework as gti

# The default gaps and tolerances would leave the bound short of a proof.
INTEGER_PARAMS = {"mip_rel_gap": 0.0, "mip_abs_gap": 1e-9, "mip_feasibility_tolerance": 1e-9}


class Highs(gti.CvxpyBackend):
    """An open-source solver of linear, convex quadratic and mixed-integer linear programs."""

    name = "highs"
    solver = "HIGHS"
    accepts = (gti.ConicProgram, gti.BestDAG)
    time_limit_param = "time_limit"
    thread_count_param = "threads"

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("highspy", "pip install highspy")

    def make_default_params(self, budget: gti.Budget, is_integer: bool) -> dict[str, Any]:
        return dict(INTEGER_PARAMS) if is_integer else {}

    def check_params(self) -> None:
        import highspy

        highs = highspy.Highs()
        highs.silent()
        for key, value in self.options.params.items():
            is_error = key != "verbose" and highs.setOptionValue(key, value) == highspy.HighsStatus.kError
            highs.silent()
            if is_error:
                raise ValueError(f"unknown option or invalid value: {key}={value!r}")

    def read_lower_bound(self, output: Any) -> float:
        return output["info"].mip_dual_bound

    def solve(self, problem: gti.Problem, budget: gti.Budget) -> gti.Solution:
        import highspy

        # HiGHS keeps its first thread pool, and fails any later solve that asks for another size.
        highspy.Highs.resetGlobalScheduler(True)
        return super().solve(problem, budget)


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [Highs]
