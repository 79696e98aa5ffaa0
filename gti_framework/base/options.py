"""Typed options whose validation errors are one-line `ConfigError`s."""

from collections.abc import Mapping
from typing import Any, Self

import pydantic

from gti_framework.base.errors import ConfigError, make_unknown_name_error


class Options(pydantic.BaseModel):
    """The base of a component's `Options` class. Declare each option as an annotated attribute."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], what: str) -> Self:
        """The validated options in `values`. `what` describes a key in error messages: "option of sem"."""
        for key in values:
            if key not in cls.model_fields:
                raise make_unknown_name_error(what, key, cls.model_fields)
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "missing":
                raise ConfigError(f"{first['loc'][0]!r} ({what}) must be given") from None
            reason = first["msg"].removeprefix("Value error, ")
            subject = f"{first['loc'][0]!r} ({what}): " if first["loc"] else ""
            raise ConfigError(f"{subject}{reason[0].lower()}{reason[1:]}") from None

    def changed(self) -> dict[str, Any]:
        """The options whose values differ from their defaults, by name."""
        changes, explicit_fields = {}, self.model_fields_set
        for name, field in type(self).model_fields.items():
            if name not in explicit_fields:
                continue
            value, default = getattr(self, name), field.get_default(call_default_factory=True)
            if type(value) is not type(default) or value != default:
                changes[name] = value
        return changes
