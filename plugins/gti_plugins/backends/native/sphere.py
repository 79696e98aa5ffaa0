"""A sphere decoder for a reformulated discrete least-squares objective."""

import numpy as np
from scipy.linalg import lapack

import gti_framework as gti
from gti_plugins.backends.native.kernels import order_variables, search_depth_first

# The rounding error of a Gram matrix and of its Cholesky factor, relative to its trace.
GRAM_ROUNDING_ERROR = 4e-15


class SphereDecoder:
    """Enumerates the points of `form` whose objective is below a limit.

    Terms in a single variable can be moved from the quadratic form into penalties on that variable's
    candidates. The objective of every point is unchanged, and equals

        bound + ‖R · (1, z)‖² + Σ penalties of the chosen candidates,

    with R triangular and all penalties nonnegative. A higher `bound` gives a smaller search radius.

    Parameters
    ----------
    form : UnitForm
    quadratic : array, shape (1 + n, 1 + n)
        The remaining quadratic form. It differs from `form.cost` only on the diagonal and in row and
        column 0, and `quadratic[1:, 1:]` is positive definite.

    Attributes
    ----------
    bound : float
        A lower bound on the objective over all points of `form`.
    """

    def __init__(self, form: gti.UnitForm, quadratic: gti.Matrix) -> None:
        cost = form.cost
        self._form, values, n = form, form.values, len(form.values)
        square, linear = (
            (cost.diagonal() - quadratic.diagonal())[1:, None],
            2 * (cost[0] - quadratic[0])[1:, None],
        )
        penalties = (square * values + linear) * values
        min_penalties = penalties.min(axis=1)
        penalties -= min_penalties[:, None]
        penalties[:, 1:][values[:, 1:] == values[:, :-1]] = np.inf

        covariance = lapack.dpotri(_compute_cholesky(quadratic[1:, 1:]), overwrite_c=True)[0].T
        variance = covariance.diagonal().copy()
        covariance = covariance + covariance.T - np.diag(variance)
        self._order = order = np.arange(n)
        order_variables(
            covariance, -covariance @ quadratic[0, 1:], values, penalties, np.empty((n, n)), variance, order
        )

        # The inverse is accurate enough for ordering, but a valid bound needs a direct factorization.
        reverse_order = 1 + order[::-1]
        self._upper = _compute_cholesky(quadratic[reverse_order][:, reverse_order])
        self._offsets = lapack.dtrtrs(self._upper, quadratic[0, reverse_order], trans=1)[0]
        self._R = np.empty((n, 1 + n))
        self._R[:, 0], self._R[:, 1:] = self._offsets[::-1], self._upper[::-1, ::-1]
        self._values, self._penalties = values[order], penalties[order]
        margin = GRAM_ROUNDING_ERROR * max(quadratic.trace(), cost.trace())
        self.bound = form.scale * (cost[0, 0] - self._offsets @ self._offsets + min_penalties.sum() - margin)

        self._level, self._point, self._pending_costs = 0, np.ones(1 + n), np.empty(values.shape)
        self._pending_costs[0] = (self._R[0, 0] + self._R[0, 1] * self._values[0]) ** 2 + self._penalties[0]

    @property
    def is_exhausted(self) -> bool:
        """Whether `find_next_point` has enumerated every point below its last limit."""
        return self._level < 0

    def find_next_point(self, limit: float, max_nodes: int) -> tuple[gti.Vector | None, int]:
        """Return the next point below `limit`, or None after `max_nodes` nodes, and the node count."""
        self._level, node_count = search_depth_first(
            self._R,
            self._values,
            self._penalties,
            self._pending_costs,
            self._point,
            self._level,
            (limit - self.bound) / self._form.scale,
            max_nodes,
        )
        if self._level < len(self._values):
            return None, node_count
        self._level -= 1
        return self._restore_point(self._point), node_count

    def run_beam_search(self, width: int) -> gti.Vector:
        """Return the best point of a beam search that keeps the `width` lowest-cost nodes per level."""
        points, costs = np.ones((1, len(self._point))), np.zeros(1)
        for k, (row, values) in enumerate(zip(self._R, self._values, strict=True)):
            residuals = (points[:, : k + 1] @ row[: k + 1])[:, None] + row[k + 1] * values
            child_costs = (residuals**2 + self._penalties[k] + costs[:, None]).ravel()
            retained = child_costs.argpartition(min(width, len(child_costs) - 1))[:width]
            parents, choices = np.divmod(retained, len(values))
            points, costs = points[parents], child_costs[retained]
            points[:, k + 1] = values[choices]
        return self._restore_point(points[costs.argmin()])

    def compute_candidate_bounds(self) -> gti.Matrix:
        """Return a lower bound on the objective given each candidate, in the layout of `form.values`."""
        mean = -lapack.dtrtrs(self._upper, self._offsets)[0][::-1]
        variance = (lapack.dtrtri(self._upper)[0] ** 2).sum(axis=1)[::-1]
        increments = (self._values - mean[:, None]) ** 2 / variance[:, None] + self._penalties
        # The factor 1 − 1e-6 covers the rounding error of the inverse.
        return self.bound + (1 - 1e-6) * self._form.scale * increments[np.argsort(self._order)]

    def _restore_point(self, point: gti.Vector) -> gti.Vector:
        z = np.empty(len(self._order))
        z[self._order] = point[1:]
        return self._form.restore(z)


def _compute_cholesky(matrix: gti.Matrix) -> gti.Matrix:
    upper, failed = lapack.dpotrf(matrix)
    if failed:
        raise gti.SolverError("native lost positive definiteness in its sphere decoder")
    return upper
