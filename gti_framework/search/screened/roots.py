"""The covariance as the screened search reads it: a root R, its principal components and its rows."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.search.screened.rows import ExplicitRows, RootRows
from gti_framework.selection.covariance import MACHINE_EPSILON


class LatentFactors(NamedTuple):
    """Orthonormal `directions` V, shape (rank, n_factors), with RV and its whitened singular values."""

    directions: Matrix
    projections: Matrix
    sizes: Vector

    @property
    def covariance_root(self) -> Matrix:
        """B, shape (N, n_factors), where the factors add BBᵀ to the covariance."""
        return self.projections * np.sqrt(1 - self.sizes**-2)

    def deflate_root(self, root: Matrix, basis: Matrix | None = None) -> Matrix:
        """Return the root whose loss without factors, plus Σ log `sizes`, is the loss with these factors.

        With a `basis`, `root` and the result are both multiplied by it.
        """
        V = self.directions.T if basis is None else self.directions.T @ basis
        return root + (self.projections * (1 / self.sizes - 1)) @ V if V.size else root


class CovarianceRoot(ABC):
    """R with RRᵀ = C, as an array or a linear operator `matrix` with N rows.

    Attributes
    ----------
    rank : int
        The rank of C, or an upper bound.
    dependence : float or None
        −½ log det of the correlations, over their nonzero eigenvalues; None if it is not computed.
    is_explicit : bool
        Whether rows are stored, so that a pass over R costs no more than an evaluation of the loss.
    """

    matrix: Any
    rank: int
    dependence: float | None
    is_explicit: bool

    @abstractmethod
    def compute_components(self, count: int) -> Matrix:
        """Return the leading right singular vectors of the standardized root, at most `count` and `rank`."""

    @abstractmethod
    def create_rows(self, factors: LatentFactors | None = None) -> RootRows:
        """Return the rows of R, deflated by any `factors`."""


class ExplicitRoot(CovarianceRoot):
    is_explicit = True

    def __init__(self, matrix: Matrix, variances: Vector) -> None:
        standardized = matrix / np.sqrt(variances)[:, None]
        values, vectors = np.linalg.eigh(standardized.T @ standardized)
        kept = values > 1e3 * MACHINE_EPSILON * values[-1]
        self.matrix, self.rank, self._components = matrix, int(kept.sum()), vectors[:, kept][:, ::-1]
        self.dependence = -float(np.log(values[kept]).sum()) / 2

    def compute_components(self, count: int) -> Matrix:
        return self._components[:, :count]

    def create_rows(self, factors: LatentFactors | None = None) -> ExplicitRows:
        return ExplicitRows(self.matrix if factors is None else factors.deflate_root(self.matrix))
