import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.models.sem.experiment import Experiment, resolve_targets
from gti_framework.models.sem.interventions import InterventionalLikelihood

CHAIN = np.diag([0.6, -0.5, 0.7, 0.5], -1)
TARGETS = {"rest": [], "one": [1], "other": [3], "both": [0, 4]}


def generate_conditions(seed, shift, rows=500, intervention_std=1.5):
    rng, tables = np.random.default_rng(seed), {}
    for label, targets in TARGETS.items():
        intervened_shift, deviations = shift.copy(), np.linspace(1.4, 0.7, 5)
        intervened_shift[targets], deviations[targets] = 0, intervention_std
        noise = rng.normal(size=(rows, 5)) * deviations + 3 * np.isin(range(5), targets)
        tables[label] = noise @ np.linalg.inv(np.eye(5) - intervened_shift).T
    return tables


def test_derivatives_match_finite_differences():
    shift = CHAIN + 0.4 * np.eye(5, k=3)
    samples = gti.Samples(generate_conditions(0, shift, rows=20_000))
    targets = resolve_targets(TARGETS, samples, samples.nodes)
    means = samples.table.group_means.to_array(samples.nodes)
    likelihood = InterventionalLikelihood(
        Experiment.from_groups(samples.moments.groups, targets, 5, means), 1
    )
    shift, edges = shift / likelihood.weight_units, np.nonzero(shift)
    point, steps = likelihood.at(shift), [1e-5 * likelihood.spread(unit, edges) for unit in np.eye(6)]
    evaluation_pairs = [(likelihood.at(shift + step), likelihood.at(shift - step)) for step in steps]
    np.testing.assert_allclose(
        point.gradient[edges], [(a.loss - b.loss) / 2e-5 for a, b in evaluation_pairs], atol=1e-7
    )
    hessian = [(a.gradient - b.gradient)[edges] / 2e-5 for a, b in evaluation_pairs]
    np.testing.assert_allclose(point.information(edges, edges), hessian, atol=0.05)
    np.testing.assert_allclose(point.hessian(edges), hessian, atol=1e-5)


@pytest.mark.parametrize("intervention_std", [1.5, 0])
def test_interventions_orient_markov_equivalent_chain(intervention_std):
    tables = generate_conditions(1, CHAIN, intervention_std=intervention_std)
    assert gti.fit(tables["rest"], model=gti.SEM(acyclic=True, noise="unequal")).undetermined.sum() == 4
    result = gti.fit(tables, model=gti.SEM(acyclic=True, interventions=TARGETS))
    np.testing.assert_array_equal(result.shift != 0, CHAIN != 0)
    assert (np.abs(result.shift - CHAIN) <= 3.5 * result.stderr).all()
    assert not result.undetermined.any()
    assert result.fit_test.p_value > 0.01
    assert "interventions" in result.summary()
    assert result.group_weights().isna().sum(axis=1).tolist()[0] == 0
    assert result.group_weights().loc["one"].isna().sum() == (1 if intervention_std else 2)


def test_cycle_is_recovered():
    shift = CHAIN + 0.5 * np.eye(5, k=4)
    result = gti.fit(generate_conditions(2, shift, rows=1000), model=gti.SEM(interventions=TARGETS))
    np.testing.assert_allclose(result.shift, shift, atol=0.06)


def test_targets_accept_dataframe():
    table = pd.DataFrame({"condition": ["rest", "both", "both"], "target": [None, "a", "b"]})
    assert gti.SEM(interventions=table).options.interventions == {"both": ("a", "b")}


@pytest.mark.parametrize(
    ("grouped", "options", "message"),
    [
        (True, {"interventions": {"one": [7]}}, "unknown node under interventions"),
        (True, {"interventions": {"onne": [1]}}, "did you mean 'one'"),
        (False, {"interventions": TARGETS}, "add --groups"),
        (True, {"interventions": TARGETS, "factors": 1}, "factors=1 cannot be combined"),
        (True, {"interventions": TARGETS, "noise": "equal"}, "free variance"),
    ],
)
def test_invalid_options_raise_descriptive_error(grouped, options, message):
    tables = generate_conditions(3, CHAIN, rows=30)
    with pytest.raises(gti.GTIError, match=message):
        gti.fit(tables if grouped else tables["rest"], model=gti.SEM(**options))
