"""An adapter for PCMCI+ (Runge, 2020), from the package tigramite."""

from typing import Annotated

import numpy as np
from pydantic import Field

import gti_framework as gti
from gti_plugins.estimators.adapter import Adapter

# Tigramite's edge marks: directed from the first node to the second; unoriented; conflicting orientations.
DIRECTED_MARK, UNORIENTED_MARKS = "-->", ("o-o", "x-x")
MISSING_FLAG = np.finfo(float).max


class PCMCI(Adapter):
    """PCMCI+: contemporaneous and lagged edges of a time series, from partial-correlation tests.

    The maximum lag is the model's option `lags`, and at least 1.
    """

    name = "pcmci"
    honours = frozenset({"directed", "lags"})
    recovers = "support"

    class Options(gti.Options):
        alpha: Annotated[float, Field(gt=0, lt=1)] = 0.01

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("tigramite", "pip install tigramite")

    def fit(self, data: gti.Samples, context: gti.Context) -> gti.Estimate:
        from tigramite import data_processing, pcmci
        from tigramite.independence_tests.parcorr import ParCorr

        rows, lags = data.table.to_array(), getattr(context.model.options, "lags", 0) or 1
        if lags == "auto":
            raise gti.ConfigError("the estimator 'pcmci' does not support lags='auto'; pass an integer")
        # Each test uses windows of 2·lags + 1 complete rows, and a partial correlation needs 4 of them.
        is_complete = np.isfinite(rows).all(axis=1)
        if np.sum(np.convolve(is_complete, np.ones(min(2 * lags, len(rows)) + 1)) > 2 * lags) < 4:
            raise gti.InputError(f"pcmci with lags={lags} needs longer runs of complete rows")
        # Exclude the windows that contain a missing value or a boundary between groups.
        missing_options = (
            {} if is_complete.all() else {"missing_flag": MISSING_FLAG, "remove_missing_upto_maxlag": True}
        )
        series = data_processing.DataFrame(np.nan_to_num(rows, nan=MISSING_FLAG), **missing_options)
        output = pcmci.PCMCI(series, ParCorr()).run_pcmciplus(tau_max=lags, pc_alpha=self.options.alpha)
        marks = output["graph"].T
        edges = np.isin(marks, (DIRECTED_MARK, *UNORIENTED_MARKS)).astype(float)
        return gti.Estimate(
            edges[0],
            directed=True,
            determined=marks[0] == DIRECTED_MARK,
            lagged=edges[1:],
            description="time series graph, by PCMCI+",
            arrows_rest_on="the order in time, and tests of conditional independence",
            notes=[
                "PCMCI+ gives no weights: every edge has weight 1, and an unoriented one is listed both ways."
            ],
        )


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [PCMCI]
