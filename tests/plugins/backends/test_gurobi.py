import math
import sys

import numpy as np
import pytest

import gti_framework as gti
from gti_plugins.backends import gurobi
from gti_plugins.backends.gurobi import Gurobi

gp = pytest.importorskip("gurobipy")


def test_the_bundled_licence_reaches_200_signs(make_sign_problem):
    solution = Gurobi().solve(make_sign_problem(200, math.inf), gti.Budget(effort="start"))
    assert solution.status == "optimal"
    assert solution.objective < 1e-12


def test_size_limit_error_names_an_alternative():
    rng = np.random.default_rng(0)
    W = rng.normal(size=(201, 201))
    try:
        gti.solve(gti.DiscreteLeastSquares(W, W.sum(axis=1)), backend="gurobi")
    except gti.BackendUnavailable as error:
        message = str(error)
    else:
        pytest.skip("this licence has no size limit")
    assert "200 variables" in message
    assert "backend='auto'" in message


@pytest.mark.parametrize(("params", "expected"), [({}, 2), ({"threads": 1}, 1)])
def test_omp_num_threads_limits_threads_unless_params_do(params, expected, monkeypatch, make_sign_problem):
    thread_counts = []
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(gurobi, "_check_status", lambda model: thread_counts.append(model.Params.Threads))
    gti.solve(make_sign_problem(6, 100), backend=Gurobi(params=params))
    assert thread_counts == [expected]


def test_work_limit_is_deterministic(make_sign_problem, assert_valid):
    problem = make_sign_problem(80, 200)
    first, second = (Gurobi(params={"WorkLimit": 0.04}).solve(problem, gti.Budget()) for _ in range(2))
    assert first.status == "feasible"
    np.testing.assert_array_equal(first.x, second.x)
    assert_valid(problem, first, gti.solve(problem).objective)


@pytest.mark.parametrize("params", [{"NodeLimit": 0}, {"MIPGap": 0.9}, {"Cutoff": -1}])
def test_params_reach_gurobi_and_cannot_fake_a_proof(params, make_sign_problem, assert_valid):
    problem = make_sign_problem(50, 200)
    solution = gti.solve(problem, backend=Gurobi(params=params))
    assert solution.status == "feasible"
    assert_valid(problem, solution, gti.solve(problem).objective)


@pytest.mark.parametrize("params", [{"Thraeds": 1}, {"Threads": "many"}, {"MIPFocus": 99}])
def test_a_bad_option_is_a_config_error(params, make_sign_problem, capfd):
    with pytest.raises(gti.ConfigError, match="refused its params"):
        gti.solve(make_sign_problem(6, 100), backend=Gurobi(params=params))
    assert capfd.readouterr() == ("", "")


def test_unlicensed_differs_from_absent(monkeypatch):
    def raise_license_error(**_):
        raise gp.GurobiError(gp.GRB.Error.NO_LICENSE, "No Gurobi license found")

    monkeypatch.setattr(gp, "Env", raise_license_error)
    assert "installed but has no usable licence" in Gurobi.availability().reason
    monkeypatch.setitem(sys.modules, "gurobipy", None)
    assert Gurobi.availability().reason == "gurobipy is not installed"
    assert "pip install" in Gurobi.availability().remedy


def test_an_expired_licence_is_not_called_a_size_limit(monkeypatch, make_sign_problem):
    def raise_license_error(**_):
        raise gp.GurobiError(gp.GRB.Error.NO_LICENSE, "License expired")

    monkeypatch.setattr(gp, "Env", raise_license_error)
    with pytest.raises(gti.BackendUnavailable, match=r"License expired.*upgrade gurobipy"):
        Gurobi().solve(make_sign_problem(6, 100), gti.Budget())


def test_no_credential_reaches_a_result(tmp_path):
    params = {
        "Threads": 1,
        "WLSSecret": "hush",
        "CSAuthToken": "hush",
        "WLSProxy": "https://me:hush@proxy.invalid",
    }
    X = np.random.default_rng(0).normal(size=(50, 4))
    # The options are recorded although another backend runs, so no licence server is asked.
    result = gti.fit(X, refine=False, backend="native", options={"gurobi": {"params": params}})
    result.save(tmp_path / "result.json")
    assert "hush" not in (tmp_path / "result.json").read_text()
    assert result.settings["options"]["gurobi"]["params"] == {"Threads": 1}
