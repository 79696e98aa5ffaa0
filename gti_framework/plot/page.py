"""HTML views of a result: a self-contained interactive page, and a static fragment for notebooks."""

import base64
import html
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from gti_framework.base.text import escape_unprintable, format_count
from gti_framework.plot.edges import EdgeList
from gti_framework.plot.figures import create_figure
from gti_framework.plot.geometry import compute_box_center, compute_extent, to_coordinates
from gti_framework.plot.layout import compute_affinities, compute_layout, detect_communities
from gti_framework.plot.options import PlotOptions
from gti_framework.plot.protocols import FittedGraph, GraphSequence, Plottable, ResampledGraph
from gti_framework.plot.style import NEGATIVE_COLOUR, POSITIVE_COLOUR, NotebookFigure, compute_opacity
from gti_framework.plot.variation import format_window_labels

LAYOUT_ASPECT = 1.15
# The layout uses only the strongest edges, at most this many for each node.
LAYOUT_EDGES_PER_NODE = 5
NOTEBOOK_ROW_COUNT = 10
# The columns that the page shows and that its slider can threshold, in order, where the result has them.
TABLE_COLUMNS = (
    *("source", "target", "lag", "weight", "standardized_weight", "stderr", "probability"),
    *("determined", "frequency", "lower", "upper"),
)
THRESHOLD_COLUMNS = ("weight", "standardized_weight", "probability", "frequency")


def render_page(plotted: Plottable, summary: str) -> str:
    """Return an HTML document with the graph, its edge table and `summary`, which loads no other resource."""
    if isinstance(plotted, GraphSequence):
        result, window_labels = plotted[0], format_window_labels(plotted)
        title = f"{format_count(len(plotted), 'window')}: {result.description}"
    else:
        result, window_labels = plotted.result if isinstance(plotted, ResampledGraph) else plotted, []
        title = f"{result.format_size()}: {result.description}"
    # A bootstrap also lists edges that only its resamples selected.
    table = plotted.edges().query("weight != 0")
    columns = [name for name in TABLE_COLUMNS if name in table and (table.empty or table[name].notna().any())]
    opacity_column = next((name for name in ("frequency", "probability") if name in columns), None)
    threshold_columns = [name for name in THRESHOLD_COLUMNS if name in columns]
    data = _encode_graph(result, table.filter([*columns, "window"]), opacity_column) | {
        "columns": columns,
        "threshold_columns": threshold_columns,
        "threshold_maxima": {
            name: float(table[name].abs().to_numpy().max(initial=0)) if "weight" in name else 1
            for name in threshold_columns
        },
        "windows": window_labels,
    }
    legend = ["Width: absolute weight."]
    legend += [f"Opacity: {opacity_column}."] * bool(opacity_column)
    legend += ["Hollow arrowhead: undetermined direction."] * result.directed
    legend += ["Ring: autoregressive effect."] * ("lag" in columns)
    files = resources.files(__package__)
    return jinja2.Template(files.joinpath("page.html").read_text("utf-8"), autoescape=True).render(
        title=escape_unprintable(title),
        summary=escape_unprintable(summary),
        legend=" ".join(legend),
        data=data,
        script=files.joinpath("page.js").read_text("utf-8"),
    )


def render_notebook_view(plotted: Plottable, summary: str) -> str:
    """Return an HTML fragment with `summary`, the first rows of the edge table, and the figure as a PNG."""
    table = plotted.edges()
    figure = create_figure(plotted, PlotOptions())
    assert isinstance(figure, NotebookFigure)
    rows = table.head(NOTEBOOK_ROW_COUNT).to_html(index=False, float_format="{:.3g}".format, na_rep="")
    caption = f"<p>The first {NOTEBOOK_ROW_COUNT} of {len(table):,} rows of <code>edges()</code>.</p>"
    # The classes stop Jupyter from typesetting names that contain dollar signs.
    return escape_unprintable(
        '<div class="tex2jax_ignore mathjax_ignore">'
        f'<pre style="white-space: pre-wrap">{html.escape(summary)}</pre>'
        f"{rows}{caption * (len(table) > NOTEBOOK_ROW_COUNT)}"
        '<img alt="The figure of this result" style="max-width: 100%" '
        f'src="data:image/png;base64,{base64.b64encode(figure._repr_png_()).decode()}"></div>'
    )


def _encode_graph(result: FittedGraph, table: pd.DataFrame, opacity_column: str | None) -> dict[str, Any]:
    """Lay out the nodes of `result` by the edges in `table`, and return both as JSON data for page.js."""
    node_indices = {node: index for index, node in enumerate(result.nodes)}
    table = table.iloc[np.argsort(-table["weight"].abs().to_numpy(), kind="stable")]
    targets, sources = (
        np.array([node_indices[node] for node in table[end]], int) for end in ("target", "source")
    )
    edges = EdgeList(np.zeros_like(targets), targets, sources, table["weight"].to_numpy(float))
    affinities = compute_affinities(edges[: LAYOUT_EDGES_PER_NODE * len(node_indices)], len(node_indices))
    points = compute_layout(affinities, detect_communities(affinities), LAYOUT_ASPECT)
    extent = compute_extent(points) + 0.1 + 0.1j
    table = table.assign(
        source=sources,
        target=targets,
        width=edges.strengths,
        opacity=compute_opacity(table[opacity_column].fillna(1).to_numpy()) if opacity_column else 1.0,
    )
    return {
        "nodes": [escape_unprintable(str(node)) for node in result.nodes],
        # The y axis of SVG points down.
        "positions": to_coordinates(np.conj(points - compute_box_center(points))).round(3).tolist(),
        "extent": [extent.real, extent.imag],
        "label_order": np.argsort(-affinities.sum(axis=0), kind="stable").tolist(),
        "directed": bool(result.directed),
        "colours": [POSITIVE_COLOUR, NEGATIVE_COLOUR],
        "edges": table.astype(object).where(np.isfinite(table.astype(float)), None).to_dict("records"),
    }
