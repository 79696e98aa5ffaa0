import math
import sys
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize

import gti_framework as gti
from gti_framework.study import generators
from gti_framework.study.metrics import compute_average_precision, edge_scores, nse, rescaled
from gti_framework.study.simulated import FilterWorkload
from gti_plugins.estimators.dagma import Dagma
from gti_plugins.estimators.pgl import update_precision

CONIC = pytest.mark.parametrize("backend", ["scs", "clarabel"])


def make_exact_moments(shift):
    return gti.Moments(generators.sem_covariance(shift), math.inf)


def fit_estimator(name, data, backend=None, **options):
    return gti.fit(data, estimator=name, backend=backend, options={name: options})


@pytest.fixture
def positive_graph():
    return np.abs(generators.small_world(np.random.default_rng(2), 10, 20))


@pytest.fixture
def collider():
    """0 → 2 ← 1, 2 → 3, and samples of it."""
    shift = np.zeros((4, 4))
    shift[[2, 2, 3], [0, 1, 2]] = [1.2, -0.9, 1.5]
    return shift, generators.sem_samples(np.random.default_rng(0), shift, 2000) + 5


@CONIC
def test_sigmatch_turns_one_half_into_four_fifths(backend):
    data = make_exact_moments(np.array([[0, 0.5], [0.5, 0]]))
    assert fit_estimator("sigmatch", data, backend).shift[0, 1] == pytest.approx(0.8, abs=1e-4)
    assert fit_estimator("sigmatch", data, backend, l1=1).shift[0, 1] == pytest.approx(0.3, abs=1e-4)
    assert not fit_estimator("sigmatch", data, backend, l1=2).shift.any()


@CONIC
def test_spectemp_finds_a_positive_graph_up_to_scale_despite_an_isolated_first_node(backend, positive_graph):
    truth = np.pad(positive_graph, (1, 0))
    result = fit_estimator("spectemp", make_exact_moments(truth), backend)
    assert nse(rescaled(result.shift, truth), truth) < 1e-6
    assert "does not identify the scale" in " ".join(result.notes)


@CONIC
def test_pgl_finds_a_positive_graph_up_to_scale(backend, positive_graph):
    shift = fit_estimator(
        "pgl", make_exact_moments(positive_graph), backend, coupling=1e4, max_iterations=3
    ).shift
    assert nse(rescaled(shift, positive_graph), positive_graph) < 1e-3


def test_the_precision_step_of_pgl_is_stationary(positive_graph):
    S, C = positive_graph, np.eye(10) + generators.coloured_noise(np.random.default_rng(0), 10)
    precision = update_precision(C, S, 3.0, np.linalg.inv(C))
    commutator = precision @ S - S @ precision
    assert C - np.linalg.inv(precision) + 3.0 * (commutator @ S - S @ commutator) == pytest.approx(
        0 * C, abs=1e-4
    )


def test_netdeconv_inverts_the_sum_over_all_paths(positive_graph):
    S = 0.7 * positive_graph / np.linalg.eigvalsh(positive_graph)[-1]
    observed = gti.FilterMatrix(5 * sum(np.linalg.matrix_power(S, k) for k in range(1, 100)))
    assert fit_estimator("netdeconv", observed, beta=0.7, keep_diagonal=True).shift == pytest.approx(
        S, abs=1e-10
    )


def test_notears_finds_a_dag(collider):
    truth, X = collider
    shift = fit_estimator("notears", X).shift
    assert np.array_equal(shift != 0, truth != 0)
    assert fit_estimator("notears", make_exact_moments(truth), l1=0).shift == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize("time_limit", [None, 1e-6])
def test_notears_returns_no_cycle_even_when_stopped(time_limit):
    data = make_exact_moments(generators.cyclic_graph(np.random.default_rng(0), 5, 8))
    shift = gti.fit(data, "notears", time_limit=time_limit, options={"notears": {"threshold": 0}}).shift
    assert shift.any()
    assert nx.is_directed_acyclic_graph(nx.DiGraph(shift))


