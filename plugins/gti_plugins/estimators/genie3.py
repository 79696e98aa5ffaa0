"""Edge ranking by random forests, after GENIE3 (Huynh-Thu, Irrthum, Wehenkel and Geurts, 2010)."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

import gti_framework as gti
from gti_plugins.estimators.adapter import Adapter


class Genie3(Adapter):
    """GENIE3-style ranking: the importance of each node in a random forest that predicts another.

    An edge is kept if its importance is at least `threshold` standard deviations above the mean over all
    pairs. `parameters["importances"]`, shape (N, N), has every importance, with a row for each target.
    """

    name = "genie3"
    honours = frozenset()
    recovers = "support"

    class Options(gti.Options):
        tree_count: PositiveInt = 100
        threshold: NonNegativeFloat = 1.0

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("sklearn", "pip install scikit-learn")

    def fit(self, data: gti.Samples, context: gti.Context) -> gti.Estimate:
        from sklearn.ensemble import RandomForestRegressor

        # The trees work in single precision, which would lose small variations about a large mean.
        rows = (data.values - data.values.mean(axis=0)) / data.values.std(axis=0)
        node_count = rows.shape[1]
        is_pair, importances = ~np.eye(node_count, dtype=bool), np.zeros((node_count, node_count))
        for target, is_source in enumerate(is_pair):
            context.progress("forests", target, node_count)
            forest = RandomForestRegressor(
                self.options.tree_count, max_features="sqrt", random_state=context.rng.integers(2**32)
            )
            importances[target, is_source] = forest.fit(
                rows[:, is_source], rows[:, target]
            ).feature_importances_
        cutoff = importances[is_pair].mean() + self.options.threshold * importances[is_pair].std()
        return gti.Estimate(
            np.where(importances >= cutoff, importances, 0),
            directed=True,
            description="random forest importances",
            notes=["These weights are feature importances. They point from predictor to predicted."],
            parameters={"importances": importances},
        )


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [Genie3]
