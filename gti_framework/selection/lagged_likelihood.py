"""The likelihood of x(t) = B·z(t) + u(t), where z holds earlier rows and u follows any Gaussian graph model.

The model's own likelihood is evaluated on the covariance of the residuals u. Mean and covariance parameters
are orthogonal, so the information of B is Σ⁻¹ ⊗ cov(z), and that between B and the graph is zero.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.errors import ConfigError
from gti_framework.data.covariance import regress_covariance
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.gaussian import GaussianLikelihood
from gti_framework.selection.likelihood import Edges, Evaluation, Likelihood


class LaggedLikelihood(Likelihood):
    """Adds lagged edges to the model of `reference`, an evaluation of `reference_likelihood` on residuals.

    `joint` is the covariance of the N nodes and their lags, and `create_likelihood` returns the model's
    likelihood for a residual covariance, shape (N, N). Lagged weights are standardized internally.

    A latent factor may depend on the past. The prediction along the loadings of `reference` is therefore
    unrestricted, so that a persistent factor produces no lagged edges. Given the `lagged_weights` of a first
    fit, so is the effect of the predicted factors on each node, which allows for the error of the loadings.
    """

    def __init__(
        self,
        joint: Covariance,
        reference_likelihood: Likelihood,
        reference: Evaluation,
        create_likelihood: Callable[[Matrix], Likelihood],
        lagged_weights: Matrix | None = None,
    ) -> None:
        n, C = reference_likelihood.n_nodes, joint.matrix
        super().__init__(n, joint.n_samples, joint.n_nodes - n)
        self.joint, self._create_likelihood, self._previous = joint, create_likelihood, reference_likelihood
        self.n_rows, self.error_inflation = joint.n_rows, joint.error_inflation
        self.resolution = max(joint.resolution, reference_likelihood.resolution)
        self.symmetric, self.max_trials = reference_likelihood.symmetric, reference_likelihood.max_trials
        self.n_parameters = reference_likelihood.n_parameters
        self.n_chosen_factors = reference_likelihood.n_chosen_factors

        self.lag_units, units = joint.deviations[:n, None] / joint.deviations[n:], np.ones_like(C)
        units[:n, :n], units[:n, n:], units[n:, :n] = (
            reference_likelihood.weight_units,
            self.lag_units,
            self.lag_units.T,
        )
        self.weight_units = units

        # With a singular joint covariance there is no saturated model, and only differences of loss matter.
        self.saturated_log_det = 2 * float(np.log(joint.deviations[:n]).sum()) - 2 * n
        if not joint.singular:
            self.saturated_log_det = joint.log_det - np.linalg.slogdet(C[n:, n:])[1]
        self.dependence = float(np.log(joint.deviations[:n]).sum()) - self.saturated_log_det / 2

        findings = reference.findings()
        if findings.get("covariance") is None:
            raise ConfigError(
                "lags need the model's covariance, but Evaluation.findings() has no 'covariance'"
            )
        loadings = findings.get("parameters", {}).get("loadings")
        # Removes the part of a prediction that lies along the loadings.
        self.projector: Matrix | None = None
        # The covariance of the lags, given the predicted factors.
        self.lag_covariance = C[n:, n:]
        if loadings is not None and not joint.singular:
            weighted = np.linalg.solve(findings["covariance"], loadings).T
            self.projector = np.eye(n) - loadings @ np.linalg.pinv(weighted @ loadings) @ weighted
            self.n_parameters += loadings.shape[1] * self.n_regressors
            if lagged_weights is not None:
                prediction = weighted @ (self.full_regression[0].T - lagged_weights)
                cross = prediction @ C[n:, n:]
                self.lag_covariance = C[n:, n:] - cross.T @ np.linalg.pinv(cross @ prediction.T) @ cross
                self.n_parameters += loadings.size - loadings.shape[1] ** 2
        self.lag_correlations = self.lag_covariance / np.outer(joint.deviations[n:], joint.deviations[n:])

    def at(self, shift: Matrix) -> LaggedEvaluation:
        return LaggedEvaluation(self, shift)

    @cached_property
    def full_regression(self) -> tuple[Matrix, Matrix]:
        """The least-squares weights on all lags, shape (D − N, N), and the residual covariance."""
        return regress_covariance(self.joint.matrix, range(self.n_nodes), range(self.n_nodes, self.width))

    def evaluate_residuals(self, shift: Matrix) -> Evaluation:
        """Evaluate the model on x − B·z, which retains the predictable part of the latent factors."""
        n = self.n_nodes
        A = np.hstack([np.eye(n), -shift[:n, n:] * self.lag_units])
        return self.create_residual_likelihood(A @ self.joint.matrix @ A.T).at(shift[:n, :n].copy())

    def create_residual_likelihood(self, covariance: Matrix) -> Likelihood:
        """Return the model's likelihood for the residual `covariance`, warm-started from the previous one."""
        likelihood, previous = self._create_likelihood(covariance), self._previous
        if isinstance(likelihood, GaussianLikelihood) and isinstance(previous, GaussianLikelihood):
            likelihood.copy_warm_start(previous)
        self._previous = likelihood
        return likelihood


