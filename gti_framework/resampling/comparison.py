"""Permutation tests for differences in edge weights between two sets of groups."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.base.errors import InputError
from gti_framework.io.labels import MIN_GROUPS_PER_SET, partition_groups
from gti_framework.resampling.permutation import (
    PermutationOptions,
    WelchStatistic,
    compute_p_values,
    generate_assignments,
)
from gti_framework.results.result import Result

if TYPE_CHECKING:
    import pandas as pd


def compare(
    result: Result,
    labels: Any,
    n_permutations: int = 9999,
    seed: int = 0,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Test each edge for a difference in mean weight between two sets of groups, such as subjects.

    The group is the unit of analysis: Welch's t of the groups' weights is compared with its distribution
    over random assignments of the groups to the two sets.

    Parameters
    ----------
    result : Result
        A fit with groups; it may have been loaded from a file.
    labels : mapping, Series, sequence or path
        One of two set labels for each group. A sequence follows the rows of `result.group_weights()`, and a
        file has a group and its label in each row. Unlabelled groups are excluded.
    n_permutations : int
        The number of random assignments. If there are no more distinct assignments, the test is exact.
    seed : int
        The seed of the random assignments.
    workers : int, optional
        The number of workers on joblib's backend; 0 is one per core. By default the `n_jobs` of
        `joblib.parallel_config`, or else 1. The result depends on neither.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers evaluate the permutations.

    Returns
    -------
    DataFrame
        A row for each edge, most significant first: `source`, `target`, `lag` (with lags), `difference`,
        the two-sided `p_value`, and the family-wise `p_adjusted` (step-down max-T). The difference is the
        mean of the set whose label sorts last minus that of the other: "patient" − "control", or 1 − 0.
        ``attrs["difference"]`` states that order, and ``attrs["sets"]`` lists each set's groups, the
        subtracted set first. The p-values are NaN if fewer than two groups of a set have a weight.
    """
    permutation_options = PermutationOptions.parse(
        {"n_permutations": n_permutations, "seed": seed, "workers": workers, "scheduler": scheduler},
        "setting of compare",
    )
    if not isinstance(result, Result):
        raise InputError(f"compare takes the Result of a fit with groups, not {type(result).__name__}")
    table = result.group_weights()
    groups = list(table.index)
    sets = partition_groups(groups, labels)
    first, second = sets.values()
    weights = table.to_numpy(float)[first + second]
    in_second_set = np.arange(len(weights)) >= len(first)

    statistics = WelchStatistic(weights)
    (difference,), (observed,) = statistics(in_second_set[None])
    p_value, p_adjusted = compute_p_values(
        statistics, observed, generate_assignments(in_second_set, permutation_options), permutation_options
    )
    min_set_sizes = np.minimum(
        *(np.isfinite(weights[side]).sum(axis=0) for side in (in_second_set, ~in_second_set))
    )
    p_value, p_adjusted = np.where(min_set_sizes >= MIN_GROUPS_PER_SET, [p_value, p_adjusted], np.nan)

    comparison = table.columns.to_frame(index=False)
    comparison = comparison.assign(difference=difference, p_value=p_value, p_adjusted=p_adjusted)
    comparison = comparison.iloc[np.lexsort([-observed, p_value, p_adjusted])].reset_index(drop=True)
    comparison.attrs = {
        "difference": " − ".join(map(str, reversed(sets))),
        "sets": {name: [groups[index] for index in members] for name, members in sets.items()},
    }
    return comparison
