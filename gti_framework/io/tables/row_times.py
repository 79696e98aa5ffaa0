"""The times of a table's rows, as labels for output."""

from typing import Any, NamedTuple

import numpy as np

from gti_framework.base.arrays import Indices


class RowTimes(NamedTuple):
    """The cells of the time `columns`, each of shape (T,), in the source rows `row_numbers`."""

    row_numbers: Indices
    columns: list[np.ndarray]

    def format_time(self, row_number: int) -> str:
        """Return the cells of the source row `row_number`, separated by spaces."""
        index = int(np.argmax(self.row_numbers == row_number))
        return " ".join(_format_cell(column[index]) for column in self.columns)


def _format_cell(cell: Any) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).removesuffix(" 00:00:00")
