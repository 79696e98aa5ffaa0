from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gti_framework.core.probabilities import Deferred, EdgeProbabilities
from gti_framework.study import metrics
from gti_framework.study.scoring import score_ranking, score_result
from gti_framework.study.summary import summarize_table
from gti_framework.study.table import NUMERIC_COLUMNS
from gti_framework.study.workload import Case

CHAIN = np.diag([1.0, 2.0, 2.0], -1)


def make_result(shift, **fields):
    blank = {"stderr": None, "fit_test": None, "alternatives": None, "directed": True}
    return SimpleNamespace(score=None, shift=shift, **blank | fields)


def test_metrics_on_a_chain_with_one_edge_reversed_one_missing_and_two_extra():
    estimate = np.zeros((4, 4))
    estimate[[1, 1, 3, 2], [0, 2, 0, 0]] = 1
    assert metrics.nse(estimate, CHAIN) == pytest.approx(11 / 9)
    assert metrics.edge_scores(estimate, CHAIN) == pytest.approx((2 / 4, 2 / 3, 4 / 7))
    assert metrics.structural_hamming_distance(estimate, CHAIN) == 4
    assert metrics.edge_scores(0 * CHAIN, CHAIN) == (1, 0, 0)


def test_only_eligible_pairs_are_ranked():
    strength, truth = np.zeros((2, 4, 4))
    strength[0, 1:], truth[0, 3] = [9, 2, 3], 1
    eligible = np.triu(np.ones((4, 4), bool), 2)
    assert [metrics.top_precision(strength, truth, eligible, count) for count in (1, 2)] == [1, 0.5]


def test_each_method_is_scored_on_what_it_claims():
    case = Case(None, CHAIN, directed=True)
    assert score_result(make_result(3 * CHAIN), case, "weights")["nse"] == pytest.approx(4)
    assert score_result(make_result(3 * CHAIN), case, "shape")["nse"] == pytest.approx(0)
    unweighted = score_result(make_result(CHAIN + CHAIN.T), case, "support")
    assert (unweighted["f1"], unweighted["skeleton_errors"]) == (1, 0)
    assert not {"nse", "shd"} & unweighted.keys()


def test_small_weights_count_as_edges_only_where_the_method_tested_them():
    blurred, case = CHAIN + 0.01 * (1 - np.eye(4)), Case(None, CHAIN, directed=True)
    assert score_result(make_result(blurred), case, "weights")["shd"] == 0
    assert score_result(make_result(blurred, stderr=np.ones((4, 4))), case, "weights")["shd"] == 6


def test_coverage_counts_the_selected_edges():
    estimate = CHAIN + np.diag([0.19, 0.2, -0.1], -1)
    row = score_result(
        make_result(estimate, stderr=0.1 * (CHAIN != 0)), Case(None, CHAIN, directed=True), "weights"
    )
    assert row["coverage"] == pytest.approx(2 / 3)


def test_summary_counts_failures_in_denominators():
    table = pd.DataFrame(
        {
            "status": ["ok", "ok", "ok", "timeout"],
            "nse": [1, 4, 90, None],
            "oracle_nse": [1, 2, 3, None],
            "edges": [10, 10, 20, None],
            "coverage": [1, 1, 0.5, None],
            "p_value": [0.01, 0.5, None, None],
        }
    )
    table = table.reindex(columns=["status", *NUMERIC_COLUMNS]).assign(
        workload="w", n_samples=np.nan, method="m"
    )
    expected = {"failed": 1, "nse_over_oracle": 2, "within_10x": 0.5, "coverage": 0.75, "rejected": 0.5}
    assert summarize_table(table).loc[0, list(expected)].to_dict() == expected


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_matches_scikit_learn_with_ties(seed):
    reference = pytest.importorskip("sklearn.metrics").average_precision_score
    rng, pairs = np.random.default_rng(seed), np.triu_indices(12, 1)
    truth = rng.random((12, 12)) < 0.1
    scores = rng.integers(4, size=(12, 12)) + 2.0 * truth
    expected = reference((truth | truth.T)[pairs], np.maximum(scores, scores.T)[pairs])
    assert metrics.compute_average_precision(scores, truth) == pytest.approx(expected)
    best_f1 = max(metrics.edge_scores(scores >= threshold, truth).f1 for threshold in range(6))
    assert metrics.compute_best_f1(scores, truth) == pytest.approx(best_f1)


def test_calibration_pools_the_bins_of_all_runs():
    # Of these pairs, the first, second and fourth are edges. The unlisted pair (3, 0) has probability 0.
    targets, sources = np.array([[1, 2, 2, 3, 3], [0, 1, 0, 2, 1]])
    probabilities = EdgeProbabilities(np.zeros(5, int), targets, sources, np.array([1, 0.9, 0.6, 0.4, 0.2]))
    result = make_result(CHAIN, estimate=SimpleNamespace(probabilities=Deferred(lambda: probabilities)))
    row = score_ranking(result, Case(None, CHAIN, directed=True))
    assert (row["aupr"], row["brier"]) == pytest.approx(((1 + 1 + 3 / 4) / 3, 0.77 / 6))
    table = pd.DataFrame([row] * 2).reindex(columns=NUMERIC_COLUMNS)
    summary = summarize_table(table.assign(status="ok", workload="w", n_samples=9, method="m"))
    assert summary.loc[0, "calibration_error"] == pytest.approx((0.4 + 0.6 + 0.1) / 5)
