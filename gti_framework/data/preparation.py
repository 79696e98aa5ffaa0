"""The preprocessing settings, and their application to the user's data."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from gti_framework.base.errors import ConfigError, InputError
from gti_framework.base.names import find_column_indices, format_names, resolve_column_names
from gti_framework.data import transforms
from gti_framework.data.base import Data, FilterMatrix, parse_labelled_matrix
from gti_framework.data.collinearity import check_rounded_collinearity
from gti_framework.data.covariance import compute_standard_deviations, regress_covariance
from gti_framework.data.estimation.sentinels import mask_detected_sentinels
from gti_framework.data.groups import ColumnSelection, build_table, find_group_tables
from gti_framework.data.moments import Moments
from gti_framework.data.nominal_columns import move_nominal_columns
from gti_framework.data.samples import Samples
from gti_framework.data.seasons import Season, validate_season
from gti_framework.data.sparse_tables import build_sparse_table, find_matrix_table
from gti_framework.io.tables.categories import encode_text_categories, expand_categories
from gti_framework.io.tables.frames import complete_triangle, transpose_table
from gti_framework.io.tables.levels import decode_levels, parse_levels, resolve_level_columns
from gti_framework.io.tables.raw_table import RawTable, to_raw_table
from gti_framework.io.tables.read_options import Names, ReadOptions
from gti_framework.io.tables.table import Table


class Preparation(ReadOptions):
    """The preprocessing settings. The transforms apply in the order of their fields."""

    covariance: Annotated[bool, Field(description="The data are a covariance; needs n_samples.")] = False
    filter_matrix: Annotated[bool, Field(description="The data are a matrix to deconvolve.")] = False
    n_samples: Annotated[
        float | None, Field(ge=2, description="The effective sample size; inf for exact moments.")
    ] = None
    mean: Annotated[Any, Field(description="The file of the mean that belongs to a covariance.")] = None
    inputs: Annotated[Any, Field(description="The table of each node's measured input.")] = None

    transpose: Annotated[bool, Field(description="The nodes are in rows.")] = False
    columns: Annotated[Names, Field(description="Use only these columns.")] = ()
    drop: Annotated[Names, Field(description="Exclude these columns.")] = ()
    groups: Annotated[Any, Field(description="The column that names each row's subject or condition.")] = None
    time: Annotated[Names, Field(description="The columns that order the rows; the last counts steps.")] = ()
    levels: Annotated[
        dict[str, tuple[str, ...]] | None,
        BeforeValidator(lambda value: parse_levels(value) if value else None),
        Field(description="Text answers in ascending order, for one column or for all that have them."),
    ] = None
    log: Annotated[bool, Field(description="Take logarithms.")] = False
    log1p: Annotated[bool, Field(description="Take log(1 + x), which allows zeros.")] = False
    clr: Annotated[bool, Field(description="Take centred log-ratios, for parts of a whole.")] = False
    diff: Annotated[bool, Field(description="Take first differences of the rows.")] = False
    ranks: Annotated[bool, Field(description="Use normal scores, for skewed or ordinal columns.")] = False
    regress_out: Annotated[
        Names, Field(description="Regress these covariates out of the other columns.")
    ] = ()
    season: Annotated[
        Literal["auto"] | bool | float,
        BeforeValidator(validate_season),
        Field(description="Remove a seasonal mean: its period in rows, auto or false."),
    ] = "auto"
    prewhiten: Annotated[bool, Field(description="Use the residuals of a first-order autoregression.")] = (
        False
    )
    standardize: Annotated[bool, Field(description="Give each column mean 0 and variance 1.")] = False
    ordinal: Annotated[
        Literal["auto"] | bool | Names,
        Field(description="Use latent correlations for discrete columns: auto, true, false or their names."),
    ] = "auto"
    robust: Annotated[bool, Field(description="Mask outliers and sentinel values such as -999.")] = True

    @property
    def uses_robust_moments(self) -> bool:
        return self.robust

    @property
    def has_interventions(self) -> bool:
        """Whether the groups are experimental conditions, which may set a column to an extreme constant."""
        return False

    @model_validator(mode="after")
    def _check_alternatives(self) -> Self:
        for first, second in (
            ("log", "log1p"),
            ("clr", "ranks"),
            ("clr", "standardize"),
            ("covariance", "filter_matrix"),
        ):
            if getattr(self, first) and getattr(self, second):
                raise ValueError(f"choose either {_format_flag(first)} or {_format_flag(second)}")
        return self


FILE_SETTINGS = frozenset(ReadOptions.model_fields) - {"missing"}
SELECTION_SETTINGS = frozenset({"columns", "drop"})
MOMENTS_SETTINGS = SELECTION_SETTINGS | {"covariance", "n_samples", "mean", "regress_out", "standardize"}
FILTER_MATRIX_SETTINGS = SELECTION_SETTINGS | {"filter_matrix"}
SAMPLES_SETTINGS = (
    frozenset(Preparation.model_fields) - FILE_SETTINGS - {"covariance", "filter_matrix", "mean"}
)
INPUTS_SETTINGS = SELECTION_SETTINGS | {
    "inputs",
    "n_samples",
    "transpose",
    "missing",
    "time",
    "levels",
    "robust",
}
SPARSE_SETTINGS = SELECTION_SETTINGS | {"transpose", "log1p", "n_samples", "robust"}
CLEANING_SETTINGS = frozenset({"transpose", "missing", "groups", "time", "levels"})


def apply_steps(data: Any, steps: Preparation) -> Data:
    """Return `data` after the preprocessing `steps`.

    Parameters
    ----------
    data : RawTable, array, DataFrame or Data, or a list or dict of tables
    steps : Preparation
        A step that does not apply to this kind of data raises `ConfigError`.
    """
    # Settings merged from a file and from keywords have not been validated together.
    changes = {key: value for key, value in steps.changed().items() if key in Preparation.model_fields}
    if len(changes) > 1:
        Preparation.parse(changes, "setting")
    if isinstance(data, Samples) and data.robust and not steps.uses_robust_moments:
        changes["robust"] = False
    if isinstance(data, Data) and not changes:
        if isinstance(data, Samples):
            check_rounded_collinearity(data.table, len(data.nodes))
        return data
    requested = set(changes)
    if isinstance(data, Data) and not isinstance(data, Samples | Moments | FilterMatrix):
        _reject_settings(requested, f"data of the kind {type(data).__name__}")
    _reject_settings(requested & FILE_SETTINGS, "data that are not read from a file")

    if isinstance(data, Moments) or (steps.covariance and not isinstance(data, Data)):
        _reject_settings(requested - MOMENTS_SETTINGS, "a covariance")
        return _prepare_moments(data, steps)
    if isinstance(data, FilterMatrix) or (steps.filter_matrix and not isinstance(data, Data)):
        _reject_settings(requested - FILTER_MATRIX_SETTINGS, "a filter matrix")
        matrix, nodes = (
            (data.matrix, data.nodes) if isinstance(data, FilterMatrix) else _parse_matrix(data, steps)
        )
        kept = _resolve_columns(nodes, steps)[0]
        return FilterMatrix(matrix[np.ix_(kept, kept)], [nodes[column] for column in kept])
    _reject_settings(requested - SAMPLES_SETTINGS, "a table of samples")
    if steps.inputs is not None or (isinstance(data, Samples) and data.inputs is not None):
        _reject_settings(requested - INPUTS_SETTINGS, "samples with inputs")
    requested -= {name for name in ("season", "ordinal") if getattr(steps, name) is False}
    if requested <= SPARSE_SETTINGS and (samples := _prepare_sparse_samples(data, steps)):
        return samples
    return _prepare_samples(data, steps)


def _format_flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _reject_settings(settings: Iterable[str], data_kind: str) -> None:
    if flags := sorted(map(_format_flag, settings)):
        raise ConfigError(f"{' and '.join(flags)} cannot apply to {data_kind}")


def _resolve_columns(names: Sequence[Hashable], steps: Preparation) -> tuple[list[int], list[int]]:
    """Return the indices of the candidate nodes, and of the covariates to regress out."""
    uses_names = steps.columns or steps.drop or steps.regress_out
    names = resolve_column_names(names)[0] if uses_names else range(len(names))
    covariates = find_column_indices(steps.regress_out, names)
    excluded = {*find_column_indices(steps.drop, names), *covariates}
    selected = find_column_indices(steps.columns, names) or range(len(names))
    return [column for column in selected if column not in excluded], covariates


def _prepare_sparse_samples(data: Any, steps: Preparation) -> Samples | None:
    """Return the samples of a matrix that is mostly zeros, under `SPARSE_SETTINGS`; None for other `data`."""
    if (raw_table := find_matrix_table(data, steps.transpose)) is None:
        return None
    columns = _resolve_columns(raw_table.names, steps)[0] if steps.columns or steps.drop else None
    if (table := build_sparse_table(raw_table, columns)) is None:
        return None
    table = transforms.apply_logarithm(table, plus_one=True) if steps.log1p else table
    return Samples(
        table,
        None,
        steps.n_samples,
        robust=steps.uses_robust_moments,
        season=steps.season,
        ordinal=steps.ordinal,
    )


def _prepare_samples(data: Any, steps: Preparation) -> Samples:
    inputs, n_samples, robust = steps.inputs, steps.n_samples, steps.uses_robust_moments
    season, ordinal = steps.season, steps.ordinal
    if isinstance(data, Samples):
        _reject_settings(steps.changed().keys() & CLEANING_SETTINGS, "samples that are cleaned already")
        kept, covariates = _resolve_columns(data.source.nodes, steps)
        table = data.source.select_columns(kept + covariates)
        n_samples, is_text = n_samples or data.n_samples, [False] * len(covariates)
        robust &= data.robust
        season, ordinal = (
            getattr(steps if name in steps.changed() else data, name) for name in ("season", "ordinal")
        )
        if inputs is None and data.inputs is not None:
            table = replace(table, iterate_blocks=lambda: [data.values[:, kept]], iterate_row_numbers=None)
            inputs = data.inputs[:, kept]
    else:
        table, is_text = _clean_data(data, steps)
        if steps.transpose and inputs is not None:
            inputs = transpose_table(to_raw_table(inputs))
    # A file can be read again on demand, but the caller may modify an array at any time.
    table = table if isinstance(data, RawTable) else table.load_rows()
    table = mask_detected_sentinels(table, steps.has_interventions) if robust else table
    if robust and not steps.columns and inputs is None:
        table, nominal_count = move_nominal_columns(table, len(table.nodes) - len(is_text))
        is_text += [True] * nominal_count
    # The inputs may drive a season, which is then no confounder.
    table = _apply_transforms(table, is_text, steps, inputs is None and season, robust)
    return Samples(table, inputs, n_samples, robust=robust, season=season, ordinal=ordinal)


def _clean_data(data: Any, steps: Preparation) -> tuple[Table, list[bool]]:
    """Return the table of the nodes followed by the covariates, and which covariates held text."""
    is_text: list[bool] = []
    source_names: list[Hashable] = []
    category_codes: dict[object, int] = {}

    def mask_and_transpose(raw_table: RawTable) -> RawTable:
        raw_table = raw_table.mask_sentinels(steps.sentinel_values)
        return transpose_table(raw_table, limit_rows=not steps.columns) if steps.transpose else raw_table

    def select_columns(raw_table: RawTable) -> ColumnSelection:
        raw_table = raw_table if transposes_first else mask_and_transpose(raw_table)
        kept, covariates = _resolve_columns(raw_table.names, steps)
        source_names[:] = resolve_column_names(raw_table.names)[0]
        if isinstance(steps.groups, str | int) and str(steps.groups) in (
            str(raw_table.names[k]) for k in covariates
        ):
            raise ConfigError(f"pass {steps.groups} either to --groups or to --regress-out")
        named_levels = resolve_level_columns(raw_table, steps.levels or {})
        raw_table, is_text[:] = encode_text_categories(raw_table, covariates, category_codes)
        required = [column for column in kept if steps.columns or column in named_levels]
        return ColumnSelection(
            decode_levels(raw_table, steps.levels or {}), kept + covariates, required + covariates
        )

    # Group labels belong to the samples, so they are read after transposition. Otherwise they are read before
    # sentinels are masked.
    transposes_first = steps.transpose and find_group_tables(data) is None
    data = mask_and_transpose(to_raw_table(data)) if transposes_first else data
    table = build_table(data, steps.groups, select_columns, steps.time)
    return table.add_step("columns", source_names=source_names, category_codes=category_codes), is_text


def _apply_transforms(
    table: Table, is_text: list[bool], steps: Preparation, season: Season, robust: bool
) -> Table:
    """Apply the steps that change values. `is_text` has one item for each trailing covariate column."""
    node_count = len(table.nodes) - len(is_text)
    if not (steps.log or steps.log1p or steps.clr or steps.ranks):
        check_rounded_collinearity(table, node_count)
    table = expand_categories(table, is_text)
    if steps.log or steps.log1p or steps.clr:
        table = transforms.apply_logarithm(table, steps.log1p, "--clr" if steps.clr else "--log")
    if steps.clr:
        table = transforms.centre_log_ratios(table, node_count)
    if steps.diff:
        table = transforms.compute_differences(table)
    if steps.ranks:
        table = transforms.to_normal_scores(table)
    table = transforms.remove_mean_structure(table, node_count, season, robust)
    if steps.prewhiten:
        table = transforms.prewhiten_rows(table, robust)
    return transforms.standardize_columns(table, robust) if steps.standardize else table


def _parse_matrix(data: Any, steps: Preparation) -> tuple[np.ndarray, Sequence[Hashable]]:
    description = "the covariance" if steps.covariance else "the filter matrix"
    matrix, names = parse_labelled_matrix(complete_triangle(data), description)
    return matrix, names or range(len(matrix))


def _prepare_moments(data: Any, steps: Preparation) -> Moments:
    mean = steps.mean
    nodes: Sequence[Hashable]
    if isinstance(data, Moments):
        matrix, nodes, row_count, notes = data.covariance, data.nodes, data.n_rows, data.notes
        n_samples, mean = steps.n_samples or data.n_samples, data.mean if mean is None else mean
    elif steps.n_samples is None:
        raise InputError(
            "a covariance needs --n-samples: the number of samples behind it, or inf if it is exact"
        )
    else:
        (matrix, nodes), notes = _parse_matrix(data, steps), ()
        row_count = n_samples = steps.n_samples

    unselected = Data(nodes, len(matrix))
    kept, covariates = _resolve_columns(unselected.nodes, steps)
    columns, n = kept + covariates, len(kept)
    names = [unselected.nodes[column] for column in columns]
    mean = None if mean is None else unselected.align(mean, "the mean")[columns]
    moments = Moments(matrix[np.ix_(columns, columns)], row_count, mean, names)
    notes = (*notes, *unselected.notes, *moments.notes)
    if covariates:
        residual = regress_covariance(moments.covariance, range(n), range(n, len(names)))[1]
        moments = Moments(
            residual, max(row_count - len(covariates), 2), None if mean is None else mean[:n], names[:n]
        )
        n_samples, notes = (
            max(n_samples - len(covariates), 2),
            (*notes, transforms.describe_covariates(format_names(names[n:]))),
        )
    if steps.standardize:
        std = compute_standard_deviations(moments.covariance)
        moments = Moments(moments.covariance / np.outer(std, std), moments.n_rows, None, moments.nodes)
    return moments.with_changes(n_samples=n_samples, notes=tuple(dict.fromkeys(notes)))
