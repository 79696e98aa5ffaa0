"""Settings that describe the layout of a file."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from gti_framework.base.options import Options


def wrap_in_tuple(names: Any) -> tuple[Any, ...]:
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


Names = Annotated[tuple[Any, ...], BeforeValidator(wrap_in_tuple)]


class ReadOptions(Options):
    """Options for reading a file. An option left as None is detected from the file."""

    header: Annotated[bool | None, Field(description="Whether the first row holds the names.")] = None
    skip_rows: Annotated[int, Field(ge=0, description="Number of leading rows to skip.")] = 0
    max_rows: Annotated[
        int | None,
        Field(ge=1, description="Stop after this many rows, counting skipped rows and the header."),
    ] = None
    missing: Annotated[Names, Field(description="Numbers or strings that denote a missing value.")] = ()
    delimiter: Annotated[
        str | None,
        Field(min_length=1, max_length=1, description="Cell separator: a character, 'tab' or 'space'."),
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Field(description="The decimal mark.")] = None
    encoding: Annotated[str, Field(description="Text encoding, such as cp1252 or utf-16.")] = "utf-8-sig"
    variable: Annotated[str | None, Field(description="The array, in a file that holds several.")] = None
    sheet: Annotated[str | None, Field(description="The worksheet of an .xlsx file.")] = None

    @property
    def sentinel_values(self) -> list[str]:
        """`missing` as strings, split at commas: "-9,*" gives two values."""
        return [text.strip() for value in self.missing for text in str(value).split(",")]

    @field_validator("delimiter", mode="before")
    @classmethod
    def _resolve_delimiter(cls, delimiter: Any) -> Any:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(str(delimiter), delimiter)

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}") from None
        return encoding
