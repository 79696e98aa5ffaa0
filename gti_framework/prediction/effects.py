"""Total causal effects of one node, with intervals that include the uncertainty of the edges' directions."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.errors import ConfigError
from gti_framework.base.thresholds import CRITICAL_Z
from gti_framework.core.estimate import Estimate
from gti_framework.data.covariance import to_correlation

# With more undetermined edges at the source, 2 to this power of their orientations are sampled.
MAX_ENUMERATED_EDGES = 8


class Effects(NamedTuple):
    """Vectors of shape (N,). `effect` is NaN where it is not `determined`."""

    effect: Vector
    lower: Vector
    upper: Vector
    determined: Mask


def compute_total_effects(
    estimate: Estimate, determined: Mask | None, n_samples: float, source: int
) -> Effects:
    """Return the change in each node when `source` is raised by 1 from outside.

    `determined` marks the edges whose direction is known; None means that none is.
    """
    is_edge, n = estimate.shift != 0, len(estimate.shift)
    is_known = (
        is_edge & determined if estimate.directed and determined is not None else np.zeros_like(is_edge)
    )
    is_open = is_edge & ~is_known
    is_open = is_open | is_open.T
    is_possible = is_edge | is_open

    # An effect is open if a possibly directed path from the source includes an undetermined edge.
    is_possible[source] = False
    is_reachable = _find_descendants(is_possible, np.arange(n) == source)
    is_effect_open = _find_descendants(is_possible, (is_open & is_possible)[:, is_reachable].any(axis=1))
    covariance = _compute_structural_covariance(estimate)

    effect: Vector = np.zeros(n)
    lower = upper = effect
    if estimate.directed:
        effect, stderr = _propagate_effect(estimate, covariance, source)
        lower, upper = effect - CRITICAL_Z * stderr, effect + CRITICAL_Z * stderr
    bounds = [lower, upper]
    if is_effect_open.any():
        for parents in _iterate_parent_sets(is_known[source], is_open[source]):
            slope, stderr = _regress_on_source(covariance, n_samples, source, parents)
            bounds += [slope - CRITICAL_Z * stderr, slope + CRITICAL_Z * stderr]
        # Without a path of determined edges, some orientation leaves no path at all.
        bounds.append(np.where(_find_descendants(is_known, np.arange(n) == source), effect, 0))
    return Effects(
        np.where(is_effect_open, np.nan, effect),
        np.where(is_effect_open, np.fmin.reduce(bounds), lower),
        np.where(is_effect_open, np.fmax.reduce(bounds), upper),
        ~is_effect_open,
    )


def _find_descendants(is_edge: Mask, is_start: Mask) -> Mask:
    """Return the nodes that `is_edge`, indexed [target, source], leads to from `is_start`, inclusive."""
    graph, is_reached = csr_array(is_edge.T), np.zeros(len(is_edge), bool)
    for start in np.flatnonzero(is_start):
        if not is_reached[start]:
            is_reached[breadth_first_order(graph, start, return_predecessors=False)] = True
    return is_reached


def _compute_structural_covariance(estimate: Estimate) -> Matrix:
    """Return the covariance of the nodes, without latent factors and lags if the graph is directed."""
    if estimate.directed and estimate.noise is not None and np.ndim(estimate.noise) == 1:
        mixing = _invert_system(estimate.shift)
        return mixing * estimate.noise @ mixing.T
    if estimate.covariance is None:
        raise ConfigError("this result has no covariance, which effects require")
    return estimate.covariance


def _propagate_effect(estimate: Estimate, covariance: Matrix, source: int) -> tuple[Vector, Vector]:
    """Return the effects in the fitted graph, with standard errors by the delta method."""
    shift = estimate.shift.copy()
    shift[source] = 0
    mixing = _invert_system(shift)
    is_descendant = _find_descendants(shift != 0, np.arange(len(shift)) == source)
    effect = np.where(is_descendant, mixing[:, source], 0)
    if estimate.stderr is None:
        return effect, np.full(len(shift), np.nan)
    # The variance that the errors of each node's own coefficients add to the effect on it.
    variances = np.zeros(len(shift))
    for node in np.flatnonzero(is_descendant & shift.any(axis=1)):
        parents = np.flatnonzero(shift[node])
        errors = estimate.stderr[node, parents] * effect[parents]
        correlation = to_correlation(np.linalg.pinv(to_correlation(covariance[np.ix_(parents, parents)])))
        variances[node] = errors @ correlation @ errors
    return effect, np.where(is_descendant, np.sqrt(mixing**2 @ variances), 0)


def _invert_system(shift: Matrix) -> Matrix:
    try:
        return np.linalg.inv(np.eye(len(shift)) - shift)
    except np.linalg.LinAlgError:
        raise ConfigError("the effects are infinite, because I − S is singular") from None


def _iterate_parent_sets(is_parent: Mask, is_open: Mask) -> Iterator[Mask]:
    """Yield the parents of a node under the orientations of its undetermined edges `is_open`."""
    count = int(is_open.sum())
    if count <= MAX_ENUMERATED_EDGES:
        choices = np.array(list(product([False, True], repeat=count)), bool).reshape(2**count, count)
    else:
        # Each row has its own density, from no parents to all.
        densities = np.linspace(0, 1, 2**MAX_ENUMERATED_EDGES)[:, None]
        choices = np.random.default_rng(0).random((len(densities), count)) < densities
    for choice in choices:
        parents = is_parent & ~is_open
        parents[is_open] = choice
        yield parents


def _regress_on_source(
    covariance: Matrix, n_samples: float, source: int, parents: Mask
) -> tuple[Vector, Vector]:
    """Return each node's slope on `source`, adjusted for its `parents`, with standard errors.

    If those are the source's parents in an acyclic graph, the slope is the total effect (the IDA method).
    """
    cross = covariance[parents]
    coefficients = np.linalg.solve(covariance[np.ix_(parents, parents)], cross)
    covariances = covariance[source] - cross[:, source] @ coefficients
    variances = covariance.diagonal() - np.sum(cross * coefficients, axis=0)
    slope = covariances / variances[source] * ~parents
    residual_variances = np.maximum(variances - slope * covariances, 0) * ~parents
    return slope, np.sqrt(residual_variances / variances[source] / n_samples)
