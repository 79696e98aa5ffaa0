"""Likelihoods of the moments of x = h(S)e and of an observed filter matrix h(S)."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Indices, Matrix
from gti_framework.base.compiling import compiled
from gti_framework.data.moments import Moments
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.models.polynomial.spectral_estimator import InputDistribution
from gti_framework.selection import tuning
from gti_framework.selection.likelihood import Edges, Evaluation, Likelihood

# The squared rounding error of one moment at an exact fit.
RESOLUTION_PER_MOMENT = 1e-18


class DeconvolutionLikelihood(Likelihood):
    """The loss ‖h(S) − H‖² for an observed `H`, shape (N, N), divided by its value at S = 0."""

    max_trials = tuning.MAX_EXPENSIVE_EVALUATIONS

    def __init__(self, H: Matrix, h: PolynomialFilter) -> None:
        super().__init__(n := len(H), math.inf)
        self.H, self.h, self.resolution = H, h, RESOLUTION_PER_MOMENT * self.n_moments
        self.scale = float(np.linalg.norm(H - h.coefficients[0] * np.eye(n))) or 1.0

    def at(self, shift: Matrix) -> PolynomialEvaluation:
        return DeconvolutionEvaluation(self, shift)


class MomentLikelihood(Likelihood):
    """The Kullback-Leibler divergence of N(Hμ, HΣH + εI) from N(m, C + εI), where H = h(S).

    With ε = 0 the loss is infinite wherever H is singular, which separates its local minima, and it is
    ill-conditioned nearby. Adding ε to both covariances smooths the loss and preserves every exact fit.

    Parameters
    ----------
    data : Moments
        The covariance C and the mean m.
    input_distribution : InputDistribution
        The covariance Σ and the mean μ of the input.
    h : PolynomialFilter
    ridge : float
        ε, as a fraction of the mean variance.
    """

    max_trials = tuning.MAX_EXPENSIVE_EVALUATIONS

    def __init__(
        self, data: Moments, input_distribution: InputDistribution, h: PolynomialFilter, ridge: float
    ) -> None:
        super().__init__(len(data.nodes), data.n_samples)
        self.n_moments += 0 if input_distribution.mean is None else self.n_nodes
        self.data, self.input_distribution, self.h = data, input_distribution, h
        self.resolution, self.error_inflation = RESOLUTION_PER_MOMENT * self.n_moments, data.error_inflation
        self.absolute_ridge = ridge * np.diag(data.covariance).mean()
        # C can have nonpositive eigenvalues, from rounding or from n_samples ≤ N.
        eigenvalues, eigenvectors = np.linalg.eigh(data.covariance)
        self.covariance = data.covariance - eigenvectors * eigenvalues.clip(max=0) @ eigenvectors.T
        self.log_determinant = np.log(eigenvalues.clip(0) + self.absolute_ridge).sum()

    def at(self, shift: Matrix) -> PolynomialEvaluation:
        return MomentEvaluation(self, shift)


class PolynomialEvaluation(Evaluation):
    """Derivatives of a loss that depends on dH only through W·dH·R, to second order.

    Along E, dH = Σ_k S^k E P_(k+1), so W·dH·R = Σ_k X_k E Y_kᵀ with X_k = W S^k and Y_k = Rᵀ P_(k+1).
    The Fisher information ½‖W dH R + (W dH R)ᵀ‖² needs only the Gram matrices of the X_k and Y_k.

    Attributes
    ----------
    whitener : ndarray of shape (N, N)
        W.
    response : ndarray of shape (N, N) or (N, N + 1)
        R. The optional last column belongs to the mean, and is not symmetrized in the information.
    residual : ndarray of the shape of `response`
        The gradient of the loss with respect to W·dH·R.
    """

    whitener: Matrix
    response: Matrix
    residual: Matrix

    def __init__(self, h: PolynomialFilter, shift: Matrix) -> None:
        self.shift, self.horner_terms = shift, h.compute_horner_terms(shift)

    @cached_property
    def _factors(self) -> tuple[Matrix, Matrix]:
        X = [self.whitener]
        for _ in self.horner_terms[2:]:
            X.append(X[-1] @ self.shift)
        return np.array(X), self.response.T @ self.horner_terms[1:]

    @cached_property
    def _gram_matrices(self) -> tuple[Matrix, Matrix, Matrix]:
        """XᵀX, YᵀY and XᵀY, indexed [node, node, (k, l)]."""
        n = len(self.shift)
        X, Y = (factor.transpose(1, 2, 0).reshape(factor.shape[1], -1) for factor in self._factors)

        def reshape_by_node(gram: Matrix) -> Matrix:
            d = len(gram) // n
            return np.ascontiguousarray(gram.reshape(n, d, n, d).transpose(0, 2, 1, 3).reshape(n, n, d * d))

        cross = X.T @ Y[:n]
        return (
            reshape_by_node(X.T @ X),
            reshape_by_node(Y.T @ Y),
            np.array([reshape_by_node(cross), reshape_by_node(cross.T)]),
        )

    @cached_property
    def gradient(self) -> Matrix:
        X, Y = self._factors
        directed_gradient = (X.transpose(0, 2, 1) @ self.residual @ Y).sum(axis=0)
        return directed_gradient + directed_gradient.T

    def information(self, rows: Edges, columns: Edges) -> Matrix:
        return _compute_information(
            *self._gram_matrices, *(np.ascontiguousarray(indices) for indices in (*rows, *columns))
        )

    def information_diagonal(self) -> Matrix:
        XX, YY, (XY, YX) = self._gram_matrices
        directed_diagonal = np.zeros_like(self.shift)
        for left, right in ((XX, YY), (XY, YX)):
            directed_diagonal += np.einsum("aak->ak", left) @ np.einsum("aak->ak", right).T
            directed_diagonal += np.einsum("abk,bak->ab", left, right)
        return directed_diagonal + directed_diagonal.T


class DeconvolutionEvaluation(PolynomialEvaluation):
    """`DeconvolutionLikelihood` at one shift."""

    def __init__(self, likelihood: DeconvolutionLikelihood, shift: Matrix) -> None:
        super().__init__(likelihood.h, shift)
        error = (self.horner_terms[0] - likelihood.H) / likelihood.scale
        self.loss, self.residual = float(np.vdot(error, error)), 2 * error
        self.response = np.eye(len(shift))
        self.whitener = self.response / likelihood.scale


class MomentEvaluation(PolynomialEvaluation):
    """`MomentLikelihood` at one shift."""

    def __init__(self, likelihood: MomentLikelihood, shift: Matrix) -> None:
        super().__init__(likelihood.h, shift)
        H, input_distribution = self.horner_terms[0], likelihood.input_distribution
        factor = H @ input_distribution.cholesky_factor
        # QR gives the Cholesky factor of HΣH + εI without forming it, so it cannot fail.
        upper = np.linalg.qr(
            np.vstack([factor.T, math.sqrt(likelihood.absolute_ridge) * np.eye(len(H))]), mode="r"
        )
        W = self.whitener = lapack.dtrtri(upper)[0].T
        covariance_error = W @ (likelihood.covariance - factor @ factor.T) @ W.T
        squared_norm = float(np.vdot(covariance_error, covariance_error))
        if squared_norm < 1e-8:
            # The trace and the log-determinant cancel catastrophically, so use the second-order expansion.
            self.loss = squared_norm / 4
        else:
            log_ratio = 2 * np.log(np.abs(np.diag(upper))).sum() - likelihood.log_determinant
            self.loss = float(np.trace(covariance_error) + log_ratio) / 2
            # No eigenvalue of the error is below −1, so anything less is rounding error from a huge shift.
            if covariance_error.diagonal().min() < -2:
                self.loss = math.inf
        self.response, self.residual = input_distribution.cholesky_factor @ (W @ factor).T, -covariance_error
        if input_distribution.mean is not None:
            error = W @ (H @ input_distribution.mean - likelihood.data.mean)
            self.loss += float(error @ error) / 2
            self.response = np.column_stack([self.response, input_distribution.mean])
            self.residual = np.column_stack([self.residual - np.outer(error, error), error])

    def findings(self) -> dict[str, Any]:
        root = lapack.dtrtri(self.whitener, lower=True)[0]
        return {"covariance": root @ root.T}


@compiled(fastmath=True)
def _compute_information(
    XX: Matrix, YY: Matrix, cross: Matrix, a: Indices, b: Indices, c: Indices, d: Indices
) -> Matrix:
    """Return the information between the edges (a, b) and (c, d), summed over both orientations of each."""
    XY, YX = cross[0], cross[1]
    block = np.empty((len(a), len(c)))
    for row in range(len(a)):
        i, j = a[row], b[row]
        for column in range(len(c)):
            p, q = c[column], d[column]
            total = 0.0
            for k in range(XX.shape[2]):
                total += XX[i, p, k] * YY[j, q, k] + XX[j, q, k] * YY[i, p, k]
                total += XX[i, q, k] * YY[j, p, k] + XX[j, p, k] * YY[i, q, k]
                total += XY[i, p, k] * YX[j, q, k] + XY[j, q, k] * YX[i, p, k]
                total += XY[i, q, k] * YX[j, p, k] + XY[j, p, k] * YX[i, q, k]
            block[row, column] = total
    return block
