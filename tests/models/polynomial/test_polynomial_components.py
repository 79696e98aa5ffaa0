"""The components of the polynomial model, each against an independent calculation."""

import itertools

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.models.polynomial.equivalent_graphs import run_beam_search
from gti_framework.models.polynomial.filter import PolynomialFilter
from gti_framework.models.polynomial.likelihood import DeconvolutionLikelihood, MomentLikelihood
from gti_framework.models.polynomial.signs import SignLikelihood
from gti_framework.models.polynomial.spectral_estimator import FilterFamily, InputDistribution
from gti_framework.study.generators import coloured_noise, polynomial_filter, undirected_graph

N = 5
PAIRS = np.triu_indices(N, 1)


def build_exact_likelihood(kind, degree):
    """Return a likelihood, and the shift at which its loss is zero."""
    rng = np.random.default_rng(degree)
    S, h = undirected_graph(rng, N, 7), PolynomialFilter(rng.uniform(-1, 1, degree + 1))
    H = polynomial_filter(S, h.coefficients)
    if kind == "matrix":
        return DeconvolutionLikelihood(H, h), S
    sigma, mu = coloured_noise(rng, N), rng.uniform(-1, 1, N)
    input_distribution = InputDistribution(np.linalg.cholesky(sigma), mu if kind == "mean" else None)
    return MomentLikelihood(gti.Moments(H @ sigma @ H, 100, H @ mu), input_distribution, h, ridge=0.01), S


def differentiate_numerically(function, S, step=1e-6):
    perturbations = [step * np.outer(np.eye(N)[i], np.eye(N)[j]) for i, j in zip(*PAIRS, strict=True)]
    return np.array([(function(S + E + E.T) - function(S - E - E.T)) / (2 * step) for E in perturbations])


@pytest.mark.parametrize("degree", [1, 2, 4])
@pytest.mark.parametrize("kind", ["covariance", "mean", "matrix"])
def test_derivatives(kind, degree):
    likelihood, S = build_exact_likelihood(kind, degree)
    point = likelihood.at(S)
    assert point.loss <= likelihood.resolution
    numerical_hessian = differentiate_numerically(lambda T: likelihood.at(T).gradient[PAIRS], S)
    assert np.allclose(
        point.information(PAIRS, PAIRS), numerical_hessian, atol=1e-5 * numerical_hessian.max()
    )
    assert np.allclose(point.information_diagonal()[PAIRS], np.diag(numerical_hessian), rtol=1e-5)

    perturbed_shift = S + undirected_graph(np.random.default_rng(0), N, 10, (0.05, 0.2))
    numerical_gradient = differentiate_numerically(lambda T: likelihood.at(T).loss, perturbed_shift)
    assert np.allclose(
        likelihood.at(perturbed_shift).gradient[PAIRS],
        numerical_gradient,
        atol=1e-6 * np.abs(numerical_gradient).max(),
    )


def test_candidates_contain_true_eigenvalue():
    rng = np.random.default_rng(0)
    for degree, signed in itertools.product(range(1, 7), [False, True]):
        h, eigenvalues = PolynomialFilter(rng.uniform(-1, 1, degree + 1)), rng.uniform(-3, 3, 20)
        values = h(eigenvalues) if signed else np.abs(h(eigenvalues))
        candidate_sets = h.find_eigenvalue_candidates(values, np.zeros(20), signed)
        for eigenvalue, value, candidates in zip(eigenvalues, values, candidate_sets, strict=True):
            assert np.abs(candidates - eigenvalue).min() < 1e-7
            assert np.allclose(np.abs(h(candidates)), abs(value))


def test_stationary_point_is_candidate_only_within_tolerance_or_without_roots():
    cubic = PolynomialFilter([0, -3, 0, 1])
    near, far, present = cubic.find_eigenvalue_candidates(np.array([2.01, 3, 1.99]), np.full(3, 0.1))
    assert near == pytest.approx([-1, 2], abs=0.01)
    assert len(far) == 1
    assert len(present) == 3
    assert PolynomialFilter([2, -2, 1]).find_eigenvalue_candidates(np.array([-50.0]), np.zeros(1))[
        0
    ] == pytest.approx([1])


@pytest.mark.parametrize(
    ("coefficients", "text"),
    [([0, 1], "x"), ([-1, 0, -1, 0], "-1 - x^2"), ([1, -2.5, 0, 11], "1 - 2.5x + 11x^3")],
)
def test_filter_formats_as_formula(coefficients, text):
    assert str(PolynomialFilter(coefficients)) == text


@pytest.mark.parametrize("seed", range(5))
def test_beam_search_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    candidates = [rng.normal(size=rng.integers(1, 4)) for _ in range(6)]
    problem = gti.DiscreteLeastSquares(rng.normal(size=(6, 6)), rng.normal(size=6), candidates)
    objectives = sorted(problem.objective(np.array(x)) for x in itertools.product(*candidates))
    assert [problem.objective(x) for x in run_beam_search(problem, 4)] == pytest.approx(objectives[:4])


def test_template_standard_errors_are_calibrated():
    rng = np.random.default_rng(0)
    H = polynomial_filter(undirected_graph(rng, 8, 12), [0.3, 1, -0.2])
    X = rng.standard_normal((50_000, 8)) @ H
    template = FilterFamily(gti.Samples(X).moments, InputDistribution(np.eye(8), None)).build_template()
    values, vectors = np.linalg.eigh(H)
    truth = template.eigenvectors.T @ (vectors * np.abs(values) @ vectors.T) @ template.eigenvectors
    assert 0.7 < np.std((truth - np.diag(template.eigenvalues)) / template.standard_errors) < 1.3


def test_most_likely_signs_recover_filter():
    rng = np.random.default_rng(1)
    H = polynomial_filter(undirected_graph(rng, 8, 12), [0.3, 1, -0.2])
    sigma, mu = coloured_noise(rng, 8), rng.uniform(-1, 1, 8)
    data = gti.Moments(H @ sigma @ H, 1e8, H @ mu)
    sign_likelihood = SignLikelihood(FilterFamily(data, InputDistribution(np.linalg.cholesky(sigma), mu)))
    signs = sign_likelihood.rank_signs(3)[0]
    template = sign_likelihood.build_template(signs)
    assert np.allclose(template.eigenvectors * template.eigenvalues @ template.eigenvectors.T, H, atol=1e-6)
    assert np.array_equal(sign_likelihood.find_nearest_signs(H), signs)
