"""Conformance checks for estimators, models, relaxations and backends. They need no test framework.

Each check takes a class, or an instance if options are required. It raises `ConformanceError` at the first
violation, and `unittest.SkipTest`, which pytest also handles, if the component is unavailable.
"""

from importlib.metadata import entry_points
from typing import Any

from gti_framework.base.errors import make_unknown_name_error
from gti_framework.core.hookspecs import GROUP
from gti_framework.core.registry import get_registry
from gti_framework.testing.graphs import check_estimator, check_model
from gti_framework.testing.rules import ConformanceError
from gti_framework.testing.solvers import check_backend, check_relaxation

__all__ = [
    "ConformanceError",
    "check_backend",
    "check_estimator",
    "check_model",
    "check_part",
    "check_registration",
    "check_relaxation",
]


def check_part(part: Any) -> None:
    """Run the conformance check for the kind of component that `part` is."""
    match getattr(part, "kind", None):
        case "estimator":
            check_estimator(part)
        case "model":
            check_model(part)
        case "relaxation":
            check_relaxation(part)
        case "backend":
            check_backend(part)
        case _:
            raise ConformanceError(f"{part!r} is not an Estimator, a Model, a Relaxation or a Backend")


def check_registration(plugin: str) -> None:
    """Check that the installed entry point `plugin` loads, and that all its components are registered."""
    if plugin not in (names := entry_points(group=GROUP).names):
        raise ConformanceError(str(make_unknown_name_error("plugin", plugin, names)))
    if reasons := [fault.reason for fault in get_registry().failures if fault.plugin == plugin]:
        raise ConformanceError(f"the plugin {plugin!r} is faulty: {'; '.join(reasons)}")
