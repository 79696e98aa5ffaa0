"""Second derivatives of the SEM loss, with the noise parameters profiled out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.models.sem import kernels
from gti_framework.search.noise import NoiseModel
from gti_framework.selection.likelihood import Edges
from gti_framework.selection.newton import Cholesky


@dataclass(eq=False)
class Curvature:
    """Second derivatives by entries (i, j) and (k, m): P_ik C_jm + H_mi H_jk, less the noise correction.

    With the implied covariance as C and Hᵀ as G this is the Fisher information; with the sample covariance
    and P·A·C it is the Hessian. Latent factors project their directions out of all four matrices, and out
    of F = AᵀG = I. Every matrix has the shape (D, D) of `shift`, with zeros in the regressors' rows.
    """

    noise: NoiseModel
    symmetric: bool
    has_factors: bool
    node_count: int
    shift: Matrix
    P: Matrix
    C: Matrix
    G: Matrix
    H: Matrix

    @cached_property
    def A(self) -> Matrix:
        A = np.eye(len(self.shift)) - self.shift
        A[self.node_count :] = 0
        return A

    @cached_property
    def PA(self) -> Matrix:
        """P·A. Only unit-free noise uses it, whose P is I unless factors are projected out."""
        return self.P @ self.A if self.has_factors else self.A

    @cached_property
    def F(self) -> Matrix:
        return self.A.T @ self.G if self.has_factors else np.eye(len(self.A))

    def compute_block(self, rows: Edges, columns: Edges, upper: bool = False) -> Matrix:
        """Return the second derivatives between two edge lists; with `upper`, only the upper triangle."""
        noise = self.noise
        has_closed_form = noise.is_known or (noise.node_correction is not None and not self.has_factors)
        corrections = (0.0, 0.0)
        if has_closed_form:
            corrections = noise.shared_correction / self.node_count, noise.node_correction or 0.0
        i, j, k, m = (np.ascontiguousarray(index) for index in (*rows, *columns))
        block = kernels.compute_curvature_block(
            self.P, self.C, self.H, self.G, i, j, k, m, self.symmetric, *corrections, upper
        )
        if not has_closed_form:
            left = self._whiten_cross_information(rows)
            block -= left.T @ (left if columns is rows else self._whiten_cross_information(columns))
        return block

    def _whiten_cross_information(self, edges: Edges) -> Matrix:
        cross_information = self.noise.compute_cross_information(self, *edges)
        if self.symmetric:
            cross_information += self.noise.compute_cross_information(self, *edges[::-1])
        return self._noise_information.solve_triangular(cross_information.T)

    @cached_property
    def _noise_information(self) -> Cholesky:
        return Cholesky.factorize_with_ridge(self.noise.compute_information(self))
