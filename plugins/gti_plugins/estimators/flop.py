"""An adapter for FLOP, the order search of the package flopsearch."""

from pydantic import NonNegativeInt, PositiveFloat

import gti_framework as gti
from gti_plugins.estimators.adapter import Adapter

# FLOP marks a compelled edge with 1, and a reversible edge with 2 in both directions.
DIRECTED_MARK = 1


class Flop(Adapter):
    """FLOP: a Markov equivalence class of DAGs, from a search over node orders. It estimates no weights.

    The package takes no seed, so results with restarts can differ between calls.
    """

    name = "flop"
    honours = frozenset({"directed"})
    recovers = "support"

    class Options(gti.Options):
        penalty: PositiveFloat = 2.0
        # Without restarts, the search usually misorients even one collider among four nodes.
        restarts: NonNegativeInt = 50

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("flopsearch", "pip install flopsearch")

    def fit(self, data: gti.Samples, context: gti.Context) -> gti.Estimate:
        import flopsearch

        marks = flopsearch.flop(
            self.copy_tall_rows(data), self.options.penalty, restarts=self.options.restarts
        ).T
        return gti.Estimate(
            (marks != 0).astype(float),
            directed=True,
            determined=marks == DIRECTED_MARK,
            description="equivalence class of DAGs, by FLOP",
            notes=[
                "FLOP gives no weights: every edge has weight 1, and an unoriented one is listed both ways."
            ],
        )


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [Flop]
