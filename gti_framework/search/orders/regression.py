"""Sparse regression of each node on other columns, by stepwise selection."""

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix
from gti_framework.data.covariance import compute_standard_deviations, to_correlation
from gti_framework.search.orders.order_search import OrderSearch
from gti_framework.search.orders.parents import (
    INFINITE_PENALTY,
    NodeScore,
    compute_regression_weights,
    select_parents,
)
from gti_framework.search.orders.tuning import MAX_PARENTS, ORDER_TOLERANCE_EDGES
from gti_framework.selection.criterion import compute_edge_penalty
from gti_framework.selection.operation_budget import OperationBudget


def select_predictors(
    covariance: Matrix, allowed: Mask, sample_count: float, penalty: float, indices: Indices | None = None
) -> tuple[Matrix, float]:
    """Minimize T·log(residual variance) + `penalty`·(predictors) for each of the first N of D columns.

    `allowed` has shape (N, D). With `indices`, shape (N,), `covariance` is a stack, and node i uses matrix
    `indices[i]`. Returns the least-squares weights, shape (N, D), and the sum of the N costs.
    """
    score, std = _build_score(covariance, allowed, sample_count, penalty, indices)
    n, width = allowed.shape
    workspace = np.empty((int(min(MAX_PARENTS, width, sample_count / 3 + 1)) + 2, width))
    selected, candidates, position = np.zeros((n, width), bool), np.zeros(width, bool), np.full(width, -1.0)
    costs = [
        select_parents(score, node, position, 0.0, selected[node], candidates, workspace)[0]
        for node in range(n)
    ]
    return _compute_weights(score, std, selected), sum(costs)


def fit_dag_regression(covariances: Matrix, sample_count: float, indices: Indices) -> Matrix:
    """Return the weights, shape (N, D), of a DAG from one short order search; as in `select_predictors`."""
    n, width = len(indices), covariances.shape[1]
    penalty, rng = compute_edge_penalty(sample_count, n, width - n), np.random.default_rng(0)
    score, std = _build_score(covariances, ~np.eye(n, width, dtype=bool), sample_count, penalty, indices)
    search = OrderSearch(score, int(sample_count / 3 + 1), OperationBudget())
    dag = search.run_local_search(search.fit_order(np.arange(n)), rng, 2, ORDER_TOLERANCE_EDGES * penalty)
    return _compute_weights(score, std, search.run_local_search(dag, rng, 1).parents)


def fit_sparse_regression(
    covariance: Matrix, allowed: Mask, sample_count: float, indices: Indices | None = None
) -> Matrix:
    """Return the weights of `select_predictors` under the edge penalty of the score."""
    penalty = compute_edge_penalty(sample_count, len(allowed), allowed.shape[1] - len(allowed))
    return select_predictors(covariance, allowed, sample_count, penalty, indices)[0]


def regress_out_sparse(covariance: Matrix, node_count: int, sample_count: float) -> tuple[Matrix, Matrix]:
    """Regress the first N columns on a selection of the others.

    Returns the weights, shape (N, D − N), and the residual covariance, shape (N, N).
    """
    is_regressor = np.tile(np.arange(len(covariance)) >= node_count, (node_count, 1))
    weights = fit_sparse_regression(covariance, is_regressor, sample_count)
    A = np.eye(*weights.shape) - weights
    return weights[:, node_count:], A @ covariance @ A.T


def _build_score(
    covariance: Matrix, allowed: Mask, sample_count: float, penalty: float, indices: Indices | None
) -> tuple[NodeScore, Matrix]:
    """Return the score, and the standard deviations of each node's columns, shape (N, D)."""
    n = len(allowed)
    stack, indices = ([covariance], np.zeros(n, np.int64)) if indices is None else (list(covariance), indices)
    correlations = np.array([to_correlation(matrix) for matrix in stack])
    penalties = np.where(allowed, penalty, INFINITE_PENALTY)
    score = NodeScore(correlations, indices, penalties, np.ones(n), True, float(sample_count), False)
    return score, np.array([compute_standard_deviations(matrix) for matrix in stack])[indices]


def _compute_weights(score: NodeScore, std: Matrix, selected: Mask) -> Matrix:
    weights = compute_regression_weights(score.correlations, score.matrix_indices, selected)
    return weights * std.diagonal()[:, None] / std
