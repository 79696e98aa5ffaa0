import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.models.sem.likelihood import SEMLikelihood
from gti_framework.search.noise import EqualNoise, KnownNoise, UnequalNoise, UnitFreeNoise
from gti_framework.selection import tuning
from gti_framework.selection.covariance import Covariance

CHAIN = np.diag([0.6, -0.5, 0.7, 0.5], -1)
LAG_MATRIX = np.diag([0.5, 0.3, 0.4, 0.3, 0.4]) + 0.3 * np.eye(5, k=3)


def generate_series(seed, shift, *lagged, rows=2000, deviations=1.0, loadings=None):
    rng, n = np.random.default_rng(seed), len(shift)
    noise, response = rng.normal(size=(rows + 50, n)) * deviations, np.linalg.inv(np.eye(n) - shift)
    X, factor = np.zeros_like(noise), 0.0
    for t in range(len(lagged), len(X)):
        factor = 0.7 * factor + rng.normal()
        lagged_input = sum(B @ X[t - k] for k, B in enumerate(lagged, 1)) + (
            0 if loadings is None else loadings * factor
        )
        X[t] = response @ (lagged_input + noise[t])
    return X[50:]


@pytest.mark.parametrize("factors", [0, 1])
@pytest.mark.parametrize(
    ("noise", "symmetric"),
    [(KnownNoise(np.ones(5)), False), (EqualNoise(), True), (UnequalNoise(), False), (UnitFreeNoise(), True)],
)
def test_lagged_derivatives_match_finite_differences(noise, symmetric, factors, monkeypatch):
    monkeypatch.setattr(tuning, "FACTOR_TOLERANCE", 0)
    monkeypatch.setattr(tuning, "MAX_FACTOR_ITERATIONS", 500)
    graph = (CHAIN + CHAIN.T) / 2 if symmetric else CHAIN
    X = generate_series(0, graph, LAG_MATRIX / 2, rows=5000, loadings=np.linspace(1, 2, 5) * factors)
    data = Covariance.from_moments(gti.Samples(X).with_regressors(1).moments.joint)
    likelihood = SEMLikelihood(data, noise, symmetric, factors, n_regressors=5)
    edges = likelihood.edges_of(likelihood.pad_matrix(np.hstack([graph, LAG_MATRIX])) != 0)
    shift = likelihood.spread(
        (likelihood.pad_matrix(np.hstack([graph, LAG_MATRIX / 2])) / likelihood.weight_units)[edges], edges
    )
    point, steps = (
        likelihood.at(shift),
        [1e-4 * likelihood.spread(unit, edges) for unit in np.eye(len(edges[0]))],
    )
    evaluation_pairs = [(likelihood.at(shift + step), likelihood.at(shift - step)) for step in steps]
    np.testing.assert_allclose(
        point.gradient[edges], [(a.loss - b.loss) / 2e-4 for a, b in evaluation_pairs], atol=2e-5
    )
    hessian = np.array([(a.gradient - b.gradient)[edges] / 2e-4 for a, b in evaluation_pairs])
    np.testing.assert_allclose(point.information(edges, edges), hessian, atol=0.08 * hessian.max())
    if not factors:
        np.testing.assert_allclose(np.triu(point.hessian(edges)), np.triu(hessian), atol=1e-4)


@pytest.mark.parametrize("options", [{"acyclic": True}, {"directed": True}, {}])
def test_contemporaneous_and_lagged_edges_have_calibrated_errors(options):
    graph = CHAIN if options else (CHAIN + CHAIN.T) / 2
    X = generate_series(1, graph, LAG_MATRIX / (1 if options else 2), deviations=np.linspace(0.7, 1.5, 5))
    result, lag_matrix = gti.fit(X, model=gti.SEM(lags=1, **options)), LAG_MATRIX / (1 if options else 2)
    np.testing.assert_array_equal(result.shift != 0, graph != 0)
    np.testing.assert_array_equal(result.lagged[0] != 0, lag_matrix != 0)
    assert (np.abs(result.lagged[0] - lag_matrix) <= 3.5 * result.lagged_stderr[0]).all()
    assert result.fit_test.p_value > 0.01
    assert result.fit_test.dof == 15 + 25 - 5 - 4 - 7
    assert result.n_samples == 1999
    assert not result.undetermined.any()
    assert "dependent" not in result.summary()


def test_lagged_dag_weights_match_least_squares():
    X = generate_series(2, CHAIN, LAG_MATRIX, deviations=np.linspace(0.7, 1.5, 5)) * [1, 10, 100, 0.1, 1]
    result, design_matrix = gti.fit(X, model=gti.SEM(acyclic=True, lags=1)), np.hstack([X[1:], X[:-1]])
    design_matrix -= design_matrix.mean(axis=0)
    for node, row in enumerate(np.hstack([result.shift, result.lagged[0]])):
        np.testing.assert_allclose(
            row[row != 0], np.linalg.lstsq(design_matrix[:, row != 0], design_matrix[:, node])[0], rtol=1e-3
        )


def test_cycle_is_recovered_with_lags():
    graph = CHAIN + 0.4 * np.eye(5, k=4)
    result = gti.fit(
        generate_series(3, graph, LAG_MATRIX / 2, rows=4000), model=gti.SEM(directed=True, lags=1)
    )
    np.testing.assert_allclose(result.shift, graph, atol=0.06)


@pytest.mark.parametrize(
    ("lagged", "count"), [((), 0), ((LAG_MATRIX,), 1), ((LAG_MATRIX / 2, 0 * LAG_MATRIX, np.eye(5) / 4), 3)]
)
def test_lag_count_is_selected(lagged, count):
    result = gti.fit(generate_series(4, CHAIN, *lagged), model=gti.SEM(acyclic=True, lags="auto"))
    np.testing.assert_array_equal(result.lagged != 0, np.reshape(lagged, (count, 5, 5)) != 0)


