"""The move for dense undirected graphs, where only the unit diagonal of I − S identifies the signs."""

from collections.abc import Iterator

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.inference.fit_test import passes_fit_test
from gti_framework.models.sem.branch import SEMBranch
from gti_framework.models.sem.spectral_estimator import SignFamily
from gti_framework.search.move import SOLVER_START_ORIGIN, Move, Rule
from gti_framework.search.noise import KnownNoise
from gti_framework.search.whitening import tuning as whitening
from gti_framework.search.whitening.douglas_rachford import run_douglas_rachford
from gti_framework.search.whitening.problem import Iterate
from gti_framework.selection.candidate import Candidate, compute_inverse_information
from gti_framework.selection.likelihood import EPSILON, SQRT_EPSILON
from gti_framework.selection.tuning import MAX_DENSE_PAIRS

# Eigenvectors whose indices differ by more than this hardly mix.
MIXING_BAND = 20
# Further sign vectors come from draws of the diagonal's error, scaled by this factor.
SIGN_ERROR_MULTIPLIER = 1.5
# A complete graph is pruned only if its deviance is within this multiple of its N degrees of freedom.
MAX_DEVIANCE_RATIO = 10


class CompleteGraphFit(Move[SEMBranch]):
    """Fit all pairs from the most likely sign vectors.

    The published estimator weights all diagonal entries equally, but their errors lie mostly along the few
    directions in which eigenvectors with near-equal eigenvalues mix. Whitening by that error covariance gives
    better signs, and adding a draw of the error gives the next most likely ones.
    """

    stage = "finish"
    origin = SOLVER_START_ORIGIN
    activity = "fitting dense graphs"
    rule = Rule.COMPLETE_GRAPH

    def applies(self, branch: SEMBranch) -> bool:
        """A dense graph has a dense precision matrix. With free variances it is not identifiable."""
        likelihood, data = branch.likelihood, branch.likelihood.data
        if likelihood.n_regressors or likelihood.universal or data.has_few_rows:
            return False
        precision = data.inverse_root.T @ data.inverse_root
        squared_partials = precision**2 / np.outer(precision.diagonal(), precision.diagonal())
        threshold = whitening.EDGE_THRESHOLD_NOISE_LEVELS * data.noise_level
        return bool(np.mean(squared_partials > threshold**2) > 1 / 2)

    def propose(self, branch: SEMBranch) -> Iterator[Candidate]:
        likelihood, selector = branch.likelihood, branch.selector
        noise, n, T = likelihood.noise, likelihood.n_nodes, min(likelihood.n_samples, 1 / EPSILON)
        can_fit_pairs = likelihood.n_pairs <= MAX_DENSE_PAIRS
        family = SignFamily(
            likelihood.data.matrix, noise.root if isinstance(noise, KnownNoise) else np.eye(n)
        )
        whitener = np.linalg.inv(np.linalg.cholesky(_compute_diagonal_covariance(family, T)))
        candidates = []
        for draw in range(2 * n if branch.run_options.is_thorough and can_fit_pairs else 2):
            error = branch.rng.normal(size=n) * SIGN_ERROR_MULTIPLIER * (draw > 1)
            A = family.solve_unit_diagonal(branch.solve, not noise.is_known, whitener, error)
            candidates.append(_fit_all_pairs(branch, A, 2 * whitening.DEFAULT_SCHEDULE.steps * (draw % 2)))
            # N degrees of freedom remain, so a rejection means a wrong sign.
            is_exhausted = draw > 0 and selector.budget.operation_count > branch.run_options.operation_limit
            if passes_fit_test(candidates[-1]) or is_exhausted or selector.budget.expired:
                break
        best = min(candidates, key=lambda candidate: candidate.base_score)
        if not can_fit_pairs or 2 * T * best.loss > MAX_DEVIANCE_RATIO * n:
            yield best
            return
        yield selector.select_edges(best.shift)
        # The graph may be a sparse one that the other moves have missed.
        variances = compute_inverse_information(best) * max(best.dispersion, 1) / likelihood.n_samples
        errors = likelihood.spread(np.sqrt(variances), best.edges)
        if (
            is_significant := np.abs(best.shift) > whitening.EDGE_THRESHOLD_NOISE_LEVELS * errors
        ).mean() < 1 / 2:
            yield selector.select_edges(best.shift, is_significant)


def _compute_diagonal_covariance(family: SignFamily, sample_count: float) -> Matrix:
    """Return the covariance of diag A at the right signs, if half of all pairs have opposite signs."""
    G, a = family.basis, family.magnitudes
    covariance = family.W @ family.W.T / (2 * sample_count)
    for offset in range(1, min(MIXING_BAND, len(a) - 1) + 1):
        product = a[offset:] * a[:-offset]
        variance = 2 / (sample_count * ((a[offset:] - a[:-offset]) / product) ** 2 + 4 / product)
        directions = G[:, offset:] * G[:, :-offset]
        covariance += directions * variance @ directions.T
    return covariance + SQRT_EPSILON * np.diag(covariance.diagonal())


def _fit_all_pairs(branch: SEMBranch, A: Matrix, step_count: int) -> Candidate:
    """Fit from the whitening matrix `A`: `step_count` unthresholded splitting steps, then Newton steps."""
    problem, selector = branch.factorization, branch.selector
    inverse_std = branch.optimizer.initial_iterate.inverse_noise_std
    if not problem.noise.is_known:
        inverse_std = np.full(len(A), np.sqrt(len(A) / np.sum(A @ branch.likelihood.data.matrix * A)))
    schedule = whitening.CORRELATED_NOISE_SCHEDULE._replace(
        steps=step_count, initial_threshold=0, final_threshold=0
    )
    start = Iterate(A * problem.compute_scales(inverse_std), inverse_std)
    shift = problem.extract_graph(run_douglas_rachford(problem, start, schedule, selector.budget))[0]
    if branch.likelihood.n_pairs <= MAX_DENSE_PAIRS or selector.constraints.required.any():
        return selector.flip_singular_values(selector.fit_weights(shift))
    return selector.evaluate_shift(shift)
