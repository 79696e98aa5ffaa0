import numpy as np
import pytest

import gti_framework as gti
from gti_framework.models.markov import MarkovEvaluation
from gti_framework.selection import tuning
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.selector import Selector


def generate_spatial_moments():
    positions = np.random.default_rng(0).uniform(size=(25, 2))
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    return gti.Moments(np.exp(-distances / 30), 300)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_markov_fit_converges_on_strongly_correlated_columns(nonnegative):
    data = generate_spatial_moments()
    result = gti.fit(data, model=gti.Markov(factors=0, nonnegative=nonnegative))
    # At the maximum, the implied covariance matches the data on the diagonal and on the edges.
    is_matched = (result.shift != 0) | np.eye(25, dtype=bool)
    np.testing.assert_allclose(result.covariance[is_matched], data.covariance[is_matched], rtol=0.02)


def test_interrupted_optimization_is_resumed_or_raises(monkeypatch):
    data, model = generate_spatial_moments(), gti.Markov(factors=0)
    selector = Selector(InformationCriterion(model.likelihood(data), model.priors(data, False)))
    optimum = selector.select_edges(np.zeros((25, 25)))
    interrupted = selector.evaluate_shift(optimum.shift / 2)
    assert selector.ensure_convergence(interrupted).score < optimum.score + 1

    monkeypatch.setattr(MarkovEvaluation, "apply_step", lambda self, step: self.shift + step / 100)
    monkeypatch.setattr(tuning, "MAX_ITERATIONS", 1)
    with pytest.raises(gti.SolverError, match="did not converge"):
        selector.ensure_convergence(interrupted)
