"""Projection onto the shifts that match a spectral template, for Douglas-Rachford splitting."""

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.models.polynomial.spectral_estimator import SpectralTemplate
from gti_framework.search.whitening.manifold import ConstraintManifold


class RootManifold(ConstraintManifold):
    """The matrices Z = I − S/weight_scale for which h(S) equals `template` within its standard errors.

    In the template's basis, S_ij has the standard error σ_ij·(λ_i − λ_j)/(η_i − η_j). So S_ij is
    unconstrained where two η nearly coincide but their roots differ. The spectral estimator ignores this.

    Parameters
    ----------
    template : SpectralTemplate
    h : PolynomialFilter
    weight_tolerance : float
        The error in a weight, relative to `weight_scale`, that counts as one standard error of `template`.
    weight_scale : float
        The typical magnitude of an edge weight.
    """

    def __init__(
        self, template: SpectralTemplate, h: PolynomialFilter, weight_tolerance: float, weight_scale: float
    ) -> None:
        self.eigenvectors, self.weight_scale, weight_tolerance = (
            template.eigenvectors,
            weight_scale,
            weight_tolerance * weight_scale,
        )
        self.column_scale = np.ones(len(self.eigenvectors))
        candidates = template.find_eigenvalue_candidates(h)
        max_root_count = max(map(len, candidates))
        self.roots = np.array([np.resize(roots, max_root_count) for roots in candidates])

        root_ranges = np.subtract.outer(self.roots.max(axis=1), self.roots.min(axis=1))
        entry_variances = (
            template.standard_errors * np.maximum(root_ranges, root_ranges.T).clip(weight_tolerance)
        ) ** 2
        self.damping_factors = entry_variances / (
            entry_variances
            + (weight_tolerance * np.subtract.outer(template.eigenvalues, template.eigenvalues)) ** 2
        )
        # The standard error of a root is σ/h′, or √(σ/h″) at a stationary point.
        error = np.diag(template.standard_errors)[:, None]
        slope, curvature = (np.abs(h.polynomial.deriv(order)(self.roots)) for order in (1, 2))
        stiffness = (weight_tolerance * (slope + np.sqrt(curvature * error)) / error) ** 2
        self.step_fractions = stiffness / (1 + stiffness)

    def project_matrix(self, Y: Matrix) -> Matrix:
        """Return an approximate proximal point of `Y`, shape (N, N).

        It shrinks the off-diagonal entries in the template's basis, then each eigenvalue towards a root.
        """
        identity = np.eye(len(Y))
        X = self.weight_scale * (identity - Y)
        eigenvalues, rotation = np.linalg.eigh(
            self.damping_factors * (self.eigenvectors.T @ X @ self.eigenvectors)
        )
        template_indices = np.abs(rotation).argmax(axis=0)
        root_offsets, step_fractions = (
            self.roots[template_indices] - eigenvalues[:, None],
            self.step_fractions[template_indices],
        )
        chosen = np.arange(len(X)), (step_fractions * root_offsets**2).argmin(axis=1)
        eigenvectors = self.eigenvectors @ rotation
        return (
            identity
            - eigenvectors
            * ((eigenvalues + (step_fractions * root_offsets)[chosen]) / self.weight_scale)
            @ eigenvectors.T
        )
