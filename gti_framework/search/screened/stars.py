"""A block approximation of an undirected graph's information. A star is a node's gain and its edges.

Each derivative of the loss is a sum of products of Gaussian variables, so the covariances of derivatives
follow from inner products of rows. A pair's partial information is approximated by its marginal information
times the fraction left by each of its two stars. For a Markov network this is exact on an isolated edge.
"""

from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.base.linear_algebra import compute_dot_product
from gti_framework.selection.likelihood import Edges

# Keeps the star of a node with collinear neighbours invertible.
RIDGE = 1e-9


class Stars(NamedTuple):
    """The pairs at each node in CSR format, edges first: the other node, and the index of the pair."""

    starts: Indices
    degrees: Indices
    neighbors: Indices
    pair_indices: Indices

    @classmethod
    def from_pairs(cls, pairs: Edges, n_edges: int, n_nodes: int) -> Stars:
        """Group `pairs` by node. The first `n_edges` of them are edges."""
        ends = np.column_stack(pairs).ravel()
        order = np.argsort(ends, kind="stable")
        starts = np.searchsorted(ends[order], np.arange(n_nodes + 1))
        return cls(starts, np.bincount(ends[: 2 * n_edges], minlength=n_nodes), ends[order ^ 1], order // 2)


@compiled(fastmath=True)
def solve_stars(
    x: Matrix, u: Matrix, a: Matrix, b: Matrix, stars: Stars, slope: Vector
) -> tuple[Vector, Vector]:
    """Return each pair's partial information, and the sum of the stars' Newton steps.

    `slope` is the gradient with respect to the log gains and then the edge weights. `x`, `u`, `a` and `b` are
    from `PrecisionParameterization.rows`.
    """
    (n, rank), half = x.shape, np.sqrt(0.5)
    information, step = np.zeros(len(stars.neighbors) // 2), np.zeros(len(slope))
    by_x, by_u = np.empty(rank), np.empty(rank)
    for i in range(n):
        first, size = stars.starts[i] - 1, stars.degrees[i] + 1
        count = stars.starts[i + 1] - first
        # Row 0 belongs to the gain. The last column holds each parameter's marginal information.
        J, near = np.empty((count, size + 1)), np.empty((count, 4))
        xx, ux, uu = (
            compute_dot_product(x[i], x[i]),
            compute_dot_product(u[i], x[i]),
            compute_dot_product(u[i], u[i]),
        )
        ax, au, bx, bu = (
            compute_dot_product(a[i], x[i]),
            compute_dot_product(a[i], u[i]),
            compute_dot_product(b[i], x[i]),
            compute_dot_product(b[i], u[i]),
        )
        J[0, 0] = J[0, size] = (
            compute_dot_product(a[i], a[i]) * compute_dot_product(b[i], b[i])
            + compute_dot_product(a[i], b[i]) ** 2
        )
        for p in range(1, count):
            j = stars.neighbors[first + p]
            s0 = s1 = s2 = s3 = gain = 0.0
            for t in range(rank):
                xj, uj = x[j, t], u[j, t]
                s0, s1, s2, s3 = s0 + u[i, t] * xj, s1 + u[i, t] * uj, s2 + x[i, t] * xj, s3 + x[i, t] * uj
                gain -= (au * b[i, t] + bu * a[i, t]) * xj + (ax * b[i, t] + bx * a[i, t]) * uj
                by_x[t], by_u[t] = uu * xj + ux * uj, ux * xj + xx * uj
            near[p, 0], near[p, 1], near[p, 2], near[p, 3], J[p, 0] = s0, s1, s2, s3, gain
            for column in range(1, min(p, size) + 1):
                q = p if column == min(p, size) else column
                k = stars.neighbors[first + q]
                crossed = s0 * near[q, 0] + s2 * near[q, 1] + s1 * near[q, 2] + s3 * near[q, 3]
                J[p, column] = J[p, size] = (
                    compute_dot_product(by_x, x[k]) + compute_dot_product(by_u, u[k]) + crossed
                )
        # Levenberg-Marquardt damping by the gradient norm: far from the optimum, J is inaccurate.
        damping = slope[i] ** 2 / J[0, size]
        for p in range(1, size):
            damping += slope[n + stars.pair_indices[first + p]] ** 2 / J[p, size]
        damping = np.sqrt(damping)
        # Factorize J = LLᵀ. The pivot of a row that is no edge is its partial information.
        inverse = np.zeros((size, size))
        for p in range(count):
            partial = J[p, size] * (1 + damping)
            for q in range(min(p, size)):
                for m in range(q):
                    J[p, q] -= J[p, m] * J[q, m]
                J[p, q] *= inverse[q, q]
                partial -= J[p, q] ** 2
            partial = max(partial, RIDGE * J[p, size])
            if p >= size:
                _accumulate_information(information, stars.pair_indices[first + p], partial, J[p, size])
                continue
            inverse[p, p] = partial**-0.5
            for q in range(p):
                for m in range(q, p):
                    inverse[p, q] -= J[p, m] * inverse[m, q] * inverse[p, p]
        for p in range(size):
            total, variance = inverse[p, 0] * slope[i], 0.0
            for q in range(1, p + 1):
                total += inverse[p, q] * half * slope[n + stars.pair_indices[first + q]]
            step[i] += inverse[p, 0] * total
            for q in range(1, p + 1):
                step[n + stars.pair_indices[first + q]] += inverse[p, q] * half * total
            for m in range(p, size):
                variance += inverse[m, p] ** 2
            if p:
                _accumulate_information(information, stars.pair_indices[first + p], 1 / variance, J[p, size])
    return information, step


@compiled()
def _accumulate_information(information: Vector, pair: int, partial: float, own: float) -> None:
    information[pair] = partial * (information[pair] / own if information[pair] else 1.0)
