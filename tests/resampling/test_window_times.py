import numpy as np
import pandas as pd
import pytest

import gti_framework as gti

DATES = pd.date_range("2024-01-01", periods=40)
SETTINGS = {"estimator": "chow-liu"}


@pytest.fixture
def table():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=list("abc"))


def test_shuffled_file_is_labelled_in_time_order_everywhere(table, tmp_path):
    table.assign(when=DATES).sample(frac=1, random_state=0).to_csv(tmp_path / "x.csv", index=False)
    windows = gti.fit_windows(tmp_path / "x.csv", 20, time="when", **SETTINGS)
    assert windows.times == [("2024-01-01", "2024-01-20"), ("2024-01-21", "2024-02-09")]
    assert windows.edges().iloc[-1, :5].tolist() == [1, 20, 40, "2024-01-21", "2024-02-09"]
    assert [text.get_text() for text in windows.plot().axes[0].get_xticklabels()] == [
        "2024-01-01",
        "2024-01-21",
    ]
    windows.save(tmp_path / "windows.json")
    assert gti.load(tmp_path / "windows.json").times == windows.times


def test_date_index_is_detected_and_follows_differencing(table):
    assert gti.fit_windows(table.set_axis(DATES), 39, diff=True, **SETTINGS).times == [
        ("2024-01-02", "2024-02-09")
    ]
    assert "start_time" not in gti.fit_windows(table, 20, **SETTINGS).edges()


def test_each_group_has_its_own_times(table):
    tables = {"x": table.assign(step=np.arange(40)), "y": table.assign(step=np.arange(100, 140))}
    stacked = pd.concat(tables, names=["id", None]).reset_index(0).sample(frac=1, random_state=1)
    for data, groups in ((tables, None), (stacked, "id")):
        windows = gti.fit_windows(data, 40, time="step", groups=groups, **SETTINGS)
        assert dict(zip(windows.groups, windows.times, strict=True)) == {
            "x": ("0", "39"),
            "y": ("100", "139"),
        }
