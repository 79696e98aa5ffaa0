"""Joint estimation of the graph and of the covariances of column pairs that are never observed together."""

from dataclasses import replace

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.core.components import Context, Estimator
from gti_framework.core.estimate import Estimate
from gti_framework.core.graph_options import GraphOptions
from gti_framework.core.settings import Settings
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.models.base import Model
from gti_framework.models.covmatch import CovarianceMatching

MAX_COMPLETION_ROUNDS = 8


def fit_with_unobserved_pairs(
    estimator: Estimator, data: Data, context: Context, settings: Settings
) -> Estimate:
    """Run `estimator` on `data`. An unobserved pair gets an edge only if that lowers the score."""
    options, moments = context.model.options, data.moments if isinstance(data, Samples) else data
    is_refined = isinstance(estimator, CovarianceMatching) and context.refine
    uses_rows = isinstance(data, Samples) and isinstance(data, context.model.accepts)
    if not (is_refined and isinstance(options, GraphOptions) and isinstance(moments, Moments)):
        return estimator.fit(data, context)
    if uses_rows or (unobserved := moments.joint.unobserved_pairs) is None or not unobserved.any():
        return estimator.fit(data, context)

    unconstrained, moments = _alternate_fit_and_completion(estimator, moments, context)
    weights, n = _stack_weights(unconstrained), len(moments.nodes)
    unobserved = unobserved[:n, : weights.shape[1]]
    if not weights[unobserved].any() or context.budget.expired:
        return unconstrained
    # An edge on an unobserved pair may only reproduce the initial completion, which is then a fixed point.
    required = {(frozenset(map(str, edge[:2])), sum(edge[2:])) for edge in options.required}
    edges = [(moments.nodes[j % n], moments.nodes[i], j // n) for i, j in np.argwhere(unobserved).tolist()]
    forbidden = [edge for edge in edges if (frozenset(map(str, edge[:2])), edge[2]) not in required]
    overrides = {"options": {context.model.name: {"forbidden": [*options.forbidden, *forbidden]}}}
    model = settings.with_overrides(overrides).create_selected_component(Model)
    constrained = _alternate_fit_and_completion(estimator, moments, replace(context, model=model))[0]
    return min(
        constrained,
        unconstrained,
        key=lambda fit: np.count_nonzero(fit.shift) if fit.score is None else fit.score,
    )


def _alternate_fit_and_completion(
    estimator: Estimator, moments: Moments, context: Context
) -> tuple[Estimate, Moments]:
    """Refit the graph and the unobserved covariances in turn, until they change within sampling error."""
    estimate = estimator.fit(moments, context)
    for _ in range(MAX_COMPLETION_ROUNDS):
        implied = estimate.joint_covariance if moments.has_regressors else estimate.covariance
        if implied is None or context.budget.expired:
            break
        previous, moments = moments, moments.complete_unobserved_pairs(implied)
        if moments is previous:
            break
        estimate = estimator.fit(moments, context)
    return estimate, moments


def _stack_weights(estimate: Estimate) -> Matrix:
    """Return the contemporaneous and the lagged weights side by side, shape (N, (1 + lags)·N)."""
    return np.hstack([estimate.shift, *(() if estimate.lagged is None else estimate.lagged)])
