"""Calibration, ranking, directions and cost of the edge probabilities.

python tests/benchmarks/probabilities.py DATA_DIRECTORY [calibration | ranking | directions | stability ...]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import gti_framework as gti
from gti_framework.study.generators import generate_mixed_graph

DEVELOPMENT_TABLES = ["light_tunnel", "beeline", "syntren_1"]
HELD_OUT_TABLES = ["petshop", "syntren_2", "dream4_multifactorial"]
CALIBRATION_SEEDS = range(5000, 5060)


def rank_pairs(table, true_edges, **settings):
    """Return the ranked pairs with a column `is_true`, and their CPU time over max(2 × the fit's, 0.2 s)."""
    start = time.process_time()
    result = gti.fit(table, **settings)
    fitted = time.process_time()
    ranked = result.rank_edges()
    cost = (time.process_time() - fitted) / max(2 * (fitted - start), 0.2)
    true_pairs = set(map(frozenset, true_edges))
    return ranked.assign(is_true=[frozenset(pair) in true_pairs for pair in ranked.to_numpy()[:, :2]]), cost


def describe_calibration(tables):
    ranked = pd.concat(tables, ignore_index=True)
    bins = ranked.groupby(pd.cut(ranked.probability, [0.1, 0.5, 0.9, 1]))[["probability", "is_true"]].mean()
    discoveries = ranked.is_true[ranked.q_value <= 0.1]
    frequencies = ", ".join(f"{expected:.2f} against {observed:.2f}" for expected, observed in bins.values)
    recall = discoveries.sum() / ranked.is_true.sum()
    return f"{frequencies}; at fdr=0.1, {1 - discoveries.mean():.1%} false and {recall:.1%} found"


def measure_calibration(directory):
    for name, model in {"Markov": gti.Markov(), "acyclic": gti.SEM(acyclic=True)}.items():
        outcomes = []
        for seed in CALIBRATION_SEEDS:
            X, shift = generate_mixed_graph(np.random.default_rng(seed), 25, 50, 300, name == "acyclic")
            outcomes.append(rank_pairs(X, np.argwhere(shift), model=model))
        tables, costs = zip(*outcomes, strict=True)
        print(f"{name}: {describe_calibration(tables)}; cost {np.median(costs):.2f}")


def measure_ranking(directory):
    for label, settings in {"default": {}, "directed": {"model": gti.SEM(directed=True)}}.items():
        tables, scores = [], []
        for name in DEVELOPMENT_TABLES + HELD_OUT_TABLES:
            table, truth = (
                pd.read_csv(directory / "benchmarks" / name / file) for file in ("data.csv.gz", "truth.csv")
            )
            ranked, cost = rank_pairs(table, truth.to_numpy(), **settings)
            tables.append(ranked)
            scores.append(average_precision_score(ranked.is_true, ranked.probability))
            print(f"{label} {name}: AUPR {scores[-1]:.3f}, {len(ranked)} pairs, cost {cost:.2f}")
        print(f"{label}: mean AUPR {np.mean(scores):.3f}; {describe_calibration(tables)}")


def measure_directions(directory):
    paths = [*directory.glob("fmri_feedbacks/subjects/*.csv.gz"), *directory.glob("netsim/*.csv.gz")]
    networks = [(path, Path(str(path).replace(".csv.gz", ".truth.csv")), "subject") for path in paths]
    networks += [
        (path / "data.csv.gz", path / "truth.csv", "group") for path in directory.glob("benchmarks/netsim_*")
    ]
    totals = np.zeros(4, int)
    for path, truth_path, groups in sorted(networks):
        edges = gti.fit(path, groups=groups, model=gti.SEM(directed=True)).edges()
        determined = set(map(tuple, edges[edges.determined].to_numpy()[:, :2]))
        truth = set(map(tuple, pd.read_csv(truth_path, dtype=str).to_numpy()[:, :2]))
        reversed_count = sum(edge[::-1] in truth for edge in determined - truth)
        totals += (counts := (len(truth), len(determined), len(determined & truth), reversed_count))
        print(f"{path.relative_to(directory)}: true, determined, both and reversed: {counts}")
    print(f"{totals[2] / totals[0]:.1%} of true determined; {totals[3] / totals[1]:.1%} of those reversed")


def measure_stability(directory):
    tables = {
        "bfi": pd.read_csv(directory / "bfi/answers.csv.gz"),
        "danube": np.log(pd.read_csv(directory / "danube/floods.csv")),
    }
    for name, table in tables.items():
        masks = np.array(
            [gti.fit(table, model=gti.SEM(acyclic=True), seed=seed).determined for seed in range(6)]
        )
        conflict_count = np.sum(masks.any(axis=0) & masks.any(axis=0).T) // 2
        print(f"{name}: {masks.sum(axis=(1, 2))} determined by seed; {conflict_count} determined both ways")


if __name__ == "__main__":
    for section in sys.argv[2:] or ["calibration", "ranking", "directions", "stability"]:
        globals()[f"measure_{section}"](Path(sys.argv[1]))
