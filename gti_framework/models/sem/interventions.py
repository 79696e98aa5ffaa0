"""The SEM likelihood under hard interventions.

An intervention removes the edges into its target and gives the target its own mean and variance. All other
parameters are shared, the intercepts included, so shifts of the mean are evidence too. With the fraction f_i
of rows in which node i is no target, its residual variance v_i in those rows, and the fraction φ_k of rows in
condition k, the loss is ½ Σ f_i log v_i − Σ φ_k log|det A_k| plus a constant.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.models.sem import kernels
from gti_framework.models.sem.experiment import Experiment
from gti_framework.models.sem.likelihood import NodeRegressions, SEMEvaluation, SEMLikelihood
from gti_framework.search.noise import KnownNoise, NoiseFit, UnequalNoise
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.dimensions import ModelDimensions
from gti_framework.selection.likelihood import EPSILON, Edges


class InterventionalLikelihood(SEMLikelihood):
    """The likelihood of `experiment`, with unequal noise and no latent factors.

    `samples_per_row` is the effective sample size over the number of rows.
    """

    def __init__(
        self,
        experiment: Experiment,
        samples_per_row: float,
        error_inflation: float = 1.0,
        stable_only: bool = False,
    ) -> None:
        is_target, counts = experiment.is_target, experiment.condition_row_counts
        n, row_count = is_target.shape[1], float(counts.sum())
        pooled = experiment.compute_covariances(
            np.ones((1, len(counts)), bool), experiment.scatters, experiment.means
        )[0]
        data = Covariance(pooled, max(samples_per_row * row_count, 2), row_count, error_inflation)
        super().__init__(data, UnequalNoise(), False, 0, stable_only, len(pooled) - n)

        self.is_target, self.row_fractions = is_target, counts / row_count
        # Entry [k, i] is the fraction of all rows that are in condition k, if node i is no target there.
        self.condition_weights = ~is_target * self.row_fractions[:, None]
        self.node_fractions = self.condition_weights.sum(axis=0)
        unit_products, is_ever_free = np.outer(self.units, self.units), self.node_fractions > 0
        # The ridge keeps a node regular that is constant wherever it is no target.
        covariances = experiment.node_covariances / unit_products + EPSILON * np.eye(self.width)
        self.regressions = NodeRegressions(
            covariances, experiment.regression_subsets[1], np.where(is_ever_free, self.node_fractions, 1)
        )
        self.condition_covariances = experiment.scatters / (counts[:, None, None] * unit_products)
        self.experiment, self.target_indices = experiment, list(map(np.flatnonzero, is_target))

        mean_count = np.count_nonzero(experiment.mean_weights)
        self.n_parameters = int(is_ever_free.sum() + is_target.sum())
        self.n_covariances *= len(counts)
        self.n_moments *= len(counts)
        if mean_count:
            self.n_moments += int((~is_target[experiment.conditions]).sum() - is_ever_free.sum())
        within_counts = np.bincount(experiment.conditions, experiment.row_counts - 1)
        self._conditions = [
            ModelDimensions(n, samples_per_row * count, self.n_regressors) for count in within_counts
        ]
        self.loss_offset = self._compute_loss_offset(within_counts)
        self.identified_directions = self.pad_matrix(is_target.T @ ~is_target | ~is_target.T @ is_target) != 0
        self.cut_off = np.pad(~is_ever_free, (0, self.n_regressors))[:, None]

    def at(self, shift: Matrix) -> InterventionalEvaluation:
        return InterventionalEvaluation(self, shift)

    @property
    def supports_sign_flips(self) -> bool:
        return False

    @property
    def testable(self) -> bool:
        return all(condition.testable for condition in self._conditions)

    @cached_property
    def chance_excess(self) -> float:
        return float(np.mean([condition.chance_excess for condition in self._conditions]))

    def get_node_regressions(self, reference: SEMEvaluation | None) -> NodeRegressions:
        return self.regressions

    def _compute_loss_offset(self, within_counts: Vector) -> float:
        """Return the constant under which the saturated model has the loss 0.

        If a condition has too few rows for one, the constant only keeps the loss of sparse graphs positive.
        """
        n, covariances = self.n_nodes, self.condition_covariances
        if within_counts.min() < self.width:
            variances = self.regressions.covariances[self.regressions.matrix_indices, range(n), range(n)]
            return self.dependence + (n - float(self.node_fractions @ np.log(variances))) / 2
        log_dets = np.linalg.slogdet(covariances)[1] - np.linalg.slogdet(covariances[:, n:, n:])[1]
        target_terms = np.sum(self.is_target * np.log(covariances.diagonal(axis1=1, axis2=2)[:, :n]), axis=1)
        return float(self.row_fractions @ (target_terms - log_dets)) / 2


class InterventionalEvaluation(SEMEvaluation):
    """The loss at one shift, with the noise variances and the intercepts profiled out."""

    likelihood: InterventionalLikelihood

    def __init__(self, likelihood: InterventionalLikelihood, shift: Matrix) -> None:
        self.likelihood, self.shift, self.loss, self._is_sparse = likelihood, shift, math.inf, False
        if not np.abs(shift).max() < likelihood.max_weight or (likelihood.stable_only and self.unstable):
            return
        (covariances, indices, _), A, n = likelihood.regressions, self.A, likelihood.n_nodes
        # Row i is the covariance of the residual of node i with each column.
        self._cross_covariances = np.array(
            [row @ covariances[index] for row, index in zip(A, indices, strict=True)]
        )
        variances = np.einsum("ij,ij->i", A, self._cross_covariances)
        if not variances.min() > min(likelihood.min_variance, EPSILON / 2):
            return
        self.noise, log_det = NoiseFit(variances, np.empty((0, n)), 0.0), 0.0
        if self.cyclic:
            sign, log_det = np.linalg.slogdet(A[:, :n])
            if not sign:
                return
            # det A_k = det A · det H[targets, targets].
            blocks = (self.response[np.ix_(targets, targets)] for targets in likelihood.target_indices)
            log_det += likelihood.row_fractions @ [np.linalg.slogdet(block)[1] for block in blocks]
        self.loss = float(
            likelihood.node_fractions @ np.log(variances) / 2 - log_det + likelihood.loss_offset
        )

    @cached_property
    def response(self) -> Matrix:
        """H = (I − S)⁻¹, without any intervention."""
        return np.linalg.inv(self.A[:, : self.likelihood.n_nodes])

    @cached_property
    def _responses(self) -> Matrix:
        """H_k = A_k⁻¹, shape (K, N, N), where A_k lacks the edges into the targets of condition k."""
        identity, H = np.eye(self.likelihood.n_nodes), self.response
        updates = (
            H[:, targets] @ np.linalg.solve(H[np.ix_(targets, targets)], H[targets] - identity[targets])
            for targets in self.likelihood.target_indices
        )
        return np.array([H - update for update in updates])

    @cached_property
    def _mean_response(self) -> Matrix:
        """The derivative of −Σ φ_k log|det A_k| by the shift."""
        return self.likelihood.pad_matrix(
            np.einsum("ki,kji->ij", self.likelihood.condition_weights, self._responses)
        )

    @cached_property
    def _implied_covariances(self) -> Matrix:
        """The nodes' covariances, shape (U, D, D), that the model implies for the targets' moments."""
        likelihood, n, H = self.likelihood, self.likelihood.n_nodes, self._responses
        experiment, observed, is_target = (
            likelihood.experiment,
            likelihood.condition_covariances,
            likelihood.is_target,
        )
        variances = np.where(is_target, observed.diagonal(axis1=1, axis2=2)[:, :n], self.noise.variances)
        implied, means = np.zeros_like(observed), experiment.mean_shifts / likelihood.units
        implied[:, :n, :n] = H * variances[:, None] @ H.swapaxes(1, 2)
        sources = np.where(
            is_target[experiment.conditions], means[:, :n], means[:, n:] @ self.shift[:n, n:].T
        )
        means[:, :n] = [
            H[condition] @ source for condition, source in zip(experiment.conditions, sources, strict=True)
        ]
        if count := likelihood.n_regressors:
            effects = H @ (self.shift[:n, n:] * ~is_target[:, :, None])
            effects = np.concatenate(
                [effects, np.broadcast_to(np.eye(count), (len(H), count, count))], axis=1
            )
            implied += effects @ observed[:, n:, n:] @ effects.swapaxes(1, 2)
        scatters = implied * experiment.condition_row_counts[:, None, None]
        return experiment.compute_covariances(experiment.regression_subsets[0], scatters, means)

    @cached_property
    def gradient(self) -> Matrix:
        precisions = self.likelihood.node_fractions / self.noise.variances
        return self._mean_response - self.likelihood.pad_matrix(precisions[:, None] * self._cross_covariances)

    def information(self, rows: Edges, columns: Edges) -> Matrix:
        return self._compute_curvature(rows, columns, self._implied_covariances, self._mean_response)

    def hessian(self, edges: Edges, definite: bool = False) -> Matrix:
        observed = self.likelihood.regressions.covariances
        if definite:
            return self._compute_curvature(
                edges, edges, observed + self._implied_covariances, self._mean_response
            )
        return self._compute_curvature(edges, edges, observed, self._mean_response - self.gradient)

    def information_diagonal(self) -> Matrix:
        likelihood = self.likelihood
        variances = self._implied_covariances.diagonal(axis1=1, axis2=2)[
            likelihood.regressions.matrix_indices
        ]
        return likelihood.pad_matrix(variances * (likelihood.node_fractions / self.noise.variances)[:, None])

    def findings(self) -> dict[str, Any]:
        """Return the noise variances and the covariance of the observational distribution."""
        likelihood = self.likelihood
        observational = SEMEvaluation(likelihood.with_noise(KnownNoise(self.noise.variances)), self.shift)
        return observational.findings() | {"arrows_rest_on": "the interventions, and on the covariance"}

    def _compute_curvature(self, rows: Edges, columns: Edges, covariances: Matrix, G: Matrix) -> Matrix:
        """Return the second derivatives by entries (i, j) and (k, m), for the nodes' `covariances`.

        `G` is the derivative of −½ Σ f_i log v_i, observed or expected.
        """
        likelihood, (i, j), (k, m) = self.likelihood, rows, columns
        (_, indices, fractions), block = likelihood.regressions, np.zeros((len(i), len(k)))
        a, b = np.nonzero((i[:, None] == k) & (k < likelihood.n_nodes))
        nodes = i[a]
        block[a, b] = (
            likelihood.node_fractions[nodes]
            / self.noise.variances[nodes]
            * covariances[indices[nodes], j[a], m[b]]
        )
        block[a, b] -= 2 * G[rows][a] * G[columns][b] / fractions[nodes]
        kernels.add_determinant_curvature(
            block, self._weighted_responses, *map(np.ascontiguousarray, (i, j, k, m))
        )
        return block

    @cached_property
    def _weighted_responses(self) -> Matrix:
        """√φ_k·H_k[j, i] at [j, i, k], and 0 if i is a target of condition k."""
        return np.ascontiguousarray(
            (self._responses * np.sqrt(self.likelihood.condition_weights)[:, None]).transpose(1, 2, 0)
        )
