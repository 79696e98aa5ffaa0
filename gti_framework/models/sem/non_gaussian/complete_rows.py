"""The rows from which the negentropy of the noise is estimated."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gti_framework.base.arrays import Indices, Matrix
from gti_framework.data.estimation.outliers import mask_outlier_cells
from gti_framework.data.samples import Samples
from gti_framework.io.tables.statistics import find_complete_rows, find_nonempty_rows
from gti_framework.models.sem.likelihood import SEMEvaluation, SEMLikelihood
from gti_framework.models.sem.non_gaussian.negentropy import Residuals


@dataclass(frozen=True, eq=False)
class CompleteRows:
    """The complete rows of a table's subsample, without robust weights, which would shrink the tails.

    Attributes
    ----------
    columns : ndarray of shape (D, T)
        Centered, and divided by the standard deviations of the likelihood's covariance.
    n_samples : float
        The effective sample size in a likelihood.
    independent_sample_count : float
        The effective sample size in a test: `n_samples` divided by the moments' `error_inflation`.
    """

    columns: Matrix
    n_samples: float
    independent_sample_count: float

    @classmethod
    def from_samples(cls, samples: Samples, order: Indices, likelihood: SEMLikelihood) -> Self | None:
        """Take the columns of `samples` in `order`. Return None if n_samples is at most len(order)."""
        table = samples.joint_table
        with np.errstate(over="ignore"):
            rows = (mask_outlier_cells(table) if samples.robust else table).statistics.subsample.strided_rows
        row_count = int((is_complete := find_complete_rows(rows)).sum())
        n_samples = min(row_count, likelihood.n_samples * row_count / int(find_nonempty_rows(rows).sum()))
        if n_samples <= len(order):
            return None
        columns = (rows if is_complete.all() else rows[is_complete]).T[order]
        columns -= columns.mean(axis=1, keepdims=True)
        columns /= (likelihood.units * likelihood.data.deviations)[:, None]
        return cls(np.ascontiguousarray(columns), n_samples, n_samples / likelihood.error_inflation)

    def compute_residuals(self, evaluation: SEMEvaluation) -> Residuals:
        return Residuals(evaluation.A * evaluation.likelihood.data.deviations, self.columns)
