"""An adapter for DAGMA (Bello, Aragam and Ravikumar, 2022)."""

import contextlib
import io

import numpy as np
from pydantic import NonNegativeFloat

import gti_framework as gti
from gti_plugins.estimators.adapter import Adapter
from gti_plugins.estimators.cycles import remove_cycles


class Dagma(Adapter):
    """DAGMA's linear model: a DAG by least squares under a log-determinant barrier."""

    name = "dagma"
    honours = frozenset({"directed", "acyclic"})

    class Options(gti.Options):
        l1: NonNegativeFloat = 0.02
        threshold: NonNegativeFloat = 0.3

    @classmethod
    def availability(cls) -> gti.Availability:
        # Its linear model needs none of the deep-learning libraries that the package asks for.
        return gti.Availability.of_package("dagma", "pip install --no-deps dagma tqdm")

    def fit(self, data: gti.Samples, context: gti.Context) -> gti.Estimate:
        from dagma.linear import DagmaLinear

        # DAGMA prints a progress bar, centers its argument in place, and mutates its default `s`.
        with contextlib.redirect_stderr(io.StringIO()):
            causes_in_rows = DagmaLinear("l2").fit(
                np.array(data.values),
                lambda1=self.options.l1,
                w_threshold=self.options.threshold,
                s=[1.0, 0.9, 0.8, 0.7, 0.6],
            )
        shift = remove_cycles(causes_in_rows.T)
        return gti.Estimate(shift, directed=True, description="DAG with equal noise, by DAGMA")


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [Dagma]
