import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.study import generators

N, VARIANCE = 8, 0.4
VARIANCES = np.linspace(0.5, 2, N)
CORRELATED = np.diag(VARIANCES) + 0.2
# The value of the option `noise`, and the true structural noise covariance.
NOISES = {
    "equal": ("equal", 2 * np.eye(N)),
    "unequal": ("unequal", np.diag(VARIANCES)),
    "known": (CORRELATED, CORRELATED),
}


def generate_rows(seed, variance=VARIANCE, row_count=5000):
    rng = np.random.default_rng(seed)
    shift = generators.dag(rng, N, 11, (0.6, 1))
    rows = generators.sem_samples(rng, shift, row_count, VARIANCES)
    return rows + np.sqrt(variance) * rng.normal(size=rows.shape), shift


def get_skeleton(shift):
    return (shift != 0) | (shift.T != 0)


def fit_dag(rows, value, **options):
    return gti.fit(rows, model=gti.SEM(acyclic=True, measurement_noise=value, **options))


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("value", [True, VARIANCE])
def test_derivatives_match_finite_differences(kind, value):
    shift, (option, noise) = generators.cyclic_graph(np.random.default_rng(2), N, 9, (0.4, 0.8)), NOISES[kind]
    covariance = generators.sem_covariance(shift, noise) + VARIANCE * np.eye(N)
    model = gti.SEM(directed=True, noise=option, measurement_noise=value)
    likelihood = model.likelihood(gti.Moments(covariance, np.inf))
    likelihood.resolution = 1e-24
    shift, edges, step = shift / likelihood.weight_units, np.nonzero(shift), 1e-3
    perturbations = [step * likelihood.spread(unit, edges) for unit in np.eye(len(edges[0]))]

    point = likelihood.at(shift)
    assert point.loss == pytest.approx(0, abs=1e-12)
    assert point.findings()["covariance"] == pytest.approx(covariance, abs=1e-6)
    # At a perfect fit, the Hessian of the profile likelihood equals the information.
    changes = [
        (likelihood.at(shift + one).gradient - likelihood.at(shift - one).gradient) for one in perturbations
    ]
    hessian = np.array([change[edges] for change in changes]) / (2 * step)
    assert point.information(edges, edges) == pytest.approx(hessian, rel=2e-3, abs=1e-3)

    shift = 0.9 * shift
    slopes = [(likelihood.at(shift + one).loss - likelihood.at(shift - one).loss) for one in perturbations]
    assert likelihood.at(shift).gradient[edges] == pytest.approx(np.divide(slopes, 2 * step), abs=1e-4)


@pytest.mark.parametrize("value", [True, "auto", VARIANCE])
def test_planted_graph_and_variance_are_recovered(value):
    rows, shift = generate_rows(0, row_count=20_000)
    result = fit_dag(rows, value)
    assert np.array_equal(get_skeleton(result.shift), get_skeleton(shift))
    assert result.parameters["measurement_noise"] == pytest.approx(VARIANCE, rel=0.15)
    assert ("measurement_noise_stderr" in result.parameters) == (value != VARIANCE)
    expected = generators.sem_covariance(result.shift, result.noise)
    assert result.covariance == pytest.approx(expected + result.parameters["measurement_noise"] * np.eye(N))
    assert result.fit_test.p_value > 1e-3


def test_standard_error_matches_the_profile_likelihood():
    rows, shift = generate_rows(1)
    options = {"noise": "unequal", "required": shift != 0, "forbidden": shift + np.eye(N) == 0}
    result = fit_dag(rows, True, **options)
    estimate, error = (float(result.parameters[f"measurement_noise{suffix}"]) for suffix in ("", "_stderr"))
    statistics = [fit_dag(rows, estimate + sign * error, **options).fit_test.statistic for sign in (-1, 1)]
    assert np.mean(statistics) - result.fit_test.statistic == pytest.approx(1, abs=0.15)


def test_auto_keeps_the_ordinary_fit_without_measurement_noise():
    rows, _ = generate_rows(2, variance=0)
    result = fit_dag(rows, "auto")
    assert result.parameters == {"measurement_noise": 0}
    assert result.shift == pytest.approx(fit_dag(rows, False).shift)


def test_variance_is_in_the_units_of_the_data_for_any_column_order():
    rows, _ = generate_rows(3)
    result, other = fit_dag(rows, True), fit_dag(1e3 * rows[:, ::-1], True)
    assert np.array_equal(get_skeleton(other.shift)[::-1, ::-1], get_skeleton(result.shift))
    for name, value in result.parameters.items():
        assert other.parameters[name] == pytest.approx(1e6 * value, rel=1e-2)


def test_every_interface_takes_the_option(fit):
    rows = pd.DataFrame(generate_rows(4, row_count=2000)[0]).add_prefix("x")
    result = fit(rows, {"acyclic": True, "measurement_noise": "auto"})
    assert "with measurement noise" in result.words


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"directed": False}, "an undirected SEM"),
        ({"lags": 1}, "lags=1"),
        ({"factors": 1}, "factors=1"),
        ({"non_gaussian": True}, "non_gaussian=True"),
        ({"interventions": {"treated": [0]}}, "interventions"),
        ({"measurement_noise": -1}, "finite variance"),
    ],
)
def test_conflicting_options_are_refused(options, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.SEM(**{"directed": True, "measurement_noise": True} | options)


def test_unsuitable_data_are_refused():
    rows, _ = generate_rows(5, row_count=200)
    for data, value, message in [
        (rows, 50, "too large"),
        (rows[:6], True, "full rank"),
        (rows - rows.mean(axis=1, keepdims=True), True, "full rank"),
        (rows[:, :2], True, "fewer than 3 nodes"),
    ]:
        with pytest.raises(gti.InputError, match=message):
            fit_dag(data, value)
    with pytest.raises(gti.ConfigError, match="inputs"):
        gti.fit(rows, inputs=rows[::-1], model=gti.SEM(acyclic=True, measurement_noise=True))


def test_auto_compares_scores_without_the_allowance_for_model_error():
    rng = np.random.default_rng([1092, 10_000])
    shift = generators.dag(rng, 20, 40, (0.3, 1))
    rows = generators.sem_samples(rng, shift, 10_000) + np.sqrt(0.3) * rng.normal(size=(10_000, 20))
    assert fit_dag(rows, "auto").parameters["measurement_noise"] == pytest.approx(0.3, rel=0.1)
