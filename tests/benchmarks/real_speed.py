"""CPU time on one thread beside the peers', on real tables of 20 columns or more and on misspecified ones.

Usage: python tests/benchmarks/real_speed.py DATA [fits | misspecified | cliffs | bootstrap]
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import flopsearch
import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.covariance import GraphicalLassoCV
from threadpoolctl import threadpool_limits

import gti_framework as gti
from gti_framework.study.metrics import edge_scores
from gti_framework.study.simulated import FilterWorkload, SEMWorkload

MIN_COLUMNS, ROW_COUNTS = 20, (252, 504)
# The sizes, as rows and columns, from which one more row or column changes the route of a fit.
ROW_THRESHOLDS = [(50, 100), (100, 100), (199, 100), (200, 200), (1000, 2000)]
COLUMN_THRESHOLDS = [
    (1000, 16),
    (1000, 50),
    (1000, 79),
    (60, 99),
    (1000, 199),
    (1000, 200),
    (200, 300),
    (3000, 1000),
]


def load_tables(data):
    """Yield (name, table, group column or None, path of the true edges or None) from the directory `data`."""
    prices = pd.read_csv(data / "stocks/stock_prices.csv", index_col=0)
    yield "stocks", np.log(prices).diff().dropna(), None, None
    yield "resting fMRI", pd.read_csv(data / "fmri_subjects/temporal_lobe.csv.gz"), "subject", None
    yield "bfi", pd.read_csv(data / "bfi/answers.csv.gz"), None, None
    yield "danube", np.log(pd.read_csv(data / "danube/floods.csv")), None, data / "danube/truth.csv"
    yield "fMRI regions", pd.read_csv(data / "fmri_roi/fmri_timeseries.csv"), None, None
    yield "weather", pd.read_csv(data / "weather/temperatures.csv.gz").select_dtypes("number"), None, None
    yield "dream4", pd.read_csv(data / "dream4/net1.csv"), None, data / "dream4/net1.truth.csv"
    yield "sp500", pd.read_csv(data / "sp500/returns.csv.gz"), None, None
    for directory in sorted((data / "benchmarks").iterdir()):
        if (table := pd.read_csv(directory / "data.csv.gz")).shape[1] >= MIN_COLUMNS:
            yield directory.name, table, "group" if "group" in table else None, directory / "truth.csv"


def iterate_real_cases(data):
    """Yield (name, table, group column, true shift) for each table, and for its first `ROW_COUNTS` rows."""
    for name, table, groups, truth_path in load_tables(data):
        truth = None
        if truth_path:
            nodes, edges = table.columns.drop(groups or []), pd.read_csv(truth_path, dtype=str)
            truth = np.zeros((len(nodes),) * 2)
            truth[nodes.get_indexer(edges.iloc[:, 1]), nodes.get_indexer(edges.iloc[:, 0])] = 1
        yield name, table, groups, truth
        yield from ((name, table[:count], groups, truth) for count in ROW_COUNTS if count < len(table))


def iterate_misspecified_cases():
    workloads = {
        "DAG with unequal noise": (SEMWorkload(graph="dag", edges=40, spread=4), 500),
        "heat diffusion": (FilterWorkload(filter="heat", nodes=40), 2000),
        "cubic filter": (FilterWorkload(filter="cubic", nodes=40), 2000),
    }
    for name, (workload, row_count) in workloads.items():
        for seed in range(7000, 7003):
            case = workload.generate_case(row_count, seed)
            yield f"{name} {seed}", pd.DataFrame(case.data), None, case.truth


def standardize_rows(table, groups):
    """Return the input of the baselines: complete rows, centred within `groups` and standardized."""
    if groups:
        table = table.drop(columns=groups) - table.groupby(groups).transform("mean")
    rows = table.dropna().to_numpy(float)
    return np.ascontiguousarray((rows - rows.mean(axis=0)) / rows.std(axis=0))


def measure_seconds(call, clock=time.process_time):
    """Return the minimum time of up to three calls, stopping after about two seconds, and the result."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        start_time = clock()
        result = call()
        times.append(clock() - start_time)
    return min(times), result


def measure_case(table, groups, truth):
    Z, row = standardize_rows(table, groups), {}
    methods = {
        "default": lambda: gti.fit(table, groups=groups).shift,
        "acyclic": lambda: gti.fit(table, model=gti.SEM(acyclic=True), groups=groups).shift,
    }
    # The peers take no constant column, and FLOP no singular covariance.
    is_varying = np.isfinite(Z).all(axis=0)
    Z = np.ascontiguousarray(Z[:, is_varying])
    methods["lasso"] = lambda: GraphicalLassoCV().fit(Z).precision_
    if len(Z) > Z.shape[1]:
        methods["FLOP"] = partial(flopsearch.flop, Z, 2.0, restarts=20)
    for name, call in methods.items():
        try:
            row[name], matrix = measure_seconds(call)
        except FloatingPointError:
            continue
        if truth is not None and len(matrix) == len(truth):
            row[f"{name} F1"] = edge_scores(matrix - np.diag(matrix.diagonal()), truth).f1
    return row


def measure_fits(cases):
    rows = {}
    with threadpool_limits(1):
        for name, table, groups, truth in cases:
            rows[f"{name} {table.shape}"] = measure_case(table, groups, truth)
    table = pd.DataFrame(rows).T.sort_index(axis=1)
    ratios = pd.DataFrame(
        {"lasso/default": table.lasso / table.default, "FLOP/acyclic": table.FLOP / table.acyclic}
    )
    print(table.join(ratios).round(3).to_string())
    print(ratios.agg([lambda column: gmean(column.dropna()), "min", "max", "count"]).round(2).to_string())
    print(table.filter(like="F1").dropna().mean().round(3).to_string())


def measure_cliffs():
    """Print the times on both sides of each threshold, for stable graphs with as many edges as nodes."""
    steps = [(size, (1, 0)) for size in ROW_THRESHOLDS] + [(size, (0, 1)) for size in COLUMN_THRESHOLDS]
    for (T, N), (row_step, column_step) in steps:
        workload = SEMWorkload(nodes=N + column_step, edges=N, radius=0.8)
        X = workload.generate_case(T + row_step, 7000).data
        for name, model in {"default": "auto", "acyclic": gti.SEM(acyclic=True)}.items():
            with threadpool_limits(1):
                before, after = (
                    measure_seconds(partial(gti.fit, one, model=model))[0] for one in (X[:T, :N], X)
                )
            ratio = max(before / after, after / before)
            print(f"{name} {T} × {N}: {before:.2f} s; {X.shape}: {after:.2f} s; {ratio:.1f}×", flush=True)


def measure_bootstrap(data):
    table = pd.read_csv(data / "bfi/answers.csv.gz")
    with threadpool_limits(1):
        lasso = measure_seconds(partial(GraphicalLassoCV().fit, standardize_rows(table, None)))[0]
    elapsed = measure_seconds(partial(gti.bootstrap, table, 1000, workers=2), time.perf_counter)[0]
    print(f"1,000 resamples of bfi on two cores: {elapsed:.1f} s, or {elapsed / lasso:.0f} fits of the lasso")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data = Path(sys.argv[1])
    benchmarks = {
        "fits": lambda: measure_fits(iterate_real_cases(data)),
        "misspecified": lambda: measure_fits(iterate_misspecified_cases()),
        "cliffs": measure_cliffs,
        "bootstrap": lambda: measure_bootstrap(data),
    }
    for name in sys.argv[2:] or benchmarks:
        benchmarks[name]()
