"""The ways to average over the graphs of a fitted model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gti_framework.base.arrays import Mask, Vector
from gti_framework.inference.averaging.node_wise import FittedDag, average_near_dag
from gti_framework.inference.averaging.prior import EdgePrior, compute_pair_dispersions, scale_statistics
from gti_framework.inference.averaging.subset_average import average_edge_subsets
from gti_framework.inference.orientation import (
    Competitor,
    OrientationEvidence,
    compute_direction_probabilities,
    find_shared_edges,
)
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.likelihood import Edges


class GraphAverage(NamedTuple):
    """The posterior of a model on N nodes and D columns, near a fit with E edges.

    Attributes
    ----------
    entries : array or sparse array, shape (N, D)
        The probability that each entry of the shift is nonzero.
    directions : array, shape (E,), optional
        The probability of each fitted edge's direction, given the adjacency; None if undirected.
    """

    entries: Any
    directions: Vector | None


# Averages over the graphs near a candidate, whose criterion sets the prior.
type Averager = Callable[[Candidate[Any], np.random.Generator], GraphAverage]


def average_subsets(
    evidence: Sequence[OrientationEvidence], candidate: Candidate, rng: np.random.Generator
) -> GraphAverage:
    """Average over the edge subsets near `candidate`, with the directions from `evidence`."""
    entries = average_edge_subsets(candidate, rng)[: candidate.dimensions.n_nodes]
    return GraphAverage(entries, _compute_directions(candidate, evidence))


def average_orders(
    create_dag: Callable[[], FittedDag],
    identified: Mask | bool,
    candidate: Candidate,
    rng: np.random.Generator,
) -> GraphAverage:
    """Average over the orders, parent sets and noise models of the DAG from `create_dag`.

    `identified` is as in `OrientationEvidence`.
    """
    edges, node_count, criterion = candidate.edges, candidate.dimensions.n_nodes, candidate.criterion
    dispersions = compute_pair_dispersions(candidate, criterion.prior_penalties[:node_count])
    entries, free_noise_probability = average_near_dag(
        create_dag(), dispersions, max(candidate.dispersion, 1), rng
    )
    entries = np.pad(entries, ((0, candidate.dimensions.n_regressors), (0, 0)))
    directions = entries[edges] / np.maximum(entries[edges] + entries.T[edges], np.finfo(float).tiny)
    # Between equivalent DAGs only the uniform prior on orders would decide, as for the leaves of a hub.
    is_compelled = find_shared_edges(edges, criterion.constraints, Competitor(edges, True), identified)
    excess = np.where(is_compelled, 0, np.maximum(directions - 1 / 2, 0))
    return GraphAverage(entries[:node_count], directions - free_noise_probability * excess)


def average_screened_pairs(
    test_pairs: Callable[[], tuple[Edges, Vector]],
    evidence: Sequence[OrientationEvidence],
    candidate: Candidate[Any],
    rng: np.random.Generator,
) -> GraphAverage:
    """Return each screened pair's probability given the other edges of `candidate`.

    `test_pairs` returns the pairs, beginning with the edges, and their likelihood-ratio statistics.
    """
    dimensions, edge_count, (pairs, statistics) = candidate.dimensions, candidate.n_edges, test_pairs()
    node_count = dimensions.n_nodes
    statistics = scale_statistics(
        statistics, compute_pair_dispersions(candidate, candidate.criterion.get_prior_penalties(pairs))
    )
    prior = EdgePrior.from_statistics(
        statistics[:edge_count],
        statistics[edge_count:],
        node_count * (node_count - 1) // 2,
        dimensions.n_samples,
    )
    probabilities = prior.compute_probabilities(statistics)
    entries = csr_array((probabilities, pairs), shape=(node_count, node_count))
    return GraphAverage(
        entries + entries.T if dimensions.symmetric else entries,
        _compute_directions(candidate, evidence),
    )


def _compute_directions(candidate: Candidate[Any], evidence: Sequence[OrientationEvidence]) -> Vector | None:
    if candidate.dimensions.symmetric:
        return None
    return compute_direction_probabilities(candidate.edges, candidate.criterion.constraints, evidence)
