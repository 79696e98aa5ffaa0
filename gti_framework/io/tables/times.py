"""Parsing of a column of dates, times or counters as positions on a time axis."""

import re
import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gti_framework.base.arrays import Vector

if TYPE_CHECKING:
    import pandas as pd

SECONDS_PER_DAY = 86_400
# A Timedelta and a weekly Period, as pandas writes them.
DURATION_PATTERN = re.compile(r"-?\d+ days")
INTERVAL_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")
# Months and quarters as statistical offices write them: "1980M01", "1980-Q1" and "Q1 1980".
PERIOD_PATTERN = re.compile(
    r"(?i)(?P<year>\d{4})[ :/-]?(m(?P<month>\d\d?)|q(?P<quarter>[1-4]))"
    r"|q(?P<leading_quarter>[1-4])\W*(?P<trailing_year>\d{4})"
)
# On a calendar without weekends, absences are holidays if they are this rare and at most this many days long.
MAX_HOLIDAY_FRACTION, MAX_HOLIDAY_DAYS = 0.1, 6
# With fewer dates, a weekday can be absent by chance.
MIN_CALENDAR_DATES = 15


class TimeAxis(NamedTuple):
    """The position of each row, shape (T,). Those of dates with a full year never wrap around."""

    positions: Vector
    is_absolute: bool


def parse_times(cells: np.ndarray) -> TimeAxis | None:
    """Return the positions of `cells`, which are numbers or dates; None if one is missing or unreadable."""
    import pandas as pd

    try:
        numbers = cells.astype(float)
    except TypeError, ValueError:
        texts = pd.Index(cells.astype(str))
        if DURATION_PATTERN.match(texts[0]):
            return parse_times(np.asarray(pd.to_timedelta(texts, errors="coerce").total_seconds()))
        if INTERVAL_PATTERN.fullmatch(texts[0]):
            texts = texts.str.replace(INTERVAL_PATTERN, r"\1", regex=True)
        if PERIOD_PATTERN.fullmatch(texts[0]):
            texts = texts.str.replace(PERIOD_PATTERN, _format_period, regex=True)
        dates = _parse_dates(texts)
        has_full_year = bool(re.search(r"\d{4}", texts[0]))
        return None if dates is None else TimeAxis(_convert_to_calendar_units(dates), has_full_year)
    if not np.isfinite(numbers).all():
        return None
    for scale, pattern in ((10**4, "%Y%m%d"), (10**2, "%Y%m")):
        if (numbers % 1 == 0).all() and 1800 * scale < numbers.min() <= numbers.max() < 2200 * scale:
            dates = pd.to_datetime(numbers.astype(int).astype(str), format=pattern, errors="coerce", utc=True)
            if not dates.hasnans:
                return TimeAxis(_convert_to_calendar_units(dates), True)
    return TimeAxis(numbers, False)


def _format_period(match: re.Match[str]) -> str:
    """Return the year and the last month of a match of `PERIOD_PATTERN`, in ISO 8601."""
    month = int(match["month"] or 3 * int(match["quarter"] or match["leading_quarter"]))
    return f"{match['year'] or match['trailing_year']}-{month:02}"


def _parse_dates(texts: pd.Index) -> pd.DatetimeIndex | None:
    """Parse `texts`. If both day-first and month-first fit, take the order with the smaller steps."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    def parse_all(pattern: str) -> list[pd.DatetimeIndex]:
        dates = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        return [] if dates.hasnans else [dates]

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        candidates = parse_all("ISO8601")
        if not candidates:
            patterns = [guess_datetime_format(texts[0], dayfirst=dayfirst) for dayfirst in (False, True)]
            for pattern in filter(None, dict.fromkeys([*patterns, "%m/%d/%y", "%d/%m/%y", "%d.%m.%y"])):
                candidates += parse_all(pattern)
        # The slow general parser reads times of day, but would mix day-first and month-first.
        if not candidates and not re.match(r"\d\d?[-/.]\d\d?[-/.]", texts[0]):
            candidates = parse_all("mixed")

    def measure_irregularity(dates: pd.DatetimeIndex) -> float:
        steps = np.diff(np.unique(_convert_to_seconds(dates)))
        return float(steps.max(initial=0) / steps.min(initial=np.inf))

    return min(candidates, key=measure_irregularity, default=None)


def _convert_to_seconds(dates: pd.DatetimeIndex) -> Vector:
    return np.asarray((dates - dates.min()).total_seconds())


def _convert_to_calendar_units(dates: pd.DatetimeIndex) -> Vector:
    """Count in months, calendar days, trading days or seconds, whichever makes regular steps equal."""
    seconds = _convert_to_seconds(dates)
    distinct = np.unique(seconds)
    step_days = np.median(np.diff(distinct)) / SECONDS_PER_DAY if len(distinct) > 1 else 0
    months, days = np.asarray(12.0 * dates.year + dates.month), np.rint(seconds / SECONDS_PER_DAY)
    if step_days >= 28 and len(np.unique(months)) == len(distinct):
        return months
    if step_days < 0.9 or len(np.unique(days)) < len(distinct):
        return seconds
    weekdays = np.unique(days % 7)
    if len(weekdays) not in (5, 6) or len(distinct) < MIN_CALENDAR_DATES:
        return days
    trading_days, inverse = np.unique(
        days // 7 * len(weekdays) + np.searchsorted(weekdays, days % 7), return_inverse=True
    )
    absences = np.diff(trading_days, prepend=trading_days[0] - 1) - 1
    holidays = np.where(absences <= MAX_HOLIDAY_DAYS, absences, 0)
    if holidays.sum() <= MAX_HOLIDAY_FRACTION * len(trading_days):
        trading_days -= holidays.cumsum()
    return trading_days[inverse]
