"""Times `native` against Gurobi on sign problems, and against SCS on their semidefinite relaxation.

python tests/benchmarks/solvers.py [--only exact|sdr] [--sizes 20 50] [--seeds 3] [--limit 10]
"""

import argparse
import math
import time
from statistics import median

import numpy as np
from rich.console import Console
from rich.table import Table
from scipy.stats import wishart

import gti_framework as gti
from gti_framework.models.sem.spectral_estimator import SignFamily
from gti_framework.study import generators

SAMPLE_SIZES = (10**3, 10**4, 10**5, 10**6, math.inf)
ONE_THREAD = {"gurobi": {"params": {"Threads": 1}}}


def generate_sign_problems(n_nodes, seeds):
    """For each seed, one graph with twice as many edges as nodes, at every sample size."""
    identity = np.eye(n_nodes)
    for seed in seeds:
        rng = np.random.default_rng([n_nodes, seed])
        mixing = np.linalg.inv(identity - generators.undirected_graph(rng, n_nodes, 2 * n_nodes))
        for T in SAMPLE_SIZES:
            noise = identity if math.isinf(T) else wishart(T, identity / T).rvs(random_state=rng)
            yield gti.DiscreteLeastSquares(
                SignFamily(mixing @ noise @ mixing.T, identity).W, np.ones(n_nodes)
            )


def measure_solve(problem, relaxation, backend, limit):
    """Return the solution of `problem`, and the wall time of the whole call."""
    start_time = time.perf_counter()
    solution = gti.solve(problem, relaxation, backend, limit, ONE_THREAD)
    return solution, time.perf_counter() - start_time


def compare_backends(n_nodes, seeds, limit, relaxation, other_backend):
    """Return (native solution, seconds, solution of `other_backend`, seconds) for each problem."""
    for backend in ("native", other_backend):
        measure_solve(next(generate_sign_problems(10, [0])), relaxation, backend, None)
    return [
        (
            *measure_solve(problem, relaxation, "native", limit),
            *measure_solve(problem, relaxation, other_backend, limit),
        )
        for problem in generate_sign_problems(n_nodes, seeds)
    ]


def format_medians(runs):
    if not runs:
        return "", "", ""
    ours, theirs = median(run[1] for run in runs), median(run[3] for run in runs)
    return f"{1e3 * ours:.2f}", f"{1e3 * theirs:.1f}", f"{theirs / ours:.1f}"


def compare_with_gurobi(sizes, seeds, limit):
    table = Table("N", "Gurobi proves", "native proves", "native ms", "Gurobi ms", "ratio", "rest: no worse")
    table.title = "Median time to a proof, on the problems that Gurobi proves"
    for n_nodes in sizes:
        runs = compare_backends(n_nodes, seeds, limit, "none", "gurobi")
        proved = [run for run in runs if run[2].status == "optimal"]
        rest = [a.objective <= b.objective * (1 + 1e-9) for a, _, b, _ in runs if b.status != "optimal"]
        ours = sum(run[0].status == "optimal" for run in runs)
        counts = f"{len(proved)}/{len(runs)}", f"{ours}/{len(runs)}"
        table.add_row(str(n_nodes), *counts, *format_medians(proved), f"{sum(rest)}/{len(rest)}")
    return table


def compare_with_scs(sizes, seeds, limit):
    table = Table("N", "native ms", "SCS ms", "ratio", "bound no weaker", "SCS timed out")
    table.title = "Median time for the semidefinite relaxation, with rounding"
    for n_nodes in sizes:
        runs = compare_backends(n_nodes, seeds, limit, "sdr", "scs")
        tight = sum(a.lower_bound >= b.lower_bound - 1e-12 * n_nodes for a, _, b, _ in runs)
        stopped = sum(run[3] >= limit for run in runs)
        table.add_row(str(n_nodes), *format_medians(runs), f"{tight}/{len(runs)}", f"{stopped}/{len(runs)}")
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["exact", "sdr"])
    parser.add_argument("--sizes", type=int, nargs="+", help="numbers of nodes")
    parser.add_argument("--seeds", type=int, default=3, help="graphs of each size")
    parser.add_argument("--limit", type=float, default=10, help="seconds for each solve")
    arguments = parser.parse_args()
    seeds = range(100, 100 + arguments.seeds)
    if arguments.only != "sdr":
        Console().print(compare_with_gurobi(arguments.sizes or (20, 50, 100, 200), seeds, arguments.limit))
    if arguments.only != "exact":
        Console().print(compare_with_scs(arguments.sizes or (50, 100), seeds, arguments.limit))


if __name__ == "__main__":
    main()
