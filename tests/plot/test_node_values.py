import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.plot.node_values import parse_node_groups, parse_positions

NODES = ["a", "b c", 3]


@pytest.fixture
def write_if_text(tmp_path):
    """Return a function that writes a string to a file and returns its path; other values pass through."""

    def write_source(source):
        if not isinstance(source, str):
            return source
        (tmp_path / "values.csv").write_text(source)
        return tmp_path / "values.csv"

    return write_source


@pytest.mark.parametrize(
    "source",
    [
        {3: (5, 6), "a": [1, 2], "b c": np.array([3, 4]), "other": (0, 0)},
        np.arange(1, 7).reshape(3, 2),
        pd.Series({"3": (5, 6), "a": (1, 2), "b c": (3, 4)}),
        pd.DataFrame([[5, 6], [1, 2], [3, 4]], index=[3, "a", "b c"]),
        pd.DataFrame({"y": [2, 4, 6], "x": [1, 3, 5]}),
        "3,5,6\na,1,2\nb c,3,4\n",
        "station\teast\tnorth\n3\t5\t6\na\t1\t2\nb c\t3\t4\n",
        "Lat,Lon,height,name\n6,5,0,3\n2,1,0,a\n4,3,0,b c\n",
        "1 2\n3 4\n5 6\n",
    ],
)
def test_positions_in_every_form(write_if_text, source):
    assert parse_positions(write_if_text(source), NODES).tolist() == [1 + 2j, 3 + 4j, 5 + 6j]


@pytest.mark.parametrize(
    "source",
    [
        {3: "left arm", "a": "leg"},
        ["leg", None, "left arm"],
        pd.Series(["leg", np.nan, "left arm"], dtype="category"),
        pd.Series({3: "left arm", "a": "leg"}),
        pd.DataFrame({"node": [3, "a"], "limb": ["left arm", "leg"]}),
        "node,group\n3,left arm\nb c,\na,leg\n",
    ],
)
def test_groups_in_every_form(write_if_text, source):
    numbers, names = parse_node_groups(write_if_text(source), NODES)
    assert (numbers.tolist(), names) == ([0, -1, 1], ["leg", "left arm"])


@pytest.mark.parametrize(
    ("read", "source", "cause"),
    [
        (parse_positions, {"a": (1, 2)}, "lacks the nodes b c, 3"),
        (parse_positions, np.zeros((2, 2)), "2 rows without names, but there are 3 nodes"),
        (parse_positions, "a,1,2\nb c,east,4\n3,5,6", "two numbers for b c"),
        (parse_positions, {"a": (1, np.inf), "b c": (1, 2), 3: (2, 3)}, "two numbers for a"),
        (parse_positions, {"a": (1, 2, 3)}, "name, then its x and y"),
        (parse_positions, 5, "not int"),
        (parse_node_groups, ["w", "x", "y", "z"], "4 rows"),
        (parse_node_groups, {"A": 1}, "names none of the nodes, which are a, b c, 3"),
        (parse_node_groups, "a,1\na,2\n", "two different rows for a"),
    ],
)
def test_invalid_values_raise_input_error(write_if_text, read, source, cause):
    with pytest.raises(gti.InputError, match=cause):
        read(write_if_text(source), NODES)
