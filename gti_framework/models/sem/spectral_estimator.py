"""The estimators of the thesis: eigenvalue signs for undirected graphs, an orthogonal factor otherwise."""

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.core.components import Solve
from gti_framework.data.moments import Moments
from gti_framework.models.sem.options import SEMOptions
from gti_framework.optimization.problems import DiscreteLeastSquares, SparseOrthogonalFactor
from gti_framework.search.noise import KnownNoise, NoiseModel
from gti_framework.selection.likelihood import SQRT_EPSILON


class SignFamily:
    """The symmetric matrices A = G diag(q) Λ^(−1/2) Gᵀ, one per sign vector q, that reproduce a covariance C.

    With the noise covariance LLᵀ, LᵀCL = QΛQᵀ and G = LQ. The diagonal of A is Wq.
    """

    def __init__(self, covariance: Matrix, noise_root: Matrix) -> None:
        # The SVD of a factor avoids squaring the condition number, as the eigenvalues of LᵀCL would.
        Q, deviations, _ = np.linalg.svd(noise_root.T @ np.linalg.cholesky(covariance))
        self.basis = noise_root @ Q
        self.magnitudes = 1 / deviations
        self.W = self.basis**2 * self.magnitudes

    def solve_unit_diagonal(
        self, solve: Solve, unknown_scale: bool, whitener: Matrix | None = None, error: Vector | float = 0.0
    ) -> Matrix:
        """Return the A that minimizes ‖whitener·(diag A − 1) − error‖.

        With `unknown_scale`, the target is any constant diagonal, and A is rescaled to a mean diagonal of 1.
        """
        n = len(self.W)
        W, ones = (self.W, np.ones(n)) if whitener is None else (whitener @ self.W, whitener.sum(axis=1))
        if unknown_scale:
            W = W - np.outer(ones, ones @ W) / (ones @ ones)
            # q and −q give the same graph, so one sign is fixed.
            unit = self.magnitudes.mean() if whitener is None else 1.0
            problem = DiscreteLeastSquares(W / unit, np.zeros(n) + error, [[-1.0, 1.0]] * (n - 1) + [[1.0]])
        else:
            problem = DiscreteLeastSquares(W, ones + error)
        A = self.basis * (solve(problem).x * self.magnitudes) @ self.basis.T
        scale = A.diagonal().mean() if unknown_scale else 1.0
        return (A + A.T) / (2 * scale if abs(scale) > SQRT_EPSILON * np.abs(A).max() else 2 * np.abs(A).max())


def compute_hollow_shift(A: Matrix) -> Matrix:
    """Return S = I − A with its diagonal set to zero."""
    return np.diag(np.diag(A)) - A


def estimate_undirected(covariance: Matrix, noise_root: Matrix | None, solve: Solve) -> Matrix:
    """Choose the signs that minimize the diagonal of S. `noise_root=None` means equal, unknown variances."""
    family = SignFamily(covariance, np.eye(len(covariance)) if noise_root is None else noise_root)
    return compute_hollow_shift(family.solve_unit_diagonal(solve, unknown_scale=noise_root is None))


def estimate_directed(covariance: Matrix, noise_root: Matrix, solve: Solve) -> Matrix:
    """Choose the orthogonal factor that makes S sparse, with a zero diagonal."""
    problem = SparseOrthogonalFactor(np.linalg.inv(np.linalg.cholesky(covariance)), noise_root)
    return compute_hollow_shift(-problem.shift(solve(problem).x))


def estimate_initial_variances(covariance: Matrix, equal: bool) -> Vector:
    """Return noise variances for an initial directed estimate. Their product is det C, as for every DAG."""
    relative_variances = np.ones(len(covariance)) if equal else 1 / np.linalg.inv(covariance).diagonal()
    return relative_variances * np.exp(
        np.linalg.slogdet(covariance)[1] / len(relative_variances) - np.log(relative_variances).mean()
    )


def estimate_shift(data: Moments, noise: NoiseModel, options: SEMOptions, solve: Solve) -> Matrix:
    """Run the estimator that `options` select. A directed one with unknown `noise` uses initial variances."""
    C, root = data.covariance, noise.root if isinstance(noise, KnownNoise) else None
    if not options.directed:
        return estimate_undirected(C, root, solve)
    if root is None:
        root = np.diag(np.sqrt(estimate_initial_variances(C, equal=options.noise == "equal")))
    return estimate_directed(C, root, solve)


def has_full_rank(data: Moments) -> bool:
    """Return whether the covariance is positive definite, as the estimators require."""
    if data.collinear:
        raise InputError(data.collinear)
    try:
        np.linalg.cholesky(data.covariance)
    except np.linalg.LinAlgError:
        return False
    return data.n_rows > len(data.nodes)
