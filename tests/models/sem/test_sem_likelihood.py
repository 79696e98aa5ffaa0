import numpy as np
import pytest

import gti_framework as gti
from gti_framework.selection import tuning
from gti_framework.study import generators

N = 8
RNG = np.random.default_rng(1)
VARIANCES, COLOURED = RNG.uniform(0.5, 2, N), generators.coloured_noise(RNG, N) + np.eye(N)
LOADINGS = RNG.uniform(0.6, 1.2, (N, 1))
# The value of the option `noise`, and the true noise covariance.
NOISES = {
    "equal": ("equal", 2 * np.eye(N)),
    "unequal": ("unequal", np.diag(VARIANCES)),
    "unit-free": ("unit-free", np.eye(N)),
    "vector": (VARIANCES, np.diag(VARIANCES)),
    "coloured": (COLOURED, COLOURED),
}

pytestmark = [
    pytest.mark.parametrize("kind", NOISES),
    pytest.mark.parametrize("directed", [False, True]),
    pytest.mark.parametrize("factors", [0, 1]),
]


@pytest.fixture(autouse=True)
def tight_factor_tolerance(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_FACTOR_ITERATIONS", 500)
    monkeypatch.setattr(tuning, "FACTOR_TOLERANCE", 0)


def build_planted_likelihood(kind, directed, factors, n_samples):
    """Return a likelihood, the true shift in its units, and the true covariance."""
    generate_graph = generators.cyclic_graph if directed else generators.undirected_graph
    S, (noise_option, noise) = generate_graph(np.random.default_rng(2), N, 8, (0.1, 0.4)), NOISES[kind]
    noise = noise + factors * LOADINGS @ LOADINGS.T
    units = np.sqrt(VARIANCES) if kind == "unit-free" and not directed else np.ones(N)
    C = sampled = generators.sem_covariance(S, noise) * np.outer(units, units)
    if np.isfinite(n_samples):
        sampled = np.cov(np.random.default_rng(3).multivariate_normal(np.zeros(N), C, n_samples).T)
    likelihood = gti.SEM(directed, noise=noise_option, factors=factors).likelihood(
        gti.Moments(sampled, n_samples)
    )
    likelihood.resolution = 1e-15 if factors else 1e-24
    return likelihood, S / likelihood.weight_units, C


def compute_finite_differences(likelihood, S, edges, step=1e-4):
    """Return the central differences of the loss and of the gradient."""
    perturbations = [step * likelihood.spread(unit, edges) for unit in np.eye(len(edges[0]))]
    pairs = [
        (likelihood.at(S + perturbation), likelihood.at(S - perturbation)) for perturbation in perturbations
    ]
    slopes = np.array([a.loss - b.loss for a, b in pairs])
    return slopes / (2 * step), np.array([(a.gradient - b.gradient)[edges] for a, b in pairs]) / (2 * step)


def test_derivatives_match_finite_differences(kind, directed, factors):
    likelihood, S, _ = build_planted_likelihood(kind, directed, factors, 200)
    point, edges = likelihood.at(S), likelihood.edges_of(~np.eye(N, dtype=bool))
    slopes, curvature = compute_finite_differences(likelihood, S, edges)
    assert np.allclose(slopes, point.gradient[edges], atol=1e-6)
    # With factors, the information stands in for the Hessian.
    assert factors or np.allclose(np.triu(curvature), np.triu(point.hessian(edges)), atol=1e-5)


def test_loss_is_zero_and_information_equals_hessian_at_the_true_parameters(kind, directed, factors):
    likelihood, S, C = build_planted_likelihood(kind, directed, factors, np.inf)
    point, edges = likelihood.at(S), likelihood.edges_of(~np.eye(N, dtype=bool))
    assert abs(point.loss) < 1e-12
    assert np.allclose(point.findings()["covariance"], C, atol=1e-5)
    assert np.allclose(
        point.information(edges, edges), compute_finite_differences(likelihood, S, edges)[1], atol=2e-3
    )
    if likelihood.n_parameters == 0:
        assert np.allclose(point.information_diagonal()[edges], np.diag(point.hessian(edges)))
    if factors and (directed or kind != "unit-free"):
        assert np.allclose(point.findings()["parameters"]["loadings"], LOADINGS, atol=1e-5)
