"""Averages over node-wise regressions: for a fitted DAG, and as a reference beside any other model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix
from gti_framework.inference.averaging.dag_average import FREE_NOISE, DagAverage, NoisePrior
from gti_framework.inference.averaging.prior import EdgePrior, scale_statistics
from gti_framework.inference.averaging.regressions import (
    RegressionData,
    Regressions,
    compute_wald_statistics,
)

# The node updates of the order sampler. Adjacencies alone converge much sooner than directions.
NODE_UPDATE_COUNT, REFERENCE_UPDATE_COUNT = 90_000, 20_000


class FittedDag(NamedTuple):
    """A DAG whose likelihood is a product of N regressions on D columns.

    Attributes
    ----------
    data : RegressionData
    parents : bool array, shape (N, D)
    order : int array, shape (N,)
        A topological order.
    noise_priors : sequence of NoisePrior
        The noise models that the options allow; `FREE_NOISE` comes last if it is one of them.
    reversal_penalties : array, shape (N, D)
        What evidence beside the covariance, such as non-Gaussian noise, adds to the penalty of each entry.
    """

    data: RegressionData
    parents: Mask
    order: Indices
    noise_priors: Sequence[NoisePrior]
    reversal_penalties: Matrix


def average_near_dag(
    dag: FittedDag, dispersions: Matrix, order_temperature: float, rng: np.random.Generator
) -> tuple[Matrix, float]:
    """Return the probability of each directed edge, shape (N, D), and that of free noise variances.

    `dispersions` are from `compute_pair_dispersions`. The log weights of orders and noise models are divided
    by `order_temperature`.
    """
    data, (node_count, width) = dag.data, dag.parents.shape
    positions = np.full(width, -1)
    positions[dag.order] = np.arange(node_count)
    follows_order = positions < positions[:node_count, None]
    regressions = Regressions(data)
    regressions.add_parents(dag.parents)
    statistics = np.where(
        dag.parents,
        compute_wald_statistics(data, dag.parents),
        regressions.compute_statistics() * follows_order,
    )
    scaled, is_pair = scale_statistics(statistics, dispersions), follows_order & np.isfinite(dispersions)
    prior = EdgePrior.from_statistics(
        scaled[dag.parents],
        scaled[is_pair & ~dag.parents],
        int(is_pair.sum()),
        float(data.sample_counts.max()),
    )
    # Parents come before children. Among parents the weakest come first, as the others can be held fixed.
    weakness = dag.parents / (2 + statistics)
    priorities = 2 * dag.parents + weakness + _transpose_nodes(dag.parents - weakness)
    penalties = np.where(dispersions > 0, prior.penalty * dispersions + dag.reversal_penalties, -np.inf)
    average = DagAverage(
        _shrink_sample_counts(data, prior), penalties, priorities, dag.parents, dag.noise_priors
    )
    fallback = prior.compute_probabilities(
        scale_statistics(statistics + _transpose_nodes(statistics), dispersions)
    )
    entries, last_probability = average.average_dags(
        rng, NODE_UPDATE_COUNT, order_temperature, dag.order, fallback
    )
    return entries, last_probability * (dag.noise_priors[-1] is FREE_NOISE)


def average_reference_models(
    data: RegressionData, edges: Mask, dispersions: Matrix, rng: np.random.Generator
) -> list[Matrix]:
    """Return the adjacency probabilities, shape (N, D), under DAGs and under undirected neighbourhoods.

    The prior density is that of `edges`, shape (N, D), which another model selected.
    """
    n, width = edges.shape
    edges = edges | (_transpose_nodes(edges) != 0)
    edge_count, pair_count = edges.sum() - edges[:, :n].sum() / 2, n * (width - (n + 1) / 2)
    prior = EdgePrior.from_edge_count(edge_count, pair_count, float(data.sample_counts.max()))
    average = DagAverage(
        _shrink_sample_counts(data, prior),
        prior.penalty * np.maximum(dispersions, 1),
        1.0 * edges,
        np.zeros_like(edges),
    )
    dags, neighborhoods = (
        average.average_dags(rng, REFERENCE_UPDATE_COUNT)[0],
        average.average_neighborhoods(),
    )
    neighborhoods[:, :n] = np.sqrt(neighborhoods[:, :n] * neighborhoods[:, :n].T)
    return [np.minimum(dags + _transpose_nodes(dags), 1), neighborhoods]


def _shrink_sample_counts(data: RegressionData, prior: EdgePrior) -> RegressionData:
    return data._replace(sample_counts=data.sample_counts * prior.shrinkage)


def _transpose_nodes(matrix: Matrix | Mask) -> Matrix:
    """Return `matrix`, shape (N, D), with its block of nodes transposed and zeros for the regressors."""
    node_count, width = matrix.shape
    return np.pad(matrix[:, :node_count].T, ((0, 0), (0, width - node_count)))
