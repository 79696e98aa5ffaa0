"""The average over edge subsets near a fit. It serves any likelihood, through its quadratic expansion."""

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.inference.averaging.edge_sampler import COLLINEAR_FRACTION, sample_edges
from gti_framework.inference.averaging.prior import EdgePrior, compute_pair_dispersions, scale_statistics
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.likelihood import Edges
from gti_framework.selection.newton import Cholesky

# The sampler visits this many absent pairs with the largest score statistics, and as many weakest edges.
SAMPLED_PAIR_COUNT = 320
# It stops after this many sweeps, or once its tableau has had this many entry updates.
MAX_SWEEP_COUNT, MAX_ENTRY_UPDATES = 400, 2.5e8


def average_edge_subsets(candidate: Candidate, rng: np.random.Generator) -> Matrix:
    """Return the probability that each entry of the shift is nonzero, shape (D, D).

    A pair that the sampler does not visit has its conditional probability given the edges of `candidate`.
    """
    likelihood, point, edge_count = candidate.likelihood, candidate.point, candidate.n_edges
    sample_count = candidate.criterion.compute_sample_weight(point.loss)
    is_nonnegative = candidate.criterion.constraints.nonnegative
    dispersions = compute_pair_dispersions(
        candidate, candidate.criterion.compute_extra_penalties(candidate.shift)
    )
    absent = np.array(likelihood.edges_of(np.isfinite(dispersions) & (candidate.shift == 0)))
    slopes = np.minimum(point.gradient, 0) if is_nonnegative else point.gradient
    diagonal = np.maximum(point.information_diagonal(), np.finfo(float).tiny)
    approximate = sample_count * slopes[*absent] ** 2 / diagonal[*absent]
    ranking = np.argsort(-scale_statistics(approximate, dispersions[*absent]))
    rows, columns = np.hstack([candidate.edges, absent[:, ranking]])
    if not len(rows):
        return np.zeros_like(candidate.shift)

    size = min(edge_count + SAMPLED_PAIR_COUNT, len(rows))
    tableau = _build_tableau(candidate, (rows[:size], columns[:size]), sample_count)
    statistics = np.concatenate([np.zeros(edge_count), approximate[ranking]])
    exact = _compute_statistics(tableau, is_nonnegative)
    # `information_diagonal` may be off by a factor, which the visited pairs reveal.
    statistics *= exact[edge_count:].sum() / (statistics[edge_count:size].sum() or 1)
    statistics[:size] = exact

    dispersions = dispersions[rows, columns]
    statistics = scale_statistics(statistics, dispersions)
    prior = EdgePrior.from_statistics(
        statistics[:edge_count], statistics[edge_count:], len(rows), sample_count
    )
    probabilities = prior.compute_probabilities(statistics)
    weakest = np.argsort(statistics[:edge_count])[:SAMPLED_PAIR_COUNT]
    visited = np.concatenate([weakest, np.arange(edge_count, size)])
    visited = visited[np.isfinite(statistics[visited])]
    tableau = tableau[np.ix_(*[np.append(visited, size)] * 2)]
    probabilities[visited] = sample_edges(
        tableau,
        visited < edge_count,
        np.sqrt(prior.shrinkage / dispersions[visited]),
        prior.penalty,
        is_nonnegative,
        rng.random((MAX_SWEEP_COUNT, len(visited))),
        int(2 * MAX_ENTRY_UPDATES / tableau.size),
    )
    return likelihood.spread(probabilities, (rows, columns))


def _build_tableau(candidate: Candidate, entries: Edges, sample_count: float) -> Matrix:
    """Return the tableau of `sample_edges` for `entries`, which begin with the edges of `candidate`."""
    information, m = sample_count * candidate.point.information(entries, entries), candidate.n_edges
    scales = np.sqrt(np.maximum(information.diagonal(), np.finfo(float).tiny))
    information = information / scales / scales[:, None]
    slopes = -sample_count * candidate.point.gradient[entries] / scales
    tableau = np.block([[information, slopes[:, None]], [slopes, np.zeros(1)]])
    if m:
        factor = Cholesky.factorize_with_ridge(information[:m, :m].copy())
        whitened = factor.solve_triangular(tableau[:m, m:])
        tableau[m:, m:] -= whitened.T @ whitened
        tableau[:m, m:] = factor.solve_triangular(whitened, transposed=True)
        tableau[:m, -1] += candidate.shift[candidate.edges] * scales[:m]
        tableau[:m, :m], tableau[m:, :m] = -factor.compute_inverse(), tableau[:m, m:].T
    return tableau


def _compute_statistics(tableau: Matrix, is_nonnegative: bool) -> Vector:
    """Return the Wald statistics of the included edges and the score statistics of the others."""
    effects, variances = tableau[:-1, -1], np.abs(tableau.diagonal()[:-1])
    effects = np.maximum(effects, 0) if is_nonnegative else effects
    return effects**2 / np.where(variances > COLLINEAR_FRACTION, variances, np.inf)
