"""Generators of random graphs and of data on them. `shift[i, j]` is the edge j → i.

`rng` is a `numpy.random.Generator`. `weights` is a range (low, high): absolute weights are uniform on it, and
their signs are random. `noise` is one variance, N variances, or a covariance matrix.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.errors import ConfigError, make_unknown_name_error
from gti_framework.optimization.best_dag import sort_topologically

type Range = tuple[float, float]
type Noise = float | Vector | Matrix

MAX_DRAWS = 100_000
# The thesis counts a smaller singular value of U∘U as a loss of rank.
HADAMARD_TOLERANCE = 5e-4
# The cap on the companion matrix's spectral radius makes the initial state negligible after BURN_IN rows.
MAX_PERSISTENCE, BURN_IN = 0.95, 100
SERIES_WEIGHTS = (0.3, 0.8)
# Each has mean 0 and variance 1.
DISTRIBUTIONS: dict[str, Callable[[Generator, tuple[int, int]], Matrix]] = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    "skewed": lambda rng, shape: rng.standard_exponential(shape) - 1,
    "laplace": lambda rng, shape: rng.laplace(0, 0.5**0.5, shape),
}


def undirected_graph(rng: Generator, n_nodes: int, n_edges: int, weights: Range = (0.1, 2)) -> Matrix:
    """Return a random symmetric shift on `n_nodes` with `n_edges` of absolute `weights`, from `rng`."""
    upper = _assign_random_weights(rng, n_nodes, *_draw_pairs(rng, n_nodes, n_edges), weights)
    return upper + upper.T


def dag(rng: Generator, n_nodes: int, n_edges: int, weights: Range = (0.5, 2)) -> Matrix:
    """Return a random acyclic shift on `n_nodes` with `n_edges` edges and absolute `weights`, from `rng`."""
    first, second = _draw_pairs(rng, n_nodes, n_edges)
    order = rng.permutation(n_nodes)
    return _assign_random_weights(rng, n_nodes, order[first], order[second], weights)


def cyclic_graph(rng: Generator, n_nodes: int, n_edges: int, weights: Range = (0.1, 1)) -> Matrix:
    """Return a random directed shift on `n_nodes` with `n_edges` edges and absolute `weights`, from `rng`.

    It has at least one cycle, and no 2-cycle.
    """
    if n_edges < 3:
        raise ConfigError(f"a cycle needs 3 edges, not {n_edges}")

    def draw_candidate() -> Matrix:
        first, second = _draw_pairs(rng, n_nodes, n_edges)
        flip = rng.random(n_edges) < 0.5
        return _assign_random_weights(
            rng, n_nodes, np.where(flip, second, first), np.where(flip, first, second), weights
        )

    return draw_until(draw_candidate, lambda shift: has_cycle(shift != 0), "a cycle")


def small_world(rng: Generator, n_nodes: int, n_edges: int, weights: Range = (0.1, 2)) -> Matrix:
    """Return a random symmetric Watts–Strogatz shift on `n_nodes` with absolute `weights`, from `rng`.

    `n_edges` is rounded to a multiple of `n_nodes`. The rewiring probability is 0.15.
    """
    import networkx as nx

    graph = nx.watts_strogatz_graph(n_nodes, 2 * _compute_edges_per_node(n_nodes, n_edges), 0.15, seed=rng)
    return _convert_networkx_graph(rng, graph, weights)


def barabasi_albert(rng: Generator, n_nodes: int, n_edges: int, weights: Range = (0.1, 2)) -> Matrix:
    """Return a symmetric preferential-attachment shift on `n_nodes` with absolute `weights`, from `rng`.

    Each new node attaches with round(`n_edges` / `n_nodes`) edges.
    """
    import networkx as nx

    graph = nx.barabasi_albert_graph(n_nodes, _compute_edges_per_node(n_nodes, n_edges), seed=rng)
    return _convert_networkx_graph(rng, graph, weights)


def block_model(rng: Generator, n_nodes: int, n_edges: int, weights: Range = (0.1, 2)) -> Matrix:
    """Return a random symmetric shift on `n_nodes` in four equal blocks with absolute `weights`, from `rng`.

    The expected edge count is `n_edges`. An edge is 16 times as probable within a block as between blocks.
    """
    import networkx as nx

    sizes = np.bincount(np.arange(n_nodes) % 4)
    odds = 1 + 15 * np.eye(len(sizes))
    probabilities = odds * 2 * n_edges / np.sum(odds * (np.outer(sizes, sizes) - np.diag(sizes)))
    if probabilities.max() > 1:
        raise ConfigError(f"four blocks of {n_nodes} nodes in all cannot hold {n_edges} edges")
    return _convert_networkx_graph(
        rng, nx.stochastic_block_model(sizes.tolist(), probabilities.tolist(), seed=rng), weights
    )


def draw_rewired_ring(rng: Generator, n_nodes: int, n_edges: int, weights: Range = (0.1, 2)) -> Matrix:
    """Return a connected Watts–Strogatz shift on `n_nodes` with absolute `weights`, from `rng`.

    `n_edges` is rounded to a multiple of `n_nodes`. The rewiring probability is 0.9, so the graph is nearly
    uniform among those without leaves.
    """
    import networkx as nx

    degree = 2 * _compute_edges_per_node(n_nodes, n_edges)
    return _convert_networkx_graph(
        rng, nx.connected_watts_strogatz_graph(n_nodes, degree, 0.9, seed=rng), weights
    )


def draw_geometric_graph(rng: Generator, n_nodes: int, n_edges: int, weights: Range = (0.1, 2)) -> Matrix:
    """Return a symmetric shift with absolute `weights` on `n_nodes` points in the unit square, from `rng`.

    Its `n_edges` edges are those of the Euclidean minimum spanning tree, then the closest other pairs. It is
    therefore connected if `n_edges` ≥ `n_nodes` − 1.
    """
    from scipy.sparse.csgraph import minimum_spanning_tree
    from scipy.spatial.distance import pdist, squareform

    first, second = _list_pairs(n_nodes, n_edges)
    distances = pdist(rng.random((n_nodes, 2)))
    is_tree_edge = minimum_spanning_tree(np.triu(squareform(distances))).toarray()[first, second] > 0
    selected = np.lexsort([distances, ~is_tree_edge])[:n_edges]
    upper = _assign_random_weights(rng, n_nodes, first[selected], second[selected], weights)
    return upper + upper.T


FAMILIES = {
    "undirected": undirected_graph,
    "small-world": small_world,
    "block-model": block_model,
    "barabasi-albert": barabasi_albert,
    "rewired-ring": draw_rewired_ring,
    "geometric": draw_geometric_graph,
    "dag": dag,
    "cyclic": cyclic_graph,
}


def draw_until(draw: Callable[[], Matrix], accept: Callable[[Matrix], bool], condition: str) -> Matrix:
    """Return the first graph from `draw` that satisfies `accept`. `condition` describes it in errors."""
    for _ in range(MAX_DRAWS):
        if accept(shift := draw()):
            return shift
    raise ConfigError(f"none of {MAX_DRAWS} random graphs of this size has {condition}")


def hadamard_rank(shift: Matrix) -> int:
    """Return the rank of U∘U for the eigenvectors U of the symmetric `shift`. It is at most N − 1."""
    return int(np.linalg.matrix_rank(np.linalg.eigh(shift)[1] ** 2, tol=HADAMARD_TOLERANCE))


def has_cycle(support: Mask) -> bool:
    """Return whether the directed edges of `support`, shape (N, N), contain a cycle."""
    return len(sort_topologically(support)) < len(support)


def signed_weights(rng: Generator, count: int, weights: Range) -> Vector:
    """Return `count` weights from `rng`, with absolute values uniform on `weights` and random signs."""
    return rng.uniform(*weights, count) * rng.choice([-1.0, 1.0], count)


def coloured_noise(rng: Generator, n_nodes: int) -> Matrix:
    """Return a covariance RRᵀ on `n_nodes`, where the entries of R are uniform on [−1, 1], from `rng`."""
    factor = rng.uniform(-1, 1, (n_nodes, n_nodes))
    return factor @ factor.T


def spread_variances(rng: Generator, n_nodes: int, spread: float) -> Vector:
    """Return `n_nodes` variances, log-uniform on [`spread`^−½, `spread`^½], from `rng`."""
    return spread ** rng.uniform(-0.5, 0.5, n_nodes)


def sem_covariance(shift: Matrix, noise: Noise = 1.0) -> Matrix:
    """Return the covariance, shape (N, N), of x = Sx + e, for this `shift` and `noise`."""
    mixing = sem_filter(shift, noise)
    return mixing @ mixing.T


def white_noise(rng: Generator, shape: tuple[int, int], distribution: str = "gaussian") -> Matrix:
    """Return a random array of `shape` with independent entries of mean 0 and variance 1, from `rng`.

    `distribution` is "gaussian", "uniform", "skewed" or "laplace".
    """
    if distribution not in DISTRIBUTIONS:
        raise make_unknown_name_error("distribution", distribution, DISTRIBUTIONS)
    return DISTRIBUTIONS[distribution](rng, shape)


def sem_samples(
    rng: Generator, shift: Matrix, n_samples: int, noise: Noise = 1.0, distribution: str = "gaussian"
) -> Matrix:
    """Return `n_samples` independent rows of x = Sx + e, shape (T, N), for this `shift` and `noise`.

    `rng` and `distribution` are as in `white_noise`.
    """
    return white_noise(rng, (n_samples, len(shift)), distribution) @ sem_filter(shift, noise).T


def generate_mixed_graph(
    rng: Generator, n_nodes: int, n_edges: int, n_samples: int, directed: bool
) -> tuple[Matrix, Matrix]:
    """Return `n_samples` rows and their shift on `n_nodes`, whose `n_edges` range from very weak to strong.

    If `directed`, `rng` draws a DAG with unequal noise; otherwise a Markov network, whose shift holds the
    partial correlations and has the largest eigenvalue 0.85.
    """
    if directed:
        shift = dag(rng, n_nodes, n_edges, (0.05, 0.7))
        return sem_samples(rng, shift, n_samples, rng.uniform(0.6, 1.6, n_nodes) ** 2), shift
    shift = undirected_graph(rng, n_nodes, n_edges, (0.15, 1.0))
    shift *= 0.85 / np.linalg.eigvalsh(shift).max()
    root = np.linalg.cholesky(np.eye(n_nodes) - shift)
    return white_noise(rng, (n_samples, n_nodes)) @ np.linalg.inv(root), shift


def lagged_graph(rng: Generator, n_nodes: int, n_edges: int, n_lags: int = 1) -> Matrix:
    """Return the weights of `n_lags` lags on `n_nodes`, shape (L, N, N), from `rng`.

    The diagonal of lag 1 is uniform on [0.2, 0.6]. Then `n_edges` random entries get an absolute weight in
    [0.2, 0.5]; they may overwrite the diagonal.
    """
    lagged = np.zeros((n_lags, n_nodes, n_nodes))
    if n_lags:
        if not 0 <= n_edges <= lagged.size:
            raise ConfigError(f"these nodes and lags hold at most {lagged.size} lagged edges, not {n_edges}")
        np.fill_diagonal(lagged[0], rng.uniform(0.2, 0.6, n_nodes))
        lagged.flat[rng.choice(lagged.size, n_edges, replace=False)] = signed_weights(
            rng, n_edges, (0.2, 0.5)
        )
    return lagged


def persistence(shift: Matrix, lagged: Matrix) -> float:
    """Return the spectral radius of the companion matrix of the series with this `shift` and `lagged`.

    It is 0 without lags, and below 1 if the series is stationary.
    """
    if not len(lagged):
        return 0.0
    n = len(shift)
    companion = np.eye(n * len(lagged), k=-n)
    companion[:n] = sem_filter(shift) @ np.hstack(list(lagged))
    return float(np.abs(np.linalg.eigvals(companion)).max())


def sem_series(
    rng: Generator,
    shift: Matrix,
    lagged: Matrix,
    n_samples: int,
    noise: Noise = 1.0,
    distribution: str = "gaussian",
) -> Matrix:
    """Return `n_samples` rows of x_t = S x_t + Σ B_k x_(t−k) + e_t, for this `shift` and `noise`.

    `lagged` holds B, with shape (L, N, N). `rng` and `distribution` are as in `white_noise`.
    """
    if not (n_lags := len(lagged)):
        return sem_samples(rng, shift, n_samples, noise, distribution)
    rows = sem_samples(rng, shift, n_lags + BURN_IN + n_samples, noise, distribution)
    oldest_first = sem_filter(shift) @ np.hstack(list(lagged[::-1]))
    for t in range(n_lags, len(rows)):
        rows[t] += oldest_first @ rows[t - n_lags : t].ravel()
    return rows[-n_samples:]


def lagged_series(
    rng: Generator, n: int, m: int, n_lagged: int, T: int = 1000
) -> tuple[Matrix, Matrix, Matrix]:
    """Return a random stationary series x_t = S x_t + B x_(t−1) + e_t and its graphs.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of randomness.
    n, m : int
        The node and edge counts of the DAG S, whose absolute weights are in [0.3, 0.8].
    n_lagged : int
        The number of random entries of B, as `n_edges` in `lagged_graph`.
    T : int
        The row count. The noise is Gaussian, with each node's standard deviation in [0.6, 1.6].

    Returns
    -------
    X : array, shape (T, n)
        The series.
    S, B : arrays, shape (n, n)
        The contemporaneous and the lagged weights.
    """
    graphs = draw_until(
        lambda: np.array([dag(rng, n, m, SERIES_WEIGHTS), *lagged_graph(rng, n, n_lagged)]),
        lambda graphs: persistence(graphs[0], graphs[1:]) < MAX_PERSISTENCE,
        "a stationary series",
    )
    return sem_series(rng, graphs[0], graphs[1:], T, rng.uniform(0.6, 1.6, n) ** 2), graphs[0], graphs[1]


def sem_filter(shift: Matrix, noise: Noise = 1.0) -> Matrix:
    """Return the mixing matrix (I − S)⁻¹L of the SEM with this `shift`; LLᵀ is the `noise` covariance."""
    return np.linalg.solve(np.eye(len(shift)) - shift, noise_factor(noise, len(shift)))


def sample_moments(rng: Generator, mixing: Matrix, n_samples: int) -> tuple[Matrix, Vector]:
    """Return the sample covariance and mean of `n_samples` > N rows of `mixing` · e, for white Gaussian e.

    `rng` draws the Wishart covariance by Bartlett's decomposition, at a cost independent of `n_samples`.
    """
    n = len(mixing)
    if n_samples <= n:
        raise ConfigError(f"moments_only requires n_samples > nodes; got n_samples={n_samples}, nodes={n}")
    root = np.tril(rng.standard_normal((n, n)), -1)
    np.fill_diagonal(root, np.sqrt(rng.chisquare(n_samples - 1 - np.arange(n))))
    factor = mixing @ root
    return factor @ factor.T / (n_samples - 1), mixing @ rng.standard_normal(n) / np.sqrt(n_samples)


def polynomial_filter(shift: Matrix, coefficients: Vector) -> Matrix:
    """Return h(S) for a symmetric `shift`. The `coefficients` of h start with the constant term."""
    spectrum, basis = np.linalg.eigh(shift)
    return (basis * np.polynomial.polynomial.polyval(spectrum, coefficients)) @ basis.T


def noise_factor(noise: Noise, n_nodes: int) -> Matrix:
    """Return the lower-triangular L on `n_nodes` for which LLᵀ is the covariance of `noise`."""
    if np.ndim(noise) == 2:
        return np.linalg.cholesky(np.asarray(noise, dtype=float))
    return np.diag(np.sqrt(np.broadcast_to(noise, n_nodes)))


def _compute_edges_per_node(n_nodes: int, n_edges: int) -> int:
    count = round(n_edges / n_nodes)
    if not 1 <= count < n_nodes / 2:
        raise ConfigError(f"this family cannot have {n_edges} edges on {n_nodes} nodes")
    return count


def _convert_networkx_graph(rng: Generator, graph: Any, weights: Range) -> Matrix:
    first, second = np.array(graph.edges, dtype=int).reshape(-1, 2).T
    half = _assign_random_weights(rng, len(graph), first, second, weights)
    return half + half.T


def _list_pairs(n_nodes: int, n_edges: int) -> tuple[Indices, Indices]:
    """Return all pairs i < j, after checking that there are at least `n_edges`."""
    first, second = np.triu_indices(n_nodes, 1)
    if not 0 <= n_edges <= len(first):
        raise ConfigError(f"{n_nodes} nodes hold at most {len(first)} edges, not {n_edges}")
    return first, second


def _draw_pairs(rng: Generator, n_nodes: int, n_edges: int) -> tuple[Indices, Indices]:
    first, second = _list_pairs(n_nodes, n_edges)
    chosen = rng.choice(len(first), n_edges, replace=False)
    return first[chosen], second[chosen]


def _assign_random_weights(
    rng: Generator, n_nodes: int, rows: Indices, columns: Indices, weights: Range
) -> Matrix:
    shift = np.zeros((n_nodes, n_nodes))
    shift[rows, columns] = signed_weights(rng, len(rows), weights)
    return shift
