"""The rules that shorten a search do not lose the graph."""

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.models.sem.problem import SEMProblem
from gti_framework.search import plan
from gti_framework.study.generators import cyclic_graph, dag, sem_samples, undirected_graph
from gti_framework.study.metrics import edge_scores


def has_feedback_evidence(X, **options):
    model = gti.SEM(**options)
    context = gti.Context(model, None, np.random.default_rng(0), gti.Budget())
    return SEMProblem(model.options, gti.Samples(X).moments, context).has_feedback_evidence


@pytest.mark.parametrize("seed", range(5))
def test_feedback_shows_in_the_partial_correlations_and_shared_causes_do_not(seed):
    rng = np.random.default_rng(seed)
    units = rng.uniform(0.1, 10, 20)
    assert has_feedback_evidence(sem_samples(rng, undirected_graph(rng, 20, 30), 1000) * units)
    assert has_feedback_evidence(sem_samples(rng, cyclic_graph(rng, 20, 60), 1000) * units, directed=True)
    scales = np.repeat(rng.normal(size=(1000, 4)), 5, axis=1) + rng.normal(size=(1000, 20))
    assert not has_feedback_evidence(scales * units)
    assert has_feedback_evidence(scales, stable=False)


@pytest.mark.parametrize("directed", [False, True])
def test_a_screened_start_scores_as_well_as_the_full_search(directed, monkeypatch):
    rng = np.random.default_rng(1)
    shift = dag(rng, 30, 25, (0.2, 0.35)) if directed else undirected_graph(rng, 30, 25, (0.1, 0.2))
    loadings = rng.uniform(0.5, 1, (30, 1))
    X = sem_samples(rng, shift, 2000, np.eye(30) + loadings @ loadings.T)
    assert not has_feedback_evidence(X)
    full = gti.fit(X, model=gti.SEM(directed))
    monkeypatch.setattr(plan, "SCREENED_START_MIN_NODES", 30)
    warm_started = gti.fit(X, model=gti.SEM(directed))
    assert warm_started.score <= full.score + 1
    assert warm_started.loadings.shape == (30, 1)
    assert edge_scores(warm_started.shift != 0, shift).f1 > 0.95


@pytest.mark.parametrize("lags", [0, 1])
def test_a_search_without_any_time_still_returns_most_edges(lags):
    rng = np.random.default_rng(2)
    shift = dag(rng, 120, 120, (0.3, 0.6))
    result = gti.fit(sem_samples(rng, shift, 1000), model=gti.SEM(True, lags=lags), time_limit=1e-6)
    assert edge_scores(result.shift != 0, shift).f1 > 0.5
    assert "time limit" in result.stopped
