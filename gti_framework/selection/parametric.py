"""Parameters beside the graph: their maximum likelihood at one shift, and their effect on the information."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.selection import tuning
from gti_framework.selection.likelihood import Edges, Evaluation, Likelihood

MAX_SCORING_ITERATIONS = 30
# The fractions of a step that the line search tries.
STEP_FRACTIONS = (1.0, 0.3, 0.1, 0.02, 0.002)
# The ridge on an information matrix, relative to its diagonal. It bounds steps in unidentified directions.
RELATIVE_RIDGE = 1e-10
# Fisher scoring stops when a step would save less than this deviance.
DEVIANCE_TOLERANCE = 2e-3


class ParameterPoint(Protocol):
    """The loss at one shift and one vector of P parameter values."""

    values: Vector
    loss: float

    def compute_derivatives(self) -> tuple[Vector, Matrix]:
        """Return the gradient, shape (P,), and the Fisher information, shape (P, P)."""


def compute_scoring_tolerance(likelihood: Likelihood, loss: float = 0.0) -> float:
    """Return the decrease below which `fit_parameters` should stop, if `likelihood` has about this `loss`."""
    sample_weight = likelihood.n_samples if likelihood.exact else likelihood.sharpness(loss)
    return max(DEVIANCE_TOLERANCE / (2 * sample_weight), likelihood.resolution / 10)


def invert_information(information: Matrix) -> Matrix:
    """Return the inverse of the semidefinite `information`, with a ridge for unidentified directions."""
    return _solve_information(information, np.eye(len(information))) if len(information) else information


def _solve_information(information: Matrix, right_side: Matrix) -> Matrix:
    ridged, diagonal = information.copy(), information.diagonal()
    ridged.flat[:: len(ridged) + 1] += np.where(diagonal > 0, RELATIVE_RIDGE * diagonal, 1.0)
    return lapack.dgesv(ridged, right_side)[2]


def compute_scoring_terms(jacobian: Matrix, residual: Vector, scale: Vector | None) -> tuple[Vector, Matrix]:
    """Return the gradient and the information of a Gaussian loss, for `ParameterPoint.compute_derivatives`.

    Parameters
    ----------
    jacobian : ndarray of shape (P, M)
        The derivatives of the whitened covariance.
    residual : ndarray of shape (M,)
        The implied minus the observed covariance, whitened.
    scale : ndarray of shape (M,) or None
        The derivative for a common scale that is at its optimum, if there is one.
    """
    ridge = RELATIVE_RIDGE * np.vecdot(jacobian, jacobian)
    if scale is not None:
        jacobian = jacobian - (jacobian @ scale / (scale @ scale))[:, None] * scale
    information = jacobian @ jacobian.T / 2
    information.flat[:: len(information) + 1] += ridge
    return jacobian @ residual / 2, information


def _compute_projected_step(gradient: Vector, information: Matrix, at_lower: Mask, at_upper: Mask) -> Vector:
    """Return the scoring step in the parameters that it does not push beyond a bound."""
    is_blocked = (at_lower & (gradient >= 0)) | (at_upper & (gradient <= 0))
    while True:
        step, free = np.zeros(len(gradient)), np.flatnonzero(~is_blocked)
        if len(free):
            step[free] = -_solve_information(information[free][:, free], gradient[free])
        if not (is_leaving := (at_lower & (step < 0)) | (at_upper & (step > 0))).any():
            return step
        is_blocked |= is_leaving


def fit_parameters[P: ParameterPoint](
    evaluate: Callable[[Vector], P], starts: Iterable[Vector], bounds: Matrix, tolerance: float
) -> P:
    """Minimize `evaluate(values).loss` by projected Fisher scoring from the best of `starts`.

    `bounds`, shape (2, P), holds the lower and the upper bounds. The iteration stops when a step would
    reduce the loss by less than `tolerance`.
    """
    (lower, upper), point = bounds, min(map(evaluate, starts), key=lambda point: point.loss)
    can_improve = len(lower) and math.isfinite(point.loss) and math.isfinite(tolerance)
    for _ in range(MAX_SCORING_ITERATIONS if can_improve else 0):
        values, (gradient, information) = point.values, point.compute_derivatives()
        step = _compute_projected_step(gradient, information, values <= lower, values >= upper)
        if not -gradient @ step / 2 > tolerance:
            break
        # The step ends at the first bound, because a clipped step need not be a descent direction.
        targets = np.where(step < 0, lower, upper)
        max_sizes = np.divide(targets - values, step, out=np.full(len(step), np.inf), where=step != 0)
        for fraction in STEP_FRACTIONS:
            step_size = fraction * min(max_sizes.min(), 1.0)
            trial = evaluate(np.where(max_sizes <= step_size, targets, values + step_size * step))
            if trial.loss < point.loss:
                break
        else:
            break
        decrease, point = point.loss - trial.loss, trial
        # A full step leaves a small fraction of its own decrease.
        remaining = decrease / tuning.EXTRAPOLATION_STEPS if step_size == 1 else decrease
        if remaining < tolerance and step_size != max_sizes.min():
            break
    return point


def compute_mean_weight(shift: Matrix) -> float:
    """Return the mean absolute weight of the edges of `shift`, or 1 if it has none."""
    return float(np.abs(shift[shift != 0]).mean()) if shift.any() else 1.0


class ParametricEvaluation(Evaluation):
    """An evaluation with P fitted parameters.

    Newton steps and standard errors use the Schur complement over all of them. Edge tests hold most of them
    fixed: a parameter can nearly offset a small common change of all weights, and the quadratic model would
    extrapolate that to dropping every edge at no cost.

    Attributes
    ----------
    is_scale_free : bool
        Whether the parameters can absorb any rescaling of the shift. The subclass then normalizes the shift
        to a mean absolute weight of 1, and Newton steps and standard errors hold that mean fixed.
    node_parameter_count : int
        The number of last parameters that belong to one node each. Edge tests profile these too.
    """

    is_scale_free = False
    node_parameter_count = 0

    @abstractmethod
    def compute_edge_information(self, rows: Edges, columns: Edges) -> Matrix:
        """Return the information between the edges `rows` and `columns` at fixed parameters."""

    @abstractmethod
    def compute_cross_information(self, edges: Edges) -> Matrix:
        """Return the information between `edges` and the parameters, shape (E, P)."""

    @abstractmethod
    def compute_parameter_information(self) -> Matrix:
        """Return the information among the parameters at fixed weights, shape (P, P)."""

    def information(self, rows: Edges, columns: Edges) -> Matrix:
        block = self.compute_edge_information(rows, columns)
        if count := self.node_parameter_count:
            row_cross = self.compute_cross_information(rows)[:, -count:]
            column_cross = (
                row_cross if columns is rows else self.compute_cross_information(columns)[:, -count:]
            )
            block -= row_cross @ self._node_parameter_covariance @ column_cross.T
        return block

    def compute_marginal_information(self, edges: Edges) -> Matrix:
        cross = self.compute_cross_information(edges)
        block = self.compute_edge_information(edges, edges)
        if self.is_scale_free:
            # The constraint gets enough information for its variance to be negligible beside any weight's.
            signs = np.sign(self.shift[edges])
            block += block.trace() * np.outer(signs, signs)
        return block - cross @ self._parameter_covariance @ cross.T

    def hessian(self, edges: Edges, definite: bool = False) -> Matrix:
        return self.compute_marginal_information(edges)

    def compute_parameter_covariance(self, edges: Edges) -> Matrix:
        """Return the parameters' covariance per sample if the weights of `edges` are fitted too.

        It is NaN on the diagonal for a parameter without information, as at a bound.
        """
        regression = self.compute_cross_information(edges) @ self._parameter_covariance
        weight_covariance = invert_information(self.compute_marginal_information(edges))
        covariance = self._parameter_covariance + regression.T @ weight_covariance @ regression
        return covariance + np.diag(np.where(self.compute_parameter_information().diagonal() > 0, 0, np.nan))

    @cached_property
    def _parameter_covariance(self) -> Matrix:
        return invert_information(self.compute_parameter_information())

    @cached_property
    def _node_parameter_covariance(self) -> Matrix:
        count = self.node_parameter_count
        return invert_information(self.compute_parameter_information()[-count:, -count:])
