"""The compiled inner loops of the sphere decoder.

Both operate on Σ_k (R[k, :k + 2] · (1, z_0..z_k))² + penalties[k, choice of z_k], a sum of nonnegative terms
in which term k depends only on the first k + 1 variables.
"""

import numpy as np

import gti_framework as gti

# Allow reassociation, so that sums vectorize, but keep IEEE semantics for infinities.
compiled = gti.compiled(fastmath={"reassoc", "contract"})


@compiled
def order_variables(
    covariance: gti.Matrix,
    mean: gti.Vector,
    values: gti.Matrix,
    penalties: gti.Matrix,
    factor: gti.Matrix,
    variance: gti.Vector,
    order: gti.Indices,
) -> None:
    """Sort `order` greedily: next is the variable whose two best candidates cost most, given those before.

    The quadratic term is treated as a Gaussian and conditioned on each best candidate in turn, which is a
    pivoted Cholesky factorization of `covariance` into `factor`. `mean` and `variance` are overwritten.
    """
    n, n_values = values.shape
    for k in range(n):
        pivot, best_score, chosen = k, -1.0, 0.0
        for position in range(k, n):
            i = order[position]
            first, second, best = np.inf, np.inf, 0.0
            for j in range(n_values):
                cost = (values[i, j] - mean[i]) ** 2 / variance[i] + penalties[i, j]
                if cost < first:
                    first, second, best = cost, first, values[i, j]
                elif cost < second:
                    second = cost
            # A costly second candidate limits branching; a costly first one shrinks the radius early.
            score = second * np.sqrt(first + 1e-4 * second)
            if score > best_score:
                pivot, best_score, chosen = position, score, best
        fixed = order[pivot]
        order[pivot], order[k] = order[k], fixed

        deviation = np.sqrt(variance[fixed])
        standardized_residual = (chosen - mean[fixed]) / deviation
        for position in range(k + 1, n):
            i = order[position]
            explained = 0.0
            for j in range(k):
                explained += factor[i, j] * factor[fixed, j]
            factor[i, k] = (covariance[fixed, i] - explained) / deviation
            mean[i] += factor[i, k] * standardized_residual
            variance[i] -= factor[i, k] ** 2
            if variance[i] < 1e-15 * covariance[i, i]:
                variance[i] = 1e-15 * covariance[i, i]


@compiled
def search_depth_first(
    R: gti.Matrix,
    values: gti.Matrix,
    penalties: gti.Matrix,
    pending_costs: gti.Matrix,
    point: gti.Vector,
    level: int,
    radius: float,
    max_nodes: int,
) -> tuple[int, int]:
    """Resume the search at `level`, until a point costs less than `radius` or `max_nodes` are visited.

    `pending_costs[k, j]` is the partial cost of candidate j at level k, or infinity once visited. `point` is
    (1, z). Returns the level reached (n at a leaf, −1 if the tree is exhausted) and the visited node count.
    """
    n, n_values = values.shape
    node_count = 0
    while 0 <= level < n and node_count < max_nodes:
        choice, cost = 0, pending_costs[level, 0]
        for j in range(1, n_values):
            if pending_costs[level, j] < cost:
                choice, cost = j, pending_costs[level, j]
        if cost >= radius:
            level -= 1
            continue
        node_count += 1
        pending_costs[level, choice] = np.inf
        point[level + 1] = values[level, choice]
        level += 1
        if level < n:
            partial_sum = 0.0
            for j in range(level + 1):
                partial_sum += R[level, j] * point[j]
            for j in range(n_values):
                residual = partial_sum + R[level, level + 1] * values[level, j]
                pending_costs[level, j] = cost + residual * residual + penalties[level, j]
    return level, node_count
