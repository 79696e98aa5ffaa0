"""The probability of every candidate pair: the posterior, mixed with reference models under model error."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.core.probabilities import EdgeProbabilities
from gti_framework.data.covariance import to_correlation
from gti_framework.data.moments import Moments
from gti_framework.inference.averaging.averagers import Averager, GraphAverage
from gti_framework.inference.averaging.node_wise import average_reference_models
from gti_framework.inference.averaging.prior import compute_effect_probabilities, compute_pair_dispersions
from gti_framework.inference.averaging.regressions import RegressionData
from gti_framework.selection.candidate import Candidate

# The reference models work on dense matrices of at most this many columns.
REFERENCE_MAX_COLUMNS = 500


class Pairs(NamedTuple):
    """K pairs of a node and a later column, which is a node or a regressor."""

    targets: Indices
    sources: Indices

    def get_entries(self, matrix: Any) -> Any:
        """Return `matrix`, shape (N, D), at source → target and at target → source: shape (2, K)."""
        if not len(self.targets):
            return np.zeros((2, 0))
        is_node = self.sources < matrix.shape[0]
        return np.array(
            [matrix[self.targets, self.sources], matrix[self.sources * is_node, self.targets] * is_node]
        )


def compute_edge_probabilities(
    candidate: Candidate[Any], average_graphs: Averager, temperature: float, moments: Moments | None
) -> EdgeProbabilities:
    """Return the probabilities of all candidate pairs, in the node order of `candidate`.

    Under model error, the model's own adjacencies are averaged with those of DAGs and of undirected
    neighbourhoods on `moments`. This downweights edges that only absorb the error of one model.
    """
    # The fit is already seeded, and its probabilities must not depend on when they are first used.
    rng, dimensions = np.random.default_rng(0), candidate.dimensions
    average = average_graphs(candidate, rng)
    if candidate.criterion.constraints.penalty == "auto":
        temperature = max(temperature, candidate.dispersion)
    # The probability that the model is misspecified; ½ if the fit cannot be tested.
    mixture_weight = 1 - 1 / temperature if dimensions.testable else 1 / 2
    references: list[Matrix] = []
    if mixture_weight and moments is not None and dimensions.width <= REFERENCE_MAX_COLUMNS:
        references = _compute_references(candidate, moments, temperature, rng)

    pairs = _list_pairs(candidate, average.entries if not references else None)
    entries = pairs.get_entries(average.entries)
    adjacency = entries[0] if dimensions.symmetric else np.minimum(entries.sum(axis=0), 1)
    directions = () if dimensions.symmetric else _compute_directions(candidate, average, pairs, adjacency)
    if references:
        mean = np.mean([adjacency, *(matrix[pairs] for matrix in references)], axis=0)
        is_required = pairs.get_entries(candidate.criterion.constraints.required).any(axis=0)
        adjacency = np.where(is_required, 1, adjacency + mixture_weight * (mean - adjacency))

    adjacency = adjacency + (1 - adjacency) * compute_effect_probabilities(candidate, pairs)

    lags, sources = np.divmod(pairs.sources, dimensions.n_nodes)
    # The block after the lags holds measured inputs, whose edges are given.
    is_edge = lags <= (moments.lag_count if moments else 0)
    return EdgeProbabilities(
        *(column[is_edge] for column in (lags, pairs.targets, sources, adjacency, *directions))
    )


def _compute_references(
    candidate: Candidate[Any], moments: Moments, temperature: float, rng: np.random.Generator
) -> list[Matrix]:
    """Return the adjacency probabilities, shape (N, D), under each reference model."""
    dimensions, n = candidate.dimensions, candidate.dimensions.n_nodes
    data = RegressionData.from_sample_counts(
        to_correlation(moments.joint.covariance)[None],
        np.zeros(n, int),
        np.full(n, dimensions.n_samples / temperature),
        dimensions.n_rows,
    )
    edges = np.zeros((n, dimensions.width), bool)
    edges[candidate.edges] = True
    dispersions = compute_pair_dispersions(candidate, candidate.criterion.prior_penalties[:n])
    return average_reference_models(data, edges, dispersions / temperature, rng)


def _list_pairs(candidate: Candidate[Any], entries: Any) -> Pairs:
    """Return the pairs that the constraints allow, or only those in `entries` if that is a sparse array."""
    is_listed = entries != 0 if issparse(entries) else ~candidate.criterion.constraints.forbidden
    targets, sources = (is_listed + is_listed.T).nonzero()
    is_kept = targets < np.minimum(sources, candidate.dimensions.n_nodes)
    return Pairs(targets[is_kept], sources[is_kept])


def _compute_directions(
    candidate: Candidate[Any], average: GraphAverage, pairs: Pairs, adjacency: Vector
) -> Matrix:
    """Return the probabilities, shape (2, K), of both directions of `pairs`, given their `adjacency`."""
    shape, forbidden = average.entries.shape, candidate.criterion.constraints.forbidden
    is_allowed = np.logical_not(pairs.get_entries(forbidden[: shape[0]]))
    is_allowed[1] &= pairs.sources < shape[0]
    directions = np.divide(
        pairs.get_entries(average.entries),
        adjacency,
        out=is_allowed / is_allowed.sum(axis=0),
        where=adjacency > 0,
    )
    fitted = pairs.get_entries(csr_array((average.directions, candidate.edges), shape))
    is_fitted = pairs.get_entries(csr_array((np.ones(candidate.n_edges), candidate.edges), shape)) > 0
    # A single fitted edge competes with its reverse. Each edge of a 2-cycle must also be present.
    directions = np.where(is_fitted, fitted * directions, directions)
    return np.where(is_fitted.sum(axis=0) == 1, np.where(is_fitted, fitted, 1 - fitted[::-1]), directions)
