"""Parsing of one cell's text as a number, a missing value or non-numeric text."""

import math
import re
import unicodedata
from collections.abc import Iterable

MISSING_PATTERN = re.compile(r"[-—*?./_:]*|\\n|#?n/a|<?na>?|n\.a\.|nan|nat|null|none")
# Narrower than `MISSING_PATTERN`, because "none" and "-" are valid labels of a group or a set.
MISSING_LABELS = {"", "na", "n/a", "nan", "<na>"}
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
# No number has this prefix. Testing it first avoids the slower patterns on long date columns.
DATE_PREFIX_PATTERN = re.compile(r"\d{1,4}[-/:]\d")
MINUS_TRANSLATION = str.maketrans("−–", "--")


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Match spreadsheet formats: thousands separators, a currency, a percent sign, a trailing minus."""
    integer = rf"[1-9]\d{{0,2}}(?:[{thousands}\s'’]\d{{3}})+|\d*"
    return re.compile(
        rf"(?P<prefix>[-+(]?[$€£¥]?\s?-?)(?P<integer>{integer})(?:[{decimal}](?P<fraction>\d*))?"
        rf"(?P<exponent>[eE][-+]?\d+)?\s?(?P<suffix>[%$€£¥]?[-)]?)"
    )


NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def parse_number(cell: str, decimal: str = ".") -> float | None:
    """Return the value of `cell`: NaN if it is missing, None if it is a date or other text."""
    if DATE_PREFIX_PATTERN.match(cell):
        return None
    if "_" not in cell and (decimal == "." or "." not in cell):
        try:
            return float(cell)
        except ValueError:
            pass
    cell = unicodedata.normalize("NFKC", cell).strip().translate(MINUS_TRANSLATION).lower()
    if MISSING_PATTERN.fullmatch(cell):
        return math.nan
    match = NUMBER_PATTERNS[decimal].fullmatch(cell)
    if not match or not (match["integer"] or match["fraction"]) or ("(" in cell) != (")" in cell):
        return BOOLEAN_VALUES.get(cell)
    digits = re.sub(r"\D", "", match["integer"])
    value = float(f"{digits}.{match['fraction'] or 0}{match['exponent'] or ''}")
    is_negative = any(mark in match["prefix"] + match["suffix"] for mark in "-(")
    return (-value if is_negative else value) / (100 if "%" in cell else 1)


def is_number(value: float | None) -> bool:
    """Return whether `value`, a result of `parse_number`, is neither text nor missing."""
    return value is not None and not math.isnan(value)


def detect_decimal_mark(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """Return the decimal mark that parses more `cells`, and a cell that parses with both, if any."""
    point_majority, ambiguous_cell = 0, None
    for cell in cells:
        if "," in cell or "." in cell:
            with_point, with_comma = parse_number(cell, "."), parse_number(cell, ",")
            point_majority += is_number(with_point) - is_number(with_comma)
            if is_number(with_point) and is_number(with_comma):
                ambiguous_cell = cell.strip()
    return "." if point_majority > 0 else "," if point_majority < 0 else None, ambiguous_cell
