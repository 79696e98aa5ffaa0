"""The objective of the whitening search, and its iterates."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.search.noise import NoiseModel
from gti_framework.search.whitening import tuning
from gti_framework.search.whitening.manifold import ConstraintManifold


@dataclass(frozen=True, eq=False)
class Iterate:
    """A whitening matrix Z = W∘A, shape (N, N), and the vector g, shape (N,), that determines W."""

    Z: Matrix
    inverse_noise_std: Vector


@dataclass(frozen=True, eq=False)
class SparseFactorizationProblem:
    """Find a sparse A with a unit diagonal such that W∘A lies on `manifold`.

    Attributes
    ----------
    manifold : ConstraintManifold
    symmetric : bool
        Whether A must be symmetric.
    noise : NoiseModel
    noise_level : float
        The standard error of an entry of Z.
    allowed : bool array, shape (N, N)
        The entries that may be edges.
    nonnegative : bool
        Whether the weights S = I − A must be nonnegative.
    """

    manifold: ConstraintManifold
    symmetric: bool
    noise: NoiseModel
    noise_level: float
    allowed: Mask
    nonnegative: bool = False

    @property
    def threshold(self) -> float:
        """The magnitude from which an entry of Z is significant."""
        return float(
            np.clip(tuning.EDGE_THRESHOLD_NOISE_LEVELS * self.noise_level, *tuning.EDGE_THRESHOLD_RANGE)
        )

    def compute_scales(self, inverse_noise_std: Vector) -> Matrix:
        """Return W, shape (N, N)."""
        return np.outer(*self.noise.get_scale_vectors(inverse_noise_std, self.manifold.column_scale))

    def project_graph(self, shift: Matrix, inverse_noise_std: Vector) -> Iterate:
        """Return the point of the manifold nearest to W∘(I − `shift`)."""
        Y = (np.eye(len(shift)) - shift) * self.compute_scales(inverse_noise_std)
        return Iterate(self.manifold.project_matrix(Y), inverse_noise_std)

    def extract_graph(self, iterate: Iterate) -> tuple[Matrix, Matrix]:
        """Return the dense shift nearest to `iterate`, and the absolute z-score of each weight."""
        W = self.compute_scales(iterate.inverse_noise_std)
        weighted, precision = W * iterate.Z, W * W
        if self.symmetric:
            weighted, precision = weighted + weighted.T, precision + precision.T
        shift = np.where(self.allowed, -weighted / precision, 0.0)
        if self.nonnegative:
            shift = np.maximum(shift, 0)
        return shift, np.abs(shift) * np.sqrt(precision) / self.noise_level

    def compute_row_costs(self, iterate: Iterate) -> Vector:
        """Return each row's smoothed count of edges, plus twice that of entries that violate constraints."""
        W = self.compute_scales(iterate.inverse_noise_std)
        edges = -W * self.extract_graph(iterate)[0]
        residual = iterate.Z - edges - np.diag(W.diagonal())

        def count_significant_entries(Z: Matrix) -> Vector:
            fourth_power = (Z * Z) ** 2
            return (fourth_power / (fourth_power + self.threshold**4)).sum(axis=1)

        return count_significant_entries(edges) + 2 * count_significant_entries(residual)

    def estimate_edge_count(self, iterate: Iterate) -> float:
        """Return the approximate number of edges needed to reproduce `iterate`."""
        return float(self.compute_row_costs(iterate).sum()) / (2 if self.symmetric else 1)

    def recombine_iterates(
        self, incumbent: Iterate, candidate: Iterate, margin: float = 0.0
    ) -> Iterate | None:
        """Replace each row block of `incumbent` in which `candidate` costs at most `margin` more.

        Two whitening matrices differ by a block-diagonal rotation, up to a permutation, so any combination of
        whole blocks is a whitening matrix too. Returns None if no block is replaced.
        """
        overlap = np.abs(
            self.manifold.compute_orthogonal_factor(incumbent.Z)
            @ self.manifold.compute_orthogonal_factor(candidate.Z).T
        )
        _, block_labels = connected_components(overlap > tuning.MIN_ROW_OVERLAP, directed=False)
        is_changed = np.abs(incumbent.Z - candidate.Z).max(axis=1) > max(
            self.threshold, tuning.MIN_ROW_OVERLAP / 2
        )
        cost_reduction = np.bincount(
            block_labels, self.compute_row_costs(incumbent) - self.compute_row_costs(candidate)
        )
        is_replaced = ((cost_reduction > -margin) & (np.bincount(block_labels, is_changed) > 0))[block_labels]
        if not is_replaced.any():
            return None
        inverse_noise_std = self.noise.pool_inverse_std(
            np.where(is_replaced, candidate.inverse_noise_std, incumbent.inverse_noise_std)
        )
        return Iterate(np.where(is_replaced[:, None], candidate.Z, incumbent.Z), inverse_noise_std)
