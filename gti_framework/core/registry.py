"""Discovers the installed components. A plugin that fails to load is recorded and affects no other."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from gti_framework.base.errors import ConfigError, make_unknown_name_error
from gti_framework.core import hookspecs
from gti_framework.core.components import Component

DISTRIBUTION = "gti-framework"
KINDS = ("estimator", "model", "relaxation", "backend")


@dataclass(frozen=True)
class RegistryEntry:
    """A registered component, and the distribution that supplied it."""

    component: type[Any]
    distribution: str

    @property
    def is_built_in(self) -> bool:
        return self.distribution == DISTRIBUTION


@dataclass(frozen=True)
class PluginFailure:
    """Why a plugin, or one of its components, was not registered."""

    plugin: str
    distribution: str
    reason: str


class Registry:
    """The components that the entry `points` supply, by kind and name."""

    def __init__(self, points: Iterable[EntryPoint]) -> None:
        self.entries: dict[str, dict[str, RegistryEntry]] = {kind: {} for kind in KINDS}
        self.failures: list[PluginFailure] = []
        sources = [(point.dist.name if point.dist else point.module, point) for point in points]
        # Built-in components come first, so that a third party's cannot take over a name.
        sources.sort(key=lambda source: (source[0] != DISTRIBUTION, source[0]))
        for distribution, point in sources:
            try:
                reasons = [self._register_component(*pair, distribution) for pair in _load_components(point)]
            except (Exception, SystemExit) as error:
                reasons = [" ".join(f"{type(error).__name__}: {error}".split())]
            self.failures += [PluginFailure(point.name, distribution, reason) for reason in reasons if reason]

    def _register_component(self, kind: str, component: Any, distribution: str) -> str | None:
        """Register `component` under `kind`, or return why it is invalid."""
        is_component = isinstance(component, type) and issubclass(component, Component)
        if not is_component or getattr(component, "kind", None) != kind:
            return f"{component!r} is not a subclass of {kind.capitalize()}"
        if inspect.isabstract(component):
            methods = ", ".join(sorted(vars(component)["__abstractmethods__"]))
            return f"{component.__name__} does not implement {methods}"
        if not isinstance(name := getattr(component, "name", None), str) or name in ("auto", "none"):
            return f"{component.__name__} needs a name, other than 'auto' and 'none'"
        entries = self.entries[kind]
        if name in entries:
            return f"duplicate {kind} {name!r}: {entries[name].distribution} has that name"
        entries[name] = RegistryEntry(component, distribution)
        return None

    def find_component[C: Component](self, interface: type[C], name: str) -> type[C]:
        """Return the subclass of `interface` called `name`, or raise `ConfigError`."""
        entries = self.entries[interface.kind]
        if name in entries:
            return entries[name].component
        for failure in self.failures:
            if failure.plugin == name:
                raise ConfigError(f"the plugin {name!r} failed to load: {failure.reason}")
        raise make_unknown_name_error(interface.kind, name, entries)

    def list_built_in[C: Component](self, interface: type[C]) -> list[type[C]]:
        return [entry.component for entry in self.entries[interface.kind].values() if entry.is_built_in]

    def list_components(self) -> list[type[Component]]:
        return [entry.component for entries in self.entries.values() for entry in entries.values()]


def _load_components(point: EntryPoint) -> list[tuple[str, Any]]:
    """Return the (kind, class) pairs of one plugin's hooks. A separate manager isolates its errors."""
    manager = pluggy.PluginManager(hookspecs.GROUP)
    manager.add_hookspecs(hookspecs)
    manager.register(point.load(), point.name)
    manager.check_pending()
    pairs = [
        (kind, component)
        for kind in KINDS
        for components in getattr(manager.hook, f"gti_{kind}s")()
        for component in components
    ]
    if not pairs:
        raise ConfigError("it supplies no component; is @gti.hookimpl missing?")
    return pairs


@cache
def get_registry() -> Registry:
    """Return the registry of this environment's entry points."""
    return Registry(entry_points(group=hookspecs.GROUP))
