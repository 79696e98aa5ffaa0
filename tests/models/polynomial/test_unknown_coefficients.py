"""`PolynomialModel(degree=k)`, against planted filters."""

import math

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study.generators import polynomial_filter, undirected_graph

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def generate_workload(seed):
    """Return a graph with a mean absolute weight of 1, a random cubic, and its filter matrix."""
    rng = np.random.default_rng(seed)
    S = np.abs(undirected_graph(rng, 15, 30, (0.5, 1)))
    S /= S[S != 0].mean()
    coefficients = rng.uniform(-1, 1, 4) / 2.0 ** np.arange(4)
    return S, coefficients * np.sign(coefficients[0]), polynomial_filter(S, coefficients)


def test_graph_and_coefficients_are_recovered():
    z_scores = []
    for seed in range(10):
        S, coefficients, H = generate_workload(seed)
        X = 3 * np.random.default_rng(seed).standard_normal((10_000, 15)) @ H
        result = gti.fit(X, model=gti.PolynomialModel(degree=3, input_covariance=9))
        if np.array_equal(result.shift != 0, S != 0):
            z_scores.append(
                (result.parameters["coefficients"] - coefficients) / result.parameters["coefficients_stderr"]
            )
    assert len(z_scores) >= 8
    assert 0.5 < np.sqrt(np.mean(np.square(z_scores))) < 1.5


def test_exact_moments_recover_graph():
    S, coefficients, H = generate_workload(0)
    result = gti.fit(gti.Moments(H @ H, math.inf), model=gti.PolynomialModel(degree=3))
    np.testing.assert_allclose(result.shift, S, atol=1e-4)
    np.testing.assert_allclose(result.parameters["coefficients"], coefficients, atol=1e-4)


def test_independent_columns_give_no_edges():
    X = np.random.default_rng(0).standard_normal((2000, 8))
    assert gti.fit(X, model=gti.PolynomialModel(degree=2)).n_edges == 0


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ({}, {}, "either coefficients"),
        ({"degree": 1, "coefficients": [1, 1]}, {}, "either coefficients"),
        ({"degree": 0}, {}, "degree"),
        ({"degree": 3}, {}, "4 nodes cannot determine a polynomial of degree=3"),
        ({"degree": 1, "input_mean": 1}, {}, "white input"),
        ({"degree": 1}, {"refine": False}, "known coefficients"),
    ],
)
def test_invalid_options_raise_descriptive_error(options, settings, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.fit(gti.Moments(np.eye(4), 100), model=gti.PolynomialModel(**options), **settings)
