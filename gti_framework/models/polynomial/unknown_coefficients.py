"""The polynomial model with unknown coefficients and white input, whose power spectrum is h(λ)²."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.data.moments import Moments
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.models.spectral_likelihood import PowerSpectrum, SpectralEvaluation, SpectralLikelihood
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.likelihood import Edges

# h may change sign only in this many gaps between eigenvalues: those where the variance is smallest.
MAX_SIGN_CHANGE_GAPS = 8


class SquaredPolynomial(PowerSpectrum):
    """The spectrum h(λ)² + `ridge` for a polynomial h of `degree`. θ holds its coefficients."""

    has_scale, is_scale_free = False, True

    def __init__(self, degree: int, ridge: float) -> None:
        self.degree, self.ridge, self.start = degree, ridge, np.eye(degree + 1)[0]
        self.bounds = np.outer([-1, 1], np.full(degree + 1, np.inf))

    def compute_variances(self, eigenvalues: Vector, values: Vector) -> Vector:
        return polynomial.polyval(eigenvalues, values) ** 2 + self.ridge

    def compute_derivatives(self, eigenvalues: Vector, values: Vector) -> tuple[Vector, Matrix]:
        powers = np.vander(eigenvalues, len(values), increasing=True).T
        slopes, response = values[1:] * np.arange(1, len(values)) @ powers[:-1], values @ powers
        return 2 * response * slopes, 2 * response * powers

    def list_starts(self, eigenvalues: Vector, observed: Vector, previous: Vector) -> Sequence[Vector]:
        """Return `previous`, and the best weighted least-squares fit to ±√observed over the sign patterns."""
        magnitudes, weights = np.sqrt((observed - self.ridge).clip(0)), observed**-0.5
        gaps = np.argsort(magnitudes[1:] + magnitudes[:-1])[:MAX_SIGN_CHANGE_GAPS]
        signs = (-1.0) ** (_list_subsets(len(gaps), self.degree) @ (np.arange(len(observed)) > gaps[:, None]))
        powers = np.vander(eigenvalues, self.degree + 1, increasing=True)
        fits = np.linalg.lstsq(powers * weights[:, None], (signs * magnitudes * weights).T)[0].T
        variances = (fits @ powers.T) ** 2 + self.ridge
        return previous, fits[(observed / variances + np.log(variances)).sum(axis=1).argmin()]


@cache
def _list_subsets(count: int, max_size: int) -> Matrix:
    """Return the indicator rows of the subsets of `count` items with at most `max_size` members."""
    subsets = (one for size in range(max_size + 1) for one in combinations(range(count), size))
    return np.array([np.isin(range(count), subset) for subset in subsets], int)


class CoefficientLikelihood(SpectralLikelihood):
    """The likelihood of `data`, with `ridge` times the mean variance added to both covariances."""

    def __init__(self, data: Moments, degree: int, ridge: float, input_variance: float) -> None:
        matrix = data.covariance + ridge * data.variances.mean() * np.eye(len(data.nodes))
        smoothed = Covariance(matrix, data.n_samples, math.inf, data.error_inflation)
        super().__init__(smoothed, SquaredPolynomial(degree, ridge / (1 + ridge)))
        self.n_rows, self.input_variance = data.n_rows, input_variance

    def at(self, shift: Matrix) -> CoefficientEvaluation:
        return CoefficientEvaluation(self, shift)


class CoefficientEvaluation(SpectralEvaluation):
    """`CoefficientLikelihood` at one shift. Of h and −h it reports the one with h(0) ≥ 0."""

    likelihood: CoefficientLikelihood

    @property
    def _coefficient_unit(self) -> float:
        return math.copysign(
            math.sqrt(self.scales[0] / self.likelihood.input_variance), self.spectrum_point.values[0]
        )

    def compute_parameter_variances(self, edges: Edges) -> dict[str, Any]:
        return {
            "coefficients": self.compute_parameter_covariance(edges).diagonal() * self._coefficient_unit**2
        }

    def findings(self) -> dict[str, Any]:
        coefficients = self.spectrum_point.values * self._coefficient_unit
        h = PolynomialFilter(coefficients.tolist())
        return super().findings() | {
            "description": f"undirected polynomial model, fitted h(x) = {h}, white input",
            "noise": self.likelihood.input_variance * np.eye(len(self.shift)),
            "parameters": {"coefficients": coefficients},
        }
