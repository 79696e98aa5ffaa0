"""Recovery of planted graphs from samples, compared with the oracle estimator."""

import itertools

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.core.graph_structure import find_cycle_nodes
from gti_framework.models.sem.oracle import fit_oracle
from gti_framework.study import generators
from gti_framework.study.generators import cyclic_graph, dag, undirected_graph
from gti_framework.study.metrics import nse


def generate_planted_data(seed, make=undirected_graph, n=20, m=20, weights=None, T=1000, noise=1.0):
    rng = np.random.default_rng(seed)
    S = make(rng, n, m) if weights is None else make(rng, n, m, weights)
    noise = noise(rng) if callable(noise) else noise
    return S, noise, generators.sem_samples(rng, S, T, noise)


def compute_skeleton(S):
    return (S != 0) | (S.T != 0)


def draw_unequal_variances(rng):
    return 10 ** rng.uniform(0, 1, 20)


def draw_noise_covariance(rng):
    return generators.coloured_noise(rng, 20)


@pytest.mark.parametrize(
    "workload",
    [
        {},
        {"n": 50, "m": 100},
        {"weights": (0.1, 0.3), "T": 10_000},
        {"weights": (1, 5)},
        {"noise": draw_unequal_variances, "T": 2000},
        {"noise": draw_noise_covariance},
        {"make": dag, "m": 40},
        {"make": cyclic_graph, "m": 40},
        {"make": cyclic_graph, "noise": draw_noise_covariance},
    ],
    ids=["sparse", "larger", "weak", "strong", "unequal", "coloured", "dag", "cyclic", "cyclic-coloured"],
)
def test_the_error_is_near_the_oracles(workload):
    directed, ratios = "make" in workload, []
    for seed in range(9):
        S, noise, X = generate_planted_data(seed, **workload)
        model = gti.SEM(directed=directed, noise=noise if np.ndim(noise) == 2 else "auto")
        oracle_shift = fit_oracle(gti.Samples(X).moments, S, noise, directed)
        ratios.append(nse(gti.fit(X, model=model).shift, S) / nse(oracle_shift, S))
    assert np.median(ratios) < 2
    # With free variances a lone edge ties with its reciprocal, and a cyclic graph can lose a weak arrow.
    may_miss = workload.get("noise") is draw_unequal_variances or workload.get("make") is cyclic_graph
    assert np.sum(np.array(ratios) > 10) <= may_miss


def test_complete_graphs():
    cases = [generate_planted_data(seed, m=190, T=10_000) for seed in range(7)]
    assert np.median([nse(gti.fit(X, model=gti.SEM(noise=1.0)).shift, S) for S, _, X in cases]) < 0.01


def test_fewer_samples_than_nodes():
    S, _, X = generate_planted_data(0, n=100, m=100, T=80)
    result = gti.fit(X)
    found, true = compute_skeleton(result.shift), compute_skeleton(S)
    assert 2 * (found & true).sum() / (found.sum() + true.sum()) > 0.8
    assert result.fit_test.p_value is None
    assert any("80 samples for 100 nodes" in note for note in result.notes)
    with pytest.raises(gti.InputError, match="80 samples for 100 nodes"):
        gti.fit(X, refine=False)


def test_intervals_and_the_fit_test_are_calibrated():
    covered, rejected = [], []
    for seed in range(150):
        S, _, X = generate_planted_data(seed)
        result = gti.fit(X)
        covered += list((np.abs(result.shift - S) < 1.96 * result.stderr)[result.shift != 0])
        rejected.append(result.fit_test.p_value < 0.05)
    assert 0.92 < np.mean(covered) < 0.98
    assert 0.01 < np.mean(rejected) < 0.1


def test_auto_tells_equal_from_unequal_noise():
    assert " equal" in gti.fit(generate_planted_data(0)[2]).description
    assert "unequal" in gti.fit(generate_planted_data(0, noise=draw_unequal_variances)[2]).description


@pytest.mark.parametrize("directed", [False, True])
def test_units_shift_and_column_order_do_not_matter(directed):
    X = generate_planted_data(3, cyclic_graph if directed else undirected_graph, m=30)[2]
    model, order = gti.SEM(directed=directed), np.random.default_rng(0).permutation(20)
    shift = gti.fit(X, model=model).shift
    for changed in (X * 1e-9, X * 1e9, X + 1e3):
        assert np.allclose(gti.fit(changed, model=model).shift, shift, atol=1e-5)
    assert np.allclose(gti.fit(X[:, order], model=model).shift, shift[np.ix_(order, order)], atol=1e-5)
    assert np.array_equal(gti.fit(X, model=model).shift, shift)


