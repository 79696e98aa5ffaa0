"""How far each integer solver gets in a minute, and whether it agrees with `exhaustive`.

python tests/benchmarks/exact_solvers.py               # at most 6 minutes on one core
python tests/benchmarks/exact_solvers.py --agreement   # no timings
"""

import argparse
import math
import os
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np

import gti_framework as gti
from gti_framework.core.registry import get_registry
from gti_framework.study import generators

# Edges per node, range of absolute weights, and sample size.
FAMILIES = {"dense": (2, (0.5, 2), 1000), "sparse": (1, (0.3, 0.9), 200)}
# Above 24 nodes the parent sets are capped, so nothing is proved.
NODE_COUNTS = range(6, 25, 2)
SECONDS_PER_BACKEND, MAX_TOTAL_SECONDS = 60, 345
# `exhaustive` checks the proofs up to this size, where it takes under a second.
MAX_CHECKED_NODES = 16


def simulate_dag(family, node_count, seed):
    edges_per_node, weights, sample_count = FAMILIES[family]
    rng = np.random.default_rng([seed, node_count])
    shift = generators.dag(rng, node_count, edges_per_node * node_count, weights)
    return generators.sem_samples(rng, shift, sample_count, rng.uniform(1, 4, node_count))


def make_problem(family, node_count, seed):
    samples = simulate_dag(family, node_count, seed)
    return gti.BestDAG(np.corrcoef(samples.T), len(samples), 2 * math.log(len(samples)))


def measure_reach(backends, seed):
    """Solve one DAG of each size in turn, until a backend has used its minute or fails to prove one."""
    total_deadline = time.monotonic() + MAX_TOTAL_SECONDS
    for backend in ("exhaustive", *backends):
        gti.solve(make_problem("sparse", 4, seed), backend=backend)
    for family in FAMILIES:
        for backend in backends:
            remaining, timings = min(SECONDS_PER_BACKEND, total_deadline - time.monotonic()), {}
            reason = "all sizes proved" if remaining == SECONDS_PER_BACKEND else "less than a minute was left"
            for node_count in NODE_COUNTS:
                problem = make_problem(family, node_count, seed)
                solution = gti.solve(problem, backend=backend, time_limit=max(remaining, 1e-3))
                remaining -= solution.seconds
                if not solution.proved:
                    reason = (
                        f"{node_count} nodes: {solution.message or solution.status}, gap {solution.gap:.3g}"
                    )
                    break
                timings[node_count] = round(solution.seconds, 1)
                if node_count <= MAX_CHECKED_NODES:
                    optimum = gti.solve(problem, backend="exhaustive").objective
                    assert abs(solution.objective - optimum) <= problem.tolerance(solution.x)
            print(
                f"{family} {backend}: {max(timings, default=0)} nodes; seconds {timings}; {reason}",
                flush=True,
            )


def check_agreement(backends, seed):
    """Fit DAGs of 6 to 10 nodes with default refinement, and compare each score with that of `exhaustive`."""
    model = gti.SEM(acyclic=True, noise="unequal")
    for family in FAMILIES:
        for node_count in range(6, 11):
            samples, outcomes = simulate_dag(family, node_count, seed), []
            expected = gti.fit(samples, model=model, backend="exhaustive").score
            for backend in backends:
                result = gti.fit(samples, model=model, backend=backend)
                statuses = "/".join(sorted({solution.status for solution in result.solutions}))
                outcomes.append(f"{backend} {statuses} {result.score - expected:+.4f}")
            print(f"{family} {node_count} nodes: {', '.join(outcomes)}", flush=True)


def check_signs_and_roots(backends, seed):
    """Compare the objectives of the published estimators' problems with those of `exhaustive`."""
    coefficients = (1, 0.5, 0.1, 0.05)
    for node_count in (10, 15, 20):
        rng = np.random.default_rng([seed, node_count])
        shift = generators.undirected_graph(rng, node_count, 2 * node_count)
        filtered = rng.standard_normal((1000, node_count)) @ generators.polynomial_filter(shift, coefficients)
        cases = {
            "signs": (generators.sem_samples(rng, shift, 1000), gti.SEM(noise=1.0)),
            "roots": (filtered, gti.PolynomialModel(coefficients)),
        }
        for kind, (samples, model) in cases.items():
            settings = {"model": model, "refine": False, "relaxation": "none"}
            options = {"exhaustive": {"max_points": 2**32}}
            expected = gti.fit(samples, backend="exhaustive", options=options, **settings).solutions[0]
            outcomes = []
            for backend in backends:
                solution = gti.fit(samples, backend=backend, **settings).solutions[0]
                outcomes.append(f"{backend} {solution.status} {solution.objective - expected.objective:+.1e}")
            print(f"{kind}, {expected.problem}: {', '.join(outcomes)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agreement", action="store_true")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--backends", nargs="+", default=["gurobi", "highs", "scip"])
    arguments = parser.parse_args()
    registry = get_registry()
    backends = [
        name for name in arguments.backends if registry.find_component(gti.Backend, name).availability()
    ]
    if arguments.agreement:
        check_agreement(backends, arguments.seed)
        check_signs_and_roots([name for name in backends if name != "highs"], arguments.seed)
    else:
        measure_reach(backends, arguments.seed)


if __name__ == "__main__":
    main()
