"""Output of results and tables to a file or to standard output."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TextIO

from gti_framework.base.errors import ConfigError, make_unknown_name_error
from gti_framework.base.text import escape_unprintable
from gti_framework.io.atomic import PathLike, check_writable, write_atomically

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


FORMATS = ("csv", "tsv", "matrix", "graphml", "json", "html")
FORMAT_BY_SUFFIX = {
    ".matrix.csv": "matrix",
    ".matrix.tsv": "matrix",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "tsv",
    ".graphml": "graphml",
    ".json": "json",
    ".html": "html",
}

# Text that a spreadsheet would evaluate as a formula. A signed number is exempt.
FORMULA_PATTERN = re.compile(r"(?![+-]\d+(\.\d*)?\Z)\s*[=+@-]")


class _Writable(Protocol):
    """The views of a `Result`, a `Bootstrap` or `Windows`, one for each kind of format."""

    def edges(self) -> pd.DataFrame: ...
    def to_frame(self) -> pd.DataFrame: ...
    def to_networkx(self) -> nx.Graph: ...
    def to_json(self) -> str: ...
    def to_html(self) -> str: ...


def check_destination(path: PathLike | None, format: str | None = None) -> str:
    """The format in which `write_result` would write `path`: `format`, or the one that its suffix implies.

    It raises if the file cannot be written, so call it before a long fit.
    """
    if format is not None and format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    if path is None:
        return format or "csv"
    check_writable(path)
    implied = _infer_format(path)
    if not (format or implied) and Path(path).suffix:
        raise ConfigError(
            f"cannot infer the format of {path}: use one of the suffixes {', '.join(FORMAT_BY_SUFFIX)}"
        )
    return format or implied or "csv"


def _infer_format(path: PathLike) -> str | None:
    name = Path(path).name.lower()
    return next((format for suffix, format in FORMAT_BY_SUFFIX.items() if name.endswith(suffix)), None)


def write_result(result: _Writable, path: PathLike | None, format: str | None = None) -> None:
    """Write a `Result`, a `Bootstrap` or `Windows`. A file is replaced atomically.

    Parameters
    ----------
    result : Result, Bootstrap or Windows
        What to write.
    path : path or None
        None is standard output.
    format : {"csv", "tsv", "matrix", "graphml", "json", "html"}, optional
        By default the suffix of `path` decides: .csv and .tsv are edge lists, and .matrix.csv and
        .matrix.tsv labelled matrices.
    """
    format = check_destination(path, format)
    with _open_destination(path) as file:
        if format == "json":
            file.write(result.to_json())
        elif format == "html":
            file.write(result.to_html())
        elif format == "graphml":
            file.write(_format_graphml(result.to_networkx()))
        elif format == "matrix":
            matrix = result.to_frame()
            labels = [*matrix.index.names[:-1], "target\\source"]
            _write_delimited(matrix.rename_axis(labels), file, _choose_separator(path), index=True)
        else:
            _write_delimited(result.edges(), file, "\t" if format == "tsv" else ",")


def write_table(frame: pd.DataFrame, path: PathLike | None) -> None:
    """Write `frame` without its index: with tabs if `path` ends in .tsv or .txt, else with commas."""
    with _open_destination(path) as file:
        _write_delimited(frame, file, _choose_separator(path))


def write_tables(frames: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """Write `frames` to `path` as one table, as in `write_table`, but with any index that holds labels."""
    import pandas as pd

    with _open_destination(path) as file:
        for position, frame in enumerate(frames):
            has_labels = frame.index.name is not None or not isinstance(frame.index, pd.RangeIndex)
            _write_delimited(frame, file, _choose_separator(path), index=has_labels, header=position == 0)


@contextmanager
def _open_destination(path: PathLike | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
    else:
        with (
            write_atomically(path) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            yield file


def _choose_separator(path: PathLike | None) -> str:
    return "\t" if FORMAT_BY_SUFFIX.get(Path(path or "").suffix.lower()) == "tsv" else ","


def _write_delimited(
    frame: pd.DataFrame, file: TextIO, separator: str, index: bool = False, header: bool = True
) -> None:
    escaped = frame.rename(columns=_escape_formula, index=_escape_formula if index else None)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            escaped.isetitem(position, frame.iloc[:, position].map(_escape_formula))
    escaped.to_csv(file, sep=separator, index=index, header=header, lineterminator="\n")


def _escape_formula(cell: Any) -> Any:
    """Prefix `cell` with an apostrophe if a spreadsheet would otherwise evaluate it."""
    if not isinstance(cell, str):
        return cell
    # The csv module quotes a line feed, but would let a bare carriage return end the row.
    text = re.sub("\r\n?", "\n", escape_unprintable(cell))
    return f"'{text}" if FORMULA_PATTERN.match(text) else text


def _format_graphml(graph: nx.Graph) -> str:
    import networkx as nx

    def format_node(node: Any) -> str:
        return escape_unprintable(str(node))

    # An edge's key becomes its GraphML id, which must be unique.
    renamed = type(graph)(**graph.graph)
    # igraph finds a vertex by the attribute `name`, not by its id.
    renamed.add_nodes_from((name, {"name": name}) for name in map(format_node, graph))
    for key, (source, target, columns) in enumerate(graph.edges(data=True)):
        renamed.add_edge(format_node(source), format_node(target), *[key] * graph.is_multigraph(), **columns)
    text = "\n".join(nx.generate_graphml(renamed, encoding="utf-8", named_key_ids=True))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{escape_unprintable(text)}\n'
