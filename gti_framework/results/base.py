"""The interface common to all result classes: tables, graph, summary, figure and file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from gti_framework.plot.protocols import Plottable


class BaseResult(ABC):
    """The base of `Result`, `Bootstrap` and `Windows`."""

    @abstractmethod
    def edges(self) -> pd.DataFrame:
        """A row for each edge. A directed edge points from `source`, the cause, to `target`, the effect."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """A labelled matrix, with a row for each target and a column for each source."""

    @abstractmethod
    def to_networkx(self) -> nx.Graph:
        """A graph with every node, whose edges carry the columns of `edges()`."""

    @abstractmethod
    def summary(self) -> str:
        """A text report of a few lines."""

    @abstractmethod
    def _encode_document(self) -> dict[str, Any]:
        """Return the body of the saved file, as JSON data."""

    def to_json(self) -> str:
        """The text of the JSON file that `save` writes and `gti.load` reads."""
        from gti_framework.io.archive import format_document

        return format_document(type(self).__name__.lower(), self.edges(), self._encode_document())

    def to_html(self) -> str:
        """The text of a self-contained web page with the interactive graph and its table of edges."""
        from gti_framework.plot.page import render_page

        return render_page(cast("Plottable", self), self.summary())

    def _repr_html_(self) -> str:
        from gti_framework.plot.page import render_notebook_view

        return render_notebook_view(cast("Plottable", self), self.summary())

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        ax: Axes | None = None,
        panel: str | Sequence[str] | None = None,
        positions: Any = None,
        node_groups: Any = None,
        title: str | None = None,
        differences: pd.DataFrame | None = None,
        colours: Any = None,
    ) -> Figure:
        """Draw the result.

        Parameters
        ----------
        path : path, optional
            Where to save the figure, in the format of its suffix.
        ax : matplotlib Axes, optional
            Draw one panel on these axes, by default the graph, in place of a new figure.
        panel : str or list of str, optional
            "graph", "lags", "differences", "matrix", "factors", "groups" or "windows". By default, all that
            the result has. "centrality", "intervals" and "stability" are drawn only on request.
        positions : mapping, Series, DataFrame, array of shape (N, 2) or path, optional
            The x and y of every node, in place of the layout.
        node_groups : mapping, Series, DataFrame, array of shape (N,) or path, optional
            A label for any of the nodes, which sets its colour, its marker and its order in the matrix.
        title : str, optional
            By default a new figure states the graph's size and model; "" leaves that out.
        differences : DataFrame, optional
            The table that `gti.compare` returns, for the panel "differences".
        colours : pair or mapping, optional
            The matplotlib colours of (positive, negative) weights; or colours by name, for "positive",
            "negative" and any of the `node_groups`.

        Returns
        -------
        matplotlib.figure.Figure
            The new figure, or the one that holds `ax`.
        """
        from gti_framework.plot import PlotOptions, plot_result

        options = PlotOptions(ax, panel, positions, node_groups, title, differences, colours)
        return plot_result(cast("Plottable", self), path, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to `path`, in the format that its suffix implies.

        .json, or a suffix of no known format, gives the whole result, which `gti.load` reads back. .csv,
        .tsv, .graphml and .html are as in `write_result`, and an image suffix saves the figure of `plot`.
        """
        from gti_framework.io.read import FORMATS
        from gti_framework.io.write import FORMAT_BY_SUFFIX, write_result
        from gti_framework.plot import FILE_SUFFIXES

        suffix = Path(path).suffix.lower()
        if suffix in FILE_SUFFIXES:
            self.plot(path)
        else:
            # `write_result` rejects the suffix of a format that can only be read, such as .xlsx.
            write_result(self, path, None if suffix in FORMAT_BY_SUFFIX | FORMATS else "json")
