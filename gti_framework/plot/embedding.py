"""Planar embedding of one connected component, from a symmetric matrix `lengths` of target edge lengths."""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array, triu
from scipy.sparse.csgraph import dijkstra

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.plot.geometry import Points, count_crossings

# Stress minimization is best for a small graph, but fails to separate communities in a large one.
MAX_STRESS_NODES = 150
PIVOT_COUNT = 50
FORCE_ITERATIONS, REPULSION_SAMPLE_SIZE = 300, 12


def embed_component(lengths: csr_array, n_starts: int) -> Points:
    """Return complex node positions, shape (N,).

    Up to MAX_STRESS_NODES nodes, the stress is minimized from `n_starts` starting points, and the solution of
    least stress × (1 + crossings) is returned. Larger components get a force-directed layout.
    """
    n_nodes, rng = lengths.shape[0], np.random.default_rng(0)
    if n_nodes == 2:
        return np.array([0, 1], complex)
    starts = rng.normal(size=(n_starts, n_nodes, 2)) @ [1, 1j]
    is_small = n_nodes <= MAX_STRESS_NODES
    distances = dijkstra(lengths, indices=None if is_small else rng.permutation(n_nodes)[:PIVOT_COUNT])
    # The jitter separates nodes with identical graph distances.
    starts[0] = _compute_pivot_mds(distances) + 0.05 * starts[0]
    if not is_small:
        return _run_force_layout(starts[0], lengths, rng)
    edges = triu(lengths).tocoo()
    solutions = [
        minimize(
            _compute_stress, start.view(float), (distances + np.eye(n_nodes),), "L-BFGS-B", jac=True, tol=1e-5
        )
        for start in starts
    ]
    best = min(
        solutions,
        key=lambda solution: (
            solution.fun * (1 + count_crossings(solution.x.view(complex), edges.row, edges.col))
        ),
    )
    return best.x.view(complex)


def _compute_pivot_mds(distances: Matrix) -> Points:
    """Return the pivot MDS embedding, shape (N,), of the `distances` from P pivots, shape (P, N)."""
    products = distances**2 - np.mean(distances**2, axis=0)
    products -= products.mean(axis=1, keepdims=True)
    _, vectors = np.linalg.eigh(products @ products.T)
    points = products.T @ (vectors[:, -1] + 1j * vectors[:, -2])
    return points * distances.max() / (2 * np.abs(points).max())


def _compute_stress(coordinates: Vector, distances: Matrix) -> tuple[float, Vector]:
    """Return Σ (|zᵢ − zⱼ| / dᵢⱼ − 1)² over pairs, and its gradient, for interleaved (x, y) `coordinates`."""
    points = coordinates.view(complex)
    differences = points[:, None] - points
    errors = np.abs(differences) / distances - 1 + np.eye(len(points))
    return np.sum(errors**2) / 2, 2 * np.sum(errors * np.sign(differences) / distances, axis=1).view(float)


def _run_force_layout(points: Points, lengths: csr_array, rng: np.random.Generator) -> Points:
    """Refine `points` with an attraction along edges that grows as the square root of their length.

    Each iteration samples the repulsion from REPULSION_SAMPLE_SIZE random nodes, so it costs O(N + E).
    """
    n_nodes, edges = len(points), lengths.tocoo()
    attractions = 1 / edges.data
    masses = np.bincount(edges.row, attractions)
    means = csr_array((attractions / masses[edges.row], np.arange(edges.nnz), lengths.indptr))
    radius = np.sqrt(n_nodes)
    points = points * radius / (2 * points.std())
    for step in radius * np.geomspace(0.15, 0.1 / radius, FORCE_ITERATIONS):
        spans = points[edges.col] - points[edges.row]
        differences = points - points[rng.integers(n_nodes, size=(REPULSION_SAMPLE_SIZE, n_nodes))]
        repulsions = np.mean(differences / (differences.real**2 + differences.imag**2 + 1), axis=0)
        forces = means @ (spans / np.sqrt(np.abs(spans) + 1)) + radius * repulsions
        points = points + step * forces / np.maximum(np.abs(forces), 1)
    return points
