"""Orientation from non-Gaussian noise, against finite differences, planted graphs and null transforms."""

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.models.sem.likelihood import SEMLikelihood
from gti_framework.models.sem.non_gaussian import negentropy, reversals
from gti_framework.models.sem.non_gaussian.complete_rows import CompleteRows
from gti_framework.models.sem.non_gaussian.likelihood import NonGaussianLikelihood
from gti_framework.models.sem.non_gaussian.moves import run_reversal_search
from gti_framework.search.noise import EqualNoise, UnequalNoise
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.covariance import Covariance
from gti_framework.selection.criterion import NonGaussianCriterion
from gti_framework.study.generators import dag, sem_filter

CHAIN = np.diag([0.7, -0.6, 0.8, 0.5], -1)
LOOP = np.array([[0, 0, 0, 0], [0.6, 0, 0.5, 0], [0, 0.4, 0, 0], [0, 0, -0.7, 0]])


def generate_noise(rng, shape, kind="uniform"):
    draws = rng.uniform(-1, 1, shape) if kind == "uniform" else rng.exponential(size=shape)
    return (draws - draws.mean()) / draws.std()


def generate_table(shift, seed=0, kind="uniform", n_rows=1500):
    rng, n = np.random.default_rng(seed), len(shift)
    return generate_noise(rng, (n_rows, n), kind) * rng.uniform(0.5, 2, n) @ sem_filter(shift).T


def fit_sem(X, **options):
    return gti.fit(X, model=gti.SEM(**{"acyclic": True} | options))


def uses_non_gaussianity(result):
    return "non-Gaussian" in result.arrows_rest_on


def build_likelihood(X, kind=UnequalNoise):
    samples = gti.Samples(X)
    gaussian = SEMLikelihood(Covariance.from_moments(samples.moments), kind(), symmetric=False)
    return NonGaussianLikelihood(
        gaussian, CompleteRows.from_samples(samples, np.arange(X.shape[1]), gaussian), max_negentropy=0.0
    )


def test_constants_match_gaussian_moments():
    u = np.linspace(-10, 10, 4001)
    density, w = np.exp(-(u**2) / 2) / np.exp(-(u**2) / 2).sum(), 1 / (1 + u**2 / 2)
    residual_functions = [g - np.polyval(np.polyfit(u, g, 2, w=np.sqrt(density)), u) for g in (w, u * w)]
    expected = [density @ w, density @ residual_functions[0] ** 2, density @ residual_functions[1] ** 2]
    assert pytest.approx(expected) == [
        negentropy.EVEN_MEAN,
        negentropy.EVEN_VARIANCE,
        negentropy.ODD_VARIANCE,
    ]


@pytest.mark.parametrize("kind", [EqualNoise, UnequalNoise])
def test_gradient_matches_finite_differences(kind):
    likelihood = build_likelihood(generate_table(LOOP, kind="skewed"), kind)
    step = np.random.default_rng(1).normal(size=(4, 4)) * (1 - np.eye(4))
    up, down = (likelihood.at(LOOP / 2 + size * step).loss for size in (1e-6, -1e-6))
    assert np.vdot(likelihood.at(LOOP / 2).gradient, step) == pytest.approx((up - down) / 2e-6, rel=1e-5)


def test_information_matches_hessian_at_true_graph():
    likelihood = build_likelihood(generate_table(LOOP, kind="skewed", n_rows=40_000))
    shift, edges = LOOP / likelihood.weight_units, np.nonzero(LOOP)
    steps = [likelihood.spread(1e-5 * unit, edges) for unit in np.eye(4)]
    gradient_differences = [
        likelihood.at(shift + step).gradient - likelihood.at(shift - step).gradient for step in steps
    ]
    curvature = np.array([difference[edges] for difference in gradient_differences]) / 2e-5
    assert likelihood.at(shift).information(edges, edges) == pytest.approx(curvature, rel=0.1, abs=0.1)


