"""The methods of `Result` that use the fitted graph as a Gaussian model of new rows."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.base.errors import ConfigError, make_unknown_name_error
from gti_framework.base.options import Options
from gti_framework.core.calibration import Calibration
from gti_framework.core.estimate import Estimate
from gti_framework.core.probabilities import Deferred
from gti_framework.results.views import build_flat_index

if TYPE_CHECKING:
    import pandas as pd

    from gti_framework.io.tables.raw_table import RawTable
    from gti_framework.prediction.predictor import Predictor
    from gti_framework.prediction.tables import MatchedTable


class _Arguments(Options):
    step_count: Annotated[int, Field(ge=1)] = 1
    row_count: Annotated[int, Field(ge=1)] = 1
    seed: Annotated[int, Field(ge=0)] = 0


class ApplicableResult:
    """The base of `Result` that applies the graph to rows. The attributes below are declared there."""

    if TYPE_CHECKING:
        estimate: Estimate
        nodes: list[Hashable]
        n_samples: float | None
        settings: dict[str, Any]
        recovers: Any
        mean: Vector | None
        steps: list[dict[str, Any]] | None
        calibration: Deferred[Calibration] | None

        @cached_property
        def determined(self) -> Mask | None: ...

    @cached_property
    def precision(self) -> Matrix | None:
        """The inverse of `covariance`, shape (N, N), zero for constant nodes; None without a covariance.

        A singular covariance, as of nodes with a constant sum, gives the pseudo-inverse of its correlations.
        """
        from gti_framework.data.covariance import compute_standard_deviations

        if (covariance := self.estimate.covariance) is None:
            return None
        units = np.outer(std := compute_standard_deviations(covariance), std)
        return np.linalg.pinv(covariance / units, hermitian=True, rtol=1e-13) / units

    def impute_missing(self, X: Any) -> Any:
        """A copy of `X`, with each missing value of a node predicted from the rest of its row and the past.

        `X` is a DataFrame, an array or a path, in the units of the data before preprocessing. Its columns are
        matched by name, or by position if they have no names. Other columns are returned unchanged.
        """
        from gti_framework.prediction.frames import apply_to_cells

        return apply_to_cells("impute_missing", X, self._match_table)

    def forecast_rows(self, X: Any, step_count: int = 1) -> Any:
        """The predicted nodes of the `step_count` rows after `X`, which is as in `impute_missing`.

        A fit without lags, differences or a season predicts the mean.
        """
        from gti_framework.prediction.frames import forecast_table

        step_count = _Arguments.parse({"step_count": step_count}, "argument").step_count
        return forecast_table(X, step_count, self._match_table)

    def score_anomalies(self, X: Any) -> Any:
        """The two-sided p-value of each node's cell in `X`, given the rest of its row and the past.

        `X` is as in `impute_missing`. The p-values are calibrated on cross-validated residuals of the fitted
        table, or are Gaussian for a fit of a covariance. A missing cell or a constant node gives NaN.
        """
        from gti_framework.prediction.frames import apply_to_cells

        return apply_to_cells("score_anomalies", X, self._match_table)

    def generate_samples(self, row_count: int, seed: int = 0) -> pd.DataFrame:
        """A table of `row_count` rows drawn from the fitted graph with `seed`, in the data's own units.

        With lags the rows are consecutive. Covariates are at their means, and differences are summed from 0.
        """
        import pandas as pd

        arguments = _Arguments.parse({"row_count": row_count, "seed": seed}, "argument")
        predictor = self._build_predictor(for_samples=True)
        rows = predictor.generate_samples(arguments.row_count, np.random.default_rng(arguments.seed))
        return pd.DataFrame(rows, columns=build_flat_index(self.nodes))

    def compute_effects(self, source: Hashable) -> pd.DataFrame:
        """The total effect on each other node, within the same row, of raising the node `source` by 1.

        Returns
        -------
        DataFrame
            `target`, `effect`, the 95% interval `lower` to `upper`, and `determined`, in the units of the
            weights. If an edge of undetermined direction could lie on a path to the target, `determined` is
            False, `effect` is NaN, and the interval spans the possible orientations.
        """
        import pandas as pd

        from gti_framework.prediction.effects import compute_total_effects

        names = list(map(str, self.nodes))
        if str(source) not in names:
            raise make_unknown_name_error("node", source, names)
        if self.recovers != "weights":
            raise ConfigError(
                f"effects require weights, but this estimator recovers only the {self.recovers}"
            )
        index = names.index(str(source))
        effects = compute_total_effects(self.estimate, self.determined, self.n_samples or math.inf, index)
        table = pd.DataFrame({"target": build_flat_index(self.nodes), **effects._asdict()})
        return table.drop(index=index).reset_index(drop=True)

    @cached_property
    def _predictor(self) -> Predictor:
        return self._build_predictor(for_samples=False)

    def _build_predictor(self, for_samples: bool) -> Predictor:
        """Build the predictor, or raise a `ConfigError` that names what the result lacks."""
        from gti_framework.prediction.gaussian import WindowGaussian
        from gti_framework.prediction.predictor import Predictor
        from gti_framework.prediction.steps import TrainingColumns, build_steps

        estimate, mean = self.estimate, self.mean
        if estimate.covariance is None:
            raise ConfigError(
                f"this result has no covariance, so it cannot model rows: {estimate.description}"
            )
        if self.steps is None:
            raise ConfigError(
                "this result has no mean and no record of its preprocessing, as in files of "
                "format versions 1 and 2; fit the table again"
            )
        if mean is None and not for_samples:
            raise ConfigError("this result has no mean; fit the table, or pass mean= with the covariance")
        has_lags = estimate.lagged is not None and len(estimate.lagged) > 0
        if (covariance := estimate.joint_covariance if has_lags else estimate.covariance) is None:
            raise ConfigError("this result has no covariance of its lags, so it cannot model rows")
        calibration = None if for_samples or self.calibration is None else self.calibration.get_value()
        if calibration is not None and calibration.covariance is not None:
            covariance = calibration.covariance
        gaussian = WindowGaussian(np.zeros(len(self.nodes)) if mean is None else mean, covariance)
        column_count = len(TrainingColumns.from_records(self.steps, self.nodes).inputs)
        return Predictor(build_steps(self.steps), gaussian, calibration, column_count)

    def _match_table(self, raw_table: RawTable) -> MatchedTable:
        from gti_framework.prediction.steps import TrainingColumns
        from gti_framework.prediction.tables import MatchedTable

        training = TrainingColumns.from_records(self.steps or [], self.nodes)
        return MatchedTable(raw_table, self._predictor, training, self.settings)