@pytest.mark.parametrize("make", [dag, cyclic_graph])
@pytest.mark.parametrize("seed", range(3))
def test_rescaling_columns_keeps_the_directed_skeleton(make, seed):
    X = generate_planted_data(seed, make, n=15, m=25)[2]
    scales = np.random.default_rng(seed).choice([1e-3, 1, 1e3], 15)
    expected = compute_skeleton(gti.fit(X, model=gti.SEM(directed=True, noise="unequal")).shift)
    for noise in ("unequal", "auto"):
        assert np.array_equal(
            compute_skeleton(gti.fit(X * scales, model=gti.SEM(directed=True, noise=noise)).shift), expected
        )


@pytest.mark.parametrize("noise", ["auto", "unequal", 1.0, "coloured"])
def test_acyclic_gives_a_dag_even_from_cyclic_data(noise):
    _, known, X = generate_planted_data(
        0, cyclic_graph, m=40, noise=draw_noise_covariance if noise == "coloured" else 1.0
    )
    result = gti.fit(X, model=gti.SEM(acyclic=True, noise=known if noise == "coloured" else noise))
    assert result.directed
    assert result.shift.any()
    assert not find_cycle_nodes(result.shift).any()


@pytest.mark.parametrize("make", [undirected_graph, cyclic_graph])
def test_stable_true_gives_a_stable_graph_from_unstable_data(make):
    S, _, X = generate_planted_data(0, make, m=40, weights=(1, 2))
    directed = make is cyclic_graph
    eigenvalue_norm = np.abs if directed else np.real
    assert eigenvalue_norm(np.linalg.eigvals(S)).max() > 1
    shift = gti.fit(X, model=gti.SEM(directed=directed, stable=True)).shift
    assert eigenvalue_norm(np.linalg.eigvals(shift)).max() < 1


@pytest.mark.parametrize("options", [{}, {"noise": "unequal"}, {"directed": True}, {"acyclic": True}])
def test_a_deadline_during_the_search_returns_the_incumbent(options, monkeypatch):
    generate_graph = dag if options.keys() & {"directed", "acyclic"} else undirected_graph
    S, _, X = generate_planted_data(0, generate_graph, weights=(0.2, 0.35))

    def fit_with_deadline(max_check_count):
        """Expire after `max_check_count` checks of the deadline, independently of the machine's speed."""
        checks = itertools.count()
        monkeypatch.setattr(gti.Budget, "expired", property(lambda _: next(checks) >= max_check_count))
        return gti.fit(X, model=gti.SEM(**options), time_limit=1000), next(checks)

    check_count = fit_with_deadline(np.inf)[1]
    # With unequal noise nearly all checks precede the stable fit, which finds this graph.
    result = fit_with_deadline(check_count - 3 if "noise" in options else 3 * check_count // 4)[0]
    assert any("time limit" in note for note in result.notes)
    actual, expected = compute_skeleton(result.shift), compute_skeleton(S)
    assert 2 * (actual & expected).sum() / (actual.sum() + expected.sum()) > 0.8


@pytest.mark.parametrize("noise", ["auto", "unequal"])
def test_an_undirected_fit_reports_a_deadline_that_expired_before_the_search(noise):
    result = gti.fit(generate_planted_data(0)[2], model=gti.SEM(noise=noise), time_limit=1e-6)
    assert np.isfinite(result.shift).all()
    assert any("time limit" in note for note in result.notes)


def test_a_deadline_before_the_search_returns_a_dag_with_most_true_edges():
    S, _, X = generate_planted_data(0, dag)
    result = gti.fit(X, model=gti.SEM(acyclic=True), time_limit=1e-6)
    assert any("time limit" in note for note in result.notes)
    assert not find_cycle_nodes(result.shift).any()
    assert compute_skeleton(result.shift)[S != 0].mean() > 0.8


@pytest.mark.parametrize("directed", [False, True])
def test_independent_autocorrelated_columns_give_few_edges(directed):
    from scipy.signal import lfilter

    X = lfilter([1], [1, -0.95], np.random.default_rng(0).normal(size=(950, 30)), axis=0)[200:]
    assert len(gti.fit(X, model=gti.SEM(directed=directed)).edges()) <= 3
