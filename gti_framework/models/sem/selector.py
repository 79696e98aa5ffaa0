"""Edge selection for the SEM, whose loss is infinite at det A = 0 and whose graph may have to be acyclic."""

import copy
import math
from typing import Self, cast

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.core.graph_structure import build_order_mask, compute_greedy_order
from gti_framework.models.sem.likelihood import SEMEvaluation, SEMLikelihood
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.criterion import SCORE_TOLERANCE, InformationCriterion
from gti_framework.selection.selector import Selector


def get_sem_evaluation(fit: Candidate) -> SEMEvaluation:
    return cast(SEMEvaluation, fit.point)


class SEMSelector(Selector):
    likelihood: SEMLikelihood

    def restrict_to_stable(self) -> SEMSelector:
        """Return a selector whose likelihood is infinite for unstable graphs."""
        likelihood = copy.copy(self.likelihood)
        likelihood.stable_only = likelihood.converges_steadily = True
        return SEMSelector(InformationCriterion(likelihood, self.constraints), self.budget)

    def find_node_order(self, shift: Matrix) -> Indices:
        """Return a greedy node order for the weights of `shift` that respects every required edge."""
        n = self.likelihood.n_nodes
        return compute_greedy_order(
            np.where(self.constraints.required, n**2 * (1 + np.abs(shift).max()), shift)[:n, :n].copy()
        )

    def restrict_to_order(self, shift: Matrix) -> Self:
        """If `acyclic` is set, return a selector that forbids edges against the node order of `shift`."""
        if not self.constraints.acyclic:
            return self
        return self.forbid_edges(
            self.likelihood.pad_matrix(~build_order_mask(self.find_node_order(shift))) != 0
        )

    def select_edges(self, shift: Matrix, support: Mask | None = None) -> Candidate:
        support = shift != 0 if support is None else support
        selector = self.restrict_to_order(shift * support)
        first = selector.flip_singular_values(selector.fit_weights(shift, support))
        fit = selector.improve_candidate(first)
        # The best signs of the singular values depend on the edges.
        changed = fit.score < first.score - SCORE_TOLERANCE * self.likelihood.n_moments
        return (
            selector.improve_candidate(other)
            if changed and (other := selector.flip_singular_values(fit)) is not fit
            else fit
        )

    def flip_singular_values(self, fit: Candidate) -> Candidate:
        """Refit `fit` with the sign of each small singular value of A flipped, and return the best.

        Newton steps cannot cross det A = 0, so these are different local optima on the same edges.
        """
        likelihood, n = self.likelihood, len(fit.shift)
        if (
            not (likelihood.supports_sign_flips and fit.n_edges and math.isfinite(fit.score))
            or self.budget.expired
        ):
            return fit
        left, values, right = _compute_smallest_singular_triplets(get_sem_evaluation(fit).response)
        for k in range(min(n, tuning.MAX_SIGN_FLIPS if n < tuning.FEWER_SIGN_FLIPS_MIN_NODES else 2)):
            direction = likelihood.spread(np.outer(left[:, k], right[:, k])[fit.edges], fit.edges)
            slope = left[:, k] @ direction @ right[:, k]
            error = likelihood.data.noise_level * np.sqrt(abs(slope) * (1 + np.sum(fit.shift**2) / n))
            if slope < likelihood.resolution or values[k] > tuning.SIGN_FLIP_NOISE_LEVELS * error:
                continue
            trial = self.fit_weights(
                fit.shift + 2 * values[k] / slope * direction, loss_cutoff=fit.point.loss
            )
            if trial.base_score < fit.base_score - tuning.MIN_SCORE_IMPROVEMENT:
                fit = trial
                left, values, right = _compute_smallest_singular_triplets(get_sem_evaluation(fit).response)
        return fit


def _compute_smallest_singular_triplets(inverse: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """Return the smallest singular triplets (U, σ, V) of a matrix, by subspace iteration on `inverse`."""
    right = inverse[:, np.argsort(-np.abs(inverse).max(axis=0))[: 2 * tuning.MAX_SIGN_FLIPS]]
    for _ in range(tuning.MAX_SIGN_FLIPS - 1):
        right = np.linalg.qr(inverse @ (inverse.T @ np.linalg.qr(right)[0]))[0]
    left, values, rotation = np.linalg.svd(inverse.T @ right, full_matrices=False)
    return left, 1 / values, right @ rotation.T
