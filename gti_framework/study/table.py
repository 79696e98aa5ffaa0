"""The results table of a study, with one row per run."""

import re
import sys
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from gti_framework.study.directory import StudyDirectory
from gti_framework.study.plan import StudyPlan

# The lower edges of the probability bins. Most pairs lie below the first, and would hide any miscalibration.
CALIBRATION_BINS = {"low": 0.1, "medium": 0.5, "high": 0.9}
# For each bin: its number of pairs, the sum of their probabilities, and the number that are true edges.
CALIBRATION_COLUMNS = tuple(
    f"{name}_{part}" for name in CALIBRATION_BINS for part in ("pairs", "expected", "true")
)
GRAPH_COLUMNS = (
    *("nse", "filter_nse", "oracle_nse", "edges", "precision", "recall", "f1", "shd", "skeleton_errors"),
    *("arrow_f1", "lagged_f1", "top_precision", "coverage", "p_value", "alternatives"),
    *("score", "sign_margin", "aupr", "best_f1", "brier", *CALIBRATION_COLUMNS),
)
METRIC_COLUMNS = (
    "nodes",
    *GRAPH_COLUMNS,
    "objective",
    "lower_bound",
    "best_known",
    "gap",
    "bound_gap",
    "proved",
)
# The columns that depend on the machine and its load.
COST_COLUMNS = ("seconds", "cpu_seconds", "solver_seconds", "ranking_seconds", "svd_calls", "peak_mb")
NUMERIC_COLUMNS = (*METRIC_COLUMNS, *COST_COLUMNS)
INTEGER_COLUMNS = ("nodes", "edges", "shd", "skeleton_errors", "alternatives")
TEXT_COLUMNS = ("status", "reason", "relaxation", "backend", "processor", "fingerprint")
SCORED_STATUSES = ("ok", "time_limit")
# Smaller errors are rounding error. Figures and tests clip them to this value.
NSE_FLOOR = 1e-12
# A run has solved its problem if its gap, relative to the problem's scale, is at most this.
OPTIMAL_GAP = 1e-8
# A lower bound is refuted only beyond this relative violation, which allows for the solvers' tolerances.
REFUTATION_TOLERANCE = 1e-6


def is_valid_row(row: dict[str, Any]) -> bool:
    """Return whether every field of the saved `row` has the type and range that its column requires."""
    texts = [row.get(name, "") for name in TEXT_COLUMNS]
    numbers = {name: row[name] for name in (*NUMERIC_COLUMNS, "scale") if row.get(name) is not None}
    return (
        all(isinstance(text, str) and not re.search("[\ud800-\udfff]", text) for text in texts)
        and bool(row.get("status"))
        and all(
            isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**53)
            for value in numbers.values()
        )
        and all(
            0 <= numbers.get(name, 0) < 2**53 and numbers.get(name, 0) % 1 == 0 for name in INTEGER_COLUMNS
        )
    )


def build_table(plan: StudyPlan, directory: StudyDirectory) -> pd.DataFrame:
    """Return the saved rows of the runs of `plan`, in its order. The log is streamed, not held in memory."""
    n_runs = len(plan)
    columns: dict[str, Any] = defaultdict(lambda: [None] * n_runs)
    row_indices = defaultdict(list)
    for row_index, run in enumerate(plan):
        row_indices[run.key].append(row_index)
        for name, label in run.get_labels().items():
            columns[name][row_index] = label
    columns["n_samples"] = np.array(columns["n_samples"], dtype=float)

    status, reason, processors, fingerprints = (np.full(len(plan), "", dtype=object) for _ in range(4))
    numbers, scales = np.full((len(plan), len(NUMERIC_COLUMNS)), np.nan), np.full(len(plan), np.nan)
    for key, row in directory.read_rows():
        for row_index in row_indices.get(key, ()):
            status[row_index], reason[row_index] = row["status"], row.get("reason", "")
            numbers[row_index] = [row.get(name) for name in NUMERIC_COLUMNS]
            fingerprints[row_index], scales[row_index] = row.get("fingerprint", ""), row.get("scale")
            processors[row_index] = sys.intern(row.get("processor", ""))
            for kind in ("relaxation", "backend"):
                columns[kind][row_index] = sys.intern(row.get(kind, columns[kind][row_index]))
    columns |= {"status": status, **dict(zip(NUMERIC_COLUMNS, numbers.T, strict=True))}
    columns |= {"processor": processors, "reason": reason}
    table = pd.DataFrame(columns, copy=False)
    if (refuted := compare_objectives(table, fingerprints, scales)).any():
        table.loc[refuted, list(GRAPH_COLUMNS)] = np.nan
        table.loc[refuted, ["status", "proved"]] = "refuted", 0.0
        table.loc[refuted, "reason"] = "its lower bound exceeds the objective of a known solution"
    return table


def compare_objectives(table: pd.DataFrame, fingerprints: np.ndarray, scales: np.ndarray) -> pd.Series:
    """Fill `best_known` and the missing gaps of `table` in place; return the mask of refuted lower bounds.

    `fingerprints` identify each row's problem, and `scales` normalize its gaps. A run alone on a problem gets
    a gap only if it proved optimality.
    """
    problems = table["objective"].groupby(fingerprints)
    compared = (problems.transform("count") > 1) | (table["proved"] == 1)
    best = problems.transform("min").where(compared)
    table["best_known"] = (table["objective"] - table["gap"] * scales).fillna(best)
    table["gap"] = table["gap"].fillna((table["objective"] - best) / scales)
    table["bound_gap"] = table["bound_gap"].fillna((best - table["lower_bound"]) / scales)
    return table["bound_gap"] < -REFUTATION_TOLERANCE
