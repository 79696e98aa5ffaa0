"""Perturbations that escape local minima of Douglas–Rachford, for undirected graphs with free variances."""

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.search.whitening import tuning
from gti_framework.search.whitening.douglas_rachford import run_douglas_rachford
from gti_framework.search.whitening.problem import Iterate, SparseFactorizationProblem
from gti_framework.selection.operation_budget import OperationBudget


def count_triangles(shift: Matrix) -> Vector:
    """Return twice the number of triangles at each node. A wrong eigenvalue sign produces a clique."""
    adjacent = (shift != 0).astype(np.float32)
    return (adjacent @ adjacent * adjacent).sum(axis=1, dtype=float)


def exchange_rows(
    is_strong: Mask, iterate: Iterate, exchange_counts: Matrix, rng: np.random.Generator
) -> tuple[Matrix, Vector]:
    """Exchange the two rows of some non-adjacent `is_strong` edges, which nearly inverts their weights.

    The edges of lowest `exchange_counts` come first, and their counts are incremented. Returns the new Z and
    a target diagonal for it.
    """
    edges = np.argwhere(np.triu(is_strong))
    order, is_free = np.arange(len(is_strong)), np.ones(len(is_strong), bool)
    for i, j in edges[np.argsort(exchange_counts[*edges.T] + rng.random(len(edges)))]:
        if is_free[i] and is_free[j]:
            order[[i, j]] = j, i
            is_free &= ~(is_strong[i] | is_strong[j])
            exchange_counts[i, j] += 1
    Z = iterate.Z[order]
    return Z, np.clip(np.abs(Z.diagonal()), tuning.MIN_DIAGONAL, 1)


def rotate_neighborhoods(
    problem: SparseFactorizationProblem, shift: Matrix, iterate: Iterate, rng: np.random.Generator
) -> tuple[Matrix, Vector] | None:
    """Rotate at random the rows of neighborhoods that contain triangles.

    Returns the new Z and a target diagonal for it, or None if `shift` has no triangle.
    """
    if not (triangle_counts := count_triangles(shift)).any():
        return None
    n, Z, diagonal = len(shift), iterate.Z.copy(), iterate.inverse_noise_std * problem.manifold.column_scale
    for center in rng.choice(
        n, 1 + n // tuning.NODES_PER_ROTATION, p=triangle_counts / triangle_counts.sum()
    ):
        neighborhood: Mask = (shift[center] != 0) | (np.arange(n) == center)
        size = np.count_nonzero(neighborhood)
        Z[neighborhood] = np.linalg.qr(rng.normal(size=(size, size)))[0] @ Z[neighborhood]
        diagonal[neighborhood] = rng.uniform(*tuning.INITIAL_DIAGONAL_RANGE, size)
    return Z, diagonal


def optimize_perturbed(
    problem: SparseFactorizationProblem,
    iterate: Iterate,
    Z: Matrix,
    diagonal: Vector,
    margin: float,
    operation_budget: OperationBudget,
) -> Iterate | None:
    """Optimize from the perturbed `Z` and recombine with `iterate`. Return None if no block improves."""
    start = Iterate(Z * np.where(Z.diagonal() < 0, -1, 1)[:, None], diagonal / problem.manifold.column_scale)
    return problem.recombine_iterates(
        iterate, run_douglas_rachford(problem, start, tuning.RECOVERY_SCHEDULE, operation_budget), margin
    )
