"""Inference across the seeds of a study: confidence intervals, and paired tests between methods."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from gti_framework.study.table import NSE_FLOOR, OPTIMAL_GAP, SCORED_STATUSES

CONFIDENCE_LEVEL = 0.95
# Fewer values have no distribution-free 95% interval for their median.
MIN_INTERVAL_SIZE = 6
# For each tested metric: +1 if lower is better, and the value below which differences are rounding error.
TESTED_METRICS = {
    "nse": (1, NSE_FLOOR),
    "f1": (-1, 0.0),
    "arrow_f1": (-1, 0.0),
    "lagged_f1": (-1, 0.0),
    "aupr": (-1, 0.0),
    "gap": (1, OPTIMAL_GAP),
    "cpu_seconds": (1, 0.0),
}
TEST_COLUMNS = [
    *("workload", "n_samples", "metric", "best", "method", "instances"),
    *("wins", "ties", "losses", "p_value", "p_adjusted"),
]


def estimate_median(values: pd.Series) -> tuple[float, float, float]:
    """Return the median of `values` and its order-statistic interval, which is NaN for too few values."""
    if len(values) < MIN_INTERVAL_SIZE:
        return values.median(), np.nan, np.nan
    return values.median(), *stats.quantile_test(values).confidence_interval(CONFIDENCE_LEVEL)


def estimate_mean(values: pd.Series) -> tuple[float, float, float]:
    """Return the mean of `values` and its percentile bootstrap interval, which is NaN for too few values."""
    if len(values) < MIN_INTERVAL_SIZE:
        return values.mean(), np.nan, np.nan
    bootstrap = stats.bootstrap(
        [values], np.mean, n_resamples=999, confidence_level=CONFIDENCE_LEVEL, method="percentile", rng=0
    )
    return values.mean(), *bootstrap.confidence_interval


def compute_shifted_geometric_mean(values: pd.Series, shift: float) -> float:
    """Return the geometric mean of `values` + `shift`, minus `shift`, which damps tiny values."""
    return float(np.exp(np.log(values + shift).mean()) - shift)


def compare_methods(table: pd.DataFrame) -> pd.DataFrame:
    """Test each method of `table` against the best, for each workload, sample size and metric.

    Runs are paired by seed. A failed run counts as worse than any scored one, except that unavailable runs
    are excluded. The best method has the best median, and ties are broken by mean rank.
    """
    rows = []
    available = table[table["status"] != "unavailable"]
    for (workload, n_samples), runs in available.groupby(["workload", "n_samples"], sort=False, dropna=False):
        is_scored = runs["status"].isin(SCORED_STATUSES)
        for metric, (sign, floor) in TESTED_METRICS.items():
            costs = (sign * runs[metric].clip(lower=floor)).where(is_scored, np.inf)
            by_seed = costs.groupby([runs["seed"], runs["method"]]).first().unstack()
            methods = runs["method"][np.isfinite(costs)].unique()
            labels = {"workload": workload, "n_samples": n_samples, "metric": metric}
            rows += [labels | test for test in _test_against_best(by_seed[methods].dropna())]
    return pd.DataFrame(rows, columns=TEST_COLUMNS)


def _test_against_best(costs: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield a sign test for each column of `costs` but the best. Rows are instances, and lower is better."""
    if min(costs.shape) < 2:
        return
    best = costs.columns[np.lexsort([costs.rank(axis=1).mean(), np.median(costs, axis=0)])[0]]
    for method in costs.columns.drop(best):
        wins, losses = int(sum(costs[method] < costs[best])), int(sum(costs[method] > costs[best]))
        p_value = float(stats.binom.cdf(wins, wins + losses, 0.5))
        yield {
            "best": best,
            "method": method,
            "instances": len(costs),
            "wins": wins,
            "ties": len(costs) - wins - losses,
            "losses": losses,
            "p_value": p_value,
            # The best method was chosen from the same data, among the other columns.
            "p_adjusted": min(p_value * (costs.shape[1] - 1), 1.0),
        }
