"""Edge weights in standard deviations of their source and their target."""

import numpy as np

from gti_framework.base.arrays import Indices, Vector
from gti_framework.core.estimate import Estimate
from gti_framework.results.views import get_lag_matrix


def standardize_weights(
    estimate: Estimate, indices: tuple[Indices, Indices], lag: int, weights: Vector | None = None
) -> Vector:
    """Standardize `weights`, by default those of `estimate`, at the (row, column) `indices` and `lag`."""
    if weights is None:
        weights = get_lag_matrix(estimate, lag)[indices]
    if not (lag or estimate.directed):
        # The two directions' standardized weights have the weight itself as their geometric mean.
        return weights
    if (scales := estimate.node_scales) is None:
        return np.full(len(weights), np.nan)
    with np.errstate(all="ignore"):
        return np.where(weights == 0, 0, weights * scales[indices[1]] / scales[indices[0]])
