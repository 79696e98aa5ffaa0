"""Colours, markers and text helpers for all figures."""

import io
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from gti_framework.base.arrays import Vector
from gti_framework.base.text import escape_unprintable

# Red and blue are distinguishable for colour-blind readers. Negative edges are also dashed, for greyscale.
POSITIVE_COLOUR, NEGATIVE_COLOUR, FOREGROUND_COLOUR, MUTED_COLOUR = "#c2383a", "#2166ac", "#333333", "#b4b4b4"
DASHES = (0, (2.6, 1.1))
# The palest shades are omitted, so that the weakest edge is distinguishable from zero.
COLOUR_MAP = ListedColormap(colormaps["RdBu_r"](np.r_[0.03:0.38:128j, 0.62:0.97:128j]))
# From Paul Tol's "light" and "muted" schemes for colour-blind readers, and a grey.
FILLS = (
    "#77aadd",
    "#ee8866",
    "#eedd88",
    "#44bb99",
    "#ffaabb",
    "#99ddff",
    "#aaaa00",
    "#aa4499",
    "#117733",
    "#999999",
)
# Each marker with the factor on its size that gives it about a circle's area.
MARKERS = (("o", 1.0), ("s", 0.88), ("h", 1.1), ("D", 0.86), ("p", 1.14), ("^", 1.15), ("v", 1.15))
DEFAULT_FILL = "#f1f1f1"
FONT_SIZE = 9
WEIGHT_NAMES = {"weights": "weight", "shape": "weight, up to a common factor", "support": None}
MAX_LABEL_LENGTH = 28
# Text properties that disable mathtext and TeX for user-supplied strings.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class NotebookFigure(Figure):
    """A figure that renders in a notebook without pyplot or a display."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def compute_opacity(probabilities: Vector) -> Vector:
    """Map edge probabilities or bootstrap frequencies to opacities, keeping every edge visible."""
    return 0.1 + 0.9 * probabilities


def format_label(name: Hashable) -> str:
    """Format `name` on one line of at most MAX_LABEL_LENGTH characters, eliding the middle."""
    text = " ".join(escape_unprintable(str(name)).split())
    half = MAX_LABEL_LENGTH // 2
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[: half - 1]}…{text[-half:]}"


def measure_text_width(text: str) -> float:
    """Return the width of `text` in multiples of the font size."""
    with warnings.catch_warnings(action="ignore"):  # Drawing the text will warn of missing glyphs.
        return text_to_path.get_text_width_height_descent(text, FontProperties(size=1), ismath=False)[0]


def get_axes_size(axes: Axes) -> complex:
    """Return the size of `axes` in typographic points, as width + i·height."""
    return complex(*axes.bbox.size) * 72 / axes.figure.dpi
