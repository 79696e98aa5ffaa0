"""Accuracy and time of the default calls on real tables, beside the peers.

Usage: python tests/benchmarks/real_data.py DATA [accuracy | held_out | subsets | gaps | markov]

`held_out` needs arth150.json and magic-irri.json, from the example models of pgmpy 1.0, in DATA/bnlearn.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gti_framework as gti
from gti_framework.study.datasets import GaussianNetwork
from gti_framework.study.generators import undirected_graph

METHODS = {
    "undirected": {},
    "directed": {"model": gti.SEM(directed=True)},
    "markov": {"model": "markov"},
    "glasso": {"estimator": "glasso"},
    "flop": {"estimator": "flop", "options": {"flop": {"restarts": 20}}},
}


def center_by_group(table, groups):
    return table - table.groupby(groups).transform("mean")


def read_subjects(path):
    table = pd.read_csv(path)
    return center_by_group(table, table.pop("subject"))


def load_scored_tables(data):
    """Yield (name, table, path of its true edges or node groups) from the directory `data`."""
    for family, directory in (("fMRI", "fmri_feedbacks/subjects"), ("NetSim", "netsim")):
        for path in sorted((data / directory).glob("*.csv.gz")):
            name = path.name.removesuffix(".csv.gz")
            yield f"{family} {name}", read_subjects(path), path.with_name(f"{name}.truth.csv")
    yield "Danube", np.log(pd.read_csv(data / "danube/floods.csv")), data / "danube/truth.csv"
    cells = pd.read_csv(data / "sachs/sachs_conditions.csv.gz")
    conditions = cells.pop("condition")
    yield "Sachs", center_by_group(np.log(cells), conditions), data / "sachs/truth_17.csv"
    yield "DREAM4", pd.read_csv(data / "dream4/net1.csv"), data / "dream4/net1.truth.csv"
    yield "bfi", pd.read_csv(data / "bfi/answers.csv.gz"), data / "bfi/scales.csv"
    yield "S&P 500", pd.read_csv(data / "sp500/returns.csv.gz"), data / "sp500/sectors.csv"


def load_held_out_tables(data):
    """Yield (name, table, true edges) for the data on which no constant of the score was tuned."""
    for name in ("petshop", "dream4_multifactorial"):
        directory = data / "benchmarks" / name
        yield name, pd.read_csv(directory / "data.csv.gz"), pd.read_csv(directory / "truth.csv")
    for name in ("magic-irri", "arth150"):
        case = GaussianNetwork(network=data / f"bnlearn/{name}.json").generate_case(500, 0)
        table = pd.DataFrame(case.data).add_prefix("x")
        yield name, table, pd.DataFrame(table.columns.to_numpy()[np.argwhere(case.truth)])


def measure_held_out(data):
    for name, table, truth in load_held_out_tables(data):
        for label, keywords in (METHODS | {"chow-liu": {"estimator": "chow-liu"}}).items():
            try:
                score = f"{score_edges(gti.fit(table, **keywords), truth):.2f}"
            except gti.GTIError as error:
                score = str(error)
            print(f"{name} {table.shape} {label}: {score}", flush=True)


def score_edges(result, truth):
    """Return the skeleton F1, or if `truth` lists node groups, the fraction of edges within a group."""
    found = {frozenset(pair) for pair in result.edges()[["source", "target"]].to_numpy()}
    if "group" in truth:
        groups = dict(truth.to_numpy())
        return np.mean([len({groups[node] for node in pair}) == 1 for pair in found])
    true = {frozenset(pair) for pair in truth.to_numpy()[:, :2]}
    return 2 * len(found & true) / (len(found) + len(true))


def measure_fit(table, **keywords):
    start_time = time.process_time()
    result = gti.fit(table, **keywords)
    return result, time.process_time() - start_time


def measure_accuracy(data):
    for keywords in METHODS.values():
        gti.fit(read_subjects(data / "netsim/sim02.csv.gz"), **keywords)
    for name, table, truth in load_scored_tables(data):
        cells = []
        for method, keywords in METHODS.items():
            if method == "flop" and len(table) <= table.shape[1]:
                continue
            result, seconds = measure_fit(table, **keywords)
            cells.append(
                f"{method} {score_edges(result, pd.read_csv(truth)):.2f} ({result.n_edges}, {seconds:.2f} s)"
            )
        print(f"{name:23}", *cells, sep="  ", flush=True)


def count_unstable_subsets(data):
    """Count the unstable graphs among fits of 200 random column subsets."""
    tables = [table for _, table, _ in load_scored_tables(data) if table.shape[1] >= 10]
    tables += [
        read_subjects(data / "fmri_subjects/temporal_lobe.csv.gz"),
        pd.read_csv(data / "macro/growth.csv"),
    ]
    tables.append(pd.read_csv(data / "fmri_roi/fmri_timeseries.csv"))
    tables.append(np.log(pd.read_csv(data / "stocks/stock_prices.csv", index_col=0)).diff())
    rng, unstable = np.random.default_rng(0), 0
    for draw in range(200):
        table = tables[rng.integers(len(tables))]
        columns = rng.choice(table.columns, rng.integers(4, min(table.shape[1], 20) + 1), replace=False)
        result = gti.fit(table[columns], model=gti.SEM(directed=bool(draw % 2)))
        if "The graph is unstable" in result.summary():
            unstable += 1
            print("unstable:", result.description, *columns, flush=True)
    print(f"{unstable} of 200 subsets gave an unstable graph")


def measure_missing_values(data):
    table = pd.read_csv(data / "bfi/answers.csv.gz")
    pairs = np.triu_indices(table.shape[1], 1)
    whole = gti.fit(table).shift[pairs]
    for seed in range(5):
        thinned = table.mask(np.random.default_rng(seed).random(table.shape) < 0.2)
        print(f"Correlation of weights: {np.corrcoef(whole, gti.fit(thinned).shift[pairs])[0, 1]:.3f}")


def measure_markov(data):
    """Planted 100/200 precisions with 1,000 rows."""
    rows = []
    for seed in range(22_000, 22_006):
        shift = undirected_graph(rng := np.random.default_rng(seed), 100, 200, (0.5, 1))
        shift *= 0.9 / np.linalg.eigvalsh(shift).max()
        X = rng.multivariate_normal(np.zeros(100), np.linalg.inv(np.eye(100) - shift), 1000)
        fits = [measure_fit(X, **METHODS[method]) for method in ("markov", "glasso")]
        rows.append([(np.sum((result.shift != 0) != (shift != 0)) / 2, seconds) for result, seconds in fits])
    for method, (errors, seconds) in zip(("markov", "glasso"), np.median(rows, axis=0), strict=True):
        print(f"{method}: {errors:.0f} skeleton errors in {seconds:.2f} s")


if __name__ == "__main__":
    benchmarks = {
        "accuracy": measure_accuracy,
        "held_out": measure_held_out,
        "subsets": count_unstable_subsets,
        "gaps": measure_missing_values,
        "markov": measure_markov,
    }
    with threadpool_limits(1):
        for name in sys.argv[2:] or benchmarks:
            benchmarks[name](Path(sys.argv[1]))
