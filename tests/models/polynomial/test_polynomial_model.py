"""The polynomial model through `gti.fit`."""

import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.stats import wishart

import gti_framework as gti
from gti_framework.study.generators import coloured_noise, polynomial_filter, undirected_graph
from gti_framework.study.metrics import nse

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def generate_workload(seed, n_samples, n_nodes=20, n_edges=40, white=False):
    """Return a graph, its moments and the model: a random cubic, with colored input unless `white`."""
    rng = np.random.default_rng(seed)
    S, coefficients = undirected_graph(rng, n_nodes, n_edges), rng.uniform(-1, 1, 4)
    mu, sigma = rng.uniform(-1, 1, n_nodes), coloured_noise(rng, n_nodes)
    if white:
        mu, sigma = np.zeros(n_nodes), np.eye(n_nodes)
    H = polynomial_filter(S, coefficients)
    factor, scatter, mean = H @ np.linalg.cholesky(sigma), np.eye(n_nodes), H @ mu
    if math.isfinite(n_samples):
        scatter = wishart.rvs(n_samples - 1, scatter, random_state=rng) / (n_samples - 1)
        mean = mean + factor @ rng.standard_normal(n_nodes) / math.sqrt(n_samples)
    data = gti.Moments(factor @ scatter @ factor.T, n_samples, mean)
    return S, data, gti.PolynomialModel(coefficients, sigma, mu)


def build_triangle(a, b, c):
    return np.array([[0, a, b], [a, 0, c], [b, c, 0]], dtype=float)


def build_edge(a):
    return np.array([[0, a], [a, 0]], dtype=float)


def fit_exact(S, coefficients, mean=None, scale=1.0, **settings):
    H = polynomial_filter(S, np.array(coefficients, dtype=float))
    data = gti.Moments(scale * H @ H, math.inf, None if mean is None else H @ mean)
    return gti.fit(data, model=gti.PolynomialModel(coefficients, input_mean=mean), **settings)


@pytest.mark.parametrize("white", [False, True])
@pytest.mark.parametrize("refine", [False, True])
def test_exact_moments_recover_graph(white, refine):
    for seed in range(8):
        S, data, model = generate_workload(seed, math.inf, white=white)
        result = gti.fit(data, model=model, refine=refine)
        assert nse(result.shift, S) < 1e-8
        assert len(result.solutions) == (1 if white else 2)
        assert np.allclose(result.covariance, data.covariance, atol=1e-3 * data.covariance.max())
        if refine:
            assert np.array_equal(result.shift != 0, S != 0)
            assert result.fit_test.p_value == 1


@pytest.mark.parametrize("white", [False, True])
def test_samples_recover_graph_with_calibrated_standard_errors(white):
    errors, covered, p_values = [], [], []
    for seed in range(100, 120):
        S, data, model = generate_workload(seed, 10_000, white=white)
        result = gti.fit(data, model=model)
        errors.append(nse(result.shift, S))
        covered.extend((np.abs(result.shift - S) < 1.96 * result.stderr)[result.shift != 0])
        p_values.append(result.fit_test.p_value)
    assert np.quantile(errors, 0.9) < 1e-4
    assert 0.9 < np.mean(covered) < 0.98
    assert 0.25 < np.median(p_values) < 0.75


@pytest.mark.parametrize(
    ("n_nodes", "n_edges", "n_samples"), [(10, 45, 1e6), (60, 120, 1e6), (60, 1770, math.inf)]
)
def test_dense_and_larger_graphs(n_nodes, n_edges, n_samples):
    S, data, model = generate_workload(0, n_samples, n_nodes, n_edges, white=n_edges > 1000)
    assert nse(gti.fit(data, model=model).shift, S) < 1e-4


@pytest.mark.parametrize("coefficients", [[0, 1], [1, 0, 1]])
def test_negated_equivalent_graph_is_reported(coefficients):
    result = fit_exact(build_triangle(1, 2, 3), coefficients)
    assert np.allclose(
        [result.shift, *result.alternatives], [build_triangle(1, 2, 3), -build_triangle(1, 2, 3)]
    )


def test_sign_is_unidentified_in_each_connected_component():
    S = np.kron(np.diag([1, 0]), build_triangle(1, 2, 3)) + np.kron(
        np.diag([0, 1]), build_triangle(0.3, 0.5, 0.9)
    )
    result = fit_exact(S, [1, 0, 1])
    signs = {(round(T[0, 1]), round(T[3, 4] / 0.3)) for T in [result.shift, *result.alternatives]}
    assert signs == {(1, 1), (1, -1), (-1, 1), (-1, -1)}


