"""What a result keeps of its data, so that it can be applied to new rows."""

from typing import Any, NamedTuple

import numpy as np

from gti_framework.base.arrays import Mask, Vector
from gti_framework.core.calibration import Calibration
from gti_framework.core.estimate import Estimate
from gti_framework.core.probabilities import Deferred
from gti_framework.core.settings import Settings
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples


class TrainingRecord(NamedTuple):
    """The attributes of `Result` with these names."""

    mean: Vector | None
    steps: list[dict[str, Any]]
    calibration: Deferred[Calibration] | None = None


def record_training_data(
    data: Data, fitted: Data, is_fitted: Mask, estimate: Estimate, settings: Settings
) -> TrainingRecord:
    """Describe the prepared `data`. `fitted` holds their `is_fitted` nodes; `estimate` covers all nodes."""
    if not isinstance(data, Samples):
        steps = [
            {"kind": f"{name} on a covariance"}
            for name in ("regress_out", "standardize")
            if getattr(settings, name)
        ]
        return TrainingRecord(getattr(data, "mean", None), steps)
    if data.table.sparse_rows is not None:
        return TrainingRecord(
            data.moments.mean, [] if estimate.covariance is None else list(data.table.steps)
        )
    statistics, moments = data.table.statistics, fitted.moments if isinstance(fitted, Samples) else fitted
    mean = np.where(statistics.varying, statistics.mean, statistics.minimum)
    if isinstance(moments, Moments) and moments.mean is not None:
        mean[is_fitted] = moments.mean
    if estimate.covariance is None:
        return TrainingRecord(mean, [])
    has_lags = estimate.lagged is not None and len(estimate.lagged) > 0
    if (covariance := estimate.joint_covariance if has_lags else estimate.covariance) is None:
        return TrainingRecord(mean, list(data.table.steps))
    subsample, row_count = statistics.subsample, statistics.nonempty_row_count

    def compute_calibration() -> Calibration:
        from gti_framework.prediction.calibration import calibrate_predictor

        # An edge gives each of its two nodes a coefficient in its regression on all other nodes.
        arrays = estimate.lagged, estimate.parameters.get("loadings")
        count = np.count_nonzero(estimate.shift) * (1 + bool(estimate.directed))
        count += 2 * sum(np.count_nonzero(array) for array in arrays if array is not None)
        rows = subsample.head_rows if has_lags else subsample.strided_rows
        return calibrate_predictor(rows, mean, covariance, count / len(mean) / row_count)

    return TrainingRecord(mean, list(data.table.steps), Deferred(compute_calibration))
