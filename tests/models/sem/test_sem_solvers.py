"""The solver's contribution to a fit, and how the summary reports it."""

from itertools import combinations

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.study.generators import dag, sem_samples, undirected_graph
from gti_framework.study.simulated import SEMWorkload


def enumerate_min_deviances(R):
    """Return the minimum deviance per sample of a DAG with each edge count, by dynamic programming."""
    n = len(R)
    count_limit = n * (n - 1) // 2 + 1
    best = {frozenset(): np.append(0, np.full(count_limit - 1, np.inf))}
    for size in range(1, n + 1):
        for members in map(frozenset, combinations(range(n), size)):
            best[members] = np.full(count_limit, np.inf)
            for node in members:
                predecessors = members - {node}
                for parents in (
                    list(subset) for k in range(size) for subset in combinations(predecessors, k)
                ):
                    correlations = R[node, parents]
                    residual_variance = 1 - correlations @ np.linalg.solve(
                        R[np.ix_(parents, parents)], correlations
                    )
                    shifted = np.append(np.full(len(parents), np.inf), best[predecessors])[:count_limit]
                    best[members] = np.minimum(best[members], shifted + np.log(residual_variance))
    return best[frozenset(range(n))] - np.linalg.slogdet(R)[1]


@pytest.mark.parametrize("backend", ["auto", "exhaustive"])
@pytest.mark.parametrize("seed", range(4))
def test_the_proved_dag_has_the_least_score_at_any_dispersion(seed, backend):
    rng, N, T = np.random.default_rng(seed), 6, 10**7
    S = dag(rng, N, 6, (0.3, 0.8)) + (seed % 2) * rng.normal(scale=0.0008, size=(N, N)) * (1 - np.eye(N))
    mixing = np.linalg.inv(np.eye(N) - S)
    C = mixing @ (np.eye(N) + (E := rng.normal(size=(N, N)) / np.sqrt(2 * T)) + E.T) @ mixing.T
    result = gti.fit(gti.Moments(C, T), model=gti.SEM(acyclic=True, noise="unequal"), backend=backend)

    X2 = T * enumerate_min_deviances(C / np.sqrt(np.outer(C.diagonal(), C.diagonal())))
    counts, p = np.arange(len(X2)), np.log(T * N**2)
    dof = np.maximum(counts[::-1], 1)
    c = np.clip(X2 / dof, 1, 20)
    scores = np.minimum(X2, dof * np.log(c) + X2 / c + 1.5 * p) + p * counts + N * np.log(T)
    assert result.score == pytest.approx(scores.min(), abs=0.05)
    assert "proved by the solver to be the best DAG" in result.summary()
    assert {solution.status for solution in result.solutions} == {"optimal"}


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    return sem_samples(rng, undirected_graph(rng, 8, 9, (0.2, 0.4)), 5000)


def test_a_solve_that_cannot_help_is_run_only_for_a_named_backend(samples):
    assert "Solver: not needed" in gti.fit(samples).summary()
    named = gti.fit(samples, backend="exhaustive").summary()
    assert "Solver: exhaustive on the best 8 signs: optimal" in named
    assert "the graph is from local search" in named
    assert "the graph is the solver's answer" in gti.fit(samples, refine=False).summary()


class SuboptimalBackend(gti.Backend):
    name, accepts = "junk", (gti.DiscreteLeastSquares,)

    def solve(self, problem, budget):
        return problem.solution(problem.nearest((-1.0) ** np.arange(len(problem.candidates))), 0)


class FalseOptimalityBackend(SuboptimalBackend):
    name = "liar"

    def solve(self, problem, budget):
        suboptimal = super().solve(problem, budget)
        return gti.Solution(suboptimal.x, suboptimal.objective, suboptimal.objective, "optimal")


def test_local_refinement_depends_on_the_solution_of_the_backend(samples):
    searched = gti.fit(samples)
    optimal, suboptimal = (
        gti.fit(samples, backend=backend, refine="local") for backend in ("native", SuboptimalBackend())
    )
    assert optimal.score == pytest.approx(searched.score, abs=0.1)
    assert suboptimal.score > optimal.score + 20
    assert "the graph is selected from the solver's answer" in optimal.summary()


def test_the_summary_reports_unproved_solutions_and_false_optimality_claims(samples):
    assert "junk on the best 8 signs: not proved" in gti.fit(samples, backend=SuboptimalBackend()).summary()
    summary = gti.fit(samples, backend=FalseOptimalityBackend()).summary()
    assert "FALSE CLAIM" in summary
    assert "optimal," not in summary


def test_gurobi_proves_optimality_under_local_refinement():
    pytest.importorskip("gurobipy")
    data = SEMWorkload(graph="dag", nodes=8, edges=16).generate_case(1000, 50).data
    model = gti.SEM(acyclic=True, noise="unequal")
    result = gti.fit(data, model=model, backend="gurobi", refine="local")
    assert "proved by the solver" in result.summary()
    assert result.score == pytest.approx(gti.fit(data, model=model).score, abs=0.02)
