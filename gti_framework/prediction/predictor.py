"""Imputation, forecasts, anomaly scores and samples, for one series of consecutive rows as an array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gti_framework.base.arrays import Indices, Matrix
from gti_framework.core.calibration import Calibration
from gti_framework.prediction.calibration import compute_p_values
from gti_framework.prediction.gaussian import WindowGaussian
from gti_framework.prediction.steps import Difference, GroupStandardization, Season, Step

# The phase of a season is estimated from this many rows, or two periods, on a grid of at most this size.
PHASE_ROW_COUNT, MAX_PHASE_COUNT = 200, 200


@dataclass(frozen=True, eq=False)
class Predictor:
    """The preprocessing `steps` of a fit, and the `gaussian` of their output.

    Rows are in the data's own units, and have `column_count` columns: the N nodes, then any covariates.
    `times` are their indices in the series.
    """

    steps: Sequence[Step]
    gaussian: WindowGaussian
    calibration: Calibration | None
    column_count: int

    @property
    def memory(self) -> int:
        """The number of preceding rows on which the prediction of a row depends."""
        return self.gaussian.lag_count + sum(step.memory for step in self.steps)

    @property
    def is_sequential(self) -> bool:
        """Whether a step reads the previous row, which must then be imputed first."""
        return any(step.memory for step in self.steps)

    def fit_series_parameters(self, rows: Matrix) -> Self:
        """Estimate from the first `rows` of a series what differs between series: group means and phases."""
        predictor, times = self, np.arange(len(rows))
        for index, step in enumerate(self.steps):
            if isinstance(step, GroupStandardization):
                predictor = predictor._replace_step(
                    index, step.fit_group(predictor._apply_steps(rows, times)[index])
                )
            elif isinstance(step, Season):
                count = min(math.ceil(step.period), MAX_PHASE_COUNT)
                phases = np.linspace(
                    0, step.period, count if step.period == count else MAX_PHASE_COUNT, False
                )
                head = rows[: max(PHASE_ROW_COUNT, math.ceil(2 * step.period))]
                candidates = (predictor._replace_step(index, replace(step, phase=phase)) for phase in phases)
                predictor = min(candidates, key=lambda candidate: candidate._compute_deviance(head))
        return predictor

    def impute_missing(self, rows: Matrix, times: Indices) -> Matrix:
        """Return the nodes, with each NaN predicted from the rest of its row and from the past."""
        n = self.gaussian.node_count
        incomplete = np.flatnonzero(np.isnan(rows[:, :n]).any(axis=1))
        if self.is_sequential:
            return self._fill_sequentially(rows.copy(), times, incomplete)[:, :n]
        filled = rows[:, :n].copy()
        filled[incomplete] = self._fill_rows(rows, times, incomplete)[:, :n]
        return filled

    def forecast_rows(self, rows: Matrix, times: Indices, step_count: int) -> Matrix:
        """Return the predicted nodes of the `step_count` rows that follow `rows`."""
        extended = np.vstack([rows, np.full((step_count, self.column_count), np.nan)])
        times = times[0] + np.arange(len(extended))
        indices = np.flatnonzero(np.isnan(extended).any(axis=1))
        return self._fill_sequentially(extended, times, indices)[len(rows) :, : self.gaussian.node_count]

    def score_anomalies(self, rows: Matrix, times: Indices) -> Matrix:
        """Return the p-value of each node's cell, given the rest of its row and the past."""
        windows = self.gaussian.stack_windows(self._apply_steps(rows, times)[-1])
        return compute_p_values(self.gaussian.compute_residuals(windows), self.calibration)

    def generate_samples(self, row_count: int, rng: np.random.Generator) -> Matrix:
        """Draw consecutive rows of the nodes. Covariates are at their means, and differences start from 0."""
        rows, times = self.gaussian.generate_rows(row_count, rng), np.arange(row_count)
        inputs = self._apply_steps(np.full((1, self.column_count), np.nan), times[:1])[:-1]
        for step, stage in zip(reversed(self.steps), reversed(inputs), strict=True):
            unknown = np.broadcast_to(stage, (row_count, stage.shape[1]))
            if not step.memory:
                rows = step.restore_rows(rows, unknown, unknown, times)
                continue
            previous = np.full((1, rows.shape[1]), 0 if isinstance(step, Difference) else np.nan)
            for time in times:
                rows[[time]] = previous = step.restore_rows(
                    rows[[time]], unknown[:1], previous, times[[time]]
                )
        return rows[:, : self.gaussian.node_count]

    def _apply_steps(self, rows: Matrix, times: Indices) -> list[Matrix]:
        """Return the input of each step, followed by the output of the last."""
        stages = [rows]
        for step in self.steps:
            stages.append(step.transform_rows(stages[-1], _get_previous_rows(stages[-1]), times))
        return stages

    def _fill_rows(self, rows: Matrix, times: Indices, indices: Indices) -> Matrix:
        """Return `rows[indices]` with each NaN replaced by its prediction."""
        *inputs, output = self._apply_steps(rows, times)
        gaussian = self.gaussian
        predicted = gaussian.restore_rows(gaussian.fill_windows(gaussian.stack_windows(output)[indices]))
        for step, stage in zip(reversed(self.steps), reversed(inputs), strict=True):
            predicted = step.restore_rows(
                predicted, stage[indices], _get_previous_rows(stage)[indices], times[indices]
            )
        return np.where(np.isnan(rows[indices]), predicted, rows[indices])

    def _fill_sequentially(self, rows: Matrix, times: Indices, indices: Indices) -> Matrix:
        """Fill `rows[indices]` in place and in order, so that each prediction can use the previous ones."""
        for index in indices:
            span = slice(max(index - self.memory, 0), index + 1)
            rows[index] = self._fill_rows(rows[span], times[span], np.array([-1]))
        return rows

    def _compute_deviance(self, rows: Matrix) -> float:
        """Return the sum of the squared Mahalanobis norms of the windows of `rows`."""
        output = self._apply_steps(rows, np.arange(len(rows)))[-1]
        windows = self.gaussian.fill_windows(self.gaussian.stack_windows(output))
        return float(np.vdot(windows @ self.gaussian.precision, windows))

    def _replace_step(self, index: int, step: Step) -> Self:
        return replace(self, steps=[*self.steps[:index], step, *self.steps[index + 1 :]])


def _get_previous_rows(rows: Matrix) -> Matrix:
    """Return the row before each of `rows`; NaN before the first."""
    return np.vstack([np.full((1, rows.shape[1]), np.nan), rows])[:-1]
