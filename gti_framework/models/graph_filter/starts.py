"""Initial graphs: the Box-Cox transform of the sample covariance inverts the filter."""

import math
from functools import cached_property

import numpy as np
from scipy.special import boxcox

from gti_framework.base.arrays import Matrix
from gti_framework.models.spectral_likelihood import compute_inverse_scales
from gti_framework.search.move import mask_largest
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.forest import find_maximum_forest
from gti_framework.selection.likelihood import SQRT_EPSILON

MAX_INITIAL_EDGES_PER_NODE = 3
# 1 − κλ at the constant eigenvector is at least this fraction of its value at the next one.
MIN_BASE_FRACTION = 0.05


class SampleSpectrum:
    """The eigendecomposition of the covariance of `data`, scaled as in `SpectralLikelihood`.

    With `is_laplacian` it is that of the contrasts between nodes, and has N − 1 eigenvalues.
    """

    def __init__(self, data: Covariance, is_laplacian: bool, has_node_scales: bool) -> None:
        self.is_laplacian, self.sample_count = is_laplacian, min(data.n_samples, SQRT_EPSILON**-2)
        inverse_scales = compute_inverse_scales(data, has_node_scales)
        root = inverse_scales[:, None] * data.root
        root = root - is_laplacian * root.mean(axis=0)
        self.covariance = root @ root.T
        eigenvalues, eigenvectors = np.linalg.eigh(self.covariance - is_laplacian / len(root))
        eigenvalues, self.eigenvectors = (
            eigenvalues[int(is_laplacian) :],
            eigenvectors[:, int(is_laplacian) :],
        )
        # With few rows the small eigenvalues are biased towards zero, and would dominate the transform.
        ridge = np.median(eigenvalues[eigenvalues > SQRT_EPSILON * eigenvalues[-1]]) * data.has_few_rows
        self.eigenvalues = eigenvalues.clip(SQRT_EPSILON**2 * eigenvalues[-1]) + ridge

    def invert_filter(self, exponent: float, is_intrinsic: bool = False) -> tuple[Matrix, Matrix]:
        """Return the dense shift that reproduces the covariance under `exponent`, and its z-scores."""
        c, U = self.eigenvalues, self.eigenvectors
        transformed, n = boxcox(c, -exponent), len(U)
        shift = U * transformed @ U.T
        if is_intrinsic:
            shift, base = shift + 1 / (exponent * n), 1 / exponent
        elif self.is_laplacian:
            # The contrasts leave the transform's value at the constant eigenvector open. Most pairs have
            # no edge, so it is the value that makes the median weight zero.
            offset = -np.median(shift[np.triu_indices(n, 1)])
            shift += offset
            base = max(1 - exponent * n * offset, MIN_BASE_FRACTION * (1 - exponent * transformed[-1]))
        else:
            base = 1 - exponent * transformed.mean()
        np.fill_diagonal(shift, 0)

        # The delta method, with the divided differences of the transform.
        gaps, slopes = c[:, None] - c, np.tile(c ** (-exponent - 1), (len(c), 1))
        F = np.divide(
            transformed[:, None] - transformed, gaps, out=slopes, where=np.abs(gaps) > SQRT_EPSILON * c
        )
        variances = U**2 @ (F**2 * np.outer(c, c)) @ (U**2).T / self.sample_count
        shift, variances = (shift + shift.T) / 2, (variances + variances.T) / 2
        return shift / base, shift / np.sqrt(variances)

    def build_sparse_shift(self, exponent: float, is_intrinsic: bool = False) -> Matrix:
        """Return the significant edges of `invert_filter`. An intrinsic graph is also connected."""
        shift, z_scores = self.invert_filter(exponent, is_intrinsic)
        n, strengths = len(shift), z_scores if self.is_laplacian else np.abs(z_scores)
        is_kept = mask_largest(strengths, 2 * MAX_INITIAL_EDGES_PER_NODE * n)
        is_kept &= strengths > math.sqrt(2 * math.log(n))
        if is_intrinsic:
            is_kept |= find_maximum_forest(strengths)
        return np.abs(shift) * is_kept if self.is_laplacian else shift * is_kept

    def build_spanning_tree(self, exponent: float) -> Matrix:
        """Return the tree of least contrast variances, which are the edges' resistances if κ = 1."""
        return find_maximum_forest(-self._contrast_variances) / self._contrast_variances**exponent

    @cached_property
    def _contrast_variances(self) -> Matrix:
        diagonal = self.covariance.diagonal()
        return (diagonal[:, None] + diagonal - 2 * self.covariance).clip(SQRT_EPSILON**2)
