"""The fitted preprocessing steps, applied to new rows and inverted.

Each step maps the rows `current`, shape (B, C), with the rows before them, `previous`, and their row indices
`times`. The first N columns are the nodes, and any others are covariates.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.errors import ConfigError, InputError
from gti_framework.io.tables.categories import expand_indicators


class Step:
    # The number of preceding rows that the step reads: 0 or 1.
    memory: ClassVar[int] = 0

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        raise NotImplementedError

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        """Return the rows that `transform_rows` maps to `output`. `current` supplies the covariates."""
        raise NotImplementedError


@dataclass(frozen=True)
class Indicators(Step):
    """Replaces the covariate `column` by trailing indicators of its `levels`. A new level is missing."""

    column: int
    levels: Vector

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        known = current.copy()
        known[~np.isin(current[:, self.column], self.levels), self.column] = np.nan
        return expand_indicators(known, self.column, self.levels)

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return np.hstack([output[:, : self.column], current[:, self.column :]])


@dataclass(frozen=True)
class Logarithm(Step):
    plus_one: bool

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        if (invalid := current[current <= -self.plus_one]).size:
            setting = "log1p" if self.plus_one else "log"
            raise InputError(f"the fit used {setting}, which is undefined for the value {invalid[0]:g}")
        return np.log1p(current) if self.plus_one else np.log(current)

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return np.expm1(output) if self.plus_one else np.exp(output)


@dataclass(frozen=True)
class Difference(Step):
    memory = 1

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return current - previous

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return output + previous


@dataclass(frozen=True)
class NormalScores(Step):
    """Piecewise linear maps through the knots `values` and `scores`, both of shape (C, K)."""

    values: Matrix
    scores: Matrix

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return _interpolate_columns(current, self.values, self.scores)

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        # Estimates stay within the range of the training values.
        return _interpolate_columns(output.clip(*self.scores[:, [0, -1]].T), self.scores, self.values)


@dataclass(frozen=True)
class Standardization(Step):
    mean: Vector
    std: Vector

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return (current - self.mean) / self.std

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return output * self.std + self.mean


@dataclass(frozen=True)
class GroupStandardization(Standardization):
    """Centring of each group. If the training groups were rescaled, `pooled_std` is their common scale."""

    pooled_std: Vector | None
    has_column_scales: bool

    def fit_group(self, rows: Matrix) -> Self:
        """Return the step for the new group `rows`. A column without enough values keeps its parameters."""
        observed = np.ma.masked_invalid(rows)
        mean = np.where(observed.count(axis=0) > 0, observed.mean(axis=0).filled(0), self.mean)
        if self.pooled_std is None:
            return replace(self, mean=mean)
        ratios = observed.std(axis=0, ddof=1).filled(0) / self.pooled_std
        if not self.has_column_scales and ratios.any():
            ratios[:] = np.exp(np.log(ratios[ratios > 0]).mean())
        return replace(self, mean=mean, std=np.where(ratios > 0, ratios, self.std))


@dataclass(frozen=True)
class Season(Step):
    """A seasonal mean. `coefficients`, shape (2K, C), multiply the cosines and then the sines of `orders`."""

    period: float
    orders: Indices
    coefficients: Matrix
    phase: float = 0

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return current - self._compute_means(times)

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return output + self._compute_means(times)

    def _compute_means(self, times: Indices) -> Matrix:
        angles = 2 * np.pi / self.period * np.outer(times + self.phase, self.orders)
        return np.hstack([np.cos(angles), np.sin(angles)]) @ self.coefficients


@dataclass(frozen=True)
class CovariateRegression(Step):
    """`coefficients`, shape (K, N), of the last K columns. A missing covariate takes its `mean`."""

    mean: Vector
    coefficients: Matrix

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return current[:, : -len(self.mean)] - self._fill_covariates(current) @ self.coefficients

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        centred = self._fill_covariates(current)
        return np.hstack([output + centred @ self.coefficients, centred + self.mean])

    def _fill_covariates(self, current: Matrix) -> Matrix:
        return np.nan_to_num(current[:, -len(self.mean) :] - self.mean)


@dataclass(frozen=True)
class Prewhitening(Step):
    """`coefficients`, shape (N, N) or (N,) if diagonal, of the previous row. A missing one takes `mean`."""

    mean: Vector
    coefficients: Matrix
    memory = 1

    def transform_rows(self, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return np.where(np.isnan(previous), np.nan, current - self._predict_rows(previous))

    def restore_rows(self, output: Matrix, current: Matrix, previous: Matrix, times: Indices) -> Matrix:
        return output + self._predict_rows(previous)

    def _predict_rows(self, previous: Matrix) -> Matrix:
        centred = np.nan_to_num(previous - self.mean)
        return centred @ self.coefficients if self.coefficients.ndim == 2 else centred * self.coefficients


STEP_CLASSES: dict[str, type[Step]] = {
    "indicators": Indicators,
    "log": Logarithm,
    "diff": Difference,
    "ranks": NormalScores,
    "groups": GroupStandardization,
    "season": Season,
    "regress_out": CovariateRegression,
    "prewhiten": Prewhitening,
    "standardize": Standardization,
}


class TrainingColumns(NamedTuple):
    """The names of the fit's nodes and covariates and of all its table's columns, and how it read cells."""

    inputs: Sequence[Hashable]
    source_names: Sequence[Hashable] = ()
    category_codes: Mapping[Any, int] = {}
    sentinels: Mapping[Hashable, Vector] = {}

    @classmethod
    def from_records(cls, records: Sequence[Mapping[str, Any]], nodes: Sequence[Hashable]) -> Self:
        """Merge the `records` of the kind "columns". Without any transform, the inputs are the `nodes`."""
        fields: dict[str, Any] = {"inputs": nodes}
        for record in records:
            fields |= _get_parameters(record) if record["kind"] == "columns" else {}
        return cls(**fields)


def build_steps(records: Sequence[Mapping[str, Any]]) -> list[Step]:
    """Build the steps of the `Table.steps` records. A kind that is not in `STEP_CLASSES` has no inverse."""
    records = [record for record in records if record["kind"] != "columns"]
    for kind in (record["kind"] for record in records if record["kind"] not in STEP_CLASSES):
        raise ConfigError(f"this result cannot be applied to rows, because it was fitted with {kind}")
    return [STEP_CLASSES[record["kind"]](**_get_parameters(record)) for record in records]


def check_step_records(records: Sequence[Mapping[str, Any]], nodes: Sequence[Hashable]) -> None:
    """Raise a `ValueError` unless the `records` of a loaded file map a row of the inputs to the `nodes`."""
    try:
        training = TrainingColumns.from_records(records, nodes)
        TypeAdapter(
            tuple[list[Hashable], Sequence[Hashable], dict[Any, int], dict[Any, Any]]
        ).validate_python(training)
        rows = np.full((1, len(training.inputs)), np.nan)
        for step in build_steps(records):
            step = (
                step.fit_group(np.eye(2, rows.shape[1])) if isinstance(step, GroupStandardization) else step
            )
            rows = step.transform_rows(rows, rows, np.zeros(1, int))
        is_valid = rows.shape == (1, len(nodes)) and rows.dtype == float
    except ConfigError:
        return
    except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("steps: the parameters do not match the nodes")


def _get_parameters(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name != "kind"}


def _interpolate_columns(rows: Matrix, inputs: Matrix, outputs: Matrix) -> Matrix:
    """Interpolate each column between its knots, and extrapolate with their overall slope."""
    slopes = np.ptp(outputs, axis=1) / np.maximum(np.ptp(inputs, axis=1), np.finfo(float).tiny)
    inside = np.column_stack(
        [np.interp(*arguments) for arguments in zip(rows.T, inputs, outputs, strict=True)]
    )
    return inside + (rows - rows.clip(inputs[:, 0], inputs[:, -1])) * slopes
