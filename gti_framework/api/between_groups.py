"""The graph of the groups' means."""

from functools import partial

import numpy as np

from gti_framework.api.pipeline import run_fit
from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import GTIError
from gti_framework.core.components import Estimator
from gti_framework.core.probabilities import Deferred
from gti_framework.core.settings import Settings
from gti_framework.data.base import Data
from gti_framework.data.groups import MIN_GROUPS_FOR_INFERENCE
from gti_framework.data.samples import Samples
from gti_framework.models.base import Model
from gti_framework.results.result import Result


def defer_between_groups(data: Data, settings: Settings) -> Deferred[Result | None] | None:
    """Return the deferred fit of the groups' means, or None unless `data` have a sample of groups."""
    # Normal scores are computed within each group, so their means are all zero.
    if not isinstance(data, Samples) or not settings.has_sampled_groups or settings.ranks:
        return None
    means = data.table.group_means
    if means is None or len(means.labels) < MIN_GROUPS_FOR_INFERENCE:
        return None
    rows = means.to_array(data.nodes)
    # The means of groups that were centred beforehand are rounding errors.
    if not (np.fmax.reduce(rows) - np.fmin.reduce(rows) > 1e-6 * data.table.statistics.half_range).any():
        return None
    return Deferred(partial(_fit_means, rows, data.nodes, settings))


def _fit_means(rows: Matrix, nodes: tuple, settings: Settings) -> Result | None:
    """Fit `rows`, shape (G, N), with the options of `settings` other than lags and known noise."""
    model = settings.create_selected_component(Model)
    options = {
        name: value
        for name, value in model.options.changed().items()
        if name not in ("lags", "contemporaneous")
    }
    for name in options.keys() & {"forbidden", "required"}:
        options[name] = [edge for edge in options[name] if len(edge) == 2]
    if not isinstance(options.get("noise", ""), str):
        del options["noise"]
    between = Settings(
        seed=settings.seed, time_limit=settings.time_limit, refine=settings.refine
    ).with_overrides(
        {"estimator": settings.create_selected_component(Estimator), "model": type(model)(**options)}
    )
    try:
        samples = Samples(
            rows, n_samples=len(rows), nodes=nodes, robust=settings.uses_robust_moments, season=False
        )
        return run_fit(samples, between)
    except GTIError:
        # Saving a result computes this fit, and must not fail because the means are degenerate.
        return None
