"""Metrics of one result against its case, restricted to what the estimator claims to recover."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gti_framework.api.calls import solve
from gti_framework.base.arrays import Mask, Matrix
from gti_framework.base.notes import get_note_code
from gti_framework.base.thresholds import CRITICAL_Z
from gti_framework.core.problem import Solution
from gti_framework.optimization.problems import DiscreteLeastSquares
from gti_framework.results.result import Result
from gti_framework.study import metrics
from gti_framework.study.table import CALIBRATION_BINS, CALIBRATION_COLUMNS
from gti_framework.study.workload import Case


def score_result(result: Result, case: Case, recovers: str) -> dict[str, Any]:
    """Return the metric columns that apply to `result`. `recovers` is the estimator's attribute."""
    shift, truth = result.shift, case.truth
    row: dict[str, Any] = {} if result.score is None else {"score": float(result.score)}
    if case.weighted and recovers != "support":
        shift = metrics.rescaled(shift, truth) if recovers == "shape" or not case.has_scale else shift
        row["nse"] = metrics.nse(shift, truth)
        if case.compute_filter is not None and not result.directed:
            row["filter_nse"] = metrics.nse(case.compute_filter(shift), case.compute_filter(truth))

    support = shift != 0
    if "nse" in row and result.stderr is None:
        # The method does no edge selection, so threshold it at half the smallest true weight.
        support = np.abs(shift) > np.abs(truth[truth != 0]).min() / 2
    row["edges"] = int(metrics.skeleton(support).sum())
    if case.ranking is not None:
        return row | {"top_precision": metrics.top_precision(shift, truth, *case.ranking)}

    row |= score_skeleton(support, truth)
    if not case.directed:
        row["shd"] = row["skeleton_errors"]
    elif result.directed and recovers != "support":
        row["shd"] = metrics.structural_hamming_distance(support, truth)
    if case.directed and result.directed:
        row["arrow_f1"] = metrics.arrow_scores(support, truth).f1
    if case.lagged is not None and len(case.lagged):
        row["lagged_f1"] = metrics.lagged_scores(result.lagged, case.lagged).f1

    has_true_weights = case.weighted and case.has_scale
    if result.stderr is not None and has_true_weights and (estimated := support & (result.stderr > 0)).any():
        row["coverage"] = float(np.mean((np.abs(shift - truth) <= CRITICAL_Z * result.stderr)[estimated]))
    if result.fit_test is not None:
        row["p_value"] = result.fit_test.p_value
    if result.alternatives is not None:
        row["alternatives"] = len(result.alternatives)
    return row


def score_ranking(result: Result, case: Case) -> dict[str, Any]:
    """Return the AUPR of the contemporaneous pairs, and the calibration of their probabilities if any.

    Without probabilities, pairs are ranked by the estimator's importances, or else by absolute weight.
    """
    start_time = time.perf_counter()
    deferred = result.estimate.probabilities
    probabilities = None if deferred is None else deferred.get_value()
    seconds = time.perf_counter() - start_time
    if probabilities is None:
        scores = np.abs(result.parameters.get("importances", result.shift))
        return _score_pair_order(scores, case.truth)
    pairs, scores = np.triu_indices(len(case.truth), 1), np.zeros(case.truth.shape)
    scores[pairs] = values = probabilities.get_adjacency(*pairs)
    is_edge, bins = (
        metrics.skeleton(case.truth)[pairs],
        np.digitize(values, list(CALIBRATION_BINS.values())) - 1,
    )
    totals = [
        float(np.sum(terms[bins == index]))
        for index in range(len(CALIBRATION_BINS))
        for terms in (np.ones_like(values), values, is_edge)
    ]
    return dict(zip(CALIBRATION_COLUMNS, totals, strict=True)) | {
        **_score_pair_order(scores, case.truth),
        "brier": float(np.mean((values - is_edge) ** 2)),
        "ranking_seconds": seconds,
    }


def _score_pair_order(scores: Matrix, truth: Matrix) -> dict[str, float]:
    return {
        "aupr": metrics.compute_average_precision(scores, truth),
        "best_f1": metrics.compute_best_f1(scores, truth),
    }


def is_solver_answer(result: Result) -> bool:
    """Return whether the graph of `result` is the solution of its solves, and not that of a later search."""
    return result.origin is None or get_note_code(result.origin) == "solver_answer"


def score_skeleton(support: Mask, truth: Matrix) -> dict[str, Any]:
    found = metrics.skeleton(support)
    counts = {"edges": int(found.sum()), "skeleton_errors": int(np.sum(found != metrics.skeleton(truth)))}
    return metrics.edge_scores(support, truth)._asdict() | counts


def score_solutions(solutions: Sequence[Solution]) -> dict[str, Any]:
    """Return the solver columns. The objective and bound are those of the first solve."""
    row: dict[str, Any] = {
        kind: " + ".join(dict.fromkeys(getattr(solution, kind) for solution in solutions)) or "none"
        for kind in ("relaxation", "backend")
    }
    if not solutions:
        return row
    first = solutions[0]
    row["solver_seconds"] = sum(solution.seconds for solution in solutions)
    row["proved"] = float(all(solution.proved for solution in solutions))
    row["objective"] = first.objective if math.isfinite(first.objective) else None
    row["lower_bound"] = first.lower_bound if math.isfinite(first.lower_bound) else None
    return row | ({"fingerprint": first.fingerprint, "scale": first.scale} if first.scale else {})


def compute_sign_margin(shift: Matrix) -> float:
    """Return min ‖(U∘U)|I − Λ|p − 1‖ over all sign vectors p but the true one, for `shift` = UΛUᵀ.

    Theorem 4 of the thesis requires it to be positive.
    """
    spectrum, basis = np.linalg.eigh(np.eye(len(shift)) - shift)
    W, n = basis**2 * spectrum, len(shift)
    # The true sign vector is all ones here, so partition the others by the index of their first −1.
    other_sign_sets = ([[1.0]] * k + [[-1.0]] + [[-1.0, 1.0]] * (n - k - 1) for k in range(n))
    return math.sqrt(
        min(solve(DiscreteLeastSquares(W, np.ones(n), sets)).objective for sets in other_sign_sets)
    )
