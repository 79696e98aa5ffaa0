import networkx as nx
import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.io.write import write_result
from gti_framework.study.generators import sem_samples, undirected_graph

BEFORE = np.array([[0, 0, 0], [0.8, 0, 0], [0, 0, 0]])
AFTER = np.array([[0, 0, 0], [0, 0, 0], [0, -0.8, 0]])


class Forwards(gti.Estimator):
    """Each node on the one before it. Its note shows which graph it was handed."""

    name = "forwards"

    def fit(self, data, context):
        slopes = np.diag(data.covariance, 1) / np.diag(data.covariance)[:-1]
        notes = [] if context.previous is None else [f"after {context.previous.shift[1, 0]}"]
        return gti.Estimate(np.diag(slopes * (abs(slopes) > 0.4), -1), directed=True, notes=notes)


def generate_switching_data():
    rng = np.random.default_rng(0)
    rows = np.vstack([sem_samples(rng, BEFORE, 400), sem_samples(rng, AFTER, 430)])
    return pd.DataFrame(rows, columns=list("abc"))


def test_windows_are_a_sequence_in_which_each_gets_the_one_before():
    windows = gti.fit_windows(generate_switching_data(), 200, estimator=Forwards())
    assert windows.spans == [(0, 200), (200, 400), (400, 600), (600, 800)]
    assert [result.notes for result in windows[1:]] == [[f"after {old.shift[1, 0]}"] for old in windows[:-1]]
    np.testing.assert_allclose(
        windows[-1].shift, gti.fit(generate_switching_data()[600:800], Forwards()).shift
    )
    assert repr(windows) == "<Windows: 4 windows of 200 rows; 3 nodes>"
    assert "30 rows" in windows.summary()
    assert "Note: (window 1, and likewise 2 others) after 0." in windows.summary()


def test_changes_name_the_window_and_the_edges():
    windows = gti.fit_windows(generate_switching_data(), 200, estimator=Forwards())
    changes = windows.changes().sort_values("source")[["window", "start", "source", "target", "change"]]
    assert changes.to_numpy().tolist() == [[2, 400, "a", "b", "removed"], [2, 400, "b", "c", "added"]]
    assert "1 edge added and 1 removed; most (2) in window 2, from row 400" in windows.summary()


def test_spans_count_the_rows_of_the_table_as_it_was_given():
    data = generate_switching_data()
    data.iloc[:100] = data.iloc[150, 0] = np.nan
    assert gti.fit_windows(data, 400, 300, estimator=Forwards()).spans == [(100, 500), (400, 800)]


def test_a_single_window_has_no_changes():
    windows = gti.fit_windows(generate_switching_data(), 830, estimator=Forwards())
    assert windows.changes().empty
    assert "Changes: none" in windows.summary()


def test_a_window_that_cannot_be_fitted_is_named_and_stops_no_other():
    data = generate_switching_data()
    data.iloc[200:400] = 1.0
    windows = gti.fit_windows(data, 200, estimator=Forwards())
    assert [start for start, _ in windows.spans] == [0, 400, 600]
    assert "1 of 4 windows could not be fitted: in the window from row 200" in windows.summary()


def test_a_time_limit_ends_the_sequence():
    windows = gti.fit_windows(generate_switching_data(), 200, estimator=Forwards(), time_limit=1e-9)
    assert "after 1 of 4 windows" in windows.summary()


def test_it_is_written_in_every_format(tmp_path):
    windows = gti.fit_windows(generate_switching_data(), 400, estimator=Forwards())
    for name in ("w.csv", "w.matrix.csv", "w.graphml", "w.json"):
        write_result(windows, tmp_path / name)
    rows = pd.read_csv(tmp_path / "w.csv").iloc[:, :5].to_numpy().tolist()
    assert rows == [[0, 0, 400, "a", "b"], [1, 400, 800, "b", "c"]]
    matrices = pd.read_csv(tmp_path / "w.matrix.csv", index_col=[0, 1])
    np.testing.assert_allclose(matrices.loc[1], windows[1].shift)
    assert list(nx.read_graphml(tmp_path / "w.graphml").edges(data="window")) == [
        ("a", "b", 0),
        ("b", "c", 1),
    ]
    pd.testing.assert_frame_equal(gti.load(tmp_path / "w.json").changes(), windows.changes())
    assert {name.get_text() for name in windows.plot().axes[0].get_yticklabels()} == {"a → b", "b → c"}


@pytest.mark.parametrize(
    ("window", "step", "message"), [(900, 1, "longer than"), (1, 1, "window"), (9, 0, "step")]
)
def test_invalid_arguments_are_rejected(window, step, message):
    with pytest.raises(gti.GTIError, match=message):
        gti.fit_windows(generate_switching_data(), window, step)


def test_a_change_is_found_with_a_quarter_of_the_false_changes_of_independent_fits():
    rng = np.random.default_rng(0)
    both = undirected_graph(rng, 20, 45)
    edges = rng.permutation(np.argwhere(np.triu(both)))
    first, second = both.copy(), both.copy()
    for shift, absent in ((first, edges[:5]), (second, edges[5:10])):
        shift[*absent.T] = shift[*absent.T[::-1]] = 0
    data = np.vstack([sem_samples(rng, first, 10_000), sem_samples(rng, second, 10_000)])
    true = np.zeros((19, 20, 20), bool)
    true[9] = (first != 0) != (second != 0)

    def find_edge_changes(results):
        return np.diff([result.shift != 0 for result in results], axis=0)

    tracked, independent = (
        find_edge_changes(gti.fit_windows(data, 1000)),
        find_edge_changes(map(gti.fit, np.split(data, 20))),
    )
    assert tracked[true].mean() >= 0.8
    assert tracked[~true].sum() <= independent[~true].sum() / 4
