"""The `SEM` component."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from gti_framework.base.errors import ConfigError, InputError
from gti_framework.base.notes import get_note_code
from gti_framework.core.components import Context, Solve
from gti_framework.core.estimate import Estimate
from gti_framework.data.base import Data
from gti_framework.data.estimation.moment_estimate import estimate_moments
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.models.base import Model
from gti_framework.models.sem import spectral_estimator
from gti_framework.models.sem.options import SEMOptions, build_noise_models, describe_model
from gti_framework.models.sem.parameterization import create_parameterizations
from gti_framework.search.screened.parameterization import PrecisionParameterization

if TYPE_CHECKING:
    from gti_framework.models.sem.likelihood import SEMLikelihood
    from gti_framework.search.strategy import SearchStrategy


class SEM(Model):
    """The structural equation model x = Sx + e, or with lags x(t) = Sx(t) + Σ B(k)x(t − k) + e(t).

    Parameters
    ----------
    directed : bool, default False
        Fit directed edges, which may form cycles.
    acyclic : bool, default False
        Return a DAG. Implies `directed`.
    noise : "auto", "equal", "unequal", "unit-free", number, vector or matrix, default "auto"
        "equal" is one unknown variance, "unequal" one for each node, and "unit-free" an unknown unit for
        each column; under "auto" they compete. Numbers are the known variance, variances or covariance.
    stable : bool or "auto", default "auto"
        Whether I − S must be positive definite or, if directed, S must have a spectral radius below one.
        "auto" adds a penalty to the score of an unstable graph.
    non_gaussian : bool or "auto", default "auto"
        Whether to orient a directed graph by the non-Gaussianity of the noise. "auto" does so where the
        residuals behave as independent non-Gaussian sources. It needs the rows, not a covariance.
    interventions : mapping, optional
        From the label of a group of rows to the nodes that were set in it. Implies `directed`.
    measurement_noise : bool, "auto" or float, default False
        White noise of one variance τ on every column of a directed graph. True fits τ, "auto" does so if
        that lowers the score, and a number is the known τ. `result.parameters` holds "measurement_noise"
        and, if fitted, "measurement_noise_stderr".
    forbidden, required, nonnegative, penalty, sources, tiers, lags, contemporaneous, factors
        As in `GraphOptions` and `FactorOptions`.
    """

    name = "sem"
    Options = SEMOptions
    options: SEMOptions
    assumptions = (
        "each node is a weighted sum of its neighbours plus noise of its own; nodes without an edge can "
        "still be related through others"
    )
    features: ClassVar = {
        "constraints": True,
        "directed": True,
        "acyclic": True,
        "factors": True,
        "lags": True,
        "interventions": True,
        "non_gaussian": True,
        "inputs": True,
        "groups": True,
        "unobserved_pairs": True,
        "exact_moments": True,
        "filter_matrix": "it matches covariances; the model 'polynomial' deconvolves a filter matrix",
    }

    def estimate(self, data: Moments, solve: Solve) -> Estimate:
        options, noise = self.options, build_noise_models(self.options, data)[0]
        disabled = {
            name for name in ("factors", "non_gaussian", "measurement_noise") if not getattr(options, name)
        }
        if unsupported := options.changed().keys() - {"directed", "noise", "stable"} - disabled:
            raise ConfigError(
                f"the published estimator (refine=False) cannot honour: {', '.join(sorted(unsupported))}"
            )
        if not noise.is_known and (options.directed or noise.is_per_node):
            requirement = "known noise for a directed graph" if options.directed else "known or equal noise"
            raise ConfigError(
                f"the published estimator (refine=False) needs {requirement}, such as noise=1.0"
            )
        if not spectral_estimator.has_full_rank(data := data.with_row_mean_variance()):
            raise InputError(
                "the published estimator (refine=False) needs a covariance of full rank, and so more "
                f"samples than nodes, but there are {data.n_rows:.0f} samples for {len(data.nodes)} nodes"
            )
        shift = spectral_estimator.estimate_shift(data, noise, options, solve)
        return Estimate(shift, options.directed, description=describe_model(options, noise))

    def start(self, data: Moments, solve: Solve) -> Estimate:
        """Return the empty graph on `data`. The search calls `solve` itself, where the plan says so."""
        return Estimate(np.zeros_like(data.covariance))

    def likelihood(self, data: Moments) -> SEMLikelihood:
        """Return the likelihood of `data` under the simplest noise model that the options allow."""
        from gti_framework.models.sem.likelihood import SEMLikelihood
        from gti_framework.selection.covariance import Covariance

        options, noise = self.options, build_noise_models(self.options, data)[0]
        covariance = Covariance.from_moments(data)
        if options.measurement_noise:
            from gti_framework.models.sem.noisy_likelihood import NoisySEMLikelihood

            return NoisySEMLikelihood(
                covariance, noise, options.known_measurement_noise, options.stable is True
            )
        return SEMLikelihood(covariance, noise, not options.directed, options.factors, options.stable is True)

    def sparse_forms(self, data: Moments) -> list[PrecisionParameterization]:
        """Return a form for each noise model on `data`; none if the options need the dense search."""
        return create_parameterizations(self.options, data)

    @property
    def uses_group_means(self) -> bool:
        return bool(self.options.interventions)

    @property
    def selects_factor_count(self) -> bool:
        return super().selects_factor_count and self.options.non_gaussian is not True

    def prepared(self, samples: Samples) -> Samples:
        """Return `samples` with their regressors. With interventions, no group is excluded as too short."""
        table = samples.table
        if self.options.interventions and table.group_means:
            notes = tuple(note for note in table.notes if get_note_code(note) != "short_groups")
            if not table.group_slices:
                if self.options.lags:
                    raise InputError(f"lags={self.options.lags!r} needs time series, but no group has 3 rows")
                # Each row is its own condition, whose effects would look like outliers.
                count = samples.n_samples or table.statistics.nonempty_row_count
                plain = samples.with_changes(robust=False, n_samples=count, inherited_moments=None)
                # The tail penalties still apply: one large effect would otherwise join all that it shifts.
                cumulants = estimate_moments(table, robust=False).cumulants if samples.robust else None
                samples = plain.with_changes(
                    inherited_moments=plain.moments.with_changes(cumulants=cumulants)
                )
            elif notes != table.notes:
                samples = samples.with_changes(table=replace(table, notes=notes), inherited_moments=None)
        return super().prepared(samples)

    def create_strategy(
        self, data: Moments, context: Context, start: Estimate | None = None
    ) -> SearchStrategy:
        """Return the noise models and moves to search on `data` within `context`. `start` is not used."""
        from gti_framework.models.sem.strategy import SEMStrategy

        if self.options.non_gaussian is True and context.samples is None:
            raise ConfigError("non_gaussian=True needs the rows of a table, not a covariance")
        if self.options.measurement_noise:
            from gti_framework.models.sem.noisy_strategy import NoisySEMStrategy

            return NoisySEMStrategy(self.options, data, context)
        return SEMStrategy(self.options, data, context)

    def violation(self, data: Data, estimate: Estimate) -> str | None:
        from gti_framework.core.graph_structure import find_cycle_nodes, is_stable

        options, shift = self.options, estimate.shift
        if options.directed and not estimate.directed and shift.any():
            return "its graph is undirected"
        if options.acyclic and find_cycle_nodes(shift).any():
            return "its graph has a cycle"
        if options.stable is True and not is_stable(shift, not estimate.directed):
            return "its graph is not stable"
        return super().violation(data, copy.replace(estimate, directed=options.directed))
