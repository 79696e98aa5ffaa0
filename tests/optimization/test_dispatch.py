import subprocess
import sys

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study import generators

SIGNS = gti.DiscreteLeastSquares(np.eye(3), [1, -1, 1])
THREE_VALUED = gti.DiscreteLeastSquares(np.eye(3), [1, 0, 1], [[-1, 0, 1]] * 3)
RNG = np.random.default_rng(0)
X = generators.sem_samples(RNG, generators.cyclic_graph(RNG, 6, 7), 2000)


@pytest.mark.parametrize(
    ("problem", "backend", "route"),
    [
        (SIGNS, "auto", ("none", "native")),
        (SIGNS, "scs", ("sdr", "scs")),
        (THREE_VALUED, "scs", ("convex-hull", "scs")),
    ],
)
def test_the_route_follows_from_what_the_parts_accept(problem, backend, route):
    solution = gti.solve(problem, backend=backend)
    assert (solution.relaxation, solution.backend) == route
    assert solution.objective == pytest.approx(0)


@pytest.mark.parametrize(
    ("backend", "refine", "route"),
    [
        ("auto", "local", ("none", "native")),
        ("auto", False, ("schur", "scs")),
        ("native", False, ("none", "native")),
        ("clarabel", True, ("schur", "clarabel")),
    ],
)
def test_the_route_of_a_directed_fit(backend, refine, route):
    (solution,) = gti.fit(
        X, model=gti.SEM(directed=True, noise=1.0), backend=backend, refine=refine
    ).solutions
    assert (solution.relaxation, solution.backend) == route


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": "gurobi", "model": gti.SEM(directed=True)}, "'gurobi' cannot solve.*the sparsest graph"),
        ({"backend": "gurobi", "relaxation": "sdr"}, "'sdr' with the backend 'gurobi'"),
        ({"backend": "scs", "relaxation": "none"}, "'scs' cannot solve"),
        ({"estimator": "netdeconv", "refine": False}, "cannot honour: refine"),
    ],
)
def test_a_named_part_is_used_or_refused(settings, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.fit(X, **settings)


def test_loading_the_plugins_imports_no_solver():
    code = (
        "import sys; from gti_framework.core.registry import get_registry;"
        "assert not get_registry().failures;"
        "print(*{'cvxpy', 'numba', 'gurobipy', 'mosek', 'scs', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "\n"
    )
