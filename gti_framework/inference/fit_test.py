"""The likelihood-ratio test of a candidate against an unrestricted covariance."""

import math
from typing import Any

from scipy.special import chdtrc

from gti_framework.core.estimate import FitTest
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate

# A correct graph is rejected at this level once in a thousand fits.
ACCEPTANCE_P_VALUE = 1e-3
# With more edges than this fraction of the moments, passing the test is weak evidence for a graph.
DENSE_MOMENT_FRACTION = 0.25


def compute_fit_test(candidate: Candidate[Any]) -> FitTest:
    """Return the test of `candidate`, with Bartlett's correction and without dispersion.

    For exact moments the p-value is 1 if they are matched and 0 otherwise.
    """
    dimensions, loss = candidate.dimensions, max(candidate.loss, 0.0)
    T = dimensions.n_samples
    dof = max(dimensions.n_moments - dimensions.n_parameters - candidate.n_edges, 0)
    if dimensions.exact:
        is_matched = loss <= dimensions.resolution
        effect_size = 0.0 if is_matched else math.sqrt(2 * loss / max(dof, 1))
        return FitTest(0.0 if is_matched else 2 * loss, dof, float(is_matched) if dof else None, effect_size)
    statistic = 2 * T * loss / (dimensions.error_inflation * dimensions.chance_excess)
    p_value = float(chdtrc(dof, statistic)) if dimensions.testable and dof else None
    return FitTest(statistic, dof, p_value, math.sqrt(max(statistic - dof, 0) / (T * max(dof, 1))))


def is_dense(candidate: Candidate) -> bool:
    """Return whether `candidate` has so many edges that a wrong graph could pass the test too."""
    dimensions = candidate.dimensions
    return candidate.n_edges > max(
        DENSE_MOMENT_FRACTION * dimensions.n_moments, tuning.SPARSE_EDGES_PER_NODE * dimensions.n_nodes
    )


def passes_fit_test(candidate: Candidate[Any]) -> bool:
    """Return whether the p-value of `candidate` exists and exceeds `ACCEPTANCE_P_VALUE`."""
    return (compute_fit_test(candidate).p_value or 0) > ACCEPTANCE_P_VALUE


def explains_data(candidate: Candidate) -> bool:
    """Return whether `candidate` passes a test that it could have failed, or no test is possible."""
    dimensions = candidate.dimensions
    if not dimensions.testable:
        return True
    return passes_fit_test(candidate) and (
        not is_dense(candidate) or (dimensions.exact and not dimensions.universal)
    )
