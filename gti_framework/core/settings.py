"""The settings of a fit: one definition for keywords, flags and TOML keys."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from gti_framework.base.errors import BackendUnavailable, ConfigError, make_unknown_name_error
from gti_framework.core.components import Availability, Backend, Component, Estimator, Relaxation
from gti_framework.core.registry import get_registry
from gti_framework.data.preparation import Preparation

# The names of a group column whose levels were fixed by the design of an experiment.
CONDITION_COLUMN_PATTERN = re.compile(
    "condition|treatment|intervention|perturbation|stimul|environment|regime|dose|genotype", re.IGNORECASE
)


class Settings(Preparation):
    """Every input of a fit other than the data."""

    estimator: Annotated[str | Estimator, Field(description="The method.")] = "covmatch"
    model: Annotated[
        str | Component, Field(description="A model, or 'auto' for the best undirected one.")
    ] = "auto"
    relaxation: Annotated[str | Relaxation, Field(description="A relaxation, 'none' or 'auto'.")] = "auto"
    backend: Annotated[str | Backend, Field(description="A solver, or 'auto'.")] = "auto"
    refine: Annotated[
        bool | Literal["local"],
        Field(description="Search for the best graph; 'local' only selects from the solver's answer."),
    ] = True
    seed: Annotated[int, Field(ge=0, description="Seed of the random search.")] = 0
    time_limit: Annotated[float | None, Field(gt=0, description="Seconds for the whole fit.")] = None
    sampled_groups: Annotated[
        bool | Literal["auto"],
        Field(description="Whether the groups are a sample, as subjects are and conditions are not."),
    ] = "auto"
    options: dict[str, dict[str, Any]] = Field(default={}, description="Options, by component name.")

    @property
    def uses_robust_moments(self) -> bool:
        # The published estimators are defined on the plain moments.
        return self.robust and bool(self.refine)

    @property
    def has_sampled_groups(self) -> bool:
        """Whether the groups are draws from a population, and so the unit of errors and resampling."""
        if self.sampled_groups != "auto":
            return self.sampled_groups
        is_condition = isinstance(self.groups, str) and CONDITION_COLUMN_PATTERN.search(self.groups)
        return not (is_condition or self.has_interventions)

    @property
    def has_interventions(self) -> bool:
        return any(values.get("interventions") is not None for values in self.options.values())

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str | Component) -> str | Component:
        if isinstance(model, Component) and model.kind != "model":
            raise ValueError(f"it must be a name or a Model, not the {model.kind} {model.name!r}")
        return model

    @classmethod
    def parse(cls, values: Mapping[str, Any], what: str) -> Self:
        """Return the validated settings. The error for a component's option says where it belongs."""
        for key in sorted(values.keys() - cls.model_fields.keys()):
            owners = [one for one in get_registry().list_components() if key in one.Options.model_fields]
            selected = [values.get(owner.kind) or cls.model_fields[owner.kind].default for owner in owners]
            names = {getattr(choice, "name", choice) for choice in selected} | (
                {"sem"} if values.get("model") in (None, "auto") else set()
            )
            if owner := max(owners, key=lambda one: (one.name in names, one.kind == "model"), default=None):
                raise ConfigError(
                    f"{key!r} is an option of the {owner.kind} {owner.name!r}, not a {what}: pass "
                    f"options={{{owner.name!r}: {{{key!r}: ...}}}}, "
                    f"or give it to the {owner.kind}'s constructor"
                )
        return super().parse(values, what)

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return these settings updated by `overrides`. Options are merged key by key."""
        parsed, options = self.parse(overrides, "setting"), dict(self.options)
        instances = [value for value in overrides.values() if isinstance(value, Component)]
        instance_options = [(instance.name, _get_explicit_options(instance)) for instance in instances]
        for name, values in [*instance_options, *parsed.options.items()]:
            options[name] = options.get(name, {}) | values
        _check_options(options, [*(value for _, value in self if isinstance(value, Component)), *instances])
        return self.model_copy(update={key: getattr(parsed, key) for key in overrides} | {"options": options})

    def create_selected_component[C: Component](self, interface: type[C]) -> C:
        """Return the selected implementation of `interface`, as `create_component` does.

        For `model="auto"` it is the SEM, under whose name the options of all competing models stand.
        """
        choice = getattr(self, interface.kind)
        if interface.kind == "model" and choice == "auto":
            choice = "sem"
        return self.create_component(
            get_registry().find_component(interface, choice) if isinstance(choice, str) else choice
        )

    def create_component[C: Component](self, choice: type[C] | C) -> C:
        """Return an instance of `choice` with the options under its name, or raise `BackendUnavailable`."""
        options = self.options.get(choice.name, {})
        if isinstance(choice, type):
            component = choice(**options)
        else:
            explicit = _get_explicit_options(choice)
            is_unchanged = all(key in explicit and explicit[key] is value for key, value in options.items())
            component = choice if is_unchanged else type(choice)(**explicit | options)
        if not (availability := component.availability()):
            raise BackendUnavailable(_describe_unavailability(component, availability))
        return component


def _get_explicit_options(component: Component) -> dict[str, Any]:
    """Return the options that were passed to the constructor of `component`."""
    return {name: value for name, value in component.options if name in component.options.model_fields_set}


def _check_options(options: Mapping[str, Mapping[str, Any]], instances: list[Component]) -> None:
    """Raise `ConfigError` for a misspelled component or option, even if that component is not selected."""
    classes: list[type[Component]] = [*get_registry().list_components(), *map(type, instances)]
    for name, values in options.items():
        if not (owners := [one for one in classes if one.name == name]):
            raise make_unknown_name_error("component under options", name, {one.name for one in classes})
        fields = {field for owner in owners for field in owner.Options.model_fields}
        for key in sorted(values.keys() - fields):
            owners[-1].check_option(key, values[key])
            raise make_unknown_name_error(f"option of {name}", key, fields)


def _describe_unavailability(component: Component, availability: Availability) -> str:
    alternatives = [
        name
        for name, entry in get_registry().entries[component.kind].items()
        if set(entry.component.accepts) & set(component.accepts)
        and entry.is_built_in
        and entry.component.availability()
    ]
    advice = [availability.reason, availability.remedy]
    if alternatives:
        advice.append(f"usable instead: {', '.join(alternatives)}")
    return f"the {component.kind} {component.name!r} cannot run here: {'; '.join(filter(None, advice))}"
