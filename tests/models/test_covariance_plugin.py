"""A plugin model that defines only its covariance gets the search and the inference stage."""

import numpy as np
import pytest
import scipy.linalg

import gti_framework as gti
from gti_framework.study.generators import polynomial_filter, undirected_graph


class Heat(gti.Model):
    name = "heat"

    def estimate(self, data, solve):
        return gti.Estimate(scipy.linalg.logm(data.covariance) / 2, parameters={"time": np.array(2.0)})

    def covariance(self, shift):
        return scipy.linalg.expm(2 * shift)


def generate_planted_data(seed, n=12, m=16, T=1000):
    rng = np.random.default_rng(seed)
    S = undirected_graph(rng, n, m, (0.2, 0.6))
    return S, rng.standard_normal((T, n)) @ scipy.linalg.expm(S)


def test_the_graph_is_recovered_and_intervals_cover():
    errors, covered, p_values = 0, [], []
    for seed in range(10):
        S, X = generate_planted_data(seed)
        result = gti.fit(X, model=Heat())
        errors += np.sum((result.shift != 0) != (S != 0)) // 2
        covered += list((np.abs(result.shift - S) < 1.96 * result.stderr)[S != 0])
        p_values.append(result.fit_test.p_value)
    assert errors <= 1
    assert 0.9 < np.mean(covered) < 0.99
    assert 0.2 < np.median(p_values) < 0.8


def test_selection_from_a_dense_start_reaches_the_sparse_graph():
    S, X = generate_planted_data(0)
    result = gti.fit(X, model=Heat(), refine="local")
    assert np.array_equal(result.shift != 0, S != 0)
    assert result.score == pytest.approx(gti.fit(X, model=Heat()).score, abs=0.1)


def test_an_exact_covariance_gives_the_graph():
    S = generate_planted_data(0, 6, 7)[0]
    result = gti.fit(gti.Moments(scipy.linalg.expm(2 * S), np.inf), model=Heat())
    assert np.array_equal(result.shift != 0, S != 0)
    assert np.allclose(result.shift, S, atol=1e-6)


@pytest.mark.parametrize("kind", ["heat", "polynomial", "markov"])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_constraints_hold(kind, nonnegative):
    S, X = generate_planted_data(1, 6, 7)
    present, absent = np.argwhere(S > 0)[0], np.argwhere(np.triu(S == 0, 1))[0]
    options = {"forbidden": [tuple(present)], "required": [tuple(absent)], "nonnegative": nonnegative}
    if kind == "polynomial":
        X = np.random.default_rng(0).standard_normal(X.shape) @ polynomial_filter(S, [1, 1, 0.5])
        options["coefficients"] = [1, 1, 0.5]
    shift = gti.fit(X, model=Heat() if kind == "heat" else kind, options={kind: options}).shift
    assert shift[tuple(present)] == 0
    assert shift[tuple(absent)] != 0
    assert (shift.min() >= 0) == nonnegative


def test_a_penalty_scales_the_edge_penalty():
    X = generate_planted_data(2, 8, 10, T=200)[1]
    results = [gti.fit(X, model=Heat(penalty=penalty)) for penalty in (0.05, 1, 10)]
    assert results[0].n_edges > results[1].n_edges > results[2].n_edges
    assert [result.dispersion for result in results] == [0.05, 1, 10]


def test_the_score_is_deviance_plus_penalty():
    X = generate_planted_data(3, 6, 5)[1]
    result, C, (T, N) = gti.fit(X, model=Heat()), np.cov(X.T), X.shape
    ratio = np.linalg.solve(scipy.linalg.expm(2 * result.shift), C)
    deviance = T * (np.trace(ratio) - N - np.linalg.slogdet(ratio)[1])
    assert result.score == pytest.approx(deviance + result.n_edges * np.log(T * N**2))
    assert result.stopped == "the graph explains the data"


def test_the_bootstrap_and_windows_need_no_further_code():
    S, X = generate_planted_data(4, 6, 6, T=1500)
    assert gti.bootstrap(X, 8, workers=1, model=Heat()).frequency[S != 0].min() == 1
    windows = gti.fit_windows(X, 500, model=Heat())
    assert windows.changes().empty
    assert np.array_equal(windows[-1].shift != 0, S != 0)


def test_parameters_and_the_name_reach_the_result_and_its_file(tmp_path):
    result = gti.fit(generate_planted_data(0, 5, 4)[1], model=Heat())
    result.save(tmp_path / "heat.json")
    loaded = gti.load(tmp_path / "heat.json")
    assert loaded.parameters == {"time": 2.0}
    assert loaded.summary() == result.summary()
    assert loaded.summary().startswith("Model: heat\n")


class Squared(gti.Model):
    """x = (I + S²)e has a saddle at the empty graph, from which selection cannot move."""

    name = "squared"

    def estimate(self, data, solve):
        return gti.Estimate(np.zeros_like(data.covariance))

    def covariance(self, shift):
        return np.linalg.matrix_power(np.eye(len(shift)) + shift @ shift, 2)


PATH = np.diag([1.0, 0.8], 1) + np.diag([1.0, 0.8], -1)


class Jump(gti.Move):
    def propose(self, branch):
        yield branch.best.shift + 0.7 * (PATH != 0)


@pytest.mark.parametrize("proposal", [0.7 * (PATH != 0), Jump()])
def test_a_proposal_adds_a_start_or_a_move(proposal):
    class WithProposal(Squared):
        def proposals(self, data):
            return [proposal]

    data = gti.Moments(Squared().covariance(PATH), 1000)
    assert np.allclose(np.abs(gti.fit(data, model=WithProposal()).shift), PATH, atol=1e-3)
