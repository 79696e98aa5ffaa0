"""The structural types of what can be plotted. `results` implements them, and imports this package."""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from gti_framework.base.arrays import Indices, Matrix

if TYPE_CHECKING:
    import pandas as pd


class FittedGraph(Protocol):
    """A `Result`. Its other attributes are the fields of its `Estimate`."""

    @property
    def nodes(self) -> list[Hashable]: ...
    def __getattr__(self, name: str) -> Any: ...
    def edges(self) -> pd.DataFrame: ...
    def edge_positions(self, lag: int = 0) -> tuple[Indices, Indices]: ...
    def format_size(self) -> str: ...


@runtime_checkable
class ResampledGraph(Protocol):
    """A `Bootstrap`."""

    @property
    def result(self) -> FittedGraph: ...
    @property
    def positions(self) -> Indices: ...
    @property
    def weights(self) -> Matrix: ...


@runtime_checkable
class GraphSequence(Protocol):
    """`Windows`."""

    @property
    def spans(self) -> list[tuple[int, int]]: ...
    @property
    def window(self) -> int: ...
    @property
    def groups(self) -> list[Hashable]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> FittedGraph: ...
    def __iter__(self) -> Iterator[FittedGraph]: ...
    def edges(self) -> pd.DataFrame: ...


type Plottable = FittedGraph | ResampledGraph | GraphSequence
