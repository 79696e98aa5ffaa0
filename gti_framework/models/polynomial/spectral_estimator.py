"""The estimator of the thesis: signs from the mean give H = h(S), and one root per eigenvalue gives S."""

from dataclasses import dataclass

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.core.components import Solve
from gti_framework.data.moments import Moments
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.optimization.problems import DiscreteLeastSquares
from gti_framework.selection.likelihood import SQRT_EPSILON

# A stationary point replaces a missing double root if its residual is at most this many standard errors.
DOUBLE_ROOT_STANDARD_ERRORS = 4.0
# The assumed standard error of an entry of a `FilterMatrix`, relative to the entries' root mean square.
FILTER_MATRIX_RELATIVE_ERROR = 0.01


@dataclass(frozen=True)
class InputDistribution:
    """The known distribution N(μ, LLᵀ) of the input e. If `mean` is None, the data's mean is ignored."""

    cholesky_factor: Matrix
    mean: Vector | None

    @property
    def is_white(self) -> bool:
        return np.allclose(
            self.cholesky_factor / self.cholesky_factor[0, 0],
            np.eye(len(self.cholesky_factor)),
            rtol=0,
            atol=1e-10,
        )

    def compute_output_covariance(self, h: PolynomialFilter, shift: Matrix) -> Matrix:
        """Return the covariance of h(S)e for S = `shift`, shape (N, N)."""
        factor = h.compute_horner_terms(shift)[0] @ self.cholesky_factor
        return factor @ factor.T


@dataclass(frozen=True)
class SpectralTemplate:
    """An estimate U diag(η) Uᵀ of h(S), which has the same eigenvectors as S.

    Attributes
    ----------
    eigenvectors : ndarray of shape (N, N)
        U.
    eigenvalues : ndarray of shape (N,)
        η.
    standard_errors : ndarray of shape (N, N)
        The standard error of each entry of the estimate, in the basis U.
    is_signed : bool
        False if only |η| is known.
    """

    eigenvectors: Matrix
    eigenvalues: Vector
    standard_errors: Matrix
    is_signed: bool = True

    @classmethod
    def from_filter_matrix(cls, H: Matrix) -> SpectralTemplate:
        eigenvalues, eigenvectors = np.linalg.eigh(H)
        return cls(
            eigenvectors,
            eigenvalues,
            np.full_like(H, FILTER_MATRIX_RELATIVE_ERROR * (np.sqrt(np.mean(H**2)) or 1.0)),
        )

    def find_eigenvalue_candidates(self, h: PolynomialFilter) -> list[Vector]:
        """Return the candidate values of each eigenvalue of S under the filter `h`."""
        return h.find_eigenvalue_candidates(
            self.eigenvalues, DOUBLE_ROOT_STANDARD_ERRORS * np.diag(self.standard_errors), self.is_signed
        )

    def build_root_problem(self, h: PolynomialFilter) -> DiscreteLeastSquares:
        """Return the problem of choosing candidates λ that minimize ‖diag S‖ = ‖(U∘U)λ‖."""
        return DiscreteLeastSquares(
            self.eigenvectors**2, np.zeros(len(self.eigenvalues)), self.find_eigenvalue_candidates(h)
        )

    def build_shift(self, shift_eigenvalues: Vector) -> Matrix:
        """Return U diag(`shift_eigenvalues`) Uᵀ with its diagonal set to zero."""
        upper = np.triu(self.eigenvectors * shift_eigenvalues @ self.eigenvectors.T, 1)
        return upper + upper.T


class FilterFamily:
    """The symmetric solutions H = G diag(q) Λ^(1/2) Gᵀ of HΣH = C, one for each sign vector q.

    Here Σ = LLᵀ, LᵀCL = QΛQᵀ and G = L⁻ᵀQ.
    """

    def __init__(self, data: Moments, input_distribution: InputDistribution) -> None:
        self.data, self.input_distribution = data, input_distribution
        eigenvalues, eigenvectors = np.linalg.eigh(data.covariance)
        # The SVD of a factor avoids squaring the condition number, as forming LᵀCL would.
        self.Q, self.magnitudes, _ = np.linalg.svd(
            input_distribution.cholesky_factor.T @ eigenvectors * np.sqrt(eigenvalues.clip(0))
        )
        self.basis = np.linalg.solve(input_distribution.cholesky_factor.T, self.Q)

    def build_sign_problem(self) -> DiscreteLeastSquares:
        """Return the problem of choosing q to minimize ‖Hμ − m‖ for the data's mean m."""
        assert self.input_distribution.mean is not None
        assert self.data.mean is not None
        columns = self.basis * (self.magnitudes * (self.input_distribution.mean @ self.basis))
        return DiscreteLeastSquares(columns, self.data.mean)

    def compute_entry_variances(self, signs: Vector) -> Matrix:
        """Return the sampling variances of K = LᵀHL in the basis Q, shape (N, N); halved on the diagonal.

        K² = LᵀCL, so an error in C propagates to K_ij divided by k_i + k_j. Where that sum vanishes, the two
        eigenvectors are not identified, and the variance is capped at |k_i k_j|.
        """
        k = signs * self.magnitudes.clip(SQRT_EPSILON**2 * self.magnitudes[0])
        products = np.abs(np.outer(k, k))
        return products**2 / (np.add.outer(k, k) ** 2 * min(self.data.n_samples, SQRT_EPSILON**-2) + products)

    def build_template(
        self, signs: Vector | None = None, correction: Matrix | float = 0.0
    ) -> SpectralTemplate:
        """Return H for `signs`, with `correction` added to K. `signs=None` gives |H|, for white input."""
        q = np.ones_like(self.magnitudes) if signs is None else signs
        values, vectors = np.linalg.eigh(
            self.basis @ (np.diag(q * self.magnitudes) + correction) @ self.basis.T
        )
        squared_projections = (vectors.T @ self.basis) ** 2
        errors = np.sqrt(
            (1 + np.eye(len(q)))
            * (squared_projections @ self.compute_entry_variances(q) @ squared_projections.T)
        )
        return SpectralTemplate(
            vectors, values, errors + SQRT_EPSILON * np.abs(values).max(), signs is not None
        )


def estimate_shift_from_template(template: SpectralTemplate, h: PolynomialFilter, solve: Solve) -> Matrix:
    return template.build_shift(solve(template.build_root_problem(h)).x)


def estimate_shift_from_moments(
    data: Moments, input_distribution: InputDistribution, h: PolynomialFilter, solve: Solve
) -> Matrix:
    family = FilterFamily(data, input_distribution)
    signs = None if input_distribution.mean is None else solve(family.build_sign_problem()).x
    return estimate_shift_from_template(family.build_template(signs), h, solve)
