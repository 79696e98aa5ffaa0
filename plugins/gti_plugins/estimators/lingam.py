"""An adapter for DirectLiNGAM (Shimizu et al., 2011), from the package lingam."""

import gti_framework as gti
from gti_plugins.estimators.adapter import Adapter

# lingam and pygam pin old releases of SciPy, which DirectLiNGAM does not need.
INSTALL_COMMANDS = (
    "pip install --no-deps lingam pygam && "
    "pip install autograd graphviz progressbar2 psy scikit-learn semopy statsmodels"
)


class Lingam(Adapter):
    """DirectLiNGAM: a causal order from non-Gaussian noise, then the parents by the adaptive lasso."""

    name = "lingam"
    honours = frozenset({"directed", "acyclic"})

    @classmethod
    def availability(cls) -> gti.Availability:
        return gti.Availability.of_package("lingam", INSTALL_COMMANDS)

    def fit(self, data: gti.Samples, context: gti.Context) -> gti.Estimate:
        from lingam import DirectLiNGAM

        return gti.Estimate(
            DirectLiNGAM().fit(self.copy_tall_rows(data)).adjacency_matrix_,
            directed=True,
            description="DAG with non-Gaussian noise, by DirectLiNGAM",
            arrows_rest_on="the assumption that the noise is not Gaussian, which this method does not test",
        )


@gti.hookimpl
def gti_estimators() -> list[type[gti.Estimator]]:
    return [Lingam]
