"""The whitening matrices of a covariance, and projections onto them.

Every matrix that whitens C is V·B, with BᵀB = C⁻¹ and V orthogonal. The search works on
Z = diag(g)·A·diag(h), where g_i = 1/σ_i and h normalizes the columns. Each entry of Z then has a standard
error near 1/√T, independent of the units and the weights, so one threshold applies to every graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.search.whitening import tuning
from gti_framework.selection.covariance import Covariance


def rescale_singular_values(M: Matrix, transform: Callable[[Vector], Vector]) -> Matrix:
    """Return U·diag(transform(s))·Vᵀ for M = U·diag(s)·Vᵀ.

    The eigendecomposition of MᵀM takes half the time of an SVD. Directions whose singular value is below
    √ε times the largest are attenuated towards zero.
    """
    eigh = lapack.ssyevd if M.dtype == np.float32 else lapack.dsyevd
    squares, right, failed = eigh((M.T @ M).T, overwrite_a=True, lower=True)
    if failed:
        left, values, right = np.linalg.svd(M)
        return left * transform(values) @ right
    values = np.sqrt(np.abs(squares) + np.finfo(M.dtype).eps * squares[-1] + np.finfo(M.dtype).tiny)
    half = right * np.sqrt(transform(values) / values)
    return M @ (half @ half.T)


def compute_polar_factor(M: Matrix) -> Matrix:
    """Return the orthogonal matrix nearest to `M` in the Frobenius norm."""
    return rescale_singular_values(M, np.ones_like)


class ConstraintManifold(ABC):
    """The set of matrices Z, shape (N, N), that are consistent with the data.

    Attributes
    ----------
    column_scale : array, shape (N,)
        h.
    is_rotation_invariant : bool
        Whether V·Z belongs to the set for every orthogonal V.
    has_exact_rows : bool
        Whether, in addition, the entries of each row have the nominal standard error.
    """

    column_scale: Vector
    is_rotation_invariant = has_exact_rows = False

    @abstractmethod
    def project_matrix(self, Y: Matrix) -> Matrix: ...

    def build_projector(self, start: Matrix, step: float) -> Callable[[Matrix], Matrix]:
        """Return the projection for one Douglas–Rachford run from `start`; it may be stateful."""
        return self.project_matrix

    def compute_orthogonal_factor(self, Z: Matrix) -> Matrix:
        """Return the orthogonal V that identifies `Z` within the set."""
        return compute_polar_factor(Z)


class WhiteningManifold(ConstraintManifold):
    """The whitening matrices under uncorrelated noise: Z = V·B·diag(h).

    Parameters
    ----------
    root : array, shape (N, N)
        B.
    column_scale : array, shape (N,), optional
        h; by default it normalizes the columns of B.
    """

    is_rotation_invariant = has_exact_rows = True

    def __init__(self, root: Matrix, column_scale: Vector | None = None) -> None:
        self.column_scale = 1 / np.linalg.norm(root, axis=0) if column_scale is None else column_scale
        self.root = root * self.column_scale
        self._working_root: Matrix = self.root.astype(
            np.float32 if len(root) >= tuning.SINGLE_PRECISION_MIN_NODES else np.float64
        )
        self._inverse = np.linalg.inv(self.root)

    def project_matrix(self, Y: Matrix) -> Matrix:
        B = self._working_root
        return (self._compute_left_factor(Y.astype(B.dtype, copy=False) @ B.T) @ B).astype(
            np.float64, copy=False
        )

    def compute_orthogonal_factor(self, Z: Matrix) -> Matrix:
        return Z @ self._inverse

    def _compute_left_factor(self, M: Matrix) -> Matrix:
        return compute_polar_factor(M)


class RegularizedWhiteningManifold(WhiteningManifold):
    """Approximate whitening matrices, for a covariance with too few samples to be inverted.

    `project_matrix` is the proximal operator of the likelihood: it minimizes
    −log|det Z| + ½ tr(Z C̃ Zᵀ) + ½ ρ‖Z − Y‖², with C̃ the covariance in the units of Z and
    ρ = `proximal_weight`.
    """

    has_exact_rows = False

    def __init__(self, covariance: Matrix, column_scale: Vector, proximal_weight: float) -> None:
        self.proximal_weight = proximal_weight
        shifted = covariance + np.diag(proximal_weight * column_scale**2)
        super().__init__(np.linalg.inv(np.linalg.cholesky(shifted)), column_scale)

    @classmethod
    def from_covariance(cls, data: Covariance) -> RegularizedWhiteningManifold:
        """Derive the column scale from a ridge inverse, with the median eigenvalue of `data` as the ridge."""
        median_singular_value = np.median(np.linalg.svd(data.root, compute_uv=False))
        norms = np.sqrt(
            np.linalg.inv(data.matrix / median_singular_value**2 + np.eye(data.n_nodes)).diagonal()
        )
        return cls(
            data.matrix, median_singular_value * np.sqrt(np.median(norms) / norms), tuning.PROXIMAL_WEIGHT
        )

    def _compute_left_factor(self, M: Matrix) -> Matrix:
        return rescale_singular_values(self.proximal_weight * M, lambda s: (s + np.sqrt(s * s + 4)) / 2)


class CorrelatedWhiteningManifold(WhiteningManifold):
    """The solutions under correlated noise: K·Z = V·B·diag(h), where K whitens the noise correlations.

    The projection has no closed form, so Douglas–Rachford runs on pairs (Z, M) subject to M = K·Z.
    """

    is_rotation_invariant = has_exact_rows = False

    def __init__(self, root: Matrix, column_scale: Vector, whitener: Matrix) -> None:
        # With det K = 1, Z and M have equal weight in the projection.
        determinant_scale = np.exp(-np.linalg.slogdet(whitener)[1] / len(root))
        super().__init__(determinant_scale * root, column_scale)
        self._whitener = determinant_scale * whitener
        self._coupling_inverse = np.linalg.inv(np.eye(len(root)) + self._whitener.T @ self._whitener)

    def build_projector(self, start: Matrix, step: float) -> Callable[[Matrix], Matrix]:
        K, M = self._whitener, self._whitener @ start

        def project_pair(Y: Matrix) -> Matrix:
            projection = WhiteningManifold.project_matrix(self, M)
            Z = self._coupling_inverse @ (Y + K.T @ (2 * projection - M))
            M[:] += step * (K @ Z - projection)
            return Z

        return project_pair

    def project_matrix(self, Y: Matrix) -> Matrix:
        """Return the point nearest to `Y` in the norm ‖K·Z‖."""
        return np.linalg.solve(self._whitener, super().project_matrix(self._whitener @ Y))

    def compute_orthogonal_factor(self, Z: Matrix) -> Matrix:
        return super().compute_orthogonal_factor(self._whitener @ Z)


def build_whitening_manifold(root: Matrix, noise_covariance: Matrix | None = None) -> WhiteningManifold:
    """Return the manifold for the inverse root B and, if given, a known `noise_covariance`."""
    if noise_covariance is None or np.count_nonzero(noise_covariance) == len(noise_covariance):
        return WhiteningManifold(root)
    deviations = np.sqrt(noise_covariance.diagonal())
    whitener = np.linalg.inv(np.linalg.cholesky(noise_covariance / np.outer(deviations, deviations)))
    # The whitener inflates the column norms of B, so h is derived from the noise variances instead.
    return CorrelatedWhiteningManifold(root, tuning.CORRELATED_NOISE_DIAGONAL * deviations, whitener)
