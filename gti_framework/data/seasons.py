"""Detection and removal of a seasonal mean: spectral lines that at least two columns share."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.base.notes import Note
from gti_framework.data.estimation.outliers import mask_outlier_cells
from gti_framework.io.tables.statistics import find_nonempty_rows
from gti_framework.io.tables.table import Table

# The background of a spectral line is the mean power this many frequency bins away. The nearer bins lie in
# the main lobe of the Hann window, which also halves the number of independent bins.
MIN_BACKGROUND_OFFSET, BACKGROUND_BINS = 3, 16
# A line also exceeds the mean of the nearest such bins by this factor.
ADJACENT_BINS, MIN_SHARPNESS = 2, 15
# The probability of a line in a table without one, by the Bonferroni bound over frequencies and columns.
FALSE_LINE_LEVEL = 1e-3
MIN_SERIES_LENGTH, MIN_CYCLES = 24, 4
CALENDAR_PERIODS = (4, 5, 7, 12, 24, 52)
# Beyond this length, the harmonics of a calendar period are outside each other's background.
COMB_MAX_LENGTH = max(CALENDAR_PERIODS) * (MIN_BACKGROUND_OFFSET + BACKGROUND_BINS + 2)
MAX_PERIODS, MAX_HARMONICS = 3, 24
# A harmonic is removed if its mean power exceeds this multiple of the background, as by Akaike's criterion.
MIN_HARMONIC_RATIO = 2
# Detection uses at most this many evenly spaced columns, and this many of the longest groups.
MAX_TESTED_COLUMNS, MAX_TESTED_GROUPS = 128, 3
# A season is kept if the cosine between its covariance and that of the residuals exceeds this.
MAX_PATTERN_SIMILARITY = 0.99

# A period in rows, "auto" to detect one, or False.
type Season = Literal["auto"] | bool | float


def validate_season(season: Any) -> Season:
    if season == "auto" or isinstance(season, bool):
        return season
    if not (isinstance(season, int | float | np.number) and 2 <= season < np.inf):
        raise InputError(f"season must be 'auto', false or a period of at least 2 rows, not {season!r}")
    return float(season)


def remove_seasons(table: Table, period: float | None, robust: bool) -> Table:
    """Subtract each group's seasonal mean with the given `period` in rows, or with the detected periods."""
    spans = list(table.group_slices.values()) or [slice(0, None)]
    head = table.statistics.subsample.head_rows
    series = sorted((head[span] for span in spans), key=len, reverse=True)[:MAX_TESTED_GROUPS]
    if period is None and not any(_find_period(rows) for rows in series):
        return table
    rows = table.to_array().copy()
    inliers = (mask_outlier_cells(table) if robust else table).to_array().copy()
    longest = sorted(spans, key=lambda span: len(rows[span]), reverse=True)[:MAX_TESTED_GROUPS]
    if period and len(rows[longest[0]]) < 2 * period:
        length = len(rows[longest[0]])
        raise InputError(f"season={period:g} needs two cycles, but the longest series has {length} rows")
    periods, regressor_count, recorded = list[float](), table.regressor_count, table
    for _ in range(1 if period else MAX_PERIODS):
        if not (
            current := period or next(filter(None, (_find_period(inliers[span]) for span in longest)), None)
        ):
            break
        length = len(rows[longest[0]])
        for other in list(periods):
            if common := _find_common_period(other, current, length):
                periods.remove(other)
                current = common
        periods.append(current)
        for span in spans:
            if len(rows[span]) >= 2 * current:
                orders: Indices = np.arange(1, min(int(current / 2), MAX_HARMONICS) + 1)
                orders = orders if period else _select_harmonics(inliers[span], current, orders)
                fitted, count = _fit_harmonics(inliers[span], current, orders)
                rows[span] -= fitted
                inliers[span] -= fitted
                regressor_count += count
                if span == longest[0]:
                    coefficients = _extract_coefficients(fitted, current, orders)
                    recorded = recorded.add_step(
                        "season", period=current, orders=orders, coefficients=coefficients
                    )
    if not periods or (period is None and _has_residual_pattern(table.to_array() - rows, inliers)):
        return table
    # A column that is purely seasonal becomes constant, not rounding noise.
    is_exhausted = np.fmax.reduce(rows) - np.fmin.reduce(rows) < 1e-6 * table.statistics.half_range
    rows[:, is_exhausted] *= 0
    message = (
        f"Removed a seasonal mean with a period of {' and '.join(f'{value:.4g}' for value in periods)} rows."
    )
    note = Note("season", message if period else f"{message} --season false keeps it.")
    return replace(recorded.add_notes(note), regressor_count=regressor_count).with_rows(rows)


def _find_common_period(first: float, second: float, length: int) -> float | None:
    """Return the shortest period that has both as harmonics, within a tenth of a cycle over `length` rows."""
    for common in first * np.arange(1, MAX_HARMONICS + 1):
        order = round(common / second)
        if (
            common <= length / MIN_CYCLES
            and order <= MAX_HARMONICS
            and abs(order / common - 1 / second) < 0.1 / length
        ):
            return float(common)
    return None