def test_autocorrelated_latent_factor_adds_no_edges():
    graph, lag_matrix = np.kron(np.eye(3), CHAIN), np.kron(np.eye(3), LAG_MATRIX)
    error_count = 0
    for seed in range(4, 8):
        X = generate_series(seed, graph, lag_matrix, loadings=np.linspace(0.5, 1, 15))
        result = gti.fit(X, model=gti.SEM(acyclic=True, lags=1))
        assert result.loadings.shape == (15, 1)
        error_count += np.sum(
            (np.stack([result.shift, *result.lagged]) != 0) != (np.stack([graph, lag_matrix]) != 0)
        )
    assert error_count <= 3


def test_third_constraint_entry_is_lag():
    X = pd.DataFrame(generate_series(6, CHAIN, LAG_MATRIX), columns=list("abcde"))
    model = gti.SEM(acyclic=True, lags=2, forbidden=[("d", "a", 1)], required=[("e", "e", 2), ("a", "c", 0)])
    result = gti.fit(X, model=model)
    assert result.lagged[0][0, 3] == 0
    assert result.lagged[1][4, 4] != 0
    assert result.shift[2, 0] != 0


def test_no_lag_crosses_group_boundary():
    # The group means differ by 50, so a lag across a boundary would be an outlier.
    groups = [generate_series(seed, CHAIN, LAG_MATRIX, rows=400) + 50 * seed for seed in range(8)]
    result = gti.fit(groups, model=gti.SEM(acyclic=True, lags=1))
    np.testing.assert_allclose(result.lagged[0], LAG_MATRIX, atol=0.06)
    weights = result.group_weights()
    assert weights.shape == (8, 11)
    np.testing.assert_allclose(weights.mean(), result.edges()["weight"], atol=0.02)
    np.testing.assert_allclose(weights.sem(), result.edges()["stderr"], rtol=1e-6)


def test_measured_inputs_are_refined():
    rng, graph, gains = np.random.default_rng(8), CHAIN + 0.4 * np.eye(5, k=-1).T, np.linspace(1, 2, 5)
    U = rng.normal(size=(2000, 5))
    X = (U * gains + rng.normal(size=U.shape) * gains[::-1] / 2) @ np.linalg.inv(np.eye(5) - graph).T
    result = gti.fit(gti.Samples(X, inputs=U), model=gti.SEM(directed=True))
    np.testing.assert_array_equal(result.shift != 0, graph != 0)
    np.testing.assert_allclose(result.shift, graph, atol=0.05)
    np.testing.assert_allclose(result.parameters["input_gains"], gains, atol=0.1)


def test_summary_reports_lag_benefit():
    X = generate_series(8, CHAIN, LAG_MATRIX)
    assert "Lags would help if" in gti.fit(X).summary()
    window = np.hanning(25)
    smooth = np.apply_along_axis(np.convolve, 0, generate_series(8, CHAIN), window, "valid")
    assert "Lags would help little" in gti.fit(smooth).summary()
    assert "Lags" not in gti.fit(generate_series(8, CHAIN)).summary()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (generate_series(9, CHAIN, rows=30), {"lags": 6}, "too few rows for 6 lags of 5 nodes"),
        (gti.Moments(np.eye(3), 100), {"lags": 1}, "lags=1 needs the rows"),
        (generate_series(9, CHAIN, rows=99), {"lags": 1, "required": [(0, 1, 2)]}, "no lag 2"),
        (generate_series(9, CHAIN, rows=99), {"lags": 1, "required": [(0, 1, "x")]}, "third entry"),
        (generate_series(9, CHAIN, rows=99), {"lags": -1}, "whole number"),
    ],
)
def test_invalid_options_raise_descriptive_error(data, options, message):
    with pytest.raises(gti.GTIError, match=message):
        gti.fit(data, model=gti.SEM(**options))


@pytest.mark.parametrize("seed", range(4))
def test_inputs_identify_complete_graph(seed):
    rng = np.random.default_rng(seed)
    graph, U = rng.uniform(-0.4, 0.4, (4, 4)) * (1 - np.eye(4)), rng.standard_normal((5000, 4))
    X = (U + rng.standard_normal(U.shape) / 2) @ np.linalg.inv(np.eye(4) - graph).T
    np.testing.assert_allclose(gti.fit(gti.Samples(X, inputs=U), model=gti.SEM(True)).shift, graph, atol=0.06)


@pytest.mark.parametrize("edges", [[(0, 0, 1), (1, 1, 1), (1, 0, 1)], [[0, 0, 1]]])
def test_binary_triples_are_not_parsed_as_mask(edges):
    assert gti.SEM(lags=1, forbidden=edges).options.forbidden == tuple(map(tuple, edges))


@pytest.mark.filterwarnings("error")
def test_groups_with_fewer_rows_than_lagged_columns_get_weights():
    groups = np.split(generate_series(10, CHAIN, LAG_MATRIX, rows=1200), 100)
    weights = gti.fit(groups, model=gti.SEM(acyclic=True, lags=2)).group_weights()
    assert weights.notna().all(axis=None)


@pytest.mark.parametrize("lag_matrix", [0 * LAG_MATRIX, LAG_MATRIX])
def test_centering_short_series_does_not_bias_lags(lag_matrix):
    groups = np.split(generate_series(11, CHAIN, lag_matrix, rows=3000), 150)
    result = gti.fit(groups, model=gti.SEM(acyclic=True, lags=1))
    np.testing.assert_allclose(result.lagged[0], lag_matrix, atol=0.04)
    assert len(gti.fit(groups, model=gti.SEM(acyclic=True, lags="auto")).lagged) == lag_matrix.any()
