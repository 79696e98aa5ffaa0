"""The record of a fit's settings, as `Result.settings` holds it."""

import copy
from typing import TYPE_CHECKING, Any

from gti_framework.base.credentials import remove_credentials
from gti_framework.core.components import Component

if TYPE_CHECKING:
    from gti_framework.core.settings import Settings


def record_settings(settings: Settings) -> dict[str, Any]:
    """Convert `settings` to keywords of `fit`, without credentials."""
    record = dict(settings)
    options = dict(settings.options)
    for key, value in settings:
        if isinstance(value, Component):
            record[key] = value.name
            if explicit_options := value.options.changed() | options.get(value.name, {}):
                options[value.name] = explicit_options
    return _copy_arrays(record | {"options": remove_credentials(options)})


def _copy_arrays(value: Any) -> Any:
    """Copy the lists and arrays in nested dicts, so that the caller's later changes do not reach them."""
    if isinstance(value, dict):
        return {key: _copy_arrays(item) for key, item in value.items()}
    # Other objects, such as a solver's environment, may not be copyable.
    return copy.deepcopy(value) if isinstance(value, list) or hasattr(value, "__array__") else value
