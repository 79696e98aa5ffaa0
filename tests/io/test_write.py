import csv
import json
import resource
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.io.write import check_destination, write_result, write_table

SPECIAL_NAMES = [
    "=SUM(A1)",
    "<b>",
    "a,b",
    "$x",
    'say "hi"',
    "two\nlines",
    "Größe µ",
    "@cmd",
    "-1",
    "-a",
    "a\rb",
]
ESCAPED_NAMES = {"=SUM(A1)": "'=SUM(A1)", "@cmd": "'@cmd", "-a": "'-a", "a\rb": "a\nb"}


class Chain(gti.Estimator):
    """Each node causes the next, with the weights 1, 2, 3, ..."""

    name = "chain"

    def fit(self, data, context):
        return gti.Estimate(np.diag(np.arange(1.0, len(data.nodes)), -1))


def fit_chain(nodes=("cause", "middle", "effect")):
    return gti.fit(gti.Moments(np.eye(len(nodes)), 100, nodes=nodes), Chain())


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(("name", "separator"), [("e.csv", ","), ("e.TSV", "\t"), ("edges", ",")])
def test_an_edge_list_points_from_cause_to_effect(tmp_path, name, separator):
    write_result(fit_chain(), tmp_path / name)
    table = pd.read_csv(tmp_path / name, sep=separator)
    assert table.iloc[:, :3].to_numpy().tolist() == [["middle", "effect", 2], ["cause", "middle", 1]]


@pytest.mark.parametrize(
    ("name", "format", "separator"),
    [("s.matrix.csv", None, ","), ("s.matrix.tsv", None, "\t"), ("s.csv", "matrix", ",")],
)
def test_a_matrix_says_which_way_it_is_read(tmp_path, name, format, separator):
    write_result(fit_chain(), tmp_path / name, format)
    table = pd.read_csv(tmp_path / name, sep=separator, index_col=0)
    assert table.index.name == "target\\source"
    assert (table.loc["middle", "cause"], table.loc["cause", "middle"]) == (1, 0)


def test_graphml_points_from_cause_to_effect(tmp_path):
    write_result(fit_chain(), tmp_path / "g.graphml")
    graph = nx.read_graphml(tmp_path / "g.graphml")
    assert graph.is_directed()
    assert list(graph.edges(data=True)) == [
        ("cause", "middle", {"weight": 1, "standardized_weight": 1}),
        ("middle", "effect", {"weight": 2, "standardized_weight": 2}),
    ]


def test_json_lists_edges_from_cause_to_effect(capsys):
    write_result(fit_chain(), None, "json")
    first = json.loads(capsys.readouterr().out)["edges"][0]
    assert first == {
        "source": "middle",
        "target": "effect",
        "weight": 2,
        "stderr": None,
        "standardized_weight": 2,
    }


def test_no_path_is_standard_output(capsys):
    write_result(fit_chain(), None)
    assert capsys.readouterr().out == (
        "source,target,weight,stderr,standardized_weight\nmiddle,effect,2.0,,2.0\ncause,middle,1.0,,1.0\n"
    )


def test_names_stay_text_in_every_format(tmp_path):
    result = fit_chain(SPECIAL_NAMES)
    for name in ("e.csv", "m.matrix.csv", "g.graphml", "r.json"):
        write_result(result, tmp_path / name)
    expected = [ESCAPED_NAMES.get(name, name) for name in SPECIAL_NAMES]
    assert [row[0] for row in read_cells(tmp_path / "e.csv")[:0:-1]] == expected[:-1]
    header, *rows = read_cells(tmp_path / "m.matrix.csv")
    assert header[1:] == [row[0] for row in rows] == expected
    assert list(nx.read_graphml(tmp_path / "g.graphml")) == SPECIAL_NAMES
    assert gti.load(tmp_path / "r.json").nodes == SPECIAL_NAMES


def test_unprintable_names_are_escaped_and_stay_distinct(tmp_path):
    result, escaped = (
        fit_chain(["a\x1b", "a\0", "\ufffe", "\ud800"]),
        [r"a\x1b", r"a\x00", r"\ufffe", r"\ud800"],
    )
    write_result(result, tmp_path / "g.graphml")
    assert list(nx.read_graphml(tmp_path / "g.graphml")) == escaped
    write_result(result, tmp_path / "g.matrix.csv")
    assert read_cells(tmp_path / "g.matrix.csv")[0][1:] == escaped
    result.plot(tmp_path / "g.svg")
    assert ElementTree.parse(tmp_path / "g.svg").getroot().tag.endswith("svg")
    assert result.summary().replace("\n", "").isprintable()


def test_the_edges_of_windows_have_different_ids(tmp_path):
    windows = gti.Windows([fit_chain(), fit_chain()], [(0, 9), (9, 18)], 9, [])
    write_result(windows, tmp_path / "g.graphml")
    assert (
        len({edge.get("id") for edge in ElementTree.parse(tmp_path / "g.graphml").findall(".//{*}edge")}) == 4
    )


def test_a_table_keeps_its_numbers_and_its_frame(tmp_path):
    frame = pd.DataFrame({"=a": [-0.1, 1 / 3], "why": ["=1+1", None], 7: ["+x", -2]})
    before = frame.copy()
    write_table(frame, tmp_path / "t.csv")
    assert read_cells(tmp_path / "t.csv") == [
        ["'=a", "why", "7"],
        ["-0.1", "'=1+1", "'+x"],
        [repr(1 / 3), "", "-2"],
    ]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("name", "format", "message"), [("e.xlsx", None, "cannot infer"), ("e.csv", "grapml", "mean 'graphml'")]
)
def test_an_unknown_format_is_refused(tmp_path, name, format, message):
    with pytest.raises(gti.ConfigError, match=message):
        check_destination(tmp_path / name, format)


def test_full_disk_keeps_the_existing_file(tmp_path):
    path, large = tmp_path / "e.json", fit_chain(range(200))
    write_result(fit_chain(), path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(gti.GTIError, match="cannot write"):
            write_result(large, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert gti.load(path).n_edges == 2


def test_save_follows_the_suffix(tmp_path):
    result = fit_chain()
    for name in ("r.graphml", "r.csv", "r.result", "r.svg"):
        result.save(tmp_path / name)
    assert nx.read_graphml(tmp_path / "r.graphml").nodes["cause"] == {"name": "cause"}
    assert read_cells(tmp_path / "r.csv")[1][:2] == ["middle", "effect"]
    assert gti.load(tmp_path / "r.result").n_edges == 2
    assert ElementTree.parse(tmp_path / "r.svg").getroot().tag.endswith("svg")
    with pytest.raises(gti.ConfigError, match="cannot infer the format"):
        result.save(tmp_path / "r.xlsx")