def test_filter_maps_two_eigenvalues_to_one_value():
    result = fit_exact(build_triangle(0.6, 0, 0.8), [1, 1, 1])
    assert np.allclose(result.shift, build_triangle(0.6, 0, 0.8))
    assert result.shift[0, 2] == 0


@pytest.mark.parametrize("refine", [False, True])
def test_stationary_point_replaces_missing_real_root(refine):
    assert np.allclose(
        fit_exact(build_edge(1), [2, -2, 1], scale=1 - 1e-12, refine=refine).shift, build_edge(1)
    )


def test_zero_diagonal_resolves_sign_ambiguity():
    result = fit_exact(build_edge(2), [1, 1], mean=np.ones(2))
    assert np.allclose(result.shift, build_edge(2))
    assert not result.alternatives


def test_mean_orthogonal_to_most_eigenvectors():
    S = nx.to_numpy_array(nx.grid_2d_graph(4, 4))
    assert np.allclose(fit_exact(S, [0.31, -1, 0.23, 0.4], mean=np.ones(16)).shift, S)


def test_independent_columns_give_no_edges():
    X = np.random.default_rng(0).standard_normal((2000, 8))
    assert not gti.fit(X, model=gti.PolynomialModel([1, 0.5, 0.2])).shift.any()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_fit_is_equivariant_to_weight_scale(unit):
    S, data, model = generate_workload(3, 10_000, 10, 15)
    options = model.options
    rescaled = gti.PolynomialModel(
        options.coefficients / unit ** np.arange(4), options.input_covariance, options.input_mean
    )
    assert nse(gti.fit(data, model=rescaled).shift / unit, S) < 1e-4


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_misspecified_model_is_rejected(scale):
    _, data, _ = generate_workload(0, 10_000, 8, 10, white=True)
    result = gti.fit(gti.Moments(scale**2 * data.covariance, 10_000), model=gti.PolynomialModel([9, 1, 3]))
    assert result.fit_test.p_value < 1e-6
    assert np.isfinite(result.stderr).all()
    assert any("Check the coefficients" in note for note in result.notes)


def test_fit_is_deterministic_and_reports_progress():
    _, data, model = generate_workload(0, 300, 10, 20)
    stages = []
    first = gti.fit(data, model=model, progress=lambda stage, *counts: stages.append(stage))
    assert np.array_equal(first.shift, gti.fit(data, model=model).shift)
    assert "searching signs and roots" in stages


def test_expired_time_limit_returns_graph():
    _, data, model = generate_workload(0, 10_000)
    result = gti.fit(data, model=model, time_limit=1e-6)
    assert result.shift.any()
    assert any("time limit" in note for note in result.notes)


def test_options_are_matched_by_name_and_read_from_toml(tmp_path):
    rng = np.random.default_rng(0)
    S, mu, sigma = undirected_graph(rng, 5, 5), rng.uniform(-1, 1, 5), coloured_noise(rng, 5)
    names, coefficients = list("abcde"), [1.0, 0.5, 0.2]
    X = pd.DataFrame(
        rng.multivariate_normal(mu, sigma, 5000) @ polynomial_filter(S, coefficients), columns=names
    )
    shuffled = gti.PolynomialModel(
        pd.Series(coefficients),
        pd.DataFrame(sigma, names, names).iloc[::-1, ::-1],
        pd.Series(mu, names).iloc[[2, 0, 4, 1, 3]],
    )
    config = tmp_path / "gti.toml"
    config.write_text(
        f'model = "polynomial"\n[options.polynomial]\ncoefficients = {coefficients}\n'
        f"input_covariance = {sigma.tolist()}\ninput_mean = {mu.tolist()}\n"
    )
    result = gti.fit(X, model=shuffled)
    assert nse(result.shift, S) < 1e-3
    assert np.allclose(result.shift, gti.fit(X, config=config).shift)
    assert "h(x) = 1 + 0.5x + 0.2x^2, coloured input with a mean" in result.description


def test_white_input_of_any_variance_ignores_the_mean_of_the_data():
    S = build_triangle(0.5, 0, -0.3)
    X = 3 * np.random.default_rng(0).standard_normal((20_000, 3)) @ polynomial_filter(S, [1, 0.5]) + 100
    assert nse(gti.fit(X, model=gti.PolynomialModel([1, 0.5], input_covariance=9)).shift, S) < 0.01


