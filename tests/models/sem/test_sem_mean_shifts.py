"""Shifts of the mean as evidence in experiments."""

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study import generators


def simulate_knockouts(rng, shift, targets, row_count, level=-8.0):
    """Return the rows, their labels and the interventions. A target of None is a control."""
    n, blocks = len(shift), []
    for target in targets:
        is_target = np.arange(n) == target
        noise = np.where(is_target, level, rng.normal(size=(row_count, n)))
        blocks.append(noise @ np.linalg.inv(np.eye(n) - shift * ~is_target[:, None]).T)
    interventions = {label: [target] for label, target in enumerate(targets) if target is not None}
    return np.vstack(blocks) + 50, np.repeat(range(len(targets)), row_count), interventions


def compute_f1(actual, expected):
    return (
        2 * np.sum((actual != 0) & (expected != 0)) / (np.count_nonzero(actual) + np.count_nonzero(expected))
    )


@pytest.mark.parametrize(("row_count", "control_count"), [(1, 0), (1, 1), (3, 1)])
def test_a_few_rows_for_each_knockout_recover_the_directed_graph(row_count, control_count):
    scores = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        shift = generators.dag(rng, 25, 20, (0.7, 1))
        X, labels, targets = simulate_knockouts(
            rng, shift, [*range(25), *[None] * control_count], row_count, -15
        )
        result = gti.fit(X, groups=labels, model=gti.SEM(acyclic=True, interventions=targets))
        scores.append(compute_f1(result.shift, shift))
        assert not any("Sentinel" in note or "Excluded" in note for note in result.notes)
    assert np.mean(scores) > 0.85


def test_single_knockout_rows_beside_a_control_group_orient_the_graph():
    rng, shift = np.random.default_rng(0), np.diag([0.8] * 4, -1)
    X, labels, targets = simulate_knockouts(rng, shift, range(5), 1)
    X, labels = np.vstack([X, generators.sem_samples(rng, shift, 200) + 50]), [*labels, *[9] * 200]
    result = gti.fit(X, groups=labels, model=gti.SEM(acyclic=True, interventions=targets))
    assert np.array_equal(result.shift != 0, shift != 0)
    assert not result.undetermined.any()
    assert not any("Excluded" in note for note in result.notes)


def test_a_shift_reveals_an_edge_that_the_covariance_cannot():
    shift = np.diag([0.1, 0, 0, 0, 0], -1)
    X, labels, targets = simulate_knockouts(np.random.default_rng(0), shift, [None, 0, 3, 4], 30, level=-40)
    model = gti.SEM(acyclic=True, interventions=targets)
    assert np.argwhere(gti.fit(X, groups=labels, model=model).shift).tolist() == [[1, 0]]
    strongest = gti.bootstrap(X, 10, groups=labels, model=model, workers=1).edges().iloc[0]
    assert strongest["frequency"] >= 0.8


@pytest.mark.parametrize("batch_std", [0, 0.5])
def test_batch_effects_give_no_edges_and_the_fit_test_is_calibrated(batch_std):
    error_counts, p_values = [], []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        shift = generators.dag(rng, 8, 8, (0.4, 0.8))
        X, labels, targets = simulate_knockouts(rng, shift, [None, 0, 2, 4, 6], 300, level=-2)
        X += (batch_std * rng.normal(size=(5, 8)))[labels]
        result = gti.fit(X, groups=labels, model=gti.SEM(acyclic=True, interventions=targets))
        error_counts.append(np.sum(((result.shift + result.shift.T) != 0) != ((shift + shift.T) != 0)) / 2)
        p_values.append(result.fit_test.p_value)
    assert np.mean(error_counts) < 0.5
    assert np.mean(np.less(p_values, 0.01)) <= 0.2


def test_an_inhibitor_of_activity_gives_an_edge_from_its_target():
    """The measured level of node 0 does not predict node 1, but inhibiting node 0 lowers it."""
    rng = np.random.default_rng(0)
    tables = {label: rng.normal(size=(400, 8)) + 0.1 * rng.normal(size=8) for label in "abcde"}
    tables["b"][:, 1] -= 2
    result = gti.fit(tables, model=gti.SEM(interventions={"b": [0], "c": [2], "d": [3]}))
    assert np.argwhere(result.shift).tolist() == [[1, 0]]
    assert result.rank_edges().iloc[0][["source", "target"]].tolist() == [0, 1]


def test_single_rows_need_interventions_and_allow_no_bootstrap_or_lags():
    X, labels, targets = simulate_knockouts(np.random.default_rng(0), np.zeros((9, 9)), range(9), 1)
    with pytest.raises(gti.InputError, match="at least 3 rows"):
        gti.fit(X, groups=labels)
    with pytest.raises(gti.InputError, match="at least 3 rows"):
        gti.bootstrap(X, 5, groups=labels, model=gti.SEM(interventions=targets), workers=1)
    with pytest.raises(gti.InputError, match="needs time series"):
        gti.fit(X, groups=labels, model=gti.SEM(interventions=targets, lags=1))


def test_interventions_combine_with_lags():
    rng, tables = np.random.default_rng(0), {}
    for label in ("control", "set"):
        X = rng.normal(size=(800, 3))
        for t in range(1, 800):
            X[t, 0] += 0.5 * X[t - 1, 0]
            X[t, 1] += 3 if label == "set" else 0.7 * X[t, 0]
            X[t, 2] += 0.6 * X[t - 1, 1]
        tables[label] = X
    result = gti.fit(tables, model=gti.SEM(lags=1, interventions={"set": [1]}))
    assert np.argwhere(result.shift).tolist() == [[1, 0]]
    np.testing.assert_allclose(result.lagged[0], [[0.5, 0, 0], [0, 0, 0], [0, 0.6, 0]], atol=0.07)


@pytest.mark.parametrize("seed", range(3))
def test_genes_that_one_knockout_shifts_are_not_joined_to_each_other(seed):
    """Each knockout shifts three genes of its own, which then correlate through that single row."""
    rng, shift = np.random.default_rng(seed), np.zeros((40, 40))
    X, labels, targets = simulate_knockouts(rng, shift, range(40), 1, level=-4)
    for target in range(0, 40, 4):
        X[target, target + 1 : target + 4] += 15
        shift[target + 1 : target + 4, target] = 1
    model = gti.SEM(acyclic=True, interventions=targets)
    assert compute_f1(gti.fit(X, groups=labels, model=model).shift, shift) > 0.85
