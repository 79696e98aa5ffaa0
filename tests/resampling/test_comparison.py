from copy import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gti_framework as gti
from gti_framework.core.estimate import GroupWeights
from gti_framework.results.comparison import format_comparison


class Star(gti.Estimator):
    name = "star"

    def fit(self, data, context):
        shift = np.zeros((5, 5))
        shift[1:, 0] = 4, 3, 2, 1
        return gti.Estimate(shift, True)


def build_star_result(weights, labels=None):
    """A result whose groups give these weights to the edges from node 0 to nodes 1 to 4."""
    zeros = np.zeros(4, int)
    groups = GroupWeights(labels or list(range(len(weights))), zeros, np.arange(1, 5), zeros, weights)
    return replace(gti.fit(gti.Moments(np.eye(5), 100), Star()), by_group=groups)


def test_it_agrees_with_a_step_down_over_every_split():
    weights = np.random.default_rng(0).standard_normal((9, 4)) + np.outer(np.arange(9) >= 4, [1, 4, 0, -2])
    weights[0, 1] = np.nan

    def compute_statistics(chosen):
        one, other = weights[list(chosen)], np.delete(weights, chosen, axis=0)
        means, variances = (
            [np.nanmean(part, axis=0) for part in (one, other)],
            [np.nanvar(part, axis=0, ddof=1) / np.isfinite(part).sum(axis=0) for part in (one, other)],
        )
        return np.abs(means[0] - means[1]) / np.sqrt(sum(variances))

    permuted, observed = (
        np.array([compute_statistics(chosen) for chosen in combinations(range(9), 5)]),
        compute_statistics(range(4, 9)),
    )
    welch = stats.ttest_ind(weights[4:], weights[:4], equal_var=False, nan_policy="omit").statistic
    np.testing.assert_allclose(observed, np.abs(welch))
    order = np.argsort(-observed)
    steps = [np.mean(permuted[:, order[at:]].max(axis=1) >= observed[order[at]]) for at in range(4)]

    table = gti.compare(build_star_result(weights), ["control"] * 4 + ["patient"] * 5)
    assert list(table) == ["source", "target", "difference", "p_value", "p_adjusted"]
    assert (table["target"].tolist(), table.attrs["difference"]) == (list(order + 1), "patient − control")
    np.testing.assert_allclose(table["p_adjusted"], np.maximum.accumulate(steps))
    np.testing.assert_allclose(table["p_value"], np.mean(permuted >= observed, axis=0)[order])
    np.testing.assert_allclose(table["difference"], (weights[4:].mean(0) - np.nanmean(weights[:4], 0))[order])


def test_random_splits_approach_all_splits_and_follow_the_seed():
    result, labels = build_star_result(np.random.default_rng(1).standard_normal((16, 4))), [0, 1] * 8
    exact, drawn = (gti.compare(result, labels, n).sort_values("target") for n in (20000, 5000))
    np.testing.assert_allclose(drawn[["p_value", "p_adjusted"]], exact[["p_value", "p_adjusted"]], atol=0.025)
    assert gti.compare(result, labels, 99).equals(gti.compare(result, labels, 99))
    assert not gti.compare(result, labels, 99).equals(gti.compare(result, labels, 99, seed=1))


def test_constant_and_mostly_missing_edges():
    labels = np.arange(8) >= 4
    weights = np.column_stack([0.1 + 0 * labels, 0.1 + 0.2 * labels, labels * np.nan, np.arange(8.0)])
    weights[1:4, 3] = np.nan
    table = gti.compare(build_star_result(weights), labels).set_index("target")
    np.testing.assert_allclose(table["p_value"][[2, 1, 3, 4]], [2 / 70, 1, np.nan, np.nan])


def test_labels_in_every_form_and_a_loaded_result(tmp_path):
    result = build_star_result(np.random.default_rng(2).standard_normal((6, 4)), [7, 8, 9, 10, 11, 12])
    labels = {7: "none", 8: "drug", 9: "none", 10: "drug", 12: "drug", 99: "other"}
    rows = "".join(f"{group:03},{label}\n" for group, label in labels.items())
    (tmp_path / "labels.csv").write_text(f"subject,arm\n{rows}011,NA\n")
    result.save(tmp_path / "result.json")
    expected = gti.compare(result, labels)
    assert expected.attrs["sets"] == {"drug": [8, 10, 12], "none": [7, 9]}
    for form in (pd.Series(labels)[::-1], tmp_path / "labels.csv", [labels.get(k) for k in range(7, 13)]):
        pd.testing.assert_frame_equal(gti.compare(gti.load(tmp_path / "result.json"), form), expected)
    ordered = pd.Series(labels, dtype=pd.CategoricalDtype(["none", "drug", "other"]))
    np.testing.assert_allclose(gti.compare(result, ordered)["difference"], -expected["difference"])
    text = "\n".join(format_comparison(result, expected))
    assert all(part in text for part in ("none (2 groups) minus drug", "label: 11.", "below 0.1,"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "2 labels for 6 groups"),
        ([0, 0, 1, 1, 2, 2], "2 sets of groups, but the labels give 3"),
        ([0, 0, 0, 0, 0, 1], "at least 2 groups"),
        ({"s1": 0}, "name none of the groups, which are 0, 1"),
        (pd.Series(["a", "b"], [0, 0]), "two labels"),
        (5, "must be a mapping"),
        ("absent.csv", "cannot read absent.csv"),
    ],
)
def test_invalid_labels_are_rejected(labels, message):
    with pytest.raises(gti.InputError, match=message):
        gti.compare(build_star_result(np.eye(6, 4)), labels)
