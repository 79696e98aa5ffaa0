"""The Gaussian likelihood of a stationary graph signal, with derivatives in closed form.

The covariance is Σ = D U h(Λ; θ) Uᵀ D, where UΛUᵀ is the shift or minus its Laplacian, and D is one scale
or one for each node. By the Daleckii-Krein formula a change E of that operator changes the whitened
covariance by F ∘ UᵀEU, where F holds the divided differences of h over √(h_a h_b). The information is a sum
over the kernel F², whose numerical rank R is small, so E edges cost O(R N³ + R E²) and need no Jacobian.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.compiling import compiled
from gti_framework.selection import tuning
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.gaussian import GaussianLikelihood
from gti_framework.selection.likelihood import SQRT_EPSILON, Edges
from gti_framework.selection.parametric import (
    ParametricEvaluation,
    compute_mean_weight,
    compute_scoring_terms,
    compute_scoring_tolerance,
    fit_parameters,
)

# The low-rank expansion of a kernel drops eigenvalues below this fraction of the largest.
MAX_KERNEL_RANK, KERNEL_TOLERANCE = 32, 1e-9
# The node scales and the parameters of h are fitted alternately, at most this often for one shift.
MAX_SCALE_ITERATIONS = 8


class PowerSpectrum(ABC):
    """The variance h(λ; θ) of a graph signal at each eigenvalue λ, with P parameters θ.

    Attributes
    ----------
    start : ndarray of shape (P,)
        The initial θ.
    bounds : ndarray of shape (2, P)
        The lower and the upper bounds of θ.
    has_scale : bool
        Whether a free factor multiplies h.
    is_scale_free : bool
        Whether θ can absorb any rescaling of λ.
    """

    start: Vector
    bounds: Matrix
    has_scale = True
    is_scale_free = False

    @abstractmethod
    def compute_variances(self, eigenvalues: Vector, values: Vector) -> Vector:
        """Return h at `eigenvalues` for θ = `values`; NaN or infinite outside its domain."""

    @abstractmethod
    def compute_derivatives(self, eigenvalues: Vector, values: Vector) -> tuple[Vector, Matrix]:
        """Return ∂h/∂λ, shape (N,), and ∂h/∂θ, shape (P, N)."""

    @abstractmethod
    def list_starts(self, eigenvalues: Vector, observed: Vector, previous: Vector) -> Sequence[Vector]:
        """Return the θ from which to fit the `observed` variances, given the θ of the `previous` shift."""


class SpectralLikelihood(GaussianLikelihood):
    """The likelihood of `data` under the power `spectrum`, in units of the mean variance.

    Parameters
    ----------
    data : Covariance
    spectrum : PowerSpectrum
    is_laplacian : bool
        Whether the operator is minus the Laplacian of the shift. The spectrum then applies to the contrasts
        between nodes, and the row mean is independent of them, with a free variance.
    has_node_scales : bool
        Whether each node has its own scale. It excludes `is_laplacian`.
    factors : int or "auto"
        The number of latent factors.

    Attributes
    ----------
    fits_spectrum : bool
        If False, θ keeps its initial value and the scales get one update, which is enough to rank starts.
    """

    fits_spectrum = True

    def __init__(
        self,
        data: Covariance,
        spectrum: PowerSpectrum,
        is_laplacian: bool = False,
        has_node_scales: bool = False,
        factors: int | Literal["auto"] = 0,
    ) -> None:
        self.spectrum, self.is_laplacian, self.has_node_scales = spectrum, is_laplacian, has_node_scales
        self.fits_row_mean = is_laplacian
        scale_count = data.n_nodes if has_node_scales else spectrum.has_scale + is_laplacian
        super().__init__(data, len(spectrum.start) + scale_count - spectrum.is_scale_free, factors)
        self.tolerance = compute_scoring_tolerance(self)
        # The warm start of the next evaluation.
        self.values = spectrum.start
        self.inverse_scales = compute_inverse_scales(data, has_node_scales)

    def _set_factor_count(self, count: int) -> bool:
        is_identified, self.max_trials = super()._set_factor_count(count), tuning.MAX_EXPENSIVE_EVALUATIONS
        return is_identified

    def at(self, shift: Matrix) -> SpectralEvaluation:
        return SpectralEvaluation(self, shift)


def compute_inverse_scales(data: Covariance, has_node_scales: bool) -> Vector:
    """Return the factors, shape (N,), that give each column, or the columns on average, unit variance."""
    variances = data.matrix.diagonal() - data.row_mean_variance
    return (variances if has_node_scales else np.full_like(variances, variances.mean())) ** -0.5


class SpectrumPoint:
    """The loss ½ Σ (v/ch + log ch) of the `observed` variances v at θ = `values`, and the best scale c."""

    def __init__(
        self, spectrum: PowerSpectrum, eigenvalues: Vector, observed: Vector, values: Vector
    ) -> None:
        self.spectrum, self.eigenvalues, self.values = spectrum, eigenvalues, values
        self.variances = spectrum.compute_variances(eigenvalues, values)
        ratios = observed / self.variances
        self.scale = float(ratios.sum()) / len(ratios) if spectrum.has_scale else 1.0
        self._ratios = ratios / self.scale
        loss = float(self._ratios.sum() + np.log(self.scale * self.variances).sum()) / 2
        self.loss = loss if math.isfinite(loss) else math.inf

    def compute_derivatives(self) -> tuple[Vector, Matrix]:
        jacobian = self.spectrum.compute_derivatives(self.eigenvalues, self.values)[1] / self.variances
        scale = np.ones_like(self.variances) if self.spectrum.has_scale else None
        return compute_scoring_terms(jacobian, 1 - self._ratios, scale)


class SpectralEvaluation(ParametricEvaluation):
    """`SpectralLikelihood` at one shift. Its parameters are θ, then the scales.

    Attributes
    ----------
    spectrum_point : SpectrumPoint
        The fitted θ and common scale.
    deflated_root : ndarray of shape (N, rank)
        A root of the sample covariance minus that of the latent factors.
    """

    spectrum_point: SpectrumPoint

    def __init__(self, likelihood: SpectralLikelihood, shift: Matrix) -> None:
        self.likelihood, self.shift, self.loss = likelihood, shift, math.inf
        self.is_scale_free = likelihood.spectrum.is_scale_free
        self.node_parameter_count = len(shift) * likelihood.has_node_scales
        if not np.abs(shift).max() < SQRT_EPSILON**-4:
            return
        operator = self.shift = shift / compute_mean_weight(shift) if self.is_scale_free else shift
        if likelihood.is_laplacian:
            # The constant makes the vector of ones the last eigenvector, even of a disconnected graph.
            bound = 3 * np.abs(operator).sum(axis=1).max() or 1.0
            operator = operator - np.diag(operator.sum(axis=1)) + bound / len(shift)
        eigenvalues, self._U = np.linalg.eigh(operator)
        self._eigenvalues = eigenvalues[: len(shift) - likelihood.is_laplacian]
        self._values, self._inverse_scales = likelihood.values, likelihood.inverse_scales
        with np.errstate(all="ignore"):
            match = likelihood.match(self._fit_and_whiten)
        if math.isfinite(match.loss):
            self.loss, self.deflated_root, self._loadings = match.loss, match.root, match.B
            likelihood.values, likelihood.inverse_scales = self._values, self._inverse_scales
            likelihood.tolerance = compute_scoring_tolerance(likelihood, self.loss)

    def _fit_and_whiten(self, root: Matrix) -> tuple[Matrix, float]:
        likelihood, U, eigenvalues = self.likelihood, self._U, self._eigenvalues
        spectrum, loss, count = likelihood.spectrum, math.inf, len(eigenvalues)
        tolerance = likelihood.tolerance if likelihood.fits_spectrum else math.inf
        # With latent factors, `match` itself repeats this method until it converges.
        is_alternating = likelihood.has_node_scales and not likelihood.n_factors
        for _ in range(MAX_SCALE_ITERATIONS if is_alternating else 1):
            is_first = not hasattr(self, "spectrum_point")
            if likelihood.has_node_scales and not is_first:
                precision = U / self.spectrum_point.variances @ U.T
                self._inverse_scales = likelihood.best_scales(precision * (root @ root.T))
            spectral_root = U.T * self._inverse_scales @ root
            observed = np.einsum("ij,ij->i", spectral_root, spectral_root)
            point = self.spectrum_point = fit_parameters(
                partial(SpectrumPoint, spectrum, eigenvalues, observed[:count]),
                spectrum.list_starts(eigenvalues, observed[:count], self._values)
                if is_first
                else [self._values],
                spectrum.bounds,
                tolerance,
            )
            if math.isinf(point.loss):
                return root, -math.inf
            self._values, self._h = point.values, np.append(point.scale * point.variances, observed[count:])
            log_scales = float(np.log(self._inverse_scales).sum())
            previous_loss, loss = loss, point.loss - log_scales
            if previous_loss - loss < tolerance:
                break
        return spectral_root / np.sqrt(self._h)[:, None], log_scales - float(np.log(self._h).sum()) / 2

    @property
    def scales(self) -> Vector:
        """The diagonal of D², shape (N,), in the data's units."""
        return self.spectrum_point.scale / self._inverse_scales**2

    def findings(self) -> dict[str, Any]:
        root = np.hstack([self._U * np.sqrt(self._h) / self._inverse_scales[:, None], self._loadings])
        loadings = {"loadings": self.likelihood.oriented(self._loadings)} if self._loadings.size else {}
        return {"covariance": root @ root.T, "parameters": loadings}

    # ---- Derivatives. A direction is a change of the whitened covariance, in the basis U.

    @cached_property
    def gradient(self) -> Matrix:
        Y, U = self._whiten_columns(self.deflated_root), self._U
        return self._project_on_edges(U @ (self._divided_differences * (np.eye(len(U)) - Y @ Y.T)) @ U.T)

    def compute_edge_information(self, rows: Edges, columns: Edges) -> Matrix:
        a, b, c, d = (np.ascontiguousarray(indices, np.int64) for indices in (*rows, *columns))
        block = _gather_information(*self._edge_kernel, a, b, c, d, self.likelihood.is_laplacian)
        if self._loadings.size:
            block -= self._compute_factor_terms(rows) @ self._compute_factor_terms(columns).T
        return block

    def compute_cross_information(self, edges: Edges) -> Matrix:
        i, j = edges
        cross = self._diagonal_cross_information[:, i, j].T
        if self.likelihood.has_node_scales:
            M, signs = self._scale_kernel
            cross = np.hstack([cross, (M[i] * M[j]) @ signs])
        if self._loadings.size:
            cross = cross - self._compute_factor_terms(edges) @ self._parameter_factor_terms.T
        return cross

    def compute_parameter_information(self) -> Matrix:
        directions, U, h = self._diagonal_directions, self._U, self._h
        information = directions @ directions.T / 2
        if self.likelihood.has_node_scales:
            cross, among_scales = directions @ (U * U).T, np.eye(len(U)) + (U * h @ U.T) * (U / h @ U.T)
            information = np.block([[information, cross], [cross.T, among_scales]])
        if self._loadings.size:
            information -= self._parameter_factor_terms @ self._parameter_factor_terms.T
        return information

    def information_diagonal(self) -> Matrix:
        M, signs = self._edge_kernel
        diagonal = np.einsum("iir->ir", M)
        if self.likelihood.is_laplacian:
            return (diagonal[:, None] + diagonal - 2 * M) ** 2 @ signs / 2
        return diagonal * signs @ diagonal.T + M**2 @ signs

    @cached_property
    def _spectrum_derivatives(self) -> tuple[Vector, Matrix]:
        return self.likelihood.spectrum.compute_derivatives(self._eigenvalues, self._values)

    @cached_property
    def _divided_differences(self) -> Matrix:
        """F, shape (N, N). It is zero for the row mean of the Laplacian form."""
        x, h, slopes = self._eigenvalues, self.spectrum_point.variances, self._spectrum_derivatives[0]
        gaps, sums = x[:, None] - x, np.abs(x)[:, None] + np.abs(x)
        # Between nearly equal eigenvalues the quotient cancels, and the mean slope is more accurate.
        is_distinct = np.abs(gaps) > SQRT_EPSILON * (sums + self.likelihood.spectrum.has_scale)
        quotients = np.divide(h[:, None] - h, gaps, out=(slopes[:, None] + slopes) / 2, where=is_distinct)
        F = np.zeros_like(self.shift)
        F[: len(x), : len(x)] = quotients / np.outer(np.sqrt(h), np.sqrt(h))
        return F

    @cached_property
    def _diagonal_directions(self) -> Matrix:
        """The directions of θ (zero at a bound), the common scale and the row mean's variance, as rows."""
        likelihood, count = self.likelihood, len(self._eigenvalues)
        (lower, upper), jacobian = likelihood.spectrum.bounds, self._spectrum_derivatives[1]
        is_interior = (lower < self._values) & (self._values < upper)
        has_common_scale = likelihood.spectrum.has_scale and not likelihood.has_node_scales
        directions = np.zeros((len(lower) + has_common_scale + likelihood.is_laplacian, len(self.shift)))
        directions[: len(lower), :count] = jacobian / self.spectrum_point.variances * is_interior[:, None]
        directions[len(lower) : len(lower) + has_common_scale, :count] = 1
        directions[len(lower) + has_common_scale :, count:] = 1
        return directions

    @cached_property
    def _diagonal_cross_information(self) -> Matrix:
        weights, U = self._diagonal_directions * self._divided_differences.diagonal(), self._U
        return self._project_on_edges((U * weights[:, None]) @ U.T)

    @cached_property
    def _edge_kernel(self) -> tuple[Matrix, Vector]:
        return _expand_kernel(self._U, self._divided_differences**2)

    @cached_property
    def _scale_kernel(self) -> tuple[Matrix, Vector]:
        ratios = np.sqrt(self._h[:, None] / self._h)
        return _expand_kernel(self._U, self._divided_differences * (ratios + ratios.T))

    def _project_on_edges(self, matrices: Matrix) -> Matrix:
        """Return ½⟨M, E⟩ for each M of `matrices` and the change E of the operator by each edge."""
        if not self.likelihood.is_laplacian:
            return matrices
        diagonal = np.einsum("...ii->...i", matrices) / 2
        return matrices - diagonal[..., None] - diagonal[..., None, :]

    def _whiten_columns(self, columns: Matrix) -> Matrix:
        return (self._U.T * self._inverse_scales @ columns) / np.sqrt(self._h)[:, None]

    # ---- Latent factors. With Q an orthonormal basis of the whitened loadings, they absorb from the
    # information of the directions J and K the inner product of T·J·Q and T·K·Q, for T² = I − QQᵀ/2.

    @cached_property
    def _factor_basis(self) -> Matrix:
        return np.linalg.qr(self._whiten_columns(self._loadings))[0]

    @cached_property
    def _filtered_factor_basis(self) -> Matrix:
        return (self._U[:, None] * self._factor_basis.T) @ self._divided_differences

    def _flatten_factor_terms(self, products: Matrix) -> Matrix:
        """Return T·J·Q as a row for each (J·Q)ᵀ of `products`, shape (count, factor count, N)."""
        Q = self._factor_basis
        return (products - (1 - math.sqrt(0.5)) * products @ Q @ Q.T).reshape(len(products), Q.size)

    def _compute_factor_terms(self, edges: Edges) -> Matrix:
        U, Z, (i, j) = self._U[:, None], self._filtered_factor_basis, edges
        is_laplacian = self.likelihood.is_laplacian
        return self._flatten_factor_terms(
            (U[j] - U[i]) * (Z[i] - Z[j]) if is_laplacian else U[i] * Z[j] + U[j] * Z[i]
        )

    @cached_property
    def _parameter_factor_terms(self) -> Matrix:
        Q = self._factor_basis
        products = self._diagonal_directions[:, None] * Q.T
        if self.likelihood.has_node_scales:
            p, q = self._U / np.sqrt(self._h), self._U * np.sqrt(self._h)
            products = np.concatenate(
                [products, (q @ Q)[..., None] * p[:, None] + (p @ Q)[..., None] * q[:, None]]
            )
        return self._flatten_factor_terms(products)


