"""Figures of results. Importing this package does not import matplotlib."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from gti_framework.base.errors import ConfigError
from gti_framework.io.atomic import PathLike, check_writable, write_atomically
from gti_framework.plot.options import PlotOptions
from gti_framework.plot.protocols import Plottable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


FILE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps", ".tif", ".tiff", ".webp")
DOTS_PER_INCH = 200
MISSING_GLYPH_WARNING = (
    "The font lacks glyphs for some labels, which are rendered as boxes; "
    "set font.family in matplotlibrc to a font that has them."
)


def check_plot_destination(path: PathLike) -> None:
    """Raise a `GTIError` if `path` has an unsupported suffix or is not writable. Call it before a fit."""
    if Path(path).suffix.lower() not in FILE_SUFFIXES:
        raise ConfigError(
            f"unsupported figure format for {path}: the suffix must be one of {', '.join(FILE_SUFFIXES)}"
        )
    check_writable(path)


def plot_result(result: Plottable, path: PathLike | None, options: PlotOptions) -> Figure:
    """Create the figure of `result`, and save it to `path` unless that is None."""
    if path is not None:
        check_plot_destination(path)
    from gti_framework.plot.figures import create_figure

    figure = create_figure(result, options)
    if path is not None:
        save_figure(figure, path)
    return figure


def save_figure(figure: Figure, path: PathLike) -> None:
    """Save `figure` atomically to `path`, merging matplotlib's missing-glyph warnings into one."""
    with (
        write_atomically(path) as temporary_path,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        figure.savefig(temporary_path, dpi=DOTS_PER_INCH)
    messages = (
        MISSING_GLYPH_WARNING if re.search("^Glyph|support .* natively", str(w.message)) else str(w.message)
        for w in caught
    )
    for message in dict.fromkeys(messages):
        warnings.warn(message, stacklevel=4)
