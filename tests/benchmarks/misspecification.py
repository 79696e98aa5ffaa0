"""Skeleton F1 of the default call on planted graphs, under the model misspecifications of real data.

Usage: python tests/benchmarks/misspecification.py NODES EDGES GRAPHS [undirected | directed]
"""

import sys

import numpy as np

import gti_framework as gti
from gti_framework.study.generators import dag, sem_filter, undirected_graph
from gti_framework.study.metrics import edge_scores

N_ROWS, FIRST_SEED = 1000, 21_000


def generate_graph(rng, directed, n_nodes, n_edges):
    if directed:
        return dag(rng, n_nodes, n_edges, (0.3, 0.8))
    shift = undirected_graph(rng, n_nodes, n_edges, (0.5, 1))
    return 0.8 * shift / np.linalg.norm(shift, 2)


def generate_tables(rng, shift):
    """Yield (case name, table, fit keywords) for data on `shift`."""
    n, mixing = len(shift), sem_filter(shift).T
    X = rng.standard_normal((N_ROWS, n)) @ mixing
    scores = X / X.std(axis=0)
    yield "Clean", X, {}
    yield "One latent factor", X + np.outer(rng.standard_normal(N_ROWS), rng.uniform(0.4, 1, n)) @ mixing, {}
    yield (
        "Three latent factors",
        X + rng.standard_normal((N_ROWS, 3)) @ rng.normal(0, 0.6, (3, n)) @ mixing,
        {},
    )
    yield "Heavy tails", X * np.sqrt(4 / rng.chisquare(4, (N_ROWS, 1))), {}
    yield "One outlier row", np.vstack([X[1:], rng.normal(0, 50 * X.std(axis=0))]), {}
    is_sentinel = np.outer(rng.permutation(N_ROWS) < 5, rng.permutation(n) < 6)
    yield "-999 in five rows", np.where(is_sentinel, -999, X), {}
    yield "15% of cells missing", np.where(rng.random(X.shape) < 0.15, np.nan, X), {}
    yield "Different units", X * rng.uniform(0.5, 2.5, n), {}
    yield "Five-point scales", np.searchsorted([-1.5, -0.5, 0.3, 1.2], scores) + 1.0, {}
    yield "Skewed, with ranks", np.exp(scores), {"ranks": True}


def main(n_nodes, n_edges, n_graphs, kinds):
    for kind in kinds or ("undirected", "directed"):
        directed, scores_by_case = kind == "directed", {}
        for seed in range(FIRST_SEED, FIRST_SEED + n_graphs):
            shift = generate_graph(rng := np.random.default_rng(seed), directed, n_nodes, n_edges)
            for name, X, keywords in generate_tables(rng, shift):
                result = gti.fit(X, model=gti.SEM(directed), **keywords)
                f1 = edge_scores(result.shift != 0, shift).f1
                scores_by_case.setdefault(name, []).append((f1, result.loadings.shape[1]))
        for name, rows in scores_by_case.items():
            f1, factors = np.transpose(rows)
            print(f"{kind:11}{name:22} median {np.median(f1):.2f}, least {f1.min():.2f}; factors", *factors)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:4]), sys.argv[4:])
