"""Accuracy on planted graphs seen through binary and five-point scales, with and without latent correlations.

Usage: python tests/benchmarks/ordinal.py [FIRST_SEED [GRAPH_COUNT]]
"""

import sys

import numpy as np
from scipy.special import ndtri

import gti_framework as gti
from gti_framework.study import generators, metrics

NODE_COUNT, EDGE_COUNT = 12, 12


def simulate_answers(seed, scale, row_count):
    """Return a planted shift and its samples, thresholded. "mixed" thresholds a third of the columns."""
    rng = np.random.default_rng(seed)
    shift = generators.undirected_graph(rng, NODE_COUNT, EDGE_COUNT, (0.6, 1.0))
    shift *= 0.6 / np.abs(np.linalg.eigvalsh(shift)).max()
    X = generators.sem_samples(rng, shift, row_count)
    cuts = ndtri([0.1, 0.35, 0.65, 0.9] if scale == "five-point" else [0.5])
    for column in range(NODE_COUNT // 3 if scale == "mixed" else NODE_COUNT):
        X[:, column] = np.digitize(X[:, column] / X[:, column].std(), cuts + rng.uniform(-0.7, 0.7))
    return shift, X


def main(first_seed=1000, graph_count=10):
    print("scale, rows, then mean NSE and F1 with ordinal=False and with the default")
    for scale in ("binary", "five-point", "mixed"):
        for row_count in (300, 1000, 5000):
            outcomes = []
            for seed in range(first_seed, first_seed + graph_count):
                shift, X = simulate_answers(seed, scale, row_count)
                for ordinal in (False, "auto"):
                    fitted = gti.fit(X, model=gti.SEM(stable=True), ordinal=ordinal).shift
                    f1 = 2 * np.count_nonzero(fitted * shift) / (np.count_nonzero(fitted) + 2 * EDGE_COUNT)
                    outcomes += [metrics.nse(fitted, shift), f1]
            print(scale, row_count, *np.reshape(outcomes, (-1, 4)).mean(axis=0).round(3), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
