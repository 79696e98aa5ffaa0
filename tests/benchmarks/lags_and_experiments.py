"""Accuracy on time series and experiments: python tests/benchmarks/lags_and_experiments.py DATA_DIRECTORY."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import gti_framework as gti


def compute_pair_scores(edges, nodes, column):
    """Return the largest value of `column` for each unordered pair of distinct nodes, over all lags."""
    scores, indices = np.zeros((len(nodes),) * 2), {node: index for index, node in enumerate(nodes)}
    np.maximum.at(scores, (edges["source"].map(indices), edges["target"].map(indices)), edges[column])
    return np.maximum(scores, scores.T)[np.triu_indices(len(nodes), 1)]


def report_accuracy(directory, model, **settings):
    start = time.process_time()
    result = gti.fit(directory / "data.csv.gz", model=model, **settings)
    seconds, ranking = time.process_time() - start, result.rank_edges()
    expected, selected = (
        compute_pair_scores(edges.assign(one=1), result.nodes, "one")
        for edges in (pd.read_csv(directory / "truth.csv"), result.edges())
    )
    areas = [
        average_precision_score(expected, compute_pair_scores(edges, result.nodes, "probability"))
        for edges in ([ranking, ranking.query("lag > 0")] if "lag" in ranking else [ranking])
    ]
    f1 = 2 * expected @ selected / (expected.sum() + selected.sum())
    print(f"{directory.name}, {model!r:.50}: {seconds:.1f} s")
    print(f"  skeleton F1 {f1:.2f}; AUPR of all edges, and of lagged ones: {np.round(areas, 3)}")


def main():
    root = Path(sys.argv[1])
    benchmarks, genes = root / "benchmarks", [f"G{number}" for number in range(1, 101)]
    report_accuracy(benchmarks / "finance", gti.SEM(lags="auto"))
    for model in (gti.SEM(lags=1), gti.Markov(lags=1), gti.SEM(lags=1, contemporaneous=False)):
        report_accuracy(benchmarks / "dream4_series", model, groups="group")
    report_accuracy(
        benchmarks / "dream4_knockouts", gti.SEM(interventions={gene: [gene] for gene in genes}), groups=genes
    )

    model = gti.SEM(interventions=root / "sachs" / "targets.csv")
    edges = gti.fit(
        root / "sachs" / "sachs_conditions.csv.gz", groups="condition", log=True, model=model
    ).edges()
    actual, expected = (
        set(map(tuple, table.to_numpy()[:, :2]))
        for table in (edges, pd.read_csv(root / "sachs" / "truth_17.csv"))
    )
    print(f"Sachs: SHD {len(set(map(frozenset, actual ^ expected)))}; mek → erk: {('mek', 'erk') in actual}")


if __name__ == "__main__":
    main()
