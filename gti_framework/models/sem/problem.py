"""The likelihoods and constraints of the SEM on one data set, with the nodes in a canonical order."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from gti_framework.base.arrays import Indices, Mask, Matrix
from gti_framework.base.errors import ConfigError
from gti_framework.base.names import format_names
from gti_framework.core.components import Context
from gti_framework.core.estimate import Estimate
from gti_framework.core.graph_structure import find_cycle_nodes
from gti_framework.data.covariance import to_correlation
from gti_framework.data.moments import GroupMoments, Moments
from gti_framework.models import lags
from gti_framework.models.sem.experiment import Experiment, resolve_targets
from gti_framework.models.sem.interventions import InterventionalLikelihood
from gti_framework.models.sem.likelihood import SEMLikelihood
from gti_framework.models.sem.mean_shifts import allow_for_batch_effects, compute_direct_effect_evidence
from gti_framework.models.sem.options import SEMOptions, build_noise_models
from gti_framework.search.whitening.tuning import EDGE_THRESHOLD_NOISE_LEVELS
from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.covariance import Covariance

# Feedback may be strong if the skewness of the spectrum of the partial correlations is below this.
FEEDBACK_MAX_SKEWNESS = -0.2
# A common factor has one sign on more than this fraction of the nodes.
COMMON_FACTOR_NODE_FRACTION = 0.9


class SEMProblem:
    """The SEM with `options` on `data`. The canonical order makes a fit independent of the column order.

    Attributes
    ----------
    data : Moments
        In the canonical order.
    columns : int array, shape (D,)
        The table's column for each node and then each regressor.
    likelihoods : list of SEMLikelihood
        One for each noise model, simplest first.
    constraints : EdgeConstraints
        Over nodes and regressors.
    previous_shift : array of shape (D, D), or None
        The graph of the previous window.
    """

    def __init__(self, options: SEMOptions, data: Moments, context: Context) -> None:
        n, width = len(data.nodes), len(data.joint.nodes)
        self.options, self.context, self._order = options, context, _compute_canonical_order(data.covariance)
        self.columns = (np.arange(0, width, n)[:, None] + self._order).ravel()
        self.data = ordered = data.select_nodes(self._order)
        self.previous_shift = self.permute_to_internal(context.previous) if context.previous else None

        constraints = EdgeConstraints.from_options(
            options, ordered, options.directed, data.lag_count, data.has_inputs
        )
        if (
            options.acyclic
            and constraints.required.any()
            and (is_cyclic := find_cycle_nodes(constraints.required)[:n]).any()
        ):
            names = format_names(data.nodes[k] for k in np.sort(self._order[is_cyclic]))
            raise ConfigError(f"the graph must be acyclic, but required edges form a cycle: {names}")

        stable_only, self._targets = options.stable is True or not options.contemporaneous, None
        self.likelihoods: list[SEMLikelihood]
        if options.interventions:
            if data.has_constant_row_sum:
                raise ConfigError(
                    "interventions need columns that do not sum to a constant; remove one with --drop"
                )
            self._targets = resolve_targets(options.interventions, context.samples, ordered.nodes)
            interventional, evidence = self._create_interventional_likelihood(self._targets, stable_only)
            # Without a test of fit, nothing shows that an unstable graph is more than overfitting.
            interventional.stable_only |= options.stable == "auto" and not interventional.testable
            self.likelihoods, unidentified = [interventional], interventional.cut_off & ~constraints.required
            constraints = replace(
                constraints, forbidden=constraints.forbidden | unidentified, edge_evidence=evidence
            )
        else:
            covariance = Covariance.from_moments(ordered.joint)
            self.likelihoods = [
                SEMLikelihood(
                    covariance, noise, not options.directed, options.factors, stable_only, width - n
                )
                for noise in build_noise_models(options, ordered)
            ]
        for likelihood in self.likelihoods:
            likelihood.has_inputs = data.has_inputs
        previous = None if self.previous_shift is None else self.previous_shift != 0
        self.constraints = replace(
            constraints, previous=previous, stable=options.stable, acyclic=options.acyclic
        )

    @cached_property
    def has_feedback_evidence(self) -> bool:
        """Whether the data show signs of strong feedback, or the options call for a search for it.

        With the precision A², the partial correlation of second neighbors opposes the sign of their path.
        Under strong feedback such triangles dominate, and skew the spectrum to the left. In real tables
        second neighbors agree with their path instead.
        """
        likelihood = self.likelihoods[-1]
        if likelihood.noise.is_known or likelihood.exact or self.options.stable is False:
            return True
        data = likelihood.innovations
        identity, aspect_ratio = np.eye(data.n_nodes), data.n_nodes / data.n_samples
        ridge = data.has_few_rows * aspect_ratio * identity
        partials, max_skewness = (
            identity - to_correlation(np.linalg.inv(data.correlations + ridge)),
            FEEDBACK_MAX_SKEWNESS,
        )
        if not data.has_few_rows:
            # Sampling error skews the spectrum too, although the threshold removes most of it.
            partials *= np.abs(partials) > EDGE_THRESHOLD_NOISE_LEVELS * data.noise_level
            max_skewness -= (2 * aspect_ratio) ** 2
        return bool(np.vdot(partials @ partials, partials) < max_skewness * np.vdot(partials, partials))

    @cached_property
    def has_weak_feedback(self) -> bool:
        """Whether the data rule out strong feedback.

        Few rows hide its evidence. It is then ruled out only if the first principal component has one sign
        on nearly all nodes, as under a common factor: that of an unstable graph has mixed signs.
        """
        data = self.likelihoods[-1].data
        if self.has_feedback_evidence or not data.has_few_rows:
            return not self.has_feedback_evidence
        component = eigh(data.correlations, subset_by_index=[data.n_nodes - 1] * 2)[1]
        return bool(max(np.mean(component > 0), np.mean(component < 0)) > COMMON_FACTOR_NODE_FRACTION)

    def create_group_likelihood(self, likelihood: SEMLikelihood, group: GroupMoments) -> SEMLikelihood:
        """Return the likelihood of `group` under the assumptions of `likelihood`."""
        if self._targets:
            experiment = Experiment.from_groups(
                [group], {group.label: self._targets[group.label]}, likelihood.width
            )
            return InterventionalLikelihood(experiment, group.moments.n_samples / group.moments.n_rows)
        return likelihood.with_data(Covariance.from_moments(group.moments))

    def permute_to_internal(self, estimate: Estimate) -> Matrix:
        """Return the shift of `estimate`, with its lagged blocks, in the canonical order, shape (D, D)."""
        graph = Estimate(estimate.shift, lagged=estimate.lagged).placed(
            np.argsort(self._order), len(self._order)
        )
        return lags.stack_estimate(graph, self.data.lag_count, len(self.columns), not self.options.directed)

    def restore_node_order(self, estimate: Estimate) -> Estimate:
        """Return `estimate`, whose matrices have shape (D, D), split into blocks in the table's order."""
        n = len(self._order)
        return lags.unstack_estimate(estimate, n, self.data.lag_count).placed(self._order, n)

    def _create_interventional_likelihood(
        self, targets: Mapping[Hashable, Mask], stable_only: bool
    ) -> tuple[InterventionalLikelihood, Matrix | None]:
        """Return the likelihood, and the evidence of direct effects of the targets on the means."""
        data, samples, evidence = self.data, self.context.samples, None
        group_means = samples.table.group_means if samples else None
        means = group_means.to_array(data.nodes) if group_means else None
        experiment = Experiment.from_groups(data.groups, targets, len(self.columns), means)
        if means is not None:
            experiment, degrees = allow_for_batch_effects(experiment)
            evidence = np.pad(
                compute_direct_effect_evidence(experiment, degrees),
                (0, len(self.columns) - len(data.nodes)),
                constant_values=-np.inf,
            )
        samples_per_row = data.n_samples / data.n_rows
        return InterventionalLikelihood(
            experiment, samples_per_row, data.error_inflation, stable_only
        ), evidence


def _compute_canonical_order(covariance: Matrix) -> Indices:
    """Sort the nodes by their sum of squared correlations, which is invariant to units and order."""
    variances = covariance.diagonal()
    sums = ((covariance / variances) * (covariance.T / variances[:, None])).sum(axis=1)
    return np.argsort(sums.round(9), kind="stable")
