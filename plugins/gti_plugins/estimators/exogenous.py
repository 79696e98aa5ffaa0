"""The SEM with measured inputs, y = Sy + Fu + e with F diagonal."""

import numpy as np
from pydantic import NonNegativeFloat

import gti_framework as gti
from gti_plugins.estimators import convex


class Exogenous(gti.Estimator):
    """The SEM with one measured input per node, which identifies any graph, including dense and cyclic ones.

    By default it applies Theorem 1 of the thesis: the regression of y on u is (I − S)⁻¹F. With `l1` it
    minimizes the mean of ‖y − Sy − Fu‖² + l1·Σ|S_ij| (2.17), with y divided by its median standard deviation.
    """

    name = "exogenous"
    accepts = (gti.Samples,)
    honours = convex.SUPPORTED_SETTINGS | {"directed"}

    class Options(gti.Options):
        l1: NonNegativeFloat | None = None

    def fit(self, data: gti.Samples, context: gti.Context) -> gti.Estimate:
        if data.inputs is None:
            raise gti.InputError(
                "exogenous needs each node's measured input: --inputs, or Samples(X, inputs=U)"
            )
        Y, U = data.values - data.values.mean(axis=0), data.inputs - data.inputs.mean(axis=0)
        Y, U = Y / np.median(np.linalg.norm(Y, axis=0)), U / np.linalg.norm(U, axis=0).clip(1e-300)
        if self.options.l1 is None:
            return gti.Estimate(
                _solve_closed_form(Y, U), description="SEM with measured inputs, in closed form"
            )
        minimize = convex.Minimizer(context)
        return gti.Estimate(
            _solve_least_squares(Y, U, self.options.l1, minimize),
            directed=True,
            description="SEM with measured inputs, by least squares",
            notes=minimize.notes,
        )


def _solve_closed_form(Y: gti.Matrix, U: gti.Matrix) -> gti.Matrix:
    n = Y.shape[1]
    regression, _, rank, _ = np.linalg.lstsq(U, Y)
    if rank < n:
        raise gti.InputError(f"the {n} inputs must vary independently, but their rank is {rank}")
    if np.linalg.matrix_rank(regression) < n:
        raise gti.InputError("every node must respond to its own input, but some input has no effect")
    scaled = np.linalg.inv(regression.T)
    shift = np.eye(n) - scaled / np.diag(scaled)[:, None]
    # With noise-free data, the entries of absent edges are rounding error.
    return np.where(np.abs(shift) > 1e-10, shift, 0.0)


def _solve_least_squares(Y: gti.Matrix, U: gti.Matrix, l1: float, minimize: convex.Minimizer) -> gti.Matrix:
    import cvxpy as cp

    n = Y.shape[1]
    # A triangular factor has the same residual norms as the samples, in at most 2N rows.
    y, u = np.hsplit(np.linalg.qr(np.hstack([Y, U]), mode="r"), 2)
    S, input_weights = cp.Variable((n, n)), cp.Variable(n)
    cost = cp.sum_squares(y - y @ S.T - u @ cp.diag(input_weights)) + l1 * cp.sum(cp.abs(S))
    return convex.threshold_small_entries(minimize(cost, S, cp.diag(S) == 0), scale=1.0)


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [Exogenous]
