"""The `clarabel` backend."""

import numpy as np

import gti_framework as gti

# A semidefinite cone of order n becomes a dense block of n⁴/4 numbers: several gigabytes at this order.
MAX_CONE_ORDER = 130


class Clarabel(gti.CvxpyBackend):
    """An interior-point conic solver: high accuracy, but too much memory for large semidefinite cones."""

    name = "clarabel"
    solver = "CLARABEL"
    accepts = (gti.ConicProgram, gti.LiftedProgram)
    time_limit_param = "time_limit"
    thread_count_param = "max_threads"
    preference = 20

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("clarabel", "pip install clarabel")

    def refusal(self, task: gti.Data | gti.Problem) -> str | None:
        if isinstance(task, gti.LiftedProgram) and len(task.cost) > MAX_CONE_ORDER:
            return f"a semidefinite program of order {len(task.cost)} would exhaust its memory"
        return super().refusal(task)

    def check_params(self) -> None:
        import clarabel
        from scipy import sparse

        settings, one = clarabel.DefaultSettings(), sparse.csc_matrix([[1.0]])
        for key, value in self.options.params.items():
            setattr(settings, key, value)
        # Some values are validated only when a solver is constructed.
        clarabel.DefaultSolver(one, np.zeros(1), one, np.ones(1), [clarabel.NonnegativeConeT(1)], settings)


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [Clarabel]
