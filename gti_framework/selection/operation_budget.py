"""An operation counter, which limits a search reproducibly and independently of the clock."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gti_framework.core.budget import Budget
from gti_framework.selection import tuning


@dataclass
class OperationBudget:
    """The operations that a search has used, and the user's time limit.

    Attributes
    ----------
    time_budget : Budget
    operation_count : float
        The approximate number of floating-point operations of all Newton steps and projections.
    best_score : float
        The lowest score that the search has found.
    """

    time_budget: Budget = field(default_factory=Budget)
    operation_count: float = 0.0
    best_score: float = math.inf
    _remaining_evaluations: float = math.inf

    @property
    def expired(self) -> bool:
        return self._remaining_evaluations < 0 or self.time_budget.expired

    def can_finish_before_deadline(self, size: int) -> bool:
        """Return whether a matrix of order `size` can be factorized in time; if not, expire the budget."""
        if size**3 < tuning.CUBES_PER_SECOND * (self.time_budget.remaining + tuning.GRACE_SECONDS):
            return True
        self.time_budget = self.time_budget.share(0)
        return False

    def record_newton_step(self, n_nodes: int, n_edges: int) -> None:
        self.operation_count += (
            tuning.OPERATIONS_PER_STEP + tuning.OPERATIONS_PER_ENTRY * n_edges**2 + n_edges**3 / 3
        )
        self.record_projection(n_nodes)

    def record_projection(self, n_nodes: int) -> None:
        self.operation_count += 2 * n_nodes**3

    def record_evaluation(self) -> None:
        self._remaining_evaluations -= 1

    @contextmanager
    def limit_evaluations(self, max_evaluations: float) -> Iterator[None]:
        """Within the block, expire after `max_evaluations` of the loss, which bounds slow convergence."""
        outer, self._remaining_evaluations = self._remaining_evaluations, max_evaluations
        try:
            yield
        finally:
            self._remaining_evaluations = outer
