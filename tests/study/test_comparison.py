import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gti_framework.study.comparison import _test_against_best, compare_methods, estimate_mean, estimate_median
from gti_framework.study.table import NUMERIC_COLUMNS


def test_methods_are_paired_by_seed_and_failures_lose():
    # The instances differ far more than the methods do, so only a paired test separates them.
    difficulty = np.linspace(0.2, 0.8, 8)
    scores = {"weak": difficulty - 0.01, "strong": difficulty, "fragile": difficulty + 0.1, "absent": np.nan}
    table = (
        pd.DataFrame(scores).rename_axis("seed").melt(ignore_index=False, var_name="method", value_name="f1")
    )
    table = table.reset_index().assign(workload="w", n_samples=np.nan, status="ok")
    table.loc[table["method"] == "absent", "status"] = "unavailable"
    table.loc[(table["method"] == "fragile") & (table["seed"] > 2), ["status", "f1"]] = "timeout", np.nan
    table = table.reindex(columns=table.columns.union(NUMERIC_COLUMNS)).sample(frac=1, random_state=0)

    tests = compare_methods(table).set_index("method").sort_index()
    assert tests[["best", "instances", "wins", "losses"]].to_numpy().tolist() == [
        ["strong", 8, 3, 5],
        ["strong", 8, 0, 8],
    ]
    expected = [stats.binomtest(wins, 8, alternative="less").pvalue for wins in (3, 0)]
    assert tests["p_value"].tolist() == pytest.approx(expected)
    assert tests["p_adjusted"].tolist() == pytest.approx(2 * np.array(expected))


def test_one_of_several_equal_methods_is_seldom_declared_worse_than_the_best():
    rng = np.random.default_rng(0)
    studies = (_test_against_best(pd.DataFrame(rng.random((20, 4)))) for _ in range(150))
    assert sum(test["p_adjusted"] <= 0.05 for tests in studies for test in tests) / (150 * 4) <= 0.05


@pytest.mark.parametrize("estimate", [estimate_median, estimate_mean])
def test_intervals_cover_and_need_six_instances(estimate):
    rng = np.random.default_rng(0)
    _, lower, upper = np.transpose([estimate(pd.Series(rng.normal(size=30))) for _ in range(100)])
    assert np.mean((lower < 0) & (upper > 0)) >= 0.85
    assert np.mean(upper - lower) < 1.2
    assert np.isnan(estimate(pd.Series(rng.normal(size=5)))[1])