class LaggedEvaluation(Evaluation):
    """The loss at a shift of shape (D, D). `inner` is the model's evaluation on the residuals."""

    def __init__(self, likelihood: LaggedLikelihood, shift: Matrix) -> None:
        self.likelihood, self.shift, self.loss = likelihood, shift, math.inf
        n, C, P = likelihood.n_nodes, likelihood.joint.matrix, likelihood.projector
        B = shift[:n, n:] * likelihood.lag_units
        if P is None:
            self._cross_covariance = C[:n, n:] - B @ C[n:, n:]
            residual = C[:n, :n] - B @ C[n:, :n] - self._cross_covariance @ B.T
        else:
            weights, innovations = likelihood.full_regression
            error = P @ (weights.T - B)
            self._cross_covariance = error @ likelihood.lag_covariance
            residual = innovations + self._cross_covariance @ error.T
        if not (np.isfinite(residual).all() and residual.diagonal().min() > 0):
            return
        self.inner = likelihood.create_residual_likelihood((residual + residual.T) / 2).at(
            shift[:n, :n].copy()
        )
        if not math.isfinite(self.inner.loss):
            return
        sign, log_det = np.linalg.slogdet(covariance := self.inner.findings()["covariance"])
        if sign > 0:
            self._precision = np.linalg.inv(covariance)
            self.loss = (
                float(log_det + np.vdot(self._precision, residual) - n - likelihood.saturated_log_det) / 2
            )

    @cached_property
    def gradient(self) -> Matrix:
        P = self.likelihood.projector
        lagged = -self._precision @ self._cross_covariance
        lagged = lagged if P is None else P.T @ lagged
        return self._stack_blocks(self.inner.gradient, lagged * self.likelihood.lag_units)

    def information(self, rows: Edges, columns: Edges) -> Matrix:
        return self._assemble_information(rows, columns, self.inner.information)

    def hessian(self, edges: Edges, definite: bool = False) -> Matrix:
        return self._assemble_information(edges, edges, lambda rows, _: self.inner.hessian(rows, definite))

    def information_diagonal(self) -> Matrix:
        return self._stack_blocks(
            self.inner.information_diagonal(), self._standardized_precision.diagonal()[:, None]
        )

    def apply_step(self, step: Matrix) -> Matrix:
        n, shift = self.likelihood.n_nodes, self.shift + step
        shift[:n, :n] = self.inner.apply_step(step[:n, :n])
        return shift

    def findings(self) -> dict[str, Any]:
        """Return the model's findings, with the covariance of the nodes in place of that of the residuals."""
        likelihood, findings = self.likelihood, self.inner.findings()
        n, P = likelihood.n_nodes, likelihood.projector
        B = self.shift[:n, n:] * likelihood.lag_units
        if P is not None:
            B = (
                likelihood.full_regression[0].T
                - np.linalg.solve(likelihood.joint.matrix[n:, n:], self._cross_covariance.T).T
            )
        lag_covariance = likelihood.joint.matrix[n:, n:]
        cross = B @ lag_covariance
        covariance = findings["covariance"] + cross @ B.T
        joint = np.block([[covariance, cross], [cross.T, lag_covariance]])
        return findings | {"covariance": covariance, "joint_covariance": joint}

    @property
    def unstable(self) -> bool:
        return self.inner.unstable

    @property
    def cyclic(self) -> bool:
        return self.inner.cyclic

    @property
    def noise_spread(self) -> float:
        return self.inner.noise_spread

    @cached_property
    def _standardized_precision(self) -> Matrix:
        P, std = self.likelihood.projector, self.likelihood.joint.deviations[: self.likelihood.n_nodes]
        return (self._precision if P is None else P.T @ self._precision @ P) * np.outer(std, std)

    def _stack_blocks(self, contemporaneous: Matrix, lagged: Matrix) -> Matrix:
        n, stacked = self.likelihood.n_nodes, np.zeros_like(self.shift)
        stacked[:n, :n], stacked[:n, n:] = contemporaneous, lagged
        if self.likelihood.symmetric:
            stacked[n:, :n] = stacked[:n, n:].T
        return stacked

    def _assemble_information(
        self, rows: Edges, columns: Edges, compute_inner: Callable[[Edges, Edges], Matrix]
    ) -> Matrix:
        block, n = np.zeros((len(rows[0]), len(columns[0]))), self.likelihood.n_nodes
        is_lagged_row, is_lagged_column = rows[1] >= n, columns[1] >= n
        (i, j), (k, m) = _take_edges(rows, is_lagged_row), _take_edges(columns, is_lagged_column)
        block[np.ix_(is_lagged_row, is_lagged_column)] = (
            self._standardized_precision[np.ix_(i, k)]
            * self.likelihood.lag_correlations[np.ix_(j - n, m - n)]
        )
        # The reverse of a lagged edge is neither kind, and has no information.
        is_inner_row, is_inner_column = np.maximum(*rows) < n, np.maximum(*columns) < n
        if is_inner_row.any() and is_inner_column.any():
            block[np.ix_(is_inner_row, is_inner_column)] = compute_inner(
                _take_edges(rows, is_inner_row), _take_edges(columns, is_inner_column)
            )
        return block


def _take_edges(edges: Edges, mask: Mask) -> Edges:
    return edges[0][mask], edges[1][mask]
