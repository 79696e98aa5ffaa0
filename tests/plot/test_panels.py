from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.legend import Legend

import gti_framework as gti
from gti_framework.core.estimate import GroupWeights
from gti_framework.core.probabilities import Deferred, EdgeProbabilities
from gti_framework.plot.style import MUTED_COLOUR, NEGATIVE_COLOUR, POSITIVE_COLOUR
from gti_framework.study.generators import undirected_graph

CHAIN = [[0, 0.2, 0], [0.2, 0, -1], [0, -1, 0]]
CORNERS = [(0, 0), (4, 0), (4, 3)]


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def get_legend_labels(axes):
    return [text for legend in axes.findobj(Legend) for text in get_texts(legend.get_texts())]


def find_nearest_corners(line):
    return [int(np.linalg.norm(np.subtract(CORNERS, end), axis=1).argmin()) for end in line[[0, -1]]]


def test_sign_is_colour_and_dashes_and_weight_is_width_and_opacity(make_result, axes, find_artist):
    make_result(CHAIN).plot(ax=axes)
    lines = find_artist("edges")
    assert [to_hex(colour) for colour in lines.get_colors()] == [POSITIVE_COLOUR, NEGATIVE_COLOUR]
    assert [dashes is None for _, dashes in lines.get_linestyles()] == [True, False]
    assert lines.get_linewidths()[1] > 2 * lines.get_linewidths()[0]
    assert lines.get_colors()[0, 3] < 0.5 < lines.get_colors()[1, 3]


@pytest.mark.parametrize("determined", [True, False])
def test_an_arrow_runs_from_cause_to_effect_and_is_hollow_if_undetermined(
    make_result, axes, find_artist, determined
):
    result = make_result([[0, 0, 0], [0, 0, 1], [0, 0, 0]], determined=np.full((3, 3), determined))
    result.plot(ax=axes, positions=CORNERS)
    assert find_nearest_corners(find_artist("edges").get_segments()[0]) == [2, 1]
    assert find_nearest_corners(find_artist("heads").get_paths()[0].vertices) == [1, 1]
    assert to_hex(find_artist("heads").get_facecolor()[0]) == (POSITIVE_COLOUR if determined else "#ffffff")


