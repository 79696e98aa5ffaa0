"""Ablation: each move has a workload whose score is worse, on several seeds, when the move is disabled."""

from functools import partial
from itertools import islice

import numpy as np
import pytest
from scipy.linalg import block_diag

import gti_framework as gti
from gti_framework.models.polynomial.moves import AllPairsFit, EquivalentGraphs, RootSearch, ScoreSolverAnswer
from gti_framework.models.sem.acyclic import MinimumVarianceOrder, OrderRestarts
from gti_framework.models.sem.branch import SelectFromSolverAnswer
from gti_framework.models.sem.cyclic import AddEdgesAndPrune, RotationSearch
from gti_framework.models.sem.dense import CompleteGraphFit
from gti_framework.models.sem.exact_dag import SolveBestDAG
from gti_framework.models.sem.undirected import (
    ExactStart,
    RandomRestarts,
    RandomRotation,
    ReciprocalEdges,
    RowExchange,
    SignSearch,
    StableFit,
)
from gti_framework.search.driver import Search
from gti_framework.search.move import WarmStartFromFactorCount, WarmStartFromNoiseModel
from gti_framework.study.generators import polynomial_filter, sem_covariance
from gti_framework.study.simulated import PolynomialWorkload, SEMWorkload

TRIANGLE = np.array([[0, 2, 1], [2, 0, 1], [1, 1, 0.0]])
ISOLATED_EDGE = block_diag(np.array([[0, 0.5], [0.5, 0]]), np.diag([0.3] * 9, 1) + np.diag([0.3] * 9, -1))
SEEDS, MIN_IMPROVED_SEEDS, MIN_IMPROVEMENT = range(105, 121), 2, 5


def fit_sem(seed, n_samples=1000, workload=(), factor=0.0, refine=True, **options):
    data = SEMWorkload(**dict(workload)).generate_case(n_samples, seed).data
    if factor:
        data = data + factor * np.random.default_rng(seed).standard_normal((len(data), 1))
    return gti.fit(data, model=gti.SEM(**options), refine=refine)


def fit_polynomial(seed, n_samples, **workload):
    case = PolynomialWorkload(moments_only=True, **workload).generate_case(n_samples, seed)
    return gti.fit(case.data, model=gti.PolynomialModel(**case.model_options["polynomial"]))


WEAK = {"weights": (0.15, 0.3)}
fit_known = partial(fit_sem, noise=1.0, factors=0)
fit_unequal = partial(
    fit_sem, workload={"nodes": 14, "edges": 14, "spread": 1000}, noise="unequal", factors=0
)
fit_dag = partial(
    fit_sem, workload={"graph": "dag", "nodes": 13, "edges": 55, "spread": 10}, acyclic=True, factors=0
)
fit_cyclic = partial(
    fit_sem, workload={"graph": "cyclic", "nodes": 16, "edges": 45}, directed=True, noise="equal", factors=0
)

# A move, the moves that can substitute for it and are disabled in both fits, and the fit of one seed.
CASES = [
    (SignSearch, (), partial(fit_sem, noise="equal", factors=0)),
    (RowExchange, (RandomRotation,), fit_unequal),
    (RandomRotation, (RowExchange,), fit_unequal),
    (StableFit, (), partial(fit_sem, workload=WEAK, stable=True)),
    (ExactStart, (), partial(fit_known, n_samples=np.inf, workload={"nodes": 55, "edges": 1400})),
    (CompleteGraphFit, (), partial(fit_known, n_samples=10_000, workload={"nodes": 12, "edges": 66})),
    (MinimumVarianceOrder, (), partial(fit_dag, noise="equal")),
    (OrderRestarts, (SolveBestDAG,), partial(fit_dag, noise="unequal")),
    (SolveBestDAG, (OrderRestarts,), partial(fit_dag, noise="unequal")),
    (RotationSearch, (), partial(fit_cyclic, workload={"graph": "cyclic", "nodes": 12, "edges": 24})),
    (AddEdgesAndPrune, (RotationSearch,), fit_cyclic),
    (SelectFromSolverAnswer, (), partial(fit_sem, workload=WEAK, refine="local")),
    (WarmStartFromNoiseModel, (), partial(fit_sem, workload=WEAK, factor=1)),
    (WarmStartFromFactorCount, (StableFit,), partial(fit_sem, workload=WEAK, factor=1, noise="equal")),
    (ScoreSolverAnswer, (), partial(fit_polynomial, n_samples=np.inf, nodes=55, edges=1400, noise="white")),
    (RootSearch, (), partial(fit_polynomial, n_samples=10_000)),
    (AllPairsFit, (), partial(fit_polynomial, n_samples=10**6, nodes=20, edges=190)),
]


@pytest.fixture
def disabled_moves(monkeypatch):
    """The set of the classes of moves that do not run."""
    classes, is_due = set(), Search._is_due
    monkeypatch.setattr(
        Search, "_is_due", lambda self, branch, move: type(move) not in classes and is_due(self, branch, move)
    )
    return classes


@pytest.mark.parametrize(("move", "substitutes", "fit"), CASES, ids=[case[0].__name__ for case in CASES])
def test_a_move_lowers_the_score_on_several_seeds(move, substitutes, fit, disabled_moves):
    def compute_score(seed, *disabled):
        disabled_moves.clear()
        disabled_moves.update(disabled)
        try:
            return fit(seed).score
        except gti.ConfigError, gti.SolverError:
            return np.inf

    def is_improved(seed):
        return compute_score(seed, *substitutes) + MIN_IMPROVEMENT < compute_score(seed, move, *substitutes)

    assert len(list(islice(filter(is_improved, SEEDS), MIN_IMPROVED_SEEDS))) == MIN_IMPROVED_SEEDS


TIE_CASES = [
    (RandomRestarts, gti.Moments(sem_covariance(TRIANGLE), np.inf), gti.SEM(noise=1.0)),
    (
        ReciprocalEdges,
        gti.Moments(sem_covariance(ISOLATED_EDGE, np.arange(1, 13)), 1e5),
        gti.SEM(noise="unequal"),
    ),
    (
        EquivalentGraphs,
        gti.Moments(np.linalg.matrix_power(polynomial_filter(ISOLATED_EDGE, [1, 0, 1]), 2), 1e5),
        gti.PolynomialModel([1, 0, 1]),
    ),
]


@pytest.mark.parametrize(("move", "data", "model"), TIE_CASES, ids=[case[0].__name__ for case in TIE_CASES])
def test_a_move_finds_an_alternative(move, data, model, disabled_moves):
    disabled_moves.update({SignSearch, CompleteGraphFit})
    alternative_count = len(gti.fit(data, model=model).alternatives)
    disabled_moves.add(move)
    assert len(gti.fit(data, model=model).alternatives) < alternative_count


def test_a_move_cannot_change_its_branch_or_reach_another():
    class Inspect(gti.Move):
        def propose(self, branch):
            branches.append(branch)
            yield branch.best.shift

    class InspectedMarkov(gti.Markov):
        def proposals(self, data):
            return [Inspect()]

    branches = []
    gti.fit(np.random.default_rng(0).standard_normal((100, 4)), model=InspectedMarkov())
    assert not hasattr(branches[0], "search")
    for name in ("fits", "best", "phase", "explains_data", "run_options"):
        with pytest.raises(AttributeError):
            setattr(branches[0], name, None)
