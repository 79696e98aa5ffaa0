"""`GraphFilter`, against finite differences, the Markov network and planted filters."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import gti_framework as gti
from gti_framework.models.graph_filter.likelihood import FilterForm, FilterLikelihood
from gti_framework.models.graph_filter.spectrum import BoxCoxSpectrum
from gti_framework.selection import tuning
from gti_framework.selection.covariance import Covariance
from gti_framework.study.generators import undirected_graph

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def generate_graph(seed, node_count=16):
    """Return a ring plus random chords, with weights from 0.5 to 1."""
    rng = np.random.default_rng(seed)
    ring = np.roll(np.diag(rng.uniform(0.5, 1, node_count)), 1, axis=1)
    return np.maximum(ring + ring.T, np.abs(undirected_graph(rng, node_count, node_count // 2, (0.5, 1))))


def build_laplacian(W):
    return np.diag(W.sum(axis=1)) - W


def build_covariance(name, W):
    identity, L, A = np.eye(len(W)), build_laplacian(W), W / np.linalg.eigvalsh(W)[-1]
    return {
        "sem": lambda: np.linalg.matrix_power(identity - 0.8 * A, -2),
        "markov": lambda: np.linalg.inv(identity - 0.9 * A),
        "heat": lambda: scipy.linalg.expm(-0.7 * L),
        "consensus": lambda: np.linalg.matrix_power(identity - 0.7 * L / np.linalg.eigvalsh(L)[-1], 6),
        "smooth": lambda: np.linalg.pinv(L, hermitian=True),
    }[name]()


def draw_samples(covariance, row_count=4000, seed=0):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(len(covariance)), covariance, row_count)


@pytest.mark.parametrize("factor_count", [0, 1])
@pytest.mark.parametrize("form", FilterForm)
def test_derivatives_match_finite_differences(form, factor_count, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_FACTOR_ITERATIONS", 100)
    rng, n, is_intrinsic = np.random.default_rng(0), 7, form is FilterForm.INTRINSIC
    S = generate_graph(0, n)
    S = S / S[S != 0].mean() if is_intrinsic else S / 3
    operator = -build_laplacian(S) if form.is_laplacian else S
    base = np.full((n, n), 1 / n) - operator if is_intrinsic else np.eye(n) - 0.6 * operator
    scales = rng.uniform(1, 2, n) if form is FilterForm.SCALED_ADJACENCY else np.ones(n)
    loadings = rng.normal(size=(n, factor_count))
    C = (scipy.linalg.fractional_matrix_power(base, -1 / 0.6) + 0.2 * np.eye(n)) * np.outer(scales, scales)
    spectrum = BoxCoxSpectrum(0.6, 1, 0.2, fits_exponent=True, fits_noise=True, is_intrinsic=is_intrinsic)
    data = Covariance(C.real + loadings @ loadings.T, math.inf, math.inf)
    likelihood, pairs = FilterLikelihood(data, form, spectrum, factor_count), np.triu_indices(n, 1)
    evaluation = [likelihood.at(S) for _ in range(5)][-1]
    assert evaluation.loss < 1e-9

    # The direction keeps the mean weight, which the intrinsic form holds fixed.
    direction = rng.normal(size=len(pairs[0])) * ((S[pairs] != 0) | (not is_intrinsic))
    direction -= (S[pairs] != 0) * direction[S[pairs] != 0].mean()
    step = 1e-2 * likelihood.spread(direction, pairs) * S.max()
    above, below, far = (likelihood.at(S + size * step) for size in (0.2, -0.2, 1))
    curvature = (above.gradient - below.gradient)[pairs] / 0.4
    expected = evaluation.hessian(pairs) @ step[pairs]
    np.testing.assert_allclose(curvature, expected, atol=0.02 * np.abs(expected).max())
    slope = (likelihood.at(S + 1.2 * step).loss - likelihood.at(S + 0.8 * step).loss) / 0.4
    assert far.gradient[pairs] @ step[pairs] == pytest.approx(slope, rel=0.01)


def test_low_rank_information_matches_markov_network():
    W = generate_graph(0, 40)
    data = gti.Samples(draw_samples(build_covariance("markov", W)) * np.linspace(1, 5, 40)).moments
    markov = gti.fit(data, model=gti.Markov(factors=0))
    result = gti.fit(data, model=gti.GraphFilter(1, laplacian=False, measurement_noise=False, factors=0))
    np.testing.assert_allclose(result.shift, markov.shift, atol=2e-3)
    np.testing.assert_allclose(result.stderr, markov.stderr, rtol=0.01)
    assert result.score == pytest.approx(markov.score, abs=0.1)


@pytest.mark.parametrize(
    ("name", "noise", "exponent"),
    [
        ("sem", 0.5, 0.5),
        ("markov", 0, 1),
        ("heat", 0, 0),
        ("heat", 0.01, 0),
        ("consensus", 0, -1 / 6),
        ("smooth", 0.05, 1),
    ],
)
def test_graph_and_filter_are_recovered(name, noise, exponent):
    W = generate_graph(1)
    covariance = build_covariance(name, W) + noise * np.eye(len(W))
    result = gti.fit(draw_samples(covariance, 10_000), model="filter")
    np.testing.assert_array_equal(result.shift != 0, W != 0)
    assert result.fit_test.p_value > 0.001
    for parameter, expected in (("exponent", exponent), ("measurement_noise", noise)):
        assert abs(result.parameters[parameter] - expected) <= 4 * result.parameters.get(
            f"{parameter}_stderr", 0
        )
    np.testing.assert_allclose(result.covariance, covariance, atol=0.05 * covariance.max())
    if name in ("heat", "smooth"):
        expected_laplacian = build_laplacian(W) * (0.7 if name == "heat" else 1)
        np.testing.assert_allclose(result.to_laplacian(), expected_laplacian, rtol=0.25)


def test_result_can_be_saved(tmp_path):
    gti.fit(draw_samples(build_covariance("heat", generate_graph(0, 8))), model="filter").save(
        tmp_path / "fit.json"
    )
    assert gti.load(tmp_path / "fit.json").parameters["laplacian"]


def test_standard_errors_are_calibrated():
    W = generate_graph(2, 10)
    covariance = np.linalg.matrix_power(np.eye(10) + 0.25 * build_laplacian(W), -4) + 0.02 * np.eye(10)
    rng, z_scores = np.random.default_rng(0), []
    model = gti.GraphFilter(
        laplacian=True, measurement_noise=True, factors=0, required=W != 0, forbidden=W + np.eye(10) == 0
    )
    for _ in range(25):
        sample = scipy.stats.wishart.rvs(10**6, covariance, random_state=rng) / 10**6
        result = gti.fit(gti.Moments(sample, 10**6), model=model)
        found = result.parameters
        z_scores.append(
            [
                (found["exponent"] - 0.25) / found["exponent_stderr"],
                (found["measurement_noise"] - 0.02) / found["measurement_noise_stderr"],
                (result.shift[0, 1] - W[0, 1]) / result.stderr[0, 1],
            ]
        )
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(z_scores), axis=0)), 1, atol=0.45)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_known_noise_variance_is_in_the_units_of_the_data(unit):
    W = generate_graph(3)
    X = draw_samples(build_covariance("heat", W) + 0.01 * np.eye(16)) * unit
    result = gti.fit(X, model=gti.GraphFilter(0, True, 0.01 * unit**2))
    np.testing.assert_allclose(result.shift, 0.7 * W, rtol=0.15)
    assert result.parameters["measurement_noise"] == pytest.approx(0.01 * unit**2)


def test_noisy_signals_in_arbitrary_units_are_recovered():
    W = generate_graph(6)
    X = draw_samples(build_covariance("sem", W) + np.eye(16), 30_000) * np.geomspace(1e-3, 1e3, 16)
    result = gti.fit(X, model="filter")
    np.testing.assert_array_equal(result.shift != 0, W != 0)
    assert result.fit_test.p_value > 0.001
    assert result.parameters["measurement_noise"] > 0


def test_latent_factor_and_groups():
    W, loadings = generate_graph(4), np.linspace(-0.5, 0.8, 16)
    X = draw_samples(build_covariance("heat", W) + np.outer(loadings, loadings))
    result = gti.fit(np.split(X, 2), model="filter")
    np.testing.assert_array_equal(result.shift != 0, W != 0)
    np.testing.assert_allclose(result.loadings[:, 0], loadings, atol=0.06)
    np.testing.assert_allclose(result.group_weights().mean(), result.edges()["weight"], rtol=0.05)


def test_exact_moments_and_direct_estimate():
    W = generate_graph(5)
    data = gti.Moments(build_covariance("heat", W), math.inf)
    for refine in (True, False):
        np.testing.assert_allclose(gti.fit(data, model="filter", refine=refine).shift, 0.7 * W, atol=1e-5)


@pytest.mark.parametrize("shape", [(500, 2), (500, 3), (500, 12), (10, 12)])
def test_independent_columns_give_no_edges(shape):
    assert gti.fit(np.random.default_rng(0).standard_normal(shape), model="filter").n_edges == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exponent": 2}, "from -1 to 1.5, not 2"),
        ({"exponent": "heat"}, "from -1 to 1.5"),
        ({"measurement_noise": -1}, "finite variance"),
        ({"measurement_noise": 2}, "the mean variance is 1"),
        ({"directed": True}, "symmetric shift"),
    ],
)
def test_invalid_options_raise_descriptive_error(options, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.fit(gti.Moments(np.eye(5), 100), model=gti.GraphFilter(**options))
