"""The `cvxpy` backend, its base class, and the convex programs of the integer solvers."""

import numpy as np
import pytest

import gti_framework as gti
from gti_framework import testing
from gti_framework.core.registry import get_registry

SAMPLES = np.random.default_rng(0).normal(size=(200, 4)).cumsum(axis=1)
SIGNS = gti.DiscreteLeastSquares(np.diag([1, 2, 3]), [0.9, -2.2, 2.5])
DAG = gti.BestDAG(np.corrcoef(SAMPLES.T), 200, 6.0)


class Osqp(gti.CvxpyBackend):
    name, solver, time_limit_param = "osqp", "OSQP", "time_limit"


def select_solver(solver, **options):
    return {"backend": "cvxpy", "options": {"cvxpy": {"solver": solver, **options}}}


def test_two_line_subclass_conforms():
    assert Osqp().accepts == (gti.ConicProgram,)
    testing.check_backend(Osqp)


@pytest.mark.parametrize("backend", ["highs", "gurobi", "scip", "cvxpy"])
def test_quadratic_estimator_agrees_with_clarabel(backend):
    if not get_registry().find_component(gti.Backend, backend).availability():
        pytest.skip(f"{backend} is unavailable")
    result = gti.fit(SAMPLES, "sigmatch", **select_solver("osqp") | {"backend": backend})
    assert result.solutions[0].backend == backend
    assert result.shift == pytest.approx(gti.fit(SAMPLES, "sigmatch", backend="clarabel").shift, abs=2e-3)


def test_capabilities_select_the_route():
    assert gti.solve(SIGNS, **select_solver("SCS")).relaxation == "sdr"
    assert gti.solve(DAG, **select_solver("HIGHS")).proved
    # cvxpy reports no bound for SciPy's integer solver, but the graph is still optimal.
    assert gti.solve(DAG, **select_solver("SCIPY")).objective == pytest.approx(gti.solve(DAG).objective)


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        (SIGNS, select_solver("OSPQ"), "no solver 'OSPQ' here; installed: .*OSQP"),
        (DAG, select_solver("OSQP"), "solvers of cvxpy that can: .*HIGHS.*backends that can: .*highs"),
        (SIGNS, {"backend": "highs"}, "backends that can: clarabel, .*native"),
        (DAG, {"backend": "scs"}, "backends that can: exhaustive, .*highs, native"),
        (DAG, {"backend": "higs"}, "did you mean 'highs'.*native"),
        (DAG, {"backend": "highs", "options": {"highs": {"params": {"thraeds": 1}}}}, "refused.*thraeds"),
    ],
)
def test_unknown_or_unsuitable_solver_gets_one_line(problem, settings, message, capfd):
    with pytest.raises(gti.ConfigError, match=message) as caught:
        gti.solve(problem, **settings)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_highs_accepts_a_changing_thread_count():
    for count in (1, 2, 1):
        assert gti.solve(DAG, backend="highs", options={"highs": {"params": {"threads": count}}}).proved


@pytest.mark.parametrize("params", [{"limits/tiem": 1}, {"limits/time": "soon"}, {"limits/nodes": -5}])
def test_bad_scip_param_is_a_config_error(params):
    pytest.importorskip("pyscipopt")
    with pytest.raises(gti.ConfigError, match="refused its params"):
        gti.solve(SIGNS, backend="scip", options={"scip": {"params": params}})
