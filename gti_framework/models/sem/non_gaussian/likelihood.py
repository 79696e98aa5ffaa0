"""The SEM likelihood for independent non-Gaussian noise: the Gaussian loss minus the negentropy."""

import math
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.models.sem.likelihood import SEMEvaluation, SEMLikelihood
from gti_framework.models.sem.non_gaussian.complete_rows import CompleteRows
from gti_framework.selection import tuning
from gti_framework.selection.likelihood import Edges


class NonGaussianLikelihood(SEMLikelihood):
    """The loss of `gaussian`, plus `max_negentropy` minus the negentropy of the residuals of `rows`.

    The negentropy identifies the rotation of the residuals, which adds N(N − 1)/2 to `n_moments`.
    """

    def __init__(self, gaussian: SEMLikelihood, rows: CompleteRows, max_negentropy: float) -> None:
        vars(self).update(vars(gaussian))
        self.gaussian, self.rows, self.max_negentropy = gaussian, rows, max_negentropy
        self.sample_fraction, self.max_trials = (
            rows.n_samples / self.n_samples,
            tuning.MAX_EXPENSIVE_EVALUATIONS,
        )
        self.n_moments += math.comb(self.n_nodes, 2)

    def at(self, shift: Matrix) -> NonGaussianEvaluation:
        return NonGaussianEvaluation(self, shift)

    @property
    def supports_sign_flips(self) -> bool:
        return False


class NonGaussianEvaluation(SEMEvaluation):
    likelihood: NonGaussianLikelihood

    def __init__(self, likelihood: NonGaussianLikelihood, shift: Matrix) -> None:
        super().__init__(likelihood, shift)
        if math.isfinite(self.loss):
            self.residuals = likelihood.rows.compute_residuals(self)
            self.loss += likelihood.sample_fraction * (
                likelihood.max_negentropy - self.residuals.negentropies.sum()
            )

    @cached_property
    def gradient(self) -> Matrix:
        likelihood, residuals = self.likelihood, self.residuals
        products = residuals.first_derivatives @ likelihood.rows.columns.T / residuals.values.shape[1]
        negentropy_gradient = products * likelihood.data.deviations * residuals.scales[:, None]
        return super().gradient + likelihood.sample_fraction * likelihood.pad_matrix(negentropy_gradient)

    def information(self, rows: Edges, columns: Edges) -> Matrix:
        return super().information(rows, columns) + self._compute_negentropy_information(rows, columns)

    def hessian(self, edges: Edges, definite: bool = False) -> Matrix:
        return super().hessian(edges, definite) + self._compute_negentropy_information(edges, edges)

    def information_diagonal(self) -> Matrix:
        excess_precision, residual_covariance = self._negentropy_terms
        partial_variances = self.observed_covariance.diagonal() - residual_covariance**2
        return super().information_diagonal() + self.likelihood.pad_matrix(
            excess_precision[:, None] * partial_variances
        )

    def _compute_negentropy_information(self, rows: Edges, columns: Edges) -> Matrix:
        """Return the information that the negentropy adds between the edges `rows` and `columns`.

        For two edges with the same target, it is the target's excess precision times the covariance of their
        sources given the target's noise, which only rescales the residual. For other pairs it is zero.
        """
        (excess_precision, residual_covariance), block = (
            self._negentropy_terms,
            np.zeros((len(rows[0]), len(columns[0]))),
        )
        a, b = np.nonzero(rows[0][:, None] == columns[0])
        i, j, m = rows[0][a], rows[1][a], columns[1][b]
        block[a, b] = excess_precision[i] * (
            self.observed_covariance[j, m] - residual_covariance[i, j] * residual_covariance[i, m]
        )
        return block

    @cached_property
    def _negentropy_terms(self) -> tuple[Vector, Matrix]:
        """Each node's excess precision, shape (N,), and the standardized residuals' covariance with x."""
        products = self.compute_residuals(self.observed_covariance)
        variances = np.sum(products * self.A, axis=1)
        excess_precision = self.likelihood.sample_fraction * self.residuals.curvatures / variances
        return excess_precision, products / np.sqrt(variances)[:, None]
