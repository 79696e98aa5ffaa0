"""Diagnostic messages with a machine-readable code."""

from collections.abc import Iterable
from typing import Self


class Note(str):
    """A message for the user, with a `code` for the program. Control flow reads the code, never the text.

    A note is a `str` equal to its message, so a list of notes serves as a list of strings, and a plugin
    may give a plain string, which has no code.
    """

    code: str

    def __new__(cls, code: str, message: str) -> Self:
        note = super().__new__(cls, message)
        note.code = code
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, self.message

    @property
    def message(self) -> str:
        return str(self)


def get_note_code(note: str | None) -> str | None:
    """Return the code of `note`, or None if it is not a `Note`."""
    return note.code if isinstance(note, Note) else None


def has_note(notes: Iterable[str], code: str) -> bool:
    return any(get_note_code(note) == code for note in notes)
