"""Permutation tests of many statistics at once, with family-wise adjustment."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, islice
from typing import Annotated

import numpy as np
from pydantic import Field

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.parallel import ParallelOptions, map_tasks
from gti_framework.io.labels import MIN_GROUPS_PER_SET

PERMUTATION_BATCH_SIZE = 256
# Statistics within this relative tolerance are ties, so that rounding does not affect p-values.
TIE_TOLERANCE = 1e-9

# Maps B assignments of K units, shape (B, K), to E differences and absolute statistics, each of shape (B, E).
type Statistic = Callable[[Mask], tuple[Matrix, Matrix]]


class PermutationOptions(ParallelOptions):
    n_permutations: Annotated[int, Field(ge=1)]
    seed: Annotated[int, Field(ge=0)]


class WelchStatistic:
    """Computes the difference of means (second set minus first) and Welch's |t|, per assignment and edge."""

    def __init__(self, weights: Matrix) -> None:
        is_observed = np.isfinite(weights)
        mean = np.where(is_observed, weights, 0).sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1)
        centred = np.where(is_observed, weights - mean, 0)
        self._powers = np.array([is_observed, centred, centred**2])
        # With zero variance within the sets, rounding errors would otherwise order the statistics.
        self._min_variance = TIE_TOLERANCE * np.mean(centred**2, axis=0)

    @np.errstate(divide="ignore", invalid="ignore")
    def __call__(self, in_second_set: Mask) -> tuple[Matrix, Matrix]:
        counts, sums, squares = self._powers[:, None].swapaxes(2, 3) @ np.array(
            [in_second_set.T, ~in_second_set.T], float
        )
        means = sums / counts
        variances = ((squares - sums * means) / (counts * (counts - 1))).sum(axis=0).T
        difference = (means[0] - means[1]).T
        absolute_statistic = np.abs(difference) / np.sqrt(np.maximum(variances, self._min_variance))
        return difference, np.where(
            (counts.min(axis=0).T >= MIN_GROUPS_PER_SET) & (absolute_statistic == absolute_statistic),
            absolute_statistic,
            0,
        )


class PairedStatistic:
    """Computes the mean of paired `differences`, shape (K, E), and its standardized size, by sign flip."""

    def __init__(self, differences: Matrix) -> None:
        self._differences = differences
        # The norm is invariant under sign flips, so the statistic orders them as the paired t does.
        self._norms = np.maximum(np.linalg.norm(differences, axis=0), np.finfo(float).tiny)

    def __call__(self, is_unflipped: Mask) -> tuple[Matrix, Matrix]:
        sums = np.where(is_unflipped, 1.0, -1.0) @ self._differences
        return sums / len(self._differences), np.abs(sums) / self._norms


def generate_sign_flips(pair_count: int, permutation_options: PermutationOptions) -> Iterator[Mask]:
    """Yield batches of random masks of the pairs that keep their order, starting with the observed one."""
    yield np.ones((1, pair_count), bool)
    rng = np.random.default_rng(permutation_options.seed)
    for done in range(0, permutation_options.n_permutations, PERMUTATION_BATCH_SIZE):
        batch_size = min(PERMUTATION_BATCH_SIZE, permutation_options.n_permutations - done)
        yield rng.random((batch_size, pair_count)) < 0.5


def generate_assignments(in_second_set: Mask, permutation_options: PermutationOptions) -> Iterator[Mask]:
    """Yield batches of assignments with the observed set sizes, including the observed assignment."""
    n_groups, n_chosen = len(in_second_set), int(in_second_set.sum())
    if math.comb(n_groups, n_chosen) <= permutation_options.n_permutations:
        all_combinations = combinations(range(n_groups), n_chosen)
        while members := list(islice(all_combinations, PERMUTATION_BATCH_SIZE)):
            yield (np.array(members)[:, :, None] == np.arange(n_groups)).any(axis=1)
        return
    yield in_second_set[None]
    rng = np.random.default_rng(permutation_options.seed)
    for done in range(0, permutation_options.n_permutations, PERMUTATION_BATCH_SIZE):
        yield rng.permuted(
            np.tile(
                in_second_set, (min(PERMUTATION_BATCH_SIZE, permutation_options.n_permutations - done), 1)
            ),
            axis=1,
        )


def compute_p_values(
    statistic: Statistic, observed: Vector, assignments: Iterator[Mask], options: ParallelOptions
) -> tuple[Vector, Vector]:
    """Return the unadjusted p-values and the step-down max-T p-values of Westfall and Young.

    Each batch of `assignments` is one task. They are drawn here, so the backend does not affect them.
    """
    order = np.argsort(observed)
    count_batch = partial(_count_exceedances, statistic, order, observed[order] * (1 - TIE_TOLERANCE))
    counts, batch_sizes = zip(*map_tasks(count_batch, assignments, options), strict=True)
    unadjusted, adjusted = np.sum(counts, axis=0) / sum(batch_sizes)
    ranks = np.argsort(order)
    return unadjusted[ranks], np.maximum.accumulate(adjusted[::-1])[::-1][ranks]


def _count_exceedances(
    statistic: Statistic, order: Indices, thresholds: Vector, assignments: Mask
) -> tuple[Indices, int]:
    """Return how often each statistic in `order`, and the maximum up to it, reach `thresholds`: shape (2, E).

    The second value is the number of `assignments`.
    """
    values = statistic(assignments)[1][:, order]
    counts = np.sum(np.array([values, np.maximum.accumulate(values, axis=1)]) >= thresholds, axis=1)
    return counts, len(assignments)
