"""Readers of binary tables with named columns: Parquet, Feather, Stata, SPSS, SAS and AnnData."""

import os
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from typing import Any

from gti_framework.base.errors import InputError, make_unknown_name_error
from gti_framework.io.tables.raw_table import RawTable, to_raw_block, to_raw_table, wrap_anndata
from gti_framework.io.tables.read_options import ReadOptions

PYREADSTAT_READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def open_parquet(path: str, read_options: ReadOptions) -> RawTable:
    """Open a Parquet file, which is streamed in batches, or a directory of them, which is loaded."""
    from pyarrow import parquet

    if os.path.isdir(path):
        return to_raw_table(parquet.read_table(os.path.abspath(path)))

    def iterate_frames() -> Iterator[tuple[Any, int]]:
        with open(path, "rb") as file:
            parquet_file, first_row = parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False), 1
            for batch in parquet_file.iter_batches(max(2**20 // len(parquet_file.schema_arrow), 256)):
                yield batch.to_pandas(), first_row
                first_row += len(batch)

    def read_column_text(column: int) -> list[str]:
        return [str(cell) for frame, _ in iterate_frames() for cell in frame.iloc[:, column]]

    if (first_batch := next(iterate_frames(), None)) is None:
        raise InputError("the table has no rows of data")
    with open(path, "rb") as file:
        stored_index = parquet.ParquetFile(file).read([], use_pandas_metadata=True)
    return RawTable(
        list(first_batch[0]),
        lambda: starmap(to_raw_block, iterate_frames()),
        index=stored_index.to_pandas().index if stored_index.num_columns else None,
        read_column_text=read_column_text,
    )


def open_feather(path: str, read_options: ReadOptions) -> RawTable:
    import pandas as pd

    with open(path, "rb") as file:
        return to_raw_table(pd.read_feather(file))


def open_stata(path: str, read_options: ReadOptions) -> RawTable:
    import pandas as pd

    # Ordinal responses keep their numeric codes, not their value labels.
    with open(path, "rb") as file:
        return to_raw_table(pd.read_stata(file, convert_categoricals=False))


def open_spss_or_sas(path: str, read_options: ReadOptions) -> RawTable:
    """Open an SPSS or SAS file. Labelled values keep their codes, and user-missing values become NaN."""
    import pyreadstat

    return to_raw_table(getattr(pyreadstat, PYREADSTAT_READERS[Path(path).suffix.lower()])(path)[0])


def open_anndata(path: str, read_options: ReadOptions) -> RawTable:
    """Open the matrix X, or the layer `variable`."""
    import anndata

    data: Any = anndata.read_h5ad(path)
    matrices = {"X": data.X, **{name: layer for name, layer in data.layers.items() if name}}
    if (name := read_options.variable or "X") not in matrices:
        raise make_unknown_name_error("layer", name, matrices)
    return wrap_anndata(data, matrices[name])
