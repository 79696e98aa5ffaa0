"""The standard signal models of graph signal processing, as filters of white noise on a nonnegative graph."""

from collections.abc import Callable
from typing import Final, Literal

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.random import Generator
from scipy.sparse.csgraph import connected_components, laplacian

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.errors import ConfigError, make_unknown_name_error
from gti_framework.study import generators

type FilterName = Literal["sem", "markov", "fir", "cubic", "heat", "consensus", "smooth", "zero-sum"]
# Maps the ascending eigenvalues of a graph matrix to those of the covariance.
type PowerSpectrum = Callable[[Generator, Vector], Vector]

# The default graph of these signals.
GRAPH_FAMILY: Final = "rewired-ring"
EDGES_PER_NODE, WEIGHT_RANGE = 2, (0.5, 1.0)
# These invert the Laplacian on the complement of the constant vector, so they need a connected graph.
PSEUDOINVERSE_FILTERS = ("smooth", "zero-sum")
MAX_CONNECTION_DRAWS = 200

# Functions of the eigenvalues of the adjacency matrix, scaled to a spectral radius of 1.
ADJACENCY_SPECTRA: dict[str, PowerSpectrum] = {
    "sem": lambda _, x: (1 - 0.8 * x) ** -2,
    "markov": lambda _, x: 1 / (1 - 0.9 * x),
    "fir": lambda rng, x: polyval(x, rng.uniform(0.3, 1, 3) * [1.5, 1, 1]) ** 2,
    "cubic": lambda rng, x: polyval(2 * x, rng.uniform(-1, 1, 4)) ** 2,
}
# Functions of the eigenvalues of the Laplacian, of which the first is 0.
LAPLACIAN_SPECTRA: dict[str, PowerSpectrum] = {
    "heat": lambda _, x: np.exp(-0.7 * x),
    "consensus": lambda _, x: (1 - 0.7 * x / x[-1]) ** 6,
    "smooth": lambda _, x: np.r_[0, 1 / x[1:]] + 0.05,
    "zero-sum": lambda _, x: np.r_[0, 1 / x[1:]],
}
FILTER_NAMES = (*ADJACENCY_SPECTRA, *LAPLACIAN_SPECTRA)


def draw_adjacency(
    rng: Generator,
    filter_name: str,
    family: str,
    node_count: int,
    edge_count: int | None = None,
    weights: generators.Range | None = None,
) -> Matrix:
    """Draw nonnegative weights, shape (N, N), of the undirected `family`; connected if required."""
    edge_count = EDGES_PER_NODE * node_count if edge_count is None else edge_count
    low, high = weights or WEIGHT_RANGE
    if low > high:
        raise ConfigError(f"weights must be [low, high] with low <= high, not [{low:g}, {high:g}]")
    is_connection_required = filter_name in PSEUDOINVERSE_FILTERS
    for _ in range(MAX_CONNECTION_DRAWS):
        adjacency = np.abs(generators.FAMILIES[family](rng, node_count, edge_count, (low, high)))
        if connected_components(adjacency)[0] == 1 if is_connection_required else adjacency.any():
            return adjacency
    raise ConfigError(
        f"filter={filter_name!r} requires {'a connected graph' if is_connection_required else 'an edge'}, "
        f"which graph={family!r} with nodes={node_count} and edges={edge_count} did not give"
    )


def draw_filter_mixing(
    rng: Generator, adjacency: Matrix, filter_name: str, measurement_noise: float = 0.0
) -> Matrix:
    """Return the symmetric matrix H, shape (N, N), for which the signals have the covariance HHᵀ.

    Parameters
    ----------
    rng : numpy.random.Generator
        Draws the coefficients of "fir" and "cubic".
    adjacency : array, shape (N, N)
        Symmetric, nonnegative weights, as from `draw_adjacency`.
    filter_name : str
        One of "sem", "markov", "fir", "cubic", "heat", "consensus", "smooth" and "zero-sum".
    measurement_noise : float
        The variance of additive white noise, as a fraction of the signals' mean variance.
    """
    if filter_name not in FILTER_NAMES:
        raise make_unknown_name_error("filter", filter_name, FILTER_NAMES)
    if filter_name in ADJACENCY_SPECTRA:
        eigenvalues, eigenvectors = np.linalg.eigh(adjacency)
        variances = ADJACENCY_SPECTRA[filter_name](rng, eigenvalues / eigenvalues[-1])
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(laplacian(adjacency))
        variances = LAPLACIAN_SPECTRA[filter_name](rng, eigenvalues)
    return eigenvectors * np.sqrt(variances + measurement_noise * variances.mean()) @ eigenvectors.T
