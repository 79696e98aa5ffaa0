"""Plugin models that declare parameters beside the graph, or write their own likelihood."""

import numpy as np
import pytest
import scipy.linalg

import gti_framework as gti
from gti_framework.study.generators import undirected_graph

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

W = np.abs(undirected_graph(np.random.default_rng(0), 8, 11, (0.5, 1)))


class Diffusion(gti.Model):
    name = "diffusion"
    Options = gti.FactorOptions
    parameters = {"time": gti.Parameter(0.5, lower=0), "noise": gti.Parameter(0.01, lower=0)}  # noqa: RUF012

    def estimate(self, data, solve):
        values, vectors = np.linalg.eigh(data.covariance)
        return gti.Estimate((vectors * np.log(values) @ vectors.T).clip(0), directed=False)

    def covariance(self, shift, time, noise):
        return scipy.linalg.expm(time * (shift - np.diag(shift.sum(axis=1)))) + noise * np.eye(len(shift))


class NoisyExponential(Diffusion):
    parameters = {"noise": gti.Parameter(0.1, lower=0)}  # noqa: RUF012

    def covariance(self, shift, noise):
        return scipy.linalg.expm(shift) + noise * np.eye(len(shift))


def draw_samples(covariance):
    return np.random.default_rng(1).multivariate_normal(np.zeros(8), covariance, 5000)


@pytest.mark.parametrize("scale", [1e-4, 50])
def test_time_noise_and_scale_are_recovered(scale, tmp_path):
    result = gti.fit(draw_samples(scale * Diffusion().covariance(W, 0.7, 0.03)), model=Diffusion(factors=0))
    mean_weight, found = W[W != 0].mean(), result.parameters
    np.testing.assert_array_equal(result.shift != 0, W != 0)
    assert np.all(np.abs(result.shift - W / mean_weight) <= 4 * result.stderr)
    assert result.stderr.max() < 0.1
    for name, expected in {"time": 0.7 * mean_weight, "noise": 0.03, "scale": scale}.items():
        assert abs(found[name] - expected) < 4 * found[f"{name}_stderr"] < expected
    # The time replaces the scale of the weights, so only the noise and the scale use degrees of freedom.
    assert result.fit_test.dof == 36 - 11 - 2
    result.save(tmp_path / "result.json")
    assert gti.load(tmp_path / "result.json").parameters["time_stderr"] == found["time_stderr"]


def test_numerical_derivatives_agree_with_closed_form():
    X = draw_samples(3 * NoisyExponential().covariance(W, 0.5))
    result = gti.fit(X, model=NoisyExponential(factors=0))
    expected = gti.fit(X, model=gti.GraphFilter(0, False, True, factors=0))
    np.testing.assert_allclose(result.shift, expected.shift, atol=5e-3)
    np.testing.assert_allclose(result.stderr, expected.stderr, rtol=0.02)
    assert result.score == pytest.approx(expected.score, abs=0.1)


def test_latent_factor_and_groups():
    loadings, path = np.resize([1.0, 0.6, -0.8], 8), np.eye(8, k=1) + np.eye(8, k=-1)
    X = draw_samples(Diffusion().covariance(path, 0.7, 0.03) + np.outer(loadings, loadings))
    result = gti.fit(np.split(X, 2), model=Diffusion(factors=1, nonnegative=True))
    np.testing.assert_array_equal(result.shift != 0, path != 0)
    np.testing.assert_allclose(result.loadings[:, 0], loadings, atol=0.1)
    np.testing.assert_allclose(result.group_weights().mean(), result.edges()["weight"], rtol=0.1)


@pytest.mark.parametrize("arguments", [(2, 0, 1), (0, 0, 0), (np.nan,)])
def test_invalid_parameter_is_rejected(arguments):
    with pytest.raises(gti.ConfigError, match="within its bounds"):
        gti.Parameter(*arguments)


def test_own_likelihood_needs_no_dependence():
    class OwnLikelihood(gti.Likelihood):
        def __init__(self, data):
            super().__init__(len(data.nodes), data.n_samples)
            self.n_parameters, self.at = self.n_nodes, gti.Markov().likelihood(data).at

        def at(self, shift): ...

    class Own(gti.Model):
        name = "own"

        def estimate(self, data, solve):
            return gti.Estimate(np.zeros_like(data.covariance), directed=False)

        def likelihood(self, data):
            return OwnLikelihood(data)

    S = undirected_graph(np.random.default_rng(0), 20, 25, (0.15, 0.25))
    X = np.random.default_rng(0).multivariate_normal(np.zeros(20), np.linalg.inv(np.eye(20) - S), 500)
    result, expected = gti.fit(X, model=Own()), gti.fit(X, model=gti.Markov(factors=0))
    assert result.n_edges > 10
    np.testing.assert_array_equal(result.shift != 0, expected.shift != 0)
