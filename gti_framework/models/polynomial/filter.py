"""The polynomial h: evaluation on scalars and matrices, and the solutions of h(λ) = y."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Polynomial

from gti_framework.base.arrays import Matrix, Vector


class PolynomialFilter:
    """h(x) = Σ_k h_k x^k, of degree d ≥ 1.

    Parameters
    ----------
    coefficients : sequence of float
        h_0 to h_d; trailing zeros are dropped.
    """

    def __init__(self, coefficients: Sequence[float]) -> None:
        self.polynomial = Polynomial(coefficients).trim()
        self.coefficients: Vector = self.polynomial.coef.astype(float)
        self.degree = self.polynomial.degree()
        # A repeated root of h′ may be computed as a complex pair, so keep every real part.
        self.stationary_points: Vector = np.unique(self.polynomial.deriv().roots().real.astype(float))

    def __call__(self, x: Matrix) -> Matrix:
        """Evaluate h elementwise on `x`."""
        return np.polyval(self.coefficients[::-1], x)

    def compute_horner_terms(self, shift: Matrix) -> Matrix:
        """Return the Horner terms P_k = Σ_l h_(k+l) S^l for k = 0..d and S = `shift`, shape (d + 1, N, N).

        P_0 is h(S), and its directional derivative along E is Σ_k S^k E P_(k+1).
        """
        horner_terms = self.coefficients[:, None, None] * np.eye(len(shift))
        for k in reversed(range(self.degree)):
            horner_terms[k] += shift @ horner_terms[k + 1]
        return horner_terms

    def find_roots(self, values: Vector) -> np.ndarray:
        """Return the d complex roots of h(λ) = y for each y in `values`, shape (len(values), d)."""
        companions = np.tile(np.eye(self.degree, k=-1), (len(values), 1, 1))
        companions[:, :, -1] = -self.coefficients[:-1] / self.coefficients[-1]
        companions[:, 0, -1] += values / self.coefficients[-1]
        return np.linalg.eigvals(companions)

    def find_eigenvalue_candidates(
        self, values: Vector, tolerances: Vector, signed: bool = True
    ) -> list[Vector]:
        """Return the real solutions of h(λ) = y for each y in `values`, or of h(λ) = ±y unless `signed`.

        An error in y can turn a double root into a complex pair. The stationary point x of h is then a
        candidate if |h(x) − y| is at most the entry of `tolerances`, or if there is no other candidate.
        """
        targets = np.stack([values] if signed else [values, -values], axis=1)
        all_roots = self.find_roots(targets.ravel()).reshape(len(values), -1)
        second_derivatives = self.polynomial.deriv(2)(self.stationary_points)
        candidate_sets = []
        for y, roots, tolerance in zip(targets, all_roots, tolerances, strict=True):
            residuals = self(self.stationary_points) - y[:, None]
            distances = np.where(residuals * second_derivatives > 0, np.abs(residuals), np.inf).min(axis=0)
            candidates = np.concatenate(
                [roots[roots.imag == 0].real, self.stationary_points[distances <= tolerance]]
            )
            if not len(candidates):
                candidates = self.stationary_points[[np.abs(residuals).min(axis=0).argmin()]]
            candidate_sets.append(np.unique(candidates))
        return candidate_sets

    def __str__(self) -> str:
        terms = [
            f"{coefficient:+.4g}" + ("", "x", f"x^{k}")[min(k, 2)]
            for k, coefficient in enumerate(self.coefficients)
            if coefficient
        ]
        text = " ".join(f"{term[0]} {term[1:]}".replace(" 1x", " x") for term in terms)
        return text.removeprefix("+ ") if text[0] == "+" else f"-{text[2:]}"
