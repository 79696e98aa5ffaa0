"""The evidence that the likelihood of the SEM gives on the directions of the edges."""

from functools import partial

import numpy as np

from gti_framework.base.arrays import Mask, Matrix
from gti_framework.core.graph_structure import compute_greedy_order
from gti_framework.inference.averaging.averagers import Averager, average_orders
from gti_framework.inference.averaging.dag_average import FREE_NOISE, NoisePrior
from gti_framework.inference.averaging.node_wise import FittedDag
from gti_framework.inference.averaging.regressions import RegressionData
from gti_framework.models.sem.likelihood import SEMLikelihood
from gti_framework.models.sem.selector import get_sem_evaluation
from gti_framework.search.dense_graph import DenseGraph
from gti_framework.selection.candidate import Candidate

# Nodes in one unit often have noise variances that differ by about this log ratio. That explains nearly equal
# variances, which would otherwise count as strong evidence for the order in which they are most equal.
SIMILAR_NOISE_SPREAD = 0.15


class SEMGraph(DenseGraph):
    """A graph of the SEM. A DAG is averaged over orders, and over the noise models that the options allow."""

    allows_free_noise = False

    def create_averager(self) -> Averager:
        return self.create_order_averager(self.identified_directions) or super().create_averager()

    def create_order_averager(
        self, identified: Mask | bool, reversal_costs: Matrix | None = None
    ) -> Averager | None:
        """Return the average over orders; None if the likelihood is no product of free regressions.

        `identified` and `reversal_costs`, shape (D, D), are the evidence beside the covariance.
        """
        candidate, likelihood = self.candidate, get_sem_evaluation(self.candidate).likelihood
        is_decomposable = not (
            likelihood.symmetric or candidate.point.cyclic or likelihood.noise.is_correlated
        )
        if not is_decomposable or likelihood.exact or candidate.criterion.constraints.nonnegative:
            return None
        create_dag = partial(_create_fitted_dag, candidate, self.allows_free_noise, reversal_costs)
        return partial(average_orders, create_dag, identified)


def _create_fitted_dag(
    candidate: Candidate, allows_free_noise: bool, reversal_costs: Matrix | None
) -> FittedDag:
    point = get_sem_evaluation(candidate)
    likelihood, n = point.likelihood, candidate.dimensions.n_nodes
    covariances, views, sample_fractions = likelihood.get_node_regressions(point)
    deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    correlations = covariances / (deviations[:, :, None] * deviations[:, None])
    data = RegressionData.from_sample_counts(
        correlations, views, likelihood.n_samples * sample_fractions, likelihood.n_rows
    )

    noise_priors = [FREE_NOISE]
    if not likelihood.noise.is_per_node:
        means = np.log(point.noise.variances / deviations[views, range(n)] ** 2)
        alternatives = [NoisePrior(means, SIMILAR_NOISE_SPREAD), FREE_NOISE] if allows_free_noise else []
        noise_priors = [NoisePrior(means, 0.0), *alternatives]
    parents = candidate.shift[:n] != 0
    penalties = np.zeros(parents.shape)
    if reversal_costs is not None:
        # The costs and then the orders are both divided by the dispersion. That measures the error of the
        # covariance, which non-Gaussian evidence shares only in part, so its square root remains.
        penalties[:, :n] = np.where(parents[:, :n], candidate.dispersion**1.5 * reversal_costs[:n, :n], 0).T
    return FittedDag(data, parents, compute_greedy_order(1.0 * parents[:, :n]), noise_priors, penalties)


def describe_orientation_evidence(likelihood: SEMLikelihood) -> str:
    """Return what distinguishes an edge from its reverse under `likelihood`."""
    columns = "the nodes and their regressors" if likelihood.n_regressors else "the nodes"
    assumption = "" if likelihood.noise.is_per_node else f", and on the {likelihood.noise.description}"
    return f"the pattern of the covariance of {columns}{assumption}"
