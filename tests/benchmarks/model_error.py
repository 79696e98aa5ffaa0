"""Accuracy of edge selection where the model is wrong, where it is right, and where there is no edge.

Usage: python tests/benchmarks/model_error.py DATA [development | held_out | planted | independent]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gti_framework as gti
from gti_framework.study.generators import dag, undirected_graph

METHODS = {"default": {}, "directed": {"model": gti.SEM(directed=True)}, "markov": {"model": "markov"}}
DEVELOPMENT_TABLES = ("light_tunnel", "beeline", "syntren_1")
HELD_OUT_TABLES = ("petshop", "syntren_2", "dream4_multifactorial")
INDEPENDENT_COLUMNS = {
    "Poisson(0.02), 500 × 200": lambda rng: rng.poisson(0.02, (500, 200)),
    "Bernoulli(0.02), 500 × 40": lambda rng: rng.binomial(1, 0.02, (500, 40)),
    "lognormal, 200 × 40": lambda rng: rng.lognormal(0, 1.5, (200, 40)),
} | {
    f"Gaussian, {shape[0]} × {shape[1]}": lambda rng, shape=shape: rng.normal(size=shape)
    for shape in [(3, 5), (4, 10), (5, 30), (7, 20), (10, 19)]
}


def compute_skeleton_f1(table, truth_path, **keywords):
    groups = next((name for name in ("group", "subject") if name in table), None)
    edges = gti.fit(table, groups=groups, **keywords).edges()[["source", "target"]]
    found, true = (
        {frozenset(pair) for pair in pairs.to_numpy()[:, :2] if pair[0] != pair[1]}
        for pairs in (edges, pd.read_csv(truth_path))
    )
    return 2 * len(found & true) / (len(found) + len(true))


def load_benchmarks(data, names):
    for name in names:
        directory = data / "benchmarks" / name
        yield name, pd.read_csv(directory / "data.csv.gz"), directory / "truth.csv"


def load_fmri(directory):
    for path in sorted(directory.glob("*.csv.gz")):
        name = path.name.removesuffix(".csv.gz")
        yield name, pd.read_csv(path), path.with_name(f"{name}.truth.csv")


def print_scores(tables):
    scores = pd.DataFrame(
        {
            name: {method: compute_skeleton_f1(table, truth, **METHODS[method]) for method in METHODS}
            for name, table, truth in tables
        }
    )
    print(scores.assign(mean=scores.mean(axis=1)).round(3).to_string(), end="\n\n", flush=True)


def measure_development(data):
    print_scores(load_benchmarks(data, DEVELOPMENT_TABLES))
    print_scores(load_fmri(data / "fmri_feedbacks/subjects"))
    print_scores(
        [*load_fmri(data / "netsim"), *load_benchmarks(data, ("netsim_13", "netsim_25", "netsim_26"))]
    )


def measure_held_out(data):
    print_scores(load_benchmarks(data, HELD_OUT_TABLES))


def generate_planted_table(rng, method, row_count):
    """Return rows and the shift of a graph of 25 nodes and 50 edges, many of them barely detectable."""
    if method == "directed":
        shift, noise = dag(rng, 25, 50, (0.05, 0.7)), rng.normal(size=(row_count, 25))
        return np.linalg.solve(np.eye(25) - shift, (noise * rng.uniform(0.6, 1.6, 25)).T).T, shift
    shift = undirected_graph(rng, 25, 50, (0.15, 1))
    shift *= 0.85 / np.linalg.norm(shift, 2)
    response = np.linalg.inv(np.eye(25) - shift)
    covariance = response if method == "markov" else response @ response
    return rng.multivariate_normal(np.zeros(25), covariance, row_count), shift


def measure_planted(data):
    for row_count in (300, 3000):
        for method, keywords in METHODS.items():
            error_counts = []
            for seed in range(8):
                X, shift = generate_planted_table(np.random.default_rng([21, seed]), method, row_count)
                found, true = ((S != 0) | (S.T != 0) for S in (gti.fit(X, **keywords).shift, shift))
                error_counts.append(np.sum(found != true) / 2)
            print(f"{method}, {row_count} rows: {np.mean(error_counts):.1f} skeleton errors", flush=True)


def measure_independent(data):
    for name, generate in INDEPENDENT_COLUMNS.items():
        tables = [generate(np.random.default_rng([21, seed])) for seed in range(5)]
        counts = {
            method: float(np.mean([gti.fit(X, **keywords).n_edges for X in tables]))
            for method, keywords in METHODS.items()
        }
        print(f"{name}: mean number of edges {counts}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        for measure in (measure_development, measure_held_out, measure_planted, measure_independent):
            if measure.__name__.removeprefix("measure_") in sys.argv[2:] or not sys.argv[2:]:
                measure(Path(sys.argv[1]))
