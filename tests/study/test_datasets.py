import json
import math

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study import worker
from gti_framework.study.datasets import Contacts, GaussianNetwork, TableWorkload, read_truth
from gti_framework.study.plan import RunFilter, StudyPlan


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("Graph Nodes:\nNA;7;c\n\nGraph Edges:\n1. NA --> 7\r\n2. 7 --> c\n", None),
        ("NA,7\n7,c\n", None),
        ("\ufeffsource,target,weight\r\nNA,7,0.5\r\n7,c,-2\r\n", [0.5, -2]),
        ("source;target;weight\nNA;7;0,5\n7;c;-2\n", [0.5, -2]),
    ],
)
def test_a_truth_file_points_from_cause_to_effect(tmp_path, text, weights):
    (tmp_path / "truth.csv").write_text(text, encoding="utf-8")
    truth, weighted = read_truth(tmp_path / "truth.csv", ["NA", "7", "c"])
    assert np.array_equal(truth, [np.diag(weights or [1, 1], -1)])
    assert weighted == (weights is not None)
    with pytest.raises(gti.InputError, match="lack: c"):
        read_truth(tmp_path / "truth.csv", ["NA", "7"])


def test_truth_file_without_numeric_columns(tmp_path):
    (tmp_path / "truth.csv").write_text("source,target\nraf,mek\n")
    assert read_truth(tmp_path / "truth.csv", ["raf", "mek"])[0].tolist() == [[[0, 0], [1, 0]]]


def test_tables_are_prepared_centred_and_stacked_by_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,8\n4,2\n2,4\n9,9\n")
    (tmp_path / "2.csv").write_text("b,a\n80,10\n20,40\n40,20\n")
    (tmp_path / "truth.txt").write_text("a --- b\n")
    files = {"samples": [tmp_path / "1.csv", tmp_path / "2.csv"], "truth": tmp_path / "truth.txt"}
    case = TableWorkload(**files, rows=3, directed=False, prepare={"log": True}).generate_case(None, 0)
    assert case.data.to_numpy() / math.log(2) == pytest.approx(np.array([[-1, 1], [1, -1], [0, 0]] * 2))
    assert np.array_equal(case.truth, [[0, 1], [1, 0]])


def test_a_network_gives_its_own_covariance(tmp_path):
    child = {"parents": ["a"], "coefficients": {"(Intercept)": [9], "a": [3]}, "variance": [0.5]}
    (path := tmp_path / "network.json").write_text(
        json.dumps({"cpds": {"b": child, "a": {"parents": [], "variance": [2]}}})
    )
    assert GaussianNetwork(network=path).generate_case(math.inf, 0).data.covariance == pytest.approx(
        np.array([[18.5, 6], [6, 2]])
    )
    path.write_text("[]")
    with pytest.raises(gti.InputError, match="not a Gaussian network"):
        GaussianNetwork(network=path).generate_case(math.inf, 0)


@pytest.mark.parametrize("contacts", ["1 4 3.5\n2 4 9.5\n3 1 7.5\n", "i,j\n1,4\n3,1\n"])
def test_contacts_are_near_pairs_counted_from_one(tmp_path, contacts):
    np.savetxt(tmp_path / "matrix.csv", 0.5 - np.eye(4) / 2, delimiter=",")
    (tmp_path / "contacts.txt").write_text(contacts)
    case = Contacts(
        matrix=tmp_path / "matrix.csv", contacts=tmp_path / "contacts.txt", separation=2
    ).generate_case(None, 0)
    assert np.argwhere(np.triu(case.truth)).tolist() == [[0, 2], [0, 3]]
    assert np.argwhere(np.triu(case.ranking[0])).tolist() == [[0, 2], [0, 3], [1, 3]]


@pytest.mark.parametrize(
    ("preset", "workload", "method", "score", "expected"),
    [
        ("real-data", "sachs", "flop", "f1", 0.56),
        ("real-data", "fmri-6", "glasso", "f1", 0.47),
        ("real-data", "weather", "glasso", "f1", 0.32),
        ("figure-6.2", "top-n", "observed", "top_precision", 0.74),
        ("figure-6.2", "top-n", "netdeconv", "top_precision", 0.75),
    ],
)
def test_baselines_reproduce_reference_scores_on_real_data(
    shared_data, preset, workload, method, score, expected
):
    run, *_ = StudyPlan(preset, RunFilter(workloads=[workload], methods=[method]), data=shared_data)
    row = worker.execute_run(run)
    if row["status"] == "unavailable":
        pytest.skip(row["reason"])
    assert row[score] == pytest.approx(expected, abs=0.006)
