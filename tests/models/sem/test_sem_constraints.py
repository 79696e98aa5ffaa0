import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.core.graph_structure import find_cycle_nodes
from gti_framework.study import generators

NAMES = list("abcdefghij")
MODEL_OPTIONS = [
    {},
    {"noise": "unequal"},
    {"directed": True},
    {"acyclic": True},
    {"acyclic": True, "noise": "unequal"},
]


def generate_table(seed, directed, T=500):
    rng = np.random.default_rng(seed)
    S = (generators.dag if directed else generators.undirected_graph)(rng, 10, 14)
    return S, pd.DataFrame(generators.sem_samples(rng, S, T), columns=NAMES)


def convert_to_names(entries):
    return [(NAMES[j], NAMES[i]) for i, j in entries]


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("kind", MODEL_OPTIONS)
@pytest.mark.parametrize(("seed", "T"), [(0, 500), (1, 500), (2, 9)])
def test_constraints_hold_even_if_they_contradict_the_data(seed, T, kind, nonnegative):
    S, X = generate_table(seed, bool(kind.keys() & {"directed", "acyclic"}), T)
    forbidden = np.argwhere(S)[:3]
    required = np.argwhere(np.triu((S == 0) & (S.T == 0), 1))[::9]
    model = gti.SEM(
        forbidden=convert_to_names(forbidden),
        required=convert_to_names(required),
        nonnegative=nonnegative,
        **kind,
    )
    result = gti.fit(X, model=model)
    assert not result.shift[tuple(forbidden.T)].any()
    assert result.shift[tuple(required.T)].all()
    assert result.shift.min() >= 0 or not nonnegative
    assert not (kind.get("acyclic") and find_cycle_nodes(result.shift).any())


def test_a_forbidden_edge_determines_its_reverse():
    # In a sample, a chance dependence between a and c can leave the complete DAGs over 5% probable.
    X = gti.Moments(generators.sem_covariance(np.diag([0.8, 0.8], -1)), 2000, nodes=[*"abc"])
    unconstrained = gti.fit(X, model=gti.SEM(acyclic=True, noise="unequal")).edges()
    assert not unconstrained["determined"].any()
    constrained = gti.fit(X, model=gti.SEM(acyclic=True, noise="unequal", forbidden=[("b", "a")])).edges()
    assert set(zip(constrained["source"], constrained["target"], strict=True)) == {("a", "b"), ("b", "c")}
    assert constrained["determined"].all()


def test_nonnegative_recovers_a_positive_graph():
    rng = np.random.default_rng(0)
    S = np.abs(generators.undirected_graph(rng, 15, 20, (0.3, 2)))
    result = gti.fit(generators.sem_samples(rng, S, 2000), model=gti.SEM(nonnegative=True))
    assert np.array_equal(result.shift > 0, S > 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forbidden": [("a", "b")], "required": [("b", "a")]}, "both forbidden and required"),
        ({"required": [("a", "a")]}, "no edge to itself"),
        ({"forbidden": [("a", "bb")]}, "did you mean 'b'"),
        ({"acyclic": True, "required": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle: a, b, c"),
    ],
)
def test_a_contradiction_is_an_error(options, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.fit(generate_table(0, False)[1], model=gti.SEM(**options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forbidden": [("a", "b")]}, "cannot honour: forbidden"),
        ({"directed": True}, "needs known noise"),
        ({"noise": "unequal"}, "needs known or equal noise"),
    ],
)
def test_the_spectral_estimator_rejects_unsupported_options(options, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.fit(generate_table(0, False)[1], model=gti.SEM(**options), refine=False)


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        ("equl", "did you mean 'equal'"),
        (-1.0, "must be positive"),
        (np.ones(3), "10 nodes"),
        (np.ones((10, 10)), "positive definite"),
    ],
)
def test_invalid_noise_is_rejected_with_its_cause(noise, message):
    with pytest.raises(gti.GTIError, match=message):
        gti.fit(generate_table(0, False)[1], model=gti.SEM(noise=noise))


def test_known_noise_is_matched_by_name_and_skips_constant_nodes():
    X = generate_table(0, False)[1]
    variances = pd.Series(np.linspace(0.9, 1.1, 10), NAMES)
    expected = gti.fit(X, model=gti.SEM(noise=variances.to_numpy())).shift
    assert np.allclose(gti.fit(X, model=gti.SEM(noise=variances[::-1])).shift, expected)
    padded_shift = gti.fit(X.assign(k=1.0), model=gti.SEM(noise=[*variances, 5.0])).shift
    assert np.allclose(padded_shift, np.pad(expected, (0, 1)))