def _expand_kernel(U: Matrix, kernel: Matrix) -> tuple[Matrix, Vector]:
    """Expand `kernel` as Σ_r s_r k_r k_rᵀ. Return U diag(k_r) Uᵀ, shape (N, N, R), and the signs s_r."""
    n, scales = len(U), np.sqrt(np.abs(kernel).mean(axis=1))
    scales[scales == 0] = 1
    kernel, basis = kernel / np.outer(scales, scales), np.eye(n)
    if n > MAX_KERNEL_RANK:
        basis = np.linalg.qr(kernel @ np.random.default_rng(0).standard_normal((n, MAX_KERNEL_RANK)))[0]
    values, vectors = np.linalg.eigh(basis.T @ kernel @ basis)
    is_kept = np.abs(values) >= KERNEL_TOLERANCE * np.abs(values).max()
    factors = scales[:, None] * (basis @ vectors[:, is_kept]) * np.sqrt(np.abs(values[is_kept]))
    products = ((U * factors.T[:, None]).reshape(-1, n) @ U.T).reshape(-1, n, n)
    return np.ascontiguousarray(products.transpose(1, 2, 0)), np.sign(values[is_kept])


@compiled(fastmath=True)
def _gather_information(
    M: Matrix, signs: Vector, a: Indices, b: Indices, c: Indices, d: Indices, is_laplacian: bool
) -> Matrix:
    """Return the information between the edges (a, b) and (c, d), from the output of `_expand_kernel`."""
    block = np.empty((len(a), len(c)))
    for row in range(len(a)):
        i, j = a[row], b[row]
        for column in range(len(c)):
            p, q, total = c[column], d[column], 0.0
            if is_laplacian:
                for r in range(len(signs)):
                    total += signs[r] * (M[i, p, r] - M[i, q, r] - M[j, p, r] + M[j, q, r]) ** 2 / 2
            else:
                for r in range(len(signs)):
                    total += signs[r] * (M[i, p, r] * M[j, q, r] + M[i, q, r] * M[j, p, r])
            block[row, column] = total
    return block
