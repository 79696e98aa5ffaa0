"""What the data and a fitted graph filter say about the other undirected models of `model="auto"`."""

import math

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.data.base import Data
from gti_framework.data.covariance import to_correlation
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.inference.fit_test import ACCEPTANCE_P_VALUE
from gti_framework.results.result import Result
from gti_framework.selection.criterion import MODEL_CLASS_PENALTY_EDGES, compute_edge_penalty
from gti_framework.selection.likelihood import EPSILON

# An edge is weak if its Wald statistic is below this many edge penalties.
WEAK_EDGE_PENALTIES = 2
# With more than this fraction of positive strongest partial correlations, the filter is fitted first.
DIFFUSION_NODE_FRACTION = 0.9


def compute_comparison_penalty(results: dict[str, Result]) -> float:
    """Return what the filter adds to its score when it is compared with the other `results`."""
    result, others = results["filter"], [other for name, other in results.items() if name != "filter"]
    if result.parameters["laplacian"]:
        has_most_edges = all(result.n_edges > other.n_edges for other in others)
        return 0.0 if has_most_edges and is_accepted(result) else compute_filter_penalty(result)
    if is_accepted(result) or not others:
        return compute_filter_penalty(result)
    # A rejected filter has not shown that the further edges of the best other model are absent.
    runner_up = min(others, key=lambda other: other.score or 0.0)
    return compute_filter_penalty(result, runner_up.n_edges - result.n_edges)


def has_laplacian_lead(results: dict[str, Result]) -> bool:
    """Return whether a Laplacian filter leads the Markov network by more than an SEM could.

    The adjacency forms, which contain the stable SEM, have lost. An SEM can still save the N node variances.
    """
    result, markov = results["filter"], results.get("markov")
    if not (result.parameters["laplacian"] and markov and result.n_samples):
        return False
    margin = compute_filter_penalty(result) + len(result.nodes) * math.log(result.n_samples)
    return (result.score or 0.0) + margin < (markov.score or 0.0)


def compute_filter_penalty(result: Result, min_edge_count: int = 0) -> float:
    """Return the model-class penalty of the filter's `result`: that of at least `min_edge_count` edges.

    Its exponent and its noise can stand in for weak edges, which it then drops to save their penalty. The
    number of edges just above the threshold estimates how many it can have dropped just below it.
    """
    if math.isinf(T := result.n_samples or math.inf):
        return 0.0
    edge_penalty, weak_count = compute_edge_penalty(T, len(result.nodes)), 0
    # The Laplacian forms have no counterpart among the other models that would keep those edges.
    if result.stderr is not None and not result.parameters["laplacian"]:
        is_weak = result.shift**2 < WEAK_EDGE_PENALTIES * edge_penalty * result.stderr**2
        weak_count = int(np.count_nonzero(is_weak)) // 2
    return max(weak_count, min_edge_count, MODEL_CLASS_PENALTY_EDGES) * edge_penalty


def has_positive_partials(data: Data) -> bool:
    """Return whether nearly every node's strongest partial correlation is positive, as under a diffusion."""
    moments = data.moments if isinstance(data, Samples) else data
    assert isinstance(moments, Moments)
    varying = moments.varying()
    partials = -_compute_normalized_precision(moments.covariance[np.ix_(varying, varying)])
    np.fill_diagonal(partials, 0)
    return bool(
        np.sum(partials.max(axis=1, initial=0) > -partials.min(axis=1, initial=0))
        > DIFFUSION_NODE_FRACTION * varying.sum()
    )


def _compute_normalized_precision(covariance: Matrix) -> Matrix:
    """Return the precision with a unit diagonal: off the diagonal, minus the partial correlations."""
    return to_correlation(np.linalg.pinv(to_correlation(covariance), hermitian=True))


def is_accepted(result: Result) -> bool:
    """Return whether the fit test of `result` has a p-value above `ACCEPTANCE_P_VALUE`."""
    return result.fit_test is not None and (result.fit_test.p_value or 0) > ACCEPTANCE_P_VALUE


def excludes_exponent(result: Result | None, exponent: float) -> bool:
    """Return whether the filter's `result` passes the fit test and clearly beats the noise-free `exponent`.

    To second order, changing the exponent by δ changes the partial correlation of two nodes without an edge
    by δ/2 times their entry of P², where P holds the partial correlations of the edges.
    """
    if result is None or result.covariance is None or not is_accepted(result):
        return False
    parameters = result.parameters
    change = parameters["exponent"] - exponent
    partials = _compute_normalized_precision(result.covariance) * (result.shift != 0)
    T, n = min(result.n_samples or math.inf, 1 / EPSILON), len(partials)
    deviance = T * change**2 * np.sum(np.triu(partials @ partials * (result.shift == 0), 1) ** 2) / 4
    if parameters["measurement_noise"]:
        # Its Wald statistic; known noise has no standard error, and always counts.
        deviance += (
            parameters["measurement_noise"] / (parameters.get("measurement_noise_stderr") or EPSILON)
        ) ** 2
    return bool(deviance > compute_filter_penalty(result) + compute_edge_penalty(T, n))
