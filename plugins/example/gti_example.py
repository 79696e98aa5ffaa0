"""An example plugin for gti-framework, with one estimator and one backend."""

import numpy as np

import gti_framework as gti


class PartialCorrelation(gti.Estimator):
    """Connects the nodes whose partial correlation exceeds `threshold` in magnitude."""

    name = "partial-correlation"
    accepts = (gti.Moments,)
    honours = frozenset()  # So the core refuses --directed, --backend and the like.

    class Options(gti.Options):
        threshold: float = 0.1

    def fit(self, data: gti.Moments, context: gti.Context) -> gti.Estimate:
        if data.n_samples <= len(data.nodes):
            raise gti.InputError("partial correlations need more samples than nodes")
        precision = np.linalg.inv(data.covariance)
        scale = np.sqrt(np.diag(precision))
        shift = np.eye(len(scale)) - precision / np.outer(scale, scale)
        return gti.Estimate(shift * (abs(shift) > self.options.threshold), directed=False)


class Rounding(gti.Backend):
    """Rounds the unconstrained least-squares point to the nearest candidates."""

    name = "rounding"
    accepts = (gti.DiscreteLeastSquares,)

    def solve(self, problem: gti.DiscreteLeastSquares, budget: gti.Budget) -> gti.Solution:
        free = np.linalg.lstsq(problem.matrix, problem.target)[0]
        # The unconstrained minimum is a valid lower bound.
        return problem.solution(problem.nearest(free), lower_bound=problem.objective(free))


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [PartialCorrelation]


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [Rounding]
