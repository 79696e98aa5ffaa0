"""The hooks that a plugin implements. Each returns a list of classes, not instances.

A plugin is a module named by an entry point in the group ``gti_framework``. It is imported whenever one
of its components might be needed, so it should import large libraries inside the functions that use them.
"""

import pluggy

from gti_framework.core.components import Backend, Component, Estimator, Relaxation

GROUP = "gti_framework"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def gti_estimators() -> list[type[Estimator]]:
    """Return the plugin's estimators, selected by ``estimator = name``."""
    raise NotImplementedError


@hookspec
def gti_models() -> list[type[Component]]:
    """Return the plugin's subclasses of `Model`, selected by ``model = name``."""
    raise NotImplementedError


@hookspec
def gti_relaxations() -> list[type[Relaxation]]:
    """Return the plugin's relaxations, selected by ``relaxation = name``."""
    raise NotImplementedError


@hookspec
def gti_backends() -> list[type[Backend]]:
    """Return the plugin's backends, selected by ``backend = name``."""
    raise NotImplementedError