@CONIC
def test_smoothness_agrees_with_a_general_optimiser(backend):
    X = np.random.default_rng(0).standard_normal((50, 5)).cumsum(axis=1)
    distances, pairs = np.var(X[:, :, None] - X[:, None], axis=0, ddof=1), np.triu_indices(5, 1)

    def compute_cost(weights):
        W = np.zeros((5, 5))
        W[pairs] = weights
        W += W.T
        return np.sum(W * distances) - 2 * np.log(W.sum(axis=0)).sum() + 0.3 * np.sum(W**2)

    best = minimize(compute_cost, np.ones(10), bounds=[(1e-12, None)] * 10, tol=1e-14).x
    shift = fit_estimator("smoothness", gti.Moments(np.cov(X.T), 50), backend, alpha=2, beta=0.3).shift
    assert shift[pairs] == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_smoothness_finds_the_ring_that_heat_diffuses_on_in_any_unit(unit):
    ring = nx.to_numpy_array(nx.cycle_graph(12))
    data = gti.Moments(unit * expm(ring - 2 * np.eye(12)), math.inf)
    assert np.array_equal(fit_estimator("smoothness", data, neighbours=2).shift != 0, ring != 0)


@pytest.fixture
def input_response():
    """A dense graph with 2-cycles, which no covariance identifies, and its response to inputs."""
    rng = np.random.default_rng(0)
    truth = rng.uniform(-1, 1, (5, 5)) * (1 - np.eye(5)) * (rng.random((5, 5)) < 0.7)
    U = rng.standard_normal((40, 5)) + 3
    return truth, np.linalg.solve(np.eye(5) - truth, (U * [1, -2, 3, 0.5, 1]).T).T + 7, U


def test_exogenous_is_exact_without_noise(input_response):
    truth, Y, U = input_response
    shift = fit_estimator("exogenous", gti.Samples(Y, inputs=U)).shift
    assert shift == pytest.approx(truth, abs=1e-10)
    assert np.array_equal(shift != 0, truth != 0)


@CONIC
def test_exogenous_least_squares_agrees_and_its_penalty_removes_edges(backend, input_response):
    truth, Y, U = input_response
    data = gti.Samples(Y, inputs=U)
    assert fit_estimator("exogenous", data, backend, l1=0).shift == pytest.approx(truth, abs=1e-3)
    assert (
        0
        < np.count_nonzero(fit_estimator("exogenous", data, backend, l1=0.5).shift)
        < np.count_nonzero(truth)
    )


def test_exogenous_names_what_is_wrong_with_the_inputs(input_response):
    _, Y, U = input_response
    with pytest.raises(gti.InputError, match="--inputs"):
        fit_estimator("exogenous", Y)
    with pytest.raises(gti.InputError, match="rank is 4"):
        fit_estimator("exogenous", gti.Samples(Y, inputs=U[:, [0, 1, 2, 3, 3]]))


def test_glasso_gives_the_partial_correlations_of_a_chain():
    pytest.importorskip("sklearn")
    chain = 0.4 * nx.to_numpy_array(nx.path_graph(5))
    covariance = np.linalg.inv(np.eye(5) - chain)
    X = np.random.default_rng(0).multivariate_normal(np.zeros(5), covariance, 20_000) * [1, 1e3, 1, 1e-3, 1]
    assert fit_estimator("glasso", X).shift == pytest.approx(chain, abs=0.03)
    assert fit_estimator("glasso", gti.Moments(covariance, math.inf), alpha=1e-3).shift == pytest.approx(
        chain, abs=0.01
    )
    with pytest.raises(gti.ConfigError, match="alpha"):
        fit_estimator("glasso", gti.Moments(covariance, math.inf))


def test_dagma_orients_edges_without_output_or_mutation(collider, capfd):
    pytest.importorskip("dagma")
    truth, X = collider
    before = X.copy()
    assert fit_estimator("dagma", X).shift == pytest.approx(truth, abs=0.1)
    assert np.array_equal(X, before)
    assert capfd.readouterr() == ("", "")


def test_flop_orients_a_collider_and_marks_what_it_cannot_orient(collider):
    pytest.importorskip("flopsearch")
    truth, X = collider
    result = fit_estimator("flop", X)
    assert np.array_equal(result.shift, truth != 0)
    assert np.array_equal(result.determined, truth != 0)
    chain = fit_estimator("flop", X[:, [0, 2, 3]])
    assert edge_scores(chain.shift, np.eye(3, k=1)).f1 == 1
    assert not chain.determined.any()


def test_flop_default_finds_a_collider_that_a_single_start_misses():
    pytest.importorskip("flopsearch")
    truth = np.zeros((4, 4))
    truth[[2, 2, 3], [0, 1, 2]] = 0.5
    X = generators.sem_samples(np.random.default_rng(0), truth, 1000)
    assert np.array_equal(fit_estimator("flop", X).shift, truth != 0)


