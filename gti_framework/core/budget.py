"""The deadline and the effort level of a call."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

type Effort = Literal["start", "bounded", "full"]


@dataclass(frozen=True)
class Budget:
    """A deadline, and the effort that a solver should spend before it.

    Attributes
    ----------
    deadline : float
        On the clock of `time.monotonic`; infinite without a time limit.
    effort : {"start", "bounded", "full"}
        "start": the answer only starts a search, so spend little. "bounded": stop after a large,
        fixed number of operations, so that the call is reproducible. "full": continue until the optimum
        is proved or the deadline passes.
    """

    deadline: float = math.inf
    effort: Effort = "full"

    @classmethod
    def of(cls, seconds: float | None, effort: Effort = "full") -> Self:
        """Return a budget with this `effort` that ends `seconds` from now, or never if that is None."""
        return cls(math.inf if seconds is None else time.monotonic() + seconds, effort)

    @property
    def remaining(self) -> float:
        """Seconds left: never negative, and infinite without a time limit."""
        return max(self.deadline - time.monotonic(), 0.0)

    @property
    def expired(self) -> bool:
        """Whether the deadline has passed."""
        return self.remaining == 0

    def share(self, fraction: float) -> Self:
        """Return a budget that ends once `fraction` of the remaining time has passed."""
        return replace(self, deadline=time.monotonic() + fraction * self.remaining)

    def __reduce__(self) -> tuple[Any, ...]:
        # The origin of the monotonic clock differs between machines, so a pickle holds the Unix time.
        return _restore_budget, (self.deadline - time.monotonic() + time.time(), self.effort)


def _restore_budget(unix_deadline: float, effort: Effort) -> Budget:
    return Budget.of(unix_deadline - time.time(), effort)