@pytest.mark.parametrize("target", range(3))
def test_reversal_cost_matches_likelihood(target):
    ring = np.roll(np.diag([0.6, 0.5, -0.7]), 1, axis=0)
    likelihood, source = build_likelihood(generate_table(ring)), (target - 1) % 3
    point = likelihood.at(ring / likelihood.weight_units)
    score = NonGaussianCriterion(likelihood, EdgeConstraints(np.eye(3, dtype=bool), np.zeros((3, 3), bool)))
    problem, graph = run_reversal_search(point, likelihood.rows, score, 1.0, min_improvement=np.inf)
    predicted_change = graph.reversal_costs[0, target, source]
    assert reversals._apply_best_reversals(problem, graph, target, source, np.inf) == pytest.approx(
        predicted_change
    )
    assert graph.shift[source, target] != 0 == graph.shift[target, source]
    assert pytest.approx(np.eye(3)) == graph.H @ graph.A
    deviance_change = 2 * likelihood.n_samples * (likelihood.at(graph.shift).loss - point.loss)
    assert predicted_change == pytest.approx(
        deviance_change + score.edge_penalty * (np.count_nonzero(graph.shift) - 3)
    )


@pytest.mark.parametrize("kind", ["uniform", "skewed"])
@pytest.mark.parametrize("acyclic", [True, False])
def test_planted_dag_is_recovered_and_fully_oriented(kind, acyclic):
    shift = dag(np.random.default_rng(3), 12, 18, (0.4, 1))
    result = fit_sem(generate_table(shift, kind=kind), directed=True, acyclic=acyclic)
    assert np.array_equal(result.shift != 0, shift != 0)
    assert np.array_equal(result.determined, shift != 0)
    assert np.all(np.abs(result.shift - shift) <= 4 * result.stderr)
    assert "non-Gaussian" in result.summary()


@pytest.mark.parametrize("reverse_weight", [0.5, -0.6])
def test_two_cycle_weights_are_recovered(reverse_weight):
    shift = LOOP.copy()
    shift[1, 2] = reverse_weight
    result = fit_sem(generate_table(shift, kind="skewed", n_rows=3000), directed=True, acyclic=False)
    assert np.array_equal(result.shift != 0, shift != 0)
    assert np.all(np.abs(result.shift - shift) <= 4 * result.stderr)
    assert result.stderr.max() < 0.1


def test_two_cycle_that_cancels_in_covariance_is_recovered():
    shift = np.zeros((5, 5))
    shift[0, 1], shift[1, 0], shift[3, 2], shift[4, 3] = 0.8, -0.8, 0.6, 0.7
    X = generate_noise(np.random.default_rng(0), (3000, 5), "skewed") @ sem_filter(shift).T
    options = {"directed": True, "acyclic": False, "noise": "unequal"}
    assert not fit_sem(X, non_gaussian=False, **options).shift[:2].any()
    assert fit_sem(X, **options).shift == pytest.approx(shift, abs=0.1)


def test_standard_errors_match_replicates():
    tables = generate_noise(np.random.default_rng(0), (30, 600, 2), "skewed") @ [[1, 0.7], [0, 1]]
    results = [fit_sem(X, noise="unequal", factors=0) for X in tables]
    assert 0.7 < np.std([(result.shift[1, 0] - 0.7) / result.stderr[1, 0] for result in results]) < 1.3


def test_edges_between_gaussian_nodes_stay_undetermined():
    rng, shift = np.random.default_rng(0), np.zeros((6, 6))
    shift[1, 0] = shift[2, 1] = shift[4, 3] = shift[5, 4] = 0.7
    sources = np.hstack([generate_noise(rng, (1500, 3), "skewed"), rng.normal(size=(1500, 3))]) * [
        1,
        2,
        1,
        1,
        2,
        3,
    ]
    result = fit_sem(sources @ sem_filter(shift).T)
    assert np.argwhere(result.determined).tolist() == [[1, 0], [2, 1]]


def test_equal_variances_still_orient_the_gaussian_nodes():
    rng = np.random.default_rng(0)
    sources = np.hstack([rng.normal(size=(1500, 4)), generate_noise(rng, (1500, 1), "skewed")])
    result = fit_sem(sources @ sem_filter(CHAIN).T)
    assert uses_non_gaussianity(result)
    assert "equal" in result.arrows_rest_on
    assert np.array_equal(result.determined, CHAIN != 0)


