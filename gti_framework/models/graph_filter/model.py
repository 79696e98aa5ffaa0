"""The `GraphFilter` model."""

from typing import TYPE_CHECKING

import numpy as np

from gti_framework.core.components import Context, Solve
from gti_framework.core.estimate import Estimate
from gti_framework.core.features import list_undirected_features
from gti_framework.data.moments import Moments
from gti_framework.models.base import Model
from gti_framework.models.graph_filter.options import GraphFilterOptions

if TYPE_CHECKING:
    from gti_framework.search.strategy import SearchStrategy


class GraphFilter(Model):
    """A stationary signal on an undirected graph: the covariance is D (g(S) + τI) D, g(x) = (1 − κx)^(−1/κ).

    S is the adjacency matrix or minus the Laplacian, and D is one scale or one for each node. The score
    selects whatever is "auto". `result.parameters` holds "laplacian", "exponent", "measurement_noise"
    and, if fitted, "exponent_stderr" and "measurement_noise_stderr".

    Parameters
    ----------
    exponent : "auto" or float
        κ, from −1 to 1.5. It is 1 for a Markov network, 0.5 for a stable SEM, 0 for heat diffusion and
        −1/(2k) for k steps of consensus.
    laplacian : "auto" or bool
        Whether S is minus the Laplacian of a graph with nonnegative weights. The row mean is then free.
    measurement_noise : "auto", bool or float
        Whether white noise is added to the signal, or its known variance.
    factors, forbidden, required, nonnegative, penalty, tree
        As in `FactorOptions`.
    """

    name = "filter"
    Options = GraphFilterOptions
    assumptions = (
        "the data are white noise filtered by the graph; the filter is a monotone function of its spectrum"
    )
    features = list_undirected_features(
        no_directions="its covariance is a function of a symmetric shift; "
        "the model 'sem' fits directed graphs",
        no_inputs="its input is white noise; the model 'sem' uses measured inputs",
    )

    def estimate(self, data: Moments, solve: Solve) -> Estimate:
        from gti_framework.models.graph_filter.variants import FilterVariants
        from gti_framework.selection.covariance import Covariance

        variants = FilterVariants(Covariance.from_moments(data), self.options, self.priors(data, False))
        return variants.estimate_dense_graph()

    def start(self, data: Moments, solve: Solve) -> Estimate:
        return Estimate(np.zeros_like(data.covariance), directed=False)

    def create_strategy(
        self, data: Moments, context: Context, start: Estimate | None = None
    ) -> SearchStrategy:
        from gti_framework.models.graph_filter.strategy import FilterStrategy

        return FilterStrategy(data, context, self.options, self.priors(data, False, context))
