"""What a search knows about the other models that compete under `model="auto"`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum


@dataclass(frozen=True)
class OtherModels:
    """What the other models have reached under `model="auto"`. The defaults mean that none was fitted.

    Attributes
    ----------
    score : float
        Their lowest score, with any model-class penalty.
    edge_count, factor_count : int
        The numbers of edges and of latent factors of the graph with that score.
    excludes_stable, excludes_unstable : bool
        Whether those graphs of the SEM can no longer win.
    is_comparison_only : bool
        Whether this search cannot win, and only has to show roughly how far it gets below `score`.
    """

    score: float = math.inf
    edge_count: int = 0
    factor_count: int = 0
    excludes_stable: bool = False
    excludes_unstable: bool = False
    is_comparison_only: bool = False


class ModelScope(IntEnum):
    """Which further models `Context.find_other_models` fits before it returns."""

    NONE = 0
    UNDIRECTED = 1
    # A DAG cannot win, but may show that no unstable graph will.
    DAG = 2


type FindOtherModels = Callable[[ModelScope], OtherModels]


def find_no_other_models(scope: ModelScope) -> OtherModels:
    return OtherModels()