def _has_residual_pattern(seasonal: Matrix, residuals: Matrix) -> bool:
    """Return whether the `seasonal` part has the covariance of the `residuals`, up to a factor.

    It then drives the nodes through the same graph, as a daily load drives voltages, and is signal.
    """
    step = -(-residuals.shape[1] // MAX_TESTED_COLUMNS)
    seasonal, residuals = (_centre_columns(part[:, ::step]) for part in (seasonal, residuals))
    norms = np.linalg.norm(residuals, axis=0)
    first, second = (
        (scaled := part / np.where(norms > 0, norms, 1)).T @ scaled for part in (seasonal, residuals)
    )
    return bool(
        np.vdot(first, second) > MAX_PATTERN_SIMILARITY * np.linalg.norm(first) * np.linalg.norm(second)
    )


def _centre_columns(rows: Matrix) -> Matrix:
    """Subtract each column's mean, and return zeros for missing values."""
    is_observed = rows == rows
    rows = np.where(is_observed, rows, 0)
    return (rows - rows.sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1)) * is_observed


def _taper_series(rows: Matrix, reference: Matrix) -> Matrix:
    """Return the detrended, Hann-tapered columns of `rows`, shape (N, T), with zeros for missing values.

    Each is divided by the largest magnitude in that column of `reference`, so that squares cannot overflow.
    """
    step = -(-rows.shape[1] // MAX_TESTED_COLUMNS)
    magnitudes = np.fmax(np.fmax.reduce(reference[:, ::step]), -np.fmin.reduce(reference[:, ::step]))
    series = np.divide(rows[:, ::step].T, np.where(magnitudes > 0, magnitudes, 1)[:, None], order="C")
    missing, times = np.isnan(series), np.linspace(-1, 1, len(rows))
    series[missing] = 0
    series -= series.sum(axis=1, keepdims=True) / np.maximum(
        len(rows) - missing.sum(axis=1, keepdims=True), 1
    )
    series[missing] = 0
    series -= np.outer(series @ times / (times @ times), times)
    series[missing] = 0
    series *= np.hanning(len(rows))
    return series


def _compute_power(tapered: Matrix) -> Matrix:
    spectra = np.fft.rfft(tapered)
    return np.asarray(spectra.real**2 + spectra.imag**2)


def _compute_background(power: Matrix, width: int = BACKGROUND_BINS) -> Matrix:
    """Return the mean `power`, shape (N, T // 2 + 1), of `width` bins below or above each frequency.

    The larger mean is taken, so that the edge of a pass band is not a line.
    """
    bins = np.arange(power.shape[1])
    # Summing from the highest frequency keeps the digits of a spectrum that falls steeply.
    tails = np.pad(power[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
    background = 1e-9 * power.mean(axis=1, keepdims=True) + np.finfo(float).eps ** 4
    for start in (bins + MIN_BACKGROUND_OFFSET, bins - MIN_BACKGROUND_OFFSET - width + 1):
        lower, upper = start.clip(1, len(bins)), (start + width).clip(1, len(bins))
        background = np.maximum(
            background, (tails[:, lower] - tails[:, upper]) / np.maximum(upper - lower, 1)
        )
    return background


def _find_period(rows: Matrix) -> float | None:
    """Return the period of the strongest line that is significant in two columns, or None."""
    if (length := len(rows)) < MIN_SERIES_LENGTH or rows.shape[1] < 2:
        return None
    tapered = _taper_series(rows, rows)
    power = _compute_power(tapered)
    # Flat spectra, the common case, have no line and need no background.
    if (
        np.count_nonzero(power.max(axis=1) > MIN_SHARPNESS * power.mean(axis=1)) < 2
        and length > COMB_MAX_LENGTH
    ):
        return None
    ratios = power / (background := _compute_background(power))
    period: float | None
    if (is_line := _find_lines(ratios, power, power, length)).any():
        peak = int(np.argmax(ratios.sum(axis=0) * is_line))
        period = _refine_period(tapered / np.sqrt(background[:, [peak]]), peak)
    else:
        period = next((float(p) for p in CALENDAR_PERIODS if _has_comb(rows, power, ratios, p)), None)
    # Exactly repeated rows are periodic too, but they are copies and not a season.
    if period and 2 * len(np.unique(np.nan_to_num(rows), axis=0)) <= find_nonempty_rows(rows).sum():
        return None
    return period


def _find_lines(ratios: Matrix, power: Matrix, background_power: Matrix, length: int) -> Mask:
    """Return the mask of the frequencies whose `ratios` to the background are significant in two columns."""
    # The tail of the F distribution with 2 and 2m degrees of freedom is (1 + F/m)^−m. The larger of two
    # backgrounds is worth about 1.5 times the independent bins of one.
    m = min(0.75 * BACKGROUND_BINS, length / 8)
    is_peak = ratios > m * ((ratios.size / FALSE_LINE_LEVEL) ** (1 / m) - 1)
    is_peak[:, :MIN_CYCLES] = False
    if not (is_shared := is_peak.sum(axis=0) >= 2).any():
        return is_shared
    # A narrow band also stands out from a wide background, but not from the adjacent bins.
    weights = is_peak * ratios / np.where(power > 0, power, 1)
    adjacent = _compute_background(background_power, ADJACENT_BINS)
    return is_shared & (np.sum(weights * power, axis=0) > MIN_SHARPNESS * np.sum(weights * adjacent, axis=0))


def _has_comb(rows: Matrix, power: Matrix, ratios: Matrix, period: int) -> bool:
    """Return whether two harmonics of `period` are lines once all its harmonics leave the background.

    With few cycles, the harmonics of a spiky season are close enough to raise each other's background.
    """
    length, orders = len(rows), np.arange(1, min(period // 2, MAX_HARMONICS) + 1)
    if not MIN_CYCLES <= length / period <= MIN_BACKGROUND_OFFSET + BACKGROUND_BINS + 2:
        return False
    bins = _get_harmonic_bins(length, period, orders)
    if np.count_nonzero(ratios[:, bins].mean(axis=1) > MIN_HARMONIC_RATIO) < 2:
        return False
    residual_power = _compute_power(_taper_series(rows - _fit_harmonics(rows, period, orders)[0], rows))
    is_line = _find_lines(power / _compute_background(residual_power), power, residual_power, length)
    return bool(is_line[bins].sum() >= 2)


def _get_harmonic_bins(length: int, period: float, orders: Indices) -> Indices:
    return np.rint(orders * length / period).astype(int).clip(max=length // 2)


def _refine_period(whitened: Matrix, peak: int) -> float:
    """Maximize the pooled power near the bin `peak`. An integer period wins if its BIC is lower."""
    length = whitened.shape[1]

    def compute_power(cycle_counts: Vector) -> Vector:
        waves = np.exp(2j * np.pi * np.outer(np.arange(length) / length, cycle_counts))
        return np.asarray(np.sum(np.abs(whitened @ waves) ** 2, axis=0))

    cycles = float(peak)
    for width in 0.25 ** np.arange(6):
        grid = np.minimum(cycles + width * np.linspace(-1, 1, 9), length / 2)
        cycles = grid[compute_power(grid).argmax()]
    integer_period = round(length / cycles)
    best, rounded = compute_power(np.array([cycles, length / integer_period]))
    return float(integer_period if best - rounded < np.log(length) else length / cycles)


def _select_harmonics(rows: Matrix, period: float, orders: Indices) -> Indices:
    """Return the `orders` whose power stands out from the spectrum that all of them leave."""
    residuals = rows - _fit_harmonics(rows, period, orders)[0]
    power, residual_power = (_compute_power(_taper_series(part, rows)) for part in (rows, residuals))
    bins = _get_harmonic_bins(len(rows), period, orders)
    ratios = (power / _compute_background(residual_power))[:, bins]
    is_shared = np.sort(ratios, axis=0)[-2] > np.log(ratios.size / FALSE_LINE_LEVEL)
    return orders[(orders == 1) | is_shared | (ratios.mean(axis=0) > MIN_HARMONIC_RATIO)]


def _extract_coefficients(means: Matrix, period: float, orders: Indices) -> Matrix:
    """Return the coefficients of the cosines, then of the sines, that sum to the seasonal `means`."""
    head = means[: 4 * int(period)]
    phases = 2 * np.pi / period * np.outer(np.arange(len(head)), orders)
    return np.linalg.lstsq(np.hstack([np.cos(phases), np.sin(phases)]), head, rcond=1e-6)[0]


def _fit_harmonics(rows: Matrix, period: float, orders: Indices) -> tuple[Matrix, int]:
    """Return the least-squares seasonal component of `rows`, shape (T, N), and its number of coefficients."""
    length = len(rows)
    phases = 2 * np.pi / period * np.outer(np.arange(length), orders)
    waves = np.hstack([np.cos(phases), np.sin(phases[:, 2 * orders < period])])
    # The intercept and the trend are fitted so that they do not leak into the waves, but are not removed.
    design = np.column_stack([waves, np.ones(length), np.linspace(-1, 1, length)])
    coefficients = np.zeros((waves.shape[1], rows.shape[1]))
    patterns, inverse = np.unique(np.packbits(rows == rows, axis=0), axis=1, return_inverse=True)
    for pattern in range(patterns.shape[1]):
        columns = np.flatnonzero(inverse == pattern)
        is_observed = ~np.isnan(rows[:, columns[0]])
        if is_observed.sum() > design.shape[1]:
            coefficients[:, columns] = np.linalg.lstsq(
                design[is_observed], rows[is_observed][:, columns], rcond=1e-6
            )[0][:-2]
    return waves @ coefficients, waves.shape[1]