def test_two_cycle_edges_do_not_overlap(make_result, axes, find_artist):
    make_result([[0, 0.5], [0.8, 0]]).plot(ax=axes, positions=[(0, 0), (1, 0)])
    assert sorted(line[len(line) // 2, 1] for line in find_artist("edges").get_segments()) == pytest.approx(
        [-0.12, 0.12], abs=0.01
    )


def test_the_matrix_is_the_shift_in_the_order_of_the_communities(make_result, make_community_graph, axes):
    shift, groups = make_community_graph(8)
    shift[0, 1] = -0.01
    make_result(shift).plot(ax=axes, panel="matrix")
    order = list(map(int, get_texts(axes.get_yticklabels())))
    assert np.count_nonzero(np.diff(groups[order])) == 3
    assert np.array_equal(axes.images[0].get_array().filled(0), shift[np.ix_(order, order)])


def test_node_groups_set_order_markers_and_legend(make_result):
    graph, matrix, _ = make_result(CHAIN, "abc").plot(node_groups={"a": "odd", "b": "even", "c": "odd"}).axes
    assert get_texts(matrix.get_yticklabels()) == ["a", "c", "b"]
    odd, even = graph.findobj(lambda artist: artist.get_gid() == "nodes")
    assert (len(odd.get_offsets()), len(even.get_offsets())) == (2, 1)
    assert to_hex(odd.get_facecolor()) != to_hex(even.get_facecolor())
    assert {"odd", "even"} <= set(get_legend_labels(graph))


def test_large_graph_labels_hubs_and_downsampled_matrix_keeps_strongest_edge(make_result):
    shift = 0.1 * np.eye(310, k=-1)
    shift[200, :200:20] = shift[77, 100::30] = 0.1
    shift[5, 4] = -0.9
    graph, matrix, _ = make_result(shift).plot().axes
    assert {"200", "77"} <= set(get_texts(graph.texts))
    assert len(graph.texts) <= 40
    assert matrix.images[0].get_array().min() == -0.9


def test_legend_of_dense_graph_reports_edge_truncation(make_result, axes, find_artist):
    make_result(undirected_graph(np.random.default_rng(0), 20, 190)).plot(ax=axes)
    assert "the strongest 100 of 190 edges" in get_legend_labels(axes)
    assert len(find_artist("edges").get_segments()) == 100


def test_lagged_edges_appear_in_network_and_matrix_panels(make_result, axes, find_artist):
    lagged = np.zeros((2, 3, 3))
    lagged[0, 1, 1], lagged[0, 2, 0], lagged[1, 2, 0] = 0.5, 0.1, -0.3
    result = make_result(CHAIN, "abc", lagged=lagged)
    result.plot(ax=axes, panel="lags", positions=CORNERS)
    assert [find_nearest_corners(line) for line in find_artist("edges").get_segments()] == [[0, 2]]
    assert to_hex(find_artist("edges").get_colors()[0]) == NEGATIVE_COLOUR
    assert find_artist("rings").get_offsets().tolist() == [[4, 0]]
    assert "1,2" in get_texts(axes.texts)
    image = result.plot(panel="matrix", node_groups=[1, 2, 3]).axes[0].images[0]
    assert np.array_equal(image.get_array().filled(0), np.hstack([CHAIN, *lagged]))


def test_loadings_are_in_standard_deviations(make_result, axes):
    fields = {"parameters": {"loadings": np.array([[1.0], [5], [-1]])}, "covariance": np.diag([4.0, 100, 1])}
    make_result(CHAIN, **fields).plot(ax=axes, panel="factors", node_groups=[1, 2, 3])
    assert axes.images[0].get_array().ravel().tolist() == [0.5, 0.5, -1]


@pytest.fixture
def grouped(make_result):
    weights = np.array([[0.1, -1.5], [0.1, -0.5], [0.3, -1], [0.3, np.nan]])
    by_group = GroupWeights(list("wxyz"), np.array([0, 0]), np.array([1, 2]), np.array([0, 1]), weights)
    return make_result(CHAIN, "abc", by_group=by_group)


def test_group_weights_are_sorted_by_standard_deviation(grouped, axes):
    grouped.plot(ax=axes, panel="groups")
    assert get_texts(axes.get_yticklabels()) == ["b – c", "a – b"]
    _, first, *_, shared = axes.collections
    assert first.get_offsets().tolist() == [[-1.5, 0], [0.1, 1]]
    assert shared.get_offsets().tolist() == [[-1, 0], [0.2, 1]]


def test_only_significant_differences_are_coloured(grouped, axes, find_artist):
    columns = {
        "source": ["b", "b"],
        "target": ["c", "a"],
        "difference": [-0.5, 0.2],
        "p_adjusted": [0.6, 0.01],
    }
    table = pd.DataFrame(columns)
    table.attrs["sets"] = {"control": ["w", "x"], "patient": ["y", "z"]}
    grouped.plot(ax=axes, panel="differences", differences=table, positions=CORNERS)
    lines = find_artist("edges")
    assert [find_nearest_corners(line) for line in lines.get_segments()] == [[1, 2], [0, 1]]
    assert list(map(to_hex, lines.get_colors())) == [MUTED_COLOUR, POSITIVE_COLOUR]
    assert get_legend_labels(axes) == ["higher in patient", "adjusted p > 0.05"]
    group_axes = grouped.plot(panel="groups", differences=table).axes[0]
    assert get_texts(group_axes.get_yticklabels()) == ["a – b", "b – c"]
    assert get_legend_labels(group_axes) == ["control", "patient", "shared"]


def test_overlay_on_existing_axes_preserves_their_state(make_result, axes, find_artist):
    axes.plot([-10, 10], [-5, 20], label="river")
    axes.set_title("mine")
    legend, settings = axes.legend(), dict(matplotlib.rcParams.copy())
    before = axes.axis(), axes.get_position().bounds
    assert make_result(CHAIN).plot(ax=axes, positions=CORNERS) is axes.figure
    assert find_artist("nodes").get_offsets().tolist() == list(map(list, CORNERS))
    assert (axes.axis(), axes.get_position().bounds) == before
    assert (axes.get_title(), axes.get_legend(), axes.axison, axes.figure.axes) == (
        "mine",
        legend,
        True,
        [axes],
    )
    assert dict(matplotlib.rcParams.copy()) == settings


def test_labels_are_not_parsed_as_math(make_result, tmp_path):
    names, group, title = ["=SUM(A1)", "<b>", "a,b", "$x", r"$\frac$"], r"_$\sqrt$", r"$\bad$ & co"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        make_result(np.eye(5, k=1), names).plot(tmp_path / "g.svg", node_groups=[group] * 5, title=title)
    found = [element.text for element in ElementTree.parse(tmp_path / "g.svg").iterfind(".//{*}text")]
    assert [found.count(name) for name in (*names, group, title)] == [3] * 5 + [1, 1]


def test_an_empty_graph_is_drawn(make_result, tmp_path):
    make_result(np.zeros((3, 3)), lagged=np.zeros((1, 3, 3))).plot(tmp_path / "g.png")
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"path": "g.doc"}, r"\.png"),
        ({"panel": "matirx"}, "did you mean 'matrix'"),
        ({"panel": "lags"}, "needs a fit with lags"),
        ({"panel": "stability"}, "needs a bootstrap with case dropping"),
        ({"colours": "green"}, "pair or a mapping"),
        ({"colours": "positive=gren"}, "not a matplotlib colour"),
        ({"colours": {"postive": "green"}}, "did you mean 'positive'"),
        ({"ax": [1, 2]}, "one matplotlib Axes, not list"),
        ({"differences": {"a": 1}}, "table of gti.compare"),
        ({"positions": "absent.csv"}, "cannot read absent.csv"),
    ],
)
def test_invalid_plot_options_are_rejected(make_result, keywords, cause):
    with pytest.raises(gti.GTIError, match=cause):
        make_result(CHAIN).plot(**keywords)


@pytest.mark.parametrize(
    "colours", [("green", "red"), "green, red", {"positive": "green", "negative": (1, 0, 0), "odd": "gold"}]
)
def test_colours_override_signs_and_node_groups(make_result, colours):
    graph, matrix, _ = make_result(CHAIN).plot(colours=colours, node_groups=["odd", "even", "odd"]).axes
    lines = graph.findobj(lambda artist: artist.get_gid() == "edges")[0]
    assert list(map(to_hex, lines.get_colors())) == ["#008000", "#ff0000"]
    assert to_hex(matrix.images[0].to_rgba(-1.0)) == "#ff0000"
    odd_nodes = graph.findobj(lambda artist: artist.get_gid() == "nodes")[0]
    assert (to_hex(odd_nodes.get_facecolor()) == "#ffd700") == isinstance(colours, dict)


def test_opacity_is_probability_whatever_the_weight(make_result, axes, find_artist):
    probabilities = EdgeProbabilities(
        np.zeros(2, int), np.array([1, 2]), np.array([0, 1]), np.array([1, 0.5])
    )
    make_result(CHAIN, probabilities=Deferred(lambda: probabilities)).plot(ax=axes)
    assert find_artist("edges").get_colors()[:, 3] == pytest.approx([1, 0.55])
    assert "low probability" in get_legend_labels(axes)
