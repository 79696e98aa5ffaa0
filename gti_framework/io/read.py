"""Dispatch from a file's suffix to its reader."""

import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gti_framework.base.errors import ConfigError, GTIError, InputError
from gti_framework.io.readers.streams import STANDARD_INPUT
from gti_framework.io.tables.frames import to_data_frame
from gti_framework.io.tables.raw_table import RawBlock, RawTable
from gti_framework.io.tables.read_options import ReadOptions

if TYPE_CHECKING:
    import pandas as pd

# A table of up to this many cells is parsed once and cached; a larger one is parsed on every pass.
MAX_CACHED_CELL_COUNT = 2**22


def read(path: str | os.PathLike[str], **settings: Any) -> pd.DataFrame:
    """The table in a file, with every column kept. A first column of labels becomes the index.

    Parameters
    ----------
    path : path
        Delimited text (also compressed), or an Excel, Parquet, Feather, Stata, SPSS, SAS, R, NumPy, MATLAB,
        HDF5, AnnData or Matrix Market file, by its suffix; "-" is standard input.
    **settings
        `header`, `skip_rows`, `max_rows`, `missing`, `delimiter`, `decimal`, `encoding`, `variable`
        or `sheet`.
    """
    read_options = ReadOptions.parse(settings, "setting of read")
    return to_data_frame(open_table(path, read_options).mask_sentinels(read_options.sentinel_values))


def read_rows(path: str | os.PathLike[str]) -> list[list[str]]:
    """Return the unparsed cells of a small text file, such as an edge list."""
    from gti_framework.io.readers.delimited import read_text_rows

    with translate_read_errors(name := os.path.expanduser(path)):
        return read_text_rows(name)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_text(path: str | os.PathLike[str]) -> bool:
    return _get_format_suffix(path) not in FORMATS


def _get_format_suffix(path: str | os.PathLike[str]) -> str:
    """Return the key of `FORMATS` that applies to `path`, or else its last suffix."""
    path = Path(path)
    if path.is_dir() and next(path.rglob("*.parquet"), None):
        return ".parquet"
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), path.suffix.lower())


def open_table(path: str | os.PathLike[str], read_options: ReadOptions) -> RawTable:
    if isinstance(tables := open_tables(path, read_options), list):
        raise InputError(
            f"{os.fspath(path)} holds {len(tables)} tables in one array, where one table is needed"
        )
    return tables


def open_tables(path: str | os.PathLike[str], read_options: ReadOptions) -> RawTable | list[RawTable]:
    """Open the table in a file, or one table per group if it holds a three-dimensional array."""
    name = os.path.expanduser(path)
    suffix = _get_format_suffix(name)
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"cannot read {name}: save it as .xlsx or .csv")
    opener, supported_options = FORMATS.get(suffix, TEXT_FORMAT)
    if unsupported_options := sorted(
        read_options.changed().keys() & ReadOptions.model_fields.keys() - supported_options - {"missing"}
    ):
        raise ConfigError(
            f"--{unsupported_options[0].replace('_', '-')} does not apply to a file such as {name}"
        )
    with translate_read_errors(name):
        if name != STANDARD_INPUT:
            os.stat(name)
        tables = pkgutil.resolve_name(f"{__package__}.readers.{opener}")(name, read_options)
    return tables if isinstance(tables, list) else _cache_blocks(tables, name)


def _cache_blocks(raw_table: RawTable, name: str) -> RawTable:
    cached_blocks: list[RawBlock] = []

    def iterate_blocks() -> Iterator[RawBlock]:
        if cached_blocks:
            yield from cached_blocks
            return
        cell_count, blocks_so_far = 0, list[RawBlock]()
        with translate_read_errors(name):
            for block in raw_table.iterate_blocks():
                cell_count += block.values.size
                blocks_so_far = [*blocks_so_far, block] if cell_count <= MAX_CACHED_CELL_COUNT else []
                yield block
        cached_blocks[:] = blocks_so_far

    return replace(raw_table, iterate_blocks=iterate_blocks)


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert any exception of a reader into a one-line `InputError` that names the file."""
    try:
        yield
    except UnicodeError as error:
        example = "utf-16" if b"\0" in getattr(error, "object", b"") else "cp1252"
        reason = f"it is not text in UTF-8 or the given encoding; specify it, such as --encoding {example}"
    except ModuleNotFoundError as error:
        reason = f"this format needs the package {error.name}; install gti-framework[formats]"
    except MemoryError:
        raise
    except Exception as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        if not isinstance(error, GTIError | OSError):
            reason = f"it is corrupt, or not in the format of its suffix ({reason[:200]})"
    else:
        return
    raise InputError(f"cannot read {'standard input' if name == STANDARD_INPUT else name}: {reason}")


# For each suffix: the reader, as "module:function" in `readers`, and the read options that it supports.
# Readers are imported on demand, because their libraries load slowly. The default is delimited text.
FORMATS: dict[str, tuple[str, set[str]]] = {
    suffix: reader
    for suffixes, reader in {
        ".xlsx .xlsm": ("workbook:open_workbook", {"header", "skip_rows", "max_rows", "sheet"}),
        ".parquet .pq": ("columnar:open_parquet", set[str]()),
        ".feather .arrow": ("columnar:open_feather", set[str]()),
        ".dta": ("columnar:open_stata", set[str]()),
        ".sav .zsav .por .sas7bdat .xpt": ("columnar:open_spss_or_sas", set[str]()),
        ".h5ad": ("columnar:open_anndata", {"variable"}),
        ".npy .npz": ("containers:open_numpy", {"variable"}),
        ".mat": ("containers:open_matlab", {"variable"}),
        ".h5 .hdf5 .hdf": ("containers:open_hdf5", {"variable"}),
        ".rds .rda .rdata": ("containers:open_r", {"variable"}),
        ".mtx .mtx.gz .mtx.bz2": ("containers:open_matrix_market", set[str]()),
    }.items()
    for suffix in suffixes.split()
}
TEXT_FORMAT = (
    "delimited:open_delimited",
    {"header", "skip_rows", "max_rows", "delimiter", "decimal", "encoding"},
)
