import pytest

import gti_framework as gti
from gti_framework.io.labels import partition_groups, read_targets


@pytest.mark.parametrize(
    "text",
    [
        "group,target\na,node1\nb,node2\nb,node3\n",
        "Our experiment\n\nintervention;Target node\na;node1\nb;node2\nb;node3\n",
        "target\tcondition\nnode1\ta\nnode2\tb\nnode3\tb\n",
    ],
)
def test_targets_are_found_by_their_header(tmp_path, text):
    (path := tmp_path / "targets.csv").write_text(text)
    assert read_targets(path) == {"a": ["node1"], "b": ["node2", "node3"]}


def test_a_first_target_is_not_taken_for_a_header(tmp_path):
    (path := tmp_path / "targets.csv").write_text("a,node1\nb,node2\n")
    with pytest.raises(gti.InputError, match="must start with a header"):
        read_targets(path)


@pytest.mark.parametrize("text", ["0,1\n1,1\n2,0\n3,0\n", "Sets\nill,subject\n1,0\n1,1\n0,2\n0,3\n"])
def test_the_groups_may_stand_in_either_column(tmp_path, text):
    (path := tmp_path / "sets.csv").write_text(text)
    assert partition_groups(range(4), path) == {"0": [2, 3], "1": [0, 1]}


def test_model_reads_its_interventions_from_a_file(tmp_path):
    (path := tmp_path / "targets.csv").write_text("group,target\ndrug,a\ndrug,b\n")
    assert gti.SEM(interventions=str(path)).options.interventions == {"drug": ("a", "b")}
