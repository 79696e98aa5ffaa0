"""Checks that a model applies, or refuses, each option that it accepts."""

import copy
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.base.errors import ConfigError, InputError
from gti_framework.core.estimate import Estimate
from gti_framework.core.graph_options import FactorOptions, GraphOptions
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.models.base import Model
from gti_framework.testing.rules import require_that

# Fits a model to data with the given `refine`, without the core's check of the result's constraints.
type RunModel = Callable[[Model, Data, bool], Estimate]


def check_shared_options(model: Model, data: Data, shift: Matrix, run: RunModel) -> None:
    """Check that the options of `GraphOptions` and `FactorOptions` change the fit `shift` as documented."""

    def require_effect(
        name: str, value: Any, has_effect: Callable[[Estimate], Any], data: Data = data
    ) -> None:
        # A refusal is not a violation: the user learns that the option has no effect.
        with suppress(ConfigError, InputError):
            estimate = run(changed := _replace_option(model, name, value), data, True)
            # The core refuses an estimate that violates a constraint, but a custom `refine` must apply them.
            is_refused = not model.is_overridden("refine") and changed.violation(data, estimate)
            require_that(is_refused or has_effect(estimate), f"it accepts the option `{name}` but ignores it")

    if isinstance(model.options, FactorOptions):
        require_effect("factors", 1, lambda fit: np.shape(fit.parameters.get("loadings", ()))[1:] == (1,))
    if not isinstance(model.options, GraphOptions) or not shift.any():
        return
    if not getattr(data, "exact", True):
        require_effect("penalty", 1e6, lambda fit: np.count_nonzero(fit.shift) < np.count_nonzero(shift))
    require_effect(
        "tree", True, lambda fit: np.triu(abs(fit.shift) + abs(fit.shift.T) > 0).sum() < len(shift)
    )
    target, source = np.unravel_index(np.abs(shift).argmax(), shift.shape)
    edge = (data.nodes[source], data.nodes[target])
    require_effect("forbidden", [edge], lambda fit: fit.shift[target, source] == 0)
    if len(absent := np.argwhere((shift == 0) & (shift.T == 0) & ~np.eye(len(shift), dtype=bool))):
        i, j = absent[0]
        # The weight of a required edge is zero if exact moments have no use for it.
        is_exact = getattr(data, "exact", True)
        require_effect("required", [(data.nodes[j], data.nodes[i])], lambda fit: is_exact or fit.shift[i, j])
    if isinstance(data, Moments) and not model.options.required:
        # Negating one node makes the strongest edge negative.
        signs = np.where(np.arange(len(shift)) == target, -np.sign(shift[target, source]), 1)
        negated = data.with_covariance(data.covariance * np.outer(signs, signs))
        require_effect("nonnegative", True, lambda fit: fit.shift.min() >= 0, negated)


def check_own_options(model: Model, data: Data, run: RunModel, exempt: Collection[str]) -> None:
    """Check that each of the model's own options is read during a fit, or that its value changes the fit."""
    unread = type(model.options).model_fields.keys() - FactorOptions.model_fields.keys() - set(exempt)
    if not unread:
        return

    def record_read(options: Any, name: str) -> Any:
        unread.discard(name)
        return object.__getattribute__(options, name)

    tracked = copy.copy(model)
    tracked.options = copy.copy(model.options)
    members = {"__getattribute__": record_read, "__module__": __name__}
    object.__setattr__(tracked.options, "__class__", type("Options", (type(model.options),), members))
    baseline = run(tracked, data, True)
    with suppress(ConfigError, InputError):
        run(tracked, data, False)
    with suppress(ConfigError, InputError):
        tracked.simulate(baseline.shift, 10, np.random.default_rng(0))

    for name in sorted(unread):
        # The model may have read the option in its constructor, or through `model_dump`.
        if (value := _make_other_value(model, name)) is not None:
            with suppress(ConfigError, InputError):
                require_that(
                    not np.array_equal(
                        run(_replace_option(model, name, value), data, True).shift, baseline.shift
                    ),
                    f"it accepts the option `{name}` but ignores it: it is never read, and {name}={value!r} "
                    "gives the same graph; list it in `unused_options` if it applies only to other data",
                )


def _replace_option(model: Model, name: str, value: Any) -> Model:
    options = model.options
    return type(model)(**{key: getattr(options, key) for key in options.model_fields_set} | {name: value})


def _make_other_value(model: Model, name: str) -> Any:
    """Return another plausible value of the option `name`, or None if its type suggests none."""
    value, annotation = getattr(model.options, name), type(model.options).model_fields[name].annotation
    if get_origin(annotation) is Literal:
        return next((choice for choice in get_args(annotation) if choice != value), None)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    return (value / 2 or 0.5) if isinstance(value, float) else None
