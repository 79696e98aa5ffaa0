"""An approximation of negentropy by the means of two bounded contrast functions.

For a standardized residual u, they are w = 1/(1 + u²/2) for the tails and u·w for the skewness. With q the
sum of their squared z-scores under a Gaussian, the negentropy is J = ½ log(1 + q). For small q this is
Hyvärinen's (1998) q/2. For large q the logarithm keeps the statistic of a false edge approximately χ².
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.compiling import compiled

# Under a Gaussian: the mean of w, and the residual variances of w and u·w regressed on 1, u and u².
EVEN_MEAN = math.sqrt(math.pi) * math.e * math.erfc(1)
EVEN_VARIANCE = 1 - EVEN_MEAN / 2 - EVEN_MEAN**2 - (2 - 3 * EVEN_MEAN) ** 2 / 2
ODD_VARIANCE = 3 * EVEN_MEAN - 2 - (2 - 2 * EVEN_MEAN) ** 2


@compiled(allocates=False, fastmath={"contract", "reassoc"})
def compute_negentropy(weights: Vector, columns: Matrix, residual: Vector) -> tuple[float, float]:
    """Return J of `weights` @ `columns`, and the factor that standardizes that sum.

    `columns`, shape (D, T), must be centered. The standardized sum is written to `residual`, shape (T,).
    """
    T = len(residual)
    for t in range(T):
        residual[t] = 0.0
    for k in range(len(weights)):
        weight = weights[k]
        if weight != 0:
            for t in range(T):
                residual[t] += weight * columns[k, t]
    sum_of_squares = even = odd = 0.0
    for t in range(T):
        sum_of_squares += residual[t] ** 2
    scale = math.sqrt(T / sum_of_squares) if sum_of_squares > 0 else 0.0
    for t in range(T):
        residual[t] *= scale
        u = residual[t]
        w = 1 / (1 + u * u / 2)
        even += w
        odd += u * w
    q = (even / T - EVEN_MEAN) ** 2 / EVEN_VARIANCE + (odd / T) ** 2 / ODD_VARIANCE
    return math.log1p(q) / 2, scale


class NegentropyDerivatives(NamedTuple):
    """Derivatives of the negentropy J of each of N residuals.

    Attributes
    ----------
    first_derivatives, second_derivatives : ndarray of shape (N, T)
        Of T·J with respect to each value. The first are corrected for centering and standardization.
    even, odd : ndarray of shape (N,)
        Of J with respect to the means of w and u·w.
    mean_correction, scale_correction : ndarray of shape (N,)
        The coefficients of 1 and u that were subtracted from `first_derivatives`.
    """

    first_derivatives: Matrix
    second_derivatives: Matrix
    even: Vector
    odd: Vector
    mean_correction: Vector
    scale_correction: Vector


@compiled(fastmath={"contract", "reassoc"})
def _compute_derivatives(values: Matrix, negentropies: Vector) -> NegentropyDerivatives:
    n, T = values.shape
    derivatives = NegentropyDerivatives(
        np.empty((n, T)), np.empty((n, T)), np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    )
    for i in range(n):
        row, first_derivatives, second_derivatives = (
            values[i],
            derivatives.first_derivatives[i],
            derivatives.second_derivatives[i],
        )
        even = odd = mean_correction = scale_correction = 0.0
        for t in range(T):
            w = 1 / (1 + row[t] * row[t] / 2)
            even += w
            odd += row[t] * w
        damping = math.exp(-2 * negentropies[i])
        even, odd = damping * (even / T - EVEN_MEAN) / EVEN_VARIANCE, damping * odd / T / ODD_VARIANCE
        for t in range(T):
            u = row[t]
            w = 1 / (1 + u * u / 2)
            derivative = w * (odd * (2 * w - 1) - even * u * w)
            first_derivatives[t], second_derivatives[t] = (
                derivative,
                w * w * (even * (3 - 4 * w) + odd * u * (1 - 4 * w)),
            )
            mean_correction += derivative
            scale_correction += derivative * u
        mean_correction, scale_correction = mean_correction / T, scale_correction / T
        for t in range(T):
            first_derivatives[t] -= mean_correction + scale_correction * row[t]
        (
            derivatives.even[i],
            derivatives.odd[i],
            derivatives.mean_correction[i],
            derivatives.scale_correction[i],
        ) = even, odd, mean_correction, scale_correction
    return derivatives


class Residuals:
    """The residuals A·X of centered `columns` X, shape (D, T), and the derivatives of their negentropies.

    Attributes
    ----------
    values : ndarray of shape (N, T)
        The standardized residuals.
    negentropies : ndarray of shape (N,)
    scales : ndarray of shape (N,)
        The factors that standardized the rows of A·X.
    """

    def __init__(self, A: Matrix, columns: Matrix) -> None:
        self.values = np.empty((len(A), columns.shape[1]))
        pairs = zip(np.ascontiguousarray(A), self.values, strict=True)
        self.negentropies, self.scales = np.transpose(
            [compute_negentropy(a, columns, out) for a, out in pairs]
        )

    @property
    def first_derivatives(self) -> Matrix:
        """T·∂J/∂u for each value, corrected for centering and standardization, shape (N, T)."""
        return self._derivatives.first_derivatives

    @cached_property
    def curvatures(self) -> Vector:
        """Each residual's Fisher information for location in excess of a Gaussian's, shape (N,).

        It equals −∂²J/∂a² when a times independent noise is added to the residual.
        """
        return np.maximum(
            self._derivatives.scale_correction - self._derivatives.second_derivatives.mean(axis=1), 0
        )

    @cached_property
    def rotations(self) -> tuple[Matrix, Matrix]:
        """For each pair i < j, the best angle to rotate uᵢ towards uⱼ and the increase in negentropy.

        A rotation by π/2 only swaps the two, so their negentropy is modeled as c + a·cos 4θ + b·sin 4θ, with
        the first and second derivatives that it has at θ = 0. Both arrays have shape (N, N).
        """
        u, T, derivatives = self.values, self.values.shape[1], self._derivatives
        w = 1 / (1 + u * u / 2)
        first, second = (
            self.first_derivatives @ u.T / T,
            derivatives.second_derivatives @ (u * u).T / T - derivatives.scale_correction[:, None],
        )
        # An equal mixture can have J ≈ 0. Only the derivatives of the two contrast means then detect it.
        for derivative, variance in ((u * w * w, EVEN_VARIANCE), (w * (2 * w - 1), ODD_VARIANCE)):
            derivative -= np.einsum("it,it->i", derivative, u)[:, None] / T * u
            debiased_square = (derivative @ u.T / T) ** 2 - derivative.var(axis=1, keepdims=True) / T
            second += np.exp(-2 * self.negentropies)[:, None] * debiased_square / variance
        a, b = -(second + second.T) / 16, (first - first.T) / 4
        return np.arctan2(b, a) / 4, np.triu(np.hypot(a, b) - a, 1)

    @property
    def influences(self) -> Vector:
        """The influence function of the total negentropy at each sample, up to a constant, shape (T,)."""
        u, (_, _, even, odd, mean_correction, scale_correction) = self.values, self._derivatives
        w = 1 / (1 + u * u / 2)
        return even @ w + odd @ (u * w) - mean_correction @ u - scale_correction @ (u * u) / 2

    @cached_property
    def _derivatives(self) -> NegentropyDerivatives:
        return _compute_derivatives(self.values, self.negentropies)
