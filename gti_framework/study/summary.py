"""The summary of a study: its runs aggregated by workload, sample size and method."""

from typing import Any

import numpy as np
import pandas as pd

from gti_framework.base.thresholds import SIGNIFICANCE_LEVEL
from gti_framework.study.table import CALIBRATION_COLUMNS, COST_COLUMNS, OPTIMAL_GAP, SCORED_STATUSES

GROUP_COLUMNS = ["workload", "n_samples", "method"]
# The columns of the summary, with their descriptions in the report.
COLUMN_DESCRIPTIONS = {
    "runs": "number of instances: one for each seed",
    "failed": "runs without a graph, or with a refuted solver claim",
    "nse": "median of ‖Ŝ − S‖² / ‖S‖²; a method that does not identify the scale is rescaled optimally",
    "mean_nse": "mean NSE",
    "max_nse": "worst NSE",
    "filter_nse": "median NSE of the filter h(Ŝ)",
    "oracle_nse": "median NSE of maximum likelihood on the true edges with the true noise",
    "nse_over_oracle": "median NSE over the oracle's median",
    "within_10x": "fraction of all runs whose NSE is within 10 times the oracle's",
    "f1": "median F1 of the skeleton",
    "arrow_f1": "median F1 of the contemporaneous directed edges, where a 2-cycle counts as two",
    "lagged_f1": "median F1 of the lagged edges, autoregressive ones included",
    "shd": "median number of pairs whose edge is missing, extra or wrongly oriented",
    "skeleton_errors": "median number of pairs whose edge is missing or extra",
    "top_precision": "fraction of true edges among the strongest pairs",
    "aupr": "median area under the precision-recall curve of the ranked pairs (average precision)",
    "best_f1": "median skeleton F1 at the threshold on the ranking that is best in hindsight",
    "brier": "median over runs of the mean squared error of the edge probabilities",
    "calibration_error": "mean distance between edge probability and observed frequency, over the pairs "
    "of all runs in the bins 0.1–0.5, 0.5–0.9 and 0.9–1",
    "coverage": "fraction of selected edges whose 95% interval contains the true weight",
    "rejected": "fraction of fits that the fit test rejects at the 5% level",
    "score": "median score of the graph; lower is better",
    "sign_margin": "least residual of any wrong sign vector on the exact covariance",
    "at_best": "fraction of all runs whose objective is the best known for their problem",
    "gap": "mean distance of the objective above the best known, over the problem's scale",
    "bound_gap": "median distance of the lower bound below the best known objective, over that scale",
    "proved": "fraction of all runs whose graph is a solution that the solver proved optimal",
    "seconds": "median wall time of the whole fit, without one-off importing and compiling",
    "cpu_seconds": "median CPU time of the whole fit, summed over its threads",
    "solver_seconds": "median time in the relaxation and backend",
    "ranking_seconds": "median wall time of the edge probabilities, which the time of the fit excludes",
    "svd_calls": "median time, in calls of numpy.linalg.svd on an N × N matrix",
    "peak_mb": "peak memory of the worker process so far, data and libraries included",
}


def summarize_table(table: pd.DataFrame) -> pd.DataFrame:
    """Aggregate `table` by workload, sample size and method into the non-empty summary columns."""
    groups = table.groupby(GROUP_COLUMNS, sort=False, dropna=False)
    rows = [dict(zip(GROUP_COLUMNS, labels, strict=True)) | _summarize_runs(runs) for labels, runs in groups]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def pool_calibration_bins(runs: pd.DataFrame) -> np.ndarray:
    """Return the pair counts, expected edge counts and true edge counts over `runs`; shape (3, bin count)."""
    return runs[list(CALIBRATION_COLUMNS)].sum().to_numpy(float).reshape(-1, 3).T


def _summarize_runs(runs: pd.DataFrame) -> dict[str, Any]:
    def compute_median(name: str) -> float:
        return runs[name].dropna().median()

    def compute_fraction(name: str, condition: pd.Series) -> float:
        return condition.mean() if runs[name].notna().any() else np.nan

    compared = runs.dropna(subset=["nse", "oracle_nse"])
    intervals = runs.dropna(subset="coverage")
    oracle_median = compared["oracle_nse"].median()
    pair_counts, expected_counts, true_counts = pool_calibration_bins(runs)
    deviations = np.abs(expected_counts - true_counts)
    return {
        "runs": len(runs),
        "failed": int((~runs["status"].isin(SCORED_STATUSES)).sum()),
        "nse": compute_median("nse"),
        "mean_nse": runs["nse"].mean(),
        "max_nse": runs["nse"].max(),
        "filter_nse": compute_median("filter_nse"),
        "oracle_nse": compute_median("oracle_nse"),
        "nse_over_oracle": compared["nse"].median() / oracle_median if oracle_median else np.nan,
        "within_10x": (runs["nse"] <= 10 * runs["oracle_nse"]).mean() if len(compared) else np.nan,
        **{
            name: compute_median(name)
            for name in (
                "f1",
                "arrow_f1",
                "lagged_f1",
                "shd",
                "skeleton_errors",
                "top_precision",
                "aupr",
                "best_f1",
                "brier",
            )
        },
        "calibration_error": deviations.sum() / pair_counts.sum() if pair_counts.any() else np.nan,
        "coverage": np.average(intervals["coverage"], weights=intervals["edges"])
        if len(intervals)
        else np.nan,
        "rejected": (runs["p_value"].dropna() < SIGNIFICANCE_LEVEL).mean(),
        "score": compute_median("score"),
        "sign_margin": runs["sign_margin"].min(),
        "at_best": compute_fraction(
            "gap", (runs["gap"] <= OPTIMAL_GAP) & runs["status"].isin(SCORED_STATUSES)
        ),
        "gap": runs["gap"].mean(),
        "bound_gap": compute_median("bound_gap"),
        "proved": compute_fraction("proved", runs["proved"] == 1),
        **{name: compute_median(name) for name in COST_COLUMNS},
    }


def format_cell(name: str, value: Any) -> str:
    """Format `value` of the summary column `name` for display."""
    if isinstance(value, str):
        return value
    if np.isnan(value):
        return ""
    if name == "n_samples":
        return "exact" if np.isinf(value) else f"{value:,.0f}"
    if name in ("within_10x", "coverage", "rejected", "at_best", "proved"):
        return f"{value:.1%}" if name in ("coverage", "rejected") else f"{value:.0%}"
    if value and abs(value) < 0.01:
        return f"{value:.1e}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