def test_dagma_without_a_threshold_returns_a_dag(collider, monkeypatch):
    # The package's unthresholded result is dense: small weights in both directions, beside the true edges.
    truth, X = collider
    linear = SimpleNamespace(fit=lambda *_, **__: truth.T + 1e-4 * (1 - np.eye(4)))
    monkeypatch.setitem(sys.modules, "dagma.linear", SimpleNamespace(DagmaLinear=lambda loss: linear))
    monkeypatch.setattr(Dagma, "availability", classmethod(lambda cls: gti.Availability()))
    shift = fit_estimator("dagma", X, threshold=0).shift
    assert nx.is_directed_acyclic_graph(nx.DiGraph(shift))
    assert shift == pytest.approx(truth, abs=1e-3)


def test_lingam_orients_a_chain(capfd):
    pytest.importorskip("lingam")
    truth = np.diag([0.8, -1.1], 1)
    X = generators.sem_samples(np.random.default_rng(0), truth, 1000, np.array([1, 0.5, 2]), "uniform")
    assert fit_estimator("lingam", X).shift == pytest.approx(truth, abs=0.1)
    assert capfd.readouterr() == ("", "")


def test_pcmci_points_from_cause_to_effect_at_the_true_lag(capfd):
    pytest.importorskip("tigramite")
    shift, lagged = np.zeros((3, 3)), np.array([0.5 * np.eye(3), np.zeros((3, 3))])
    shift[1, 0], lagged[1, 2, 1] = 0.7, -0.5
    X = generators.sem_series(np.random.default_rng(0), shift, lagged, 1000)
    for data in (X, [X[:500], X[500:] + 50]):
        result = gti.fit(data, "pcmci", gti.SEM(lags=2), options={"pcmci": {"alpha": 0.001}})
        assert np.array_equal(result.shift, shift != 0)
        assert np.array_equal(result.lagged, lagged != 0)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(gti.InputError, match="longer runs"):
        gti.fit(X[:20], "pcmci", gti.SEM(lags=9))


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("glasso", "sklearn"),
        ("dagma", "dagma"),
        ("flop", "flopsearch"),
        ("pcmci", "tigramite"),
        ("lingam", "lingam"),
    ],
)
def test_an_adapter_without_its_package_says_how_to_get_it(name, module, collider, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(gti.BackendUnavailable, match="pip install"):
        fit_estimator(name, collider[1])


@pytest.mark.parametrize("name", ["sigmatch", "spectemp", "pgl", "netdeconv", "smoothness"])
def test_undirected_methods_refuse_a_directed_model(name, collider):
    with pytest.raises(gti.ConfigError, match="cannot honour: directed"):
        gti.fit(collider[1], name, gti.SEM(directed=True))


@pytest.mark.parametrize("iterations", [25, 20_000])
def test_unconverged_solve_adds_a_note(iterations):
    shift = np.abs(generators.undirected_graph(np.random.default_rng(0), 8, 10))
    X = generators.sem_samples(np.random.default_rng(1), shift, 1000)
    result = gti.fit(
        X, estimator="sigmatch", backend="scs", options={"scs": {"params": {"max_iters": iterations}}}
    )
    assert ("before it converged" in result.summary()) == (iterations == 25)


@pytest.mark.parametrize("seed", range(3))
def test_chow_liu_is_the_maximum_spanning_tree_in_any_units(seed):
    rng = np.random.default_rng(seed)
    X = generators.sem_samples(rng, generators.dag(rng, 9, 12, (0.3, 0.8)), 200)
    expected = nx.maximum_spanning_tree(nx.Graph(-np.log1p(np.eye(9) - np.corrcoef(X.T) ** 2)))
    result = gti.fit(X * rng.lognormal(0, 3, 9), estimator="chow-liu", robust=False)
    assert np.array_equal(result.shift != 0, nx.to_numpy_array(expected) != 0)


def test_genie3_finds_a_nonlinear_edge_and_repeats():
    pytest.importorskip("sklearn")
    X = np.random.default_rng(0).standard_normal((300, 4))
    X[:, 2] = np.abs(X[:, 0]) + 0.2 * X[:, 2]
    first, second = (fit_estimator("genie3", X, tree_count=10) for _ in range(2))
    assert first.edges().loc[0, ["source", "target"]].tolist() == [0, 2]
    assert first.parameters["importances"].sum(axis=1) == pytest.approx(1)
    assert np.array_equal(first.shift, second.shift)


def test_spectemp_needs_its_laplacian_option_for_heat_diffusion():
    case = FilterWorkload(filter="heat", nodes=16).generate_case(10_000, 0)
    shifts = (fit_estimator("spectemp", case.data, room=0.5, laplacian=flag).shift for flag in (True, False))
    with_option, without_option = (compute_average_precision(shift, case.truth) for shift in shifts)
    assert without_option < 0.6 < 0.9 < with_option
