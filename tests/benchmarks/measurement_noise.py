"""The directed SEM under measurement noise: skeleton F1, the estimate of τ, and the level of the fit test.

Usage: python tests/benchmarks/measurement_noise.py SEED_COUNT [FIRST_SEED [acyclic|directed [True|auto]]]

The DAGs have 20 nodes and 40 edges. Odd seeds have unequal structural noise variances. τ is a fraction of the
smallest variance of a node. The default first seed, 2000, was not used in development.
"""

import sys
import time

import numpy as np

import gti_framework as gti
from gti_framework.study import generators
from gti_framework.study.metrics import edge_scores

NODE_COUNT, EDGE_COUNT = 20, 40


def generate_case(seed, row_count, fraction):
    rng = np.random.default_rng([seed, row_count])
    shift = generators.dag(rng, NODE_COUNT, EDGE_COUNT, (0.3, 1))
    noise = generators.spread_variances(rng, NODE_COUNT, 4) if seed % 2 else 1.0
    variance = fraction * generators.sem_covariance(shift, noise).diagonal().min()
    rows = generators.sem_samples(rng, shift, row_count, noise)
    return rows + np.sqrt(variance) * rng.normal(size=rows.shape), shift, variance


def measure_fit(rows, shift, **options):
    start = time.process_time()
    result = gti.fit(rows, model=gti.SEM(**options))
    seconds, parameters = time.process_time() - start, result.parameters
    skeletons = (np.abs(matrix) + np.abs(matrix.T) for matrix in (result.shift, shift))
    return (
        edge_scores(*skeletons).f1,
        result.fit_test.p_value < 0.05,
        seconds,
        parameters.get("measurement_noise", 0),
        parameters.get("measurement_noise_stderr", np.nan),
    )


def report_accuracy(seed_count, first_seed="2000", graph_type="acyclic", setting="auto"):
    seeds = range(int(first_seed), int(first_seed) + int(seed_count))
    for row_count in (2000, 10_000):
        for fraction in (0, 0.1, 0.3):
            cases = [generate_case(seed, row_count, fraction) for seed in seeds]
            truth = np.array([case[2] for case in cases])
            for value in (False, setting == "True" or setting):
                options = {graph_type: True, "measurement_noise": value}
                f1, is_rejected, seconds, estimates, errors = np.transpose(
                    [measure_fit(rows, shift, **options) for rows, shift, _ in cases]
                )
                line = (
                    f"{row_count:6} rows, τ {fraction:4.0%}, {value!s:5}: F1 {f1.mean():.3f}, "
                    f"rejected at 5% {is_rejected.mean():4.0%}, {np.median(seconds):.2f} s"
                )
                if value:
                    line += f", τ > 0 in {np.mean(estimates > 0):4.0%}"
                if value and fraction:
                    is_covered = np.abs(estimates - truth) < 1.96 * errors
                    line += f", bias {np.mean(estimates / truth) - 1:+.0%}, covered {is_covered.mean():.0%}"
                print(line, flush=True)


if __name__ == "__main__":
    report_accuracy(*sys.argv[1:])