NULL_TRANSFORMS = {
    "Gaussian": lambda X, rng: X,
    "a shared scale": lambda X, rng: X * np.sqrt(4 / rng.chisquare(4, (len(X), 1))),
    "skewed margins": lambda X, rng: np.exp(X / X.std(axis=0) / 2),
    "rating scales": lambda X, rng: np.searchsorted([-1.5, -0.5, 0.3, 1.2], X / X.std(axis=0)) + 1.0,
    "an outlier": lambda X, rng: np.where(np.arange(X.size).reshape(X.shape) == 7, 300, X),
}


@pytest.mark.parametrize("transform_name", NULL_TRANSFORMS)
def test_fit_is_unchanged_without_independent_non_gaussian_noise(transform_name):
    rng = np.random.default_rng(1)
    X = NULL_TRANSFORMS[transform_name](
        rng.normal(size=(1000, 10)) @ sem_filter(dag(rng, 10, 14, (0.3, 0.8))).T, rng
    )
    result, gaussian_result = fit_sem(X), fit_sem(X, non_gaussian=False)
    assert not uses_non_gaussianity(result)
    assert np.array_equal(result.shift, gaussian_result.shift)
    assert np.array_equal(result.determined, gaussian_result.determined)


def test_orientation_is_robust_to_units_missing_values_and_common_scale():
    rng = np.random.default_rng(2)
    X = generate_table(CHAIN, kind="skewed") * [1e-3, 1, 50, 2, 1e4]
    X = (X - X.mean(axis=0)) * np.exp(rng.normal(0, 0.3, (len(X), 1)))
    assert np.array_equal(fit_sem(np.where(rng.random(X.shape) < 0.05, np.nan, X)).determined, CHAIN != 0)


def test_constraints_override_non_gaussian_orientation():
    X = generate_table(CHAIN)
    result = fit_sem(X, required=[(1, 0)], forbidden=[(3, 4)], non_gaussian=True)
    assert result.shift[0, 1] != 0 == result.shift[4, 3]
    assert fit_sem(X, nonnegative=True).shift.min() == 0


def test_contemporaneous_edges_are_oriented_with_lags():
    X, mixing = generate_table(CHAIN, kind="skewed"), sem_filter(CHAIN)
    for t in range(1, len(X)):
        X[t] += 0.15 * mixing @ X[t - 1]
    result = fit_sem(X, lags=1)
    assert uses_non_gaussianity(result)
    assert np.array_equal(result.determined, CHAIN != 0)
    assert result.lagged[0] == pytest.approx(0.15 * np.eye(5), abs=0.06)


@pytest.mark.parametrize("name", ["netsim/sim03", "fmri_feedbacks/subjects/Network5_cont"])
def test_simulated_fmri_needs_chain_reversal_and_ica_rotation(shared_data, name):
    scans, truth = (pd.read_csv(shared_data / f"{name}.{end}") for end in ("csv.gz", "truth.csv"))
    edges = gti.fit(scans, model=gti.SEM(directed=True), groups="subject").edges()
    found, true = (set(zip(links.source, links.target, strict=True)) for links in (edges, truth))
    assert true <= found
    assert len(found - true) <= 1


def test_non_gaussian_true_forces_stage_and_requires_rows():
    X = np.random.default_rng(0).normal(size=(300, 5)) @ sem_filter(CHAIN).T
    assert uses_non_gaussianity(fit_sem(X, non_gaussian=True))
    moments = gti.Moments(np.cov(generate_table(CHAIN).T), 1500)
    assert not uses_non_gaussianity(fit_sem(moments))
    with pytest.raises(gti.ConfigError, match="needs the rows"):
        fit_sem(moments, non_gaussian=True)
    with pytest.raises(gti.InputError, match="complete rows"):
        fit_sem(X[:5], non_gaussian=True)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"directed": False}, "undirected"),
        ({"noise": "equal"}, "equal or known"),
        ({"noise": [1.0, 2.0]}, "equal or known"),
        ({"factors": 1}, "latent factors"),
        ({"interventions": {"a": ["x"]}}, "interventions"),
    ],
)
def test_non_gaussian_true_rejects_incompatible_options(options, reason):
    with pytest.raises(gti.ConfigError, match=reason):
        gti.SEM(**{"directed": True, "non_gaussian": True} | options)


def test_ranks_are_not_suggested_if_skew_orients_edges():
    X = generate_table(CHAIN / 2, kind="exponential")
    assert "--ranks" in fit_sem(X, non_gaussian=False).summary()
    assert "--ranks" not in fit_sem(X).summary()
