"""The weights of each group of rows on a shared graph, and the standard errors that their spread implies."""

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.data.groups import MIN_GROUPS_FOR_INFERENCE
from gti_framework.data.moments import GroupMoments
from gti_framework.selection.likelihood import Edges, Likelihood
from gti_framework.selection.newton import maximize_likelihood
from gti_framework.selection.operation_budget import OperationBudget

MIN_ROWS_PER_WEIGHT = 3


def fit_group_weights(
    likelihood: Likelihood, group: GroupMoments, edges: Edges, pooled_shift: Matrix, budget: OperationBudget
) -> Vector:
    """Maximize `likelihood`, that of `group`, over the weights of `edges`, starting from `pooled_shift`.

    Returns the weights in the data's units, shape (E,), with NaN where the group does not identify one.
    """
    is_identified = (np.outer(group.varying, group.varying) & ~likelihood.cut_off)[edges]
    free_edges = edges[0][is_identified], edges[1][is_identified]
    start = likelihood.spread((pooled_shift / likelihood.weight_units)[free_edges], free_edges)
    evaluation = maximize_likelihood(likelihood, start, free_edges, budget)
    weights = (evaluation.shift * likelihood.weight_units)[edges]
    return np.where(is_identified & np.isfinite(evaluation.loss), weights, np.nan)


def has_enough_rows(row_counts: Vector, edges: Edges, is_directed: bool) -> bool:
    """Return whether the median group has `MIN_ROWS_PER_WEIGHT` rows for each weight of the densest node.

    With fewer, a group's own weights are nearly unidentified, and their spread overstates the pooled error.
    """
    degrees = np.bincount(edges[0] if is_directed else np.concatenate(edges), minlength=1)
    return bool(np.median(row_counts) >= MIN_ROWS_PER_WEIGHT * (degrees.max() + 1))


def compute_clustered_errors(weights: Matrix, row_counts: Vector, pooled_errors: Vector) -> Vector:
    """Return the cluster-robust standard errors of the mean of `weights`, shape (G, E), over the G groups.

    Groups are weighted by `row_counts`. An edge that too few groups identify keeps its `pooled_errors`.
    """
    is_finite = np.isfinite(weights)
    fractions, group_counts = is_finite * row_counts[:, None], is_finite.sum(axis=0)
    fractions = fractions / np.maximum(fractions.sum(axis=0), 1)
    deviations = fractions * np.nan_to_num(weights - np.nansum(fractions * weights, axis=0))
    errors = np.sqrt(np.sum(deviations**2, axis=0) * group_counts / np.maximum(group_counts - 1, 1))
    return np.where(group_counts >= MIN_GROUPS_FOR_INFERENCE, errors, pooled_errors)
