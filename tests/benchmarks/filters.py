"""Graph signals with an unknown filter: skeleton F1, the level of the fit test, and time against baselines.

Usage: python tests/benchmarks/filters.py accuracy NODES ROWS SEED_COUNT [MODEL [GRAPH...]]
       python tests/benchmarks/filters.py speed NODES ROWS
       python tests/benchmarks/filters.py cubic SEED_COUNT

MODEL is "auto" by default. Seeds start at 1000.
"""

import sys
import time

import numpy as np

import gti_framework as gti
from gti_framework.study.metrics import edge_scores
from gti_framework.study.simulated import FilterWorkload

FIRST_SEED = 1000
# The graphs have a mean degree of 4. `spectemp` and `pgl` take minutes at 100 nodes.
BASELINES = {
    "smoothness": {"estimator": "smoothness", "options": {"smoothness": {"neighbours": 4}}},
    "glasso": {"estimator": "glasso"},
}
CASES = {
    "sem": ("sem", 0),
    "sem+noise": ("sem", 0.25),
    "markov": ("markov", 0),
    "heat": ("heat", 0),
    "heat+noise": ("heat", 0.05),
    "consensus": ("consensus", 0),
    "smooth": ("smooth", 0),
    "zero-sum": ("zero-sum", 0),
}


def generate_case(name, node_count, row_count, seed=0, graph="rewired-ring"):
    filter_name, noise = CASES.get(name, (name, 0))
    workload = FilterWorkload(filter=filter_name, measurement_noise=noise, nodes=node_count, graph=graph)
    return workload.generate_case(row_count, FIRST_SEED + seed)


def report_accuracy(node_count, row_count, seed_count, model="auto", *graphs):
    for graph in graphs or ["rewired-ring"]:
        for name in CASES:
            scores, p_values, winners = [], [], set()
            for seed in range(int(seed_count)):
                case = generate_case(name, int(node_count), int(row_count), seed, graph)
                result = gti.fit(case.data, model=model)
                scores.append(edge_scores(result.shift, case.truth).f1)
                p_values.append(result.fit_test.p_value)
                winners.add(result.settings["model"])
            print(
                f"{graph:16}{name:11} mean F1 {np.mean(scores):.3f}, least {min(scores):.3f}, "
                f"rejected at 5%: {np.sum(np.less(p_values, 0.05))} of {len(scores)} {sorted(winners)}",
                flush=True,
            )


def report_speed(node_count, row_count):
    for name in CASES:
        gti.fit(generate_case(name, 10, 1000).data)
    for name in CASES:
        case = generate_case(name, int(node_count), int(row_count))
        rows, start = np.array(case.data), time.process_time()
        result = gti.fit(rows)
        seconds, score = time.process_time() - start, edge_scores(result.shift, case.truth).f1
        line = f"{name:11} default {seconds:.2f} s, F1 {score:.2f}"
        for label, settings in BASELINES.items():
            start = time.process_time()
            try:
                outcome = f"F1 {edge_scores(gti.fit(rows, **settings).shift, case.truth).f1:.2f}"
            except gti.GTIError:
                outcome = "failed"
            line += f" | {label} {time.process_time() - start:.2f} s, {outcome}"
        print(line, flush=True)


def report_cubic(seed_count):
    cases = [generate_case("cubic", 20, 10_000, seed) for seed in range(int(seed_count))]
    scores = [
        edge_scores(gti.fit(one.data, model=gti.PolynomialModel(degree=3)).shift, one.truth).f1
        for one in cases
    ]
    print(f"cubic: median F1 {np.median(scores):.3f}, mean {np.mean(scores):.3f}, least {min(scores):.3f}")


if __name__ == "__main__":
    {"accuracy": report_accuracy, "speed": report_speed, "cubic": report_cubic}[sys.argv[1]](*sys.argv[2:])