def test_windows_recover_constant_graph():
    rng = np.random.default_rng(0)
    S = undirected_graph(rng, 8, 10, (0.5, 1))
    X = rng.standard_normal((3000, 8)) @ polynomial_filter(S, [1, 0.6, 0.2])
    for result in gti.fit_windows(X, 1000, model=gti.PolynomialModel([1, 0.6, 0.2])):
        assert np.array_equal(result.shift != 0, S != 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"directed": True}, "no method is known"),
        ({"coefficients": [2, 0]}, "a constant says nothing"),
        ({"coefficients": [1, math.nan]}, "missing or infinite"),
        ({"coefficients": "x^2"}, "real numbers"),
        ({"input_covariance": [1, 2, 3]}, "needs a non-zero input_mean"),
        ({"input_covariance": [1, 2, 3], "input_mean": [0, 0, 0]}, "needs a non-zero input_mean"),
        ({"input_covariance": [1, -2, 3], "input_mean": 1}, "positive definite"),
        ({"input_covariance": np.triu(np.ones((3, 3)))}, "not symmetric"),
        ({"input_mean": [1, 2]}, "3 nodes"),
        ({"input_mean": np.eye(3)}, "must be a vector"),
        ({"input_mean": 1}, "the mean of the data"),
    ],
)
def test_invalid_options_raise_descriptive_error(options, message):
    with pytest.raises(gti.GTIError, match=message):
        gti.fit(gti.Moments(np.eye(3), 100), model=gti.PolynomialModel(**{"coefficients": [1, 1]} | options))


def test_too_few_samples():
    X, model = np.random.default_rng(0).standard_normal((6, 8)), gti.PolynomialModel([1, 0.5])
    with pytest.raises(gti.InputError, match="6 samples of 8 nodes"):
        gti.fit(X, model=model, refine=False)
    assert any("often wrong" in note for note in gti.fit(X, model=model).notes)


class TestDeconvolution:
    @pytest.mark.parametrize("refine", [False, True])
    def test_exact_matrix_recovers_graph(self, refine):
        for seed in range(5):
            rng = np.random.default_rng(seed)
            S, coefficients = undirected_graph(rng, 20, 40), rng.uniform(-1, 1, 4)
            data = gti.FilterMatrix(polynomial_filter(S, coefficients))
            assert nse(gti.fit(data, model=gti.PolynomialModel(coefficients), refine=refine).shift, S) < 1e-12

    def test_noisy_matrix_gives_edges_and_standard_errors(self):
        rng = np.random.default_rng(0)
        S, coefficients, noise = (
            undirected_graph(rng, 15, 25),
            [0.2, -0.5, 0.3, 0.4],
            rng.normal(0, 0.01, (15, 15)),
        )
        data = gti.FilterMatrix(polynomial_filter(S, coefficients) + noise + noise.T)
        result = gti.fit(data, model=gti.PolynomialModel(coefficients))
        assert np.array_equal(result.shift != 0, S != 0)
        assert 0.6 < np.std((result.shift - S)[S != 0] / result.stderr[S != 0]) < 1.5

    def test_input_options_are_rejected(self):
        with pytest.raises(gti.ConfigError, match="has no input"):
            gti.fit(gti.FilterMatrix(np.eye(3)), model=gti.PolynomialModel([1, 1], input_mean=1))

    @pytest.mark.parametrize(("scaled", "refine", "contacts"), [(False, True, 46), (True, False, 48)])
    def test_protein_contacts(self, shared_data, scaled, refine, contacts):
        information = np.loadtxt(shared_data / "protein" / "PF00014_mutual_information.csv", delimiter=",")
        pairs = np.loadtxt(shared_data / "protein" / "PF00014_struct.dat")
        pairs = pairs[np.abs(pairs[:, 0] - pairs[:, 1]) >= 5]
        data = gti.FilterMatrix(information / information.max() if scaled else information)
        result = gti.fit(data, model=gti.PolynomialModel(np.array([0, 4, 2, 1]) / 80), refine=refine)
        weights = result.shift[tuple(pairs[:, :2].T.astype(int) - 1)]
        assert np.sum(pairs[np.argsort(-weights)[: len(information)], 3] < 8) >= contacts
