"""`gti fit --compare`: tests between two sets of groups, or between two samples."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from gti_framework.base.errors import ConfigError, InputError
from gti_framework.core.components import Progress
from gti_framework.core.settings import Settings
from gti_framework.io.labels import partition_groups, read_labels

if TYPE_CHECKING:
    import pandas as pd

    from gti_framework.results.result import Result


def resolve_inputs(
    files: tuple[str, ...], argument: str, settings: Settings
) -> tuple[tuple[str, ...], str | None]:
    """Return the data files and the labels file. Without groups, the flag's `argument` is a second sample."""
    if not argument:
        return files, None
    try:
        read_labels(argument)
    except InputError:
        if len(files) > 1 or settings.groups is not None:
            raise
        return (*files, argument), None
    return files, argument


def run_comparison(
    data: Any,
    labels: str | None,
    paired: bool,
    settings: Settings,
    parallel_keywords: dict[str, Any],
    progress: Progress,
) -> tuple[Result, pd.DataFrame]:
    """Fit `data`, and compare the sets in the file `labels`; or if that is None, its two groups."""
    from gti_framework.api.pipeline import run_fit
    from gti_framework.resampling.comparison import compare
    from gti_framework.resampling.permutation import PermutationOptions
    from gti_framework.resampling.rows import prepare_samples
    from gti_framework.resampling.two_samples import PERMUTATION_COUNT, compare_two_groups

    options = PermutationOptions.parse(
        {"n_permutations": PERMUTATION_COUNT, "seed": settings.seed} | parallel_keywords,
        "setting of --compare",
    )
    samples = prepare_samples(data, settings, "--compare")
    groups: list[Hashable] = list(samples.table.group_slices)
    if not groups:
        raise ConfigError("--compare needs groups: name their column with --groups, or give a file for each")
    if labels is None and len(groups) != 2:
        raise ConfigError(f"--compare needs a FILE that assigns the {len(groups)} groups to two sets")
    sets = {group: [index] for index, group in enumerate(groups)}
    if labels is not None:
        sets = partition_groups(groups, labels, allow_two_samples=True)
    if all(len(members) == 1 for members in sets.values()):
        labels_by_set = {name: groups[index] for name, (index,) in sets.items()}
        return compare_two_groups(samples, labels_by_set, paired, settings, options, progress)
    if paired:
        raise ConfigError("--paired applies to two samples, not to sets of several groups")
    result = run_fit(samples, settings, progress=progress)
    return result, compare(result, labels, seed=settings.seed, **parallel_keywords)
