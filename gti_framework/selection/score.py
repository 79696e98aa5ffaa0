"""Values of the information criterion: its named terms, and their sum labelled with its objective."""

from typing import Any, Literal, NamedTuple, Self

type Objective = Literal["gaussian", "non_gaussian"]


class ScoreTerms(NamedTuple):
    """The terms of the information criterion for one graph, in χ² units.

    Attributes
    ----------
    deviance : float
        2T·loss, or its quasi-likelihood form if `dispersion` is not 1.
    complexity : float
        The penalty for the edges and the other parameters.
    prior : float
        The sum of the edges' pair-specific penalties.
    two_cycles, latent_factors, feedback, noise_spread : float
        The penalties for 2-cycles, selected latent factors, cycles or instability, and unequal variances.
    dispersion : float
        The variance inflation that `deviance` assumes. It is no term of the sum.
    """

    deviance: float
    complexity: float = 0.0
    prior: float = 0.0
    two_cycles: float = 0.0
    latent_factors: float = 0.0
    feedback: float = 0.0
    noise_spread: float = 0.0
    dispersion: float = 1.0

    @property
    def base(self) -> float:
        """The sum without the model-class penalties and `noise_spread`."""
        return self.deviance + self.complexity + self.prior + self.two_cycles

    @property
    def total(self) -> float:
        return self.base + (self.latent_factors + self.feedback) + self.noise_spread


class Score(float):
    """A value of the criterion. Ordering or subtracting scores of different objectives raises TypeError.

    Adding or subtracting a plain number keeps the objective; `float(score)` drops it.
    """

    __slots__ = ("objective",)
    objective: Objective

    def __new__(cls, value: float, objective: Objective) -> Self:
        score = super().__new__(cls, value)
        score.objective = objective
        return score

    def __reduce__(self) -> tuple[Any, ...]:
        return Score, (float(self), self.objective)

    def __lt__(self, other: float) -> bool:
        return float(self) < self._unwrap_operand(other)

    def __le__(self, other: float) -> bool:
        return float(self) <= self._unwrap_operand(other)

    def __gt__(self, other: float) -> bool:
        return float(self) > self._unwrap_operand(other)

    def __ge__(self, other: float) -> bool:
        return float(self) >= self._unwrap_operand(other)

    def __add__(self, other: float) -> float:
        return (
            Score(float(self) + other, self.objective) if isinstance(other, int | float) else NotImplemented
        )

    def __sub__(self, other: float) -> float:
        return float(self) - self._unwrap_operand(other) if isinstance(other, Score) else self + -other

    def _unwrap_operand(self, other: float) -> float:
        if not isinstance(other, Score):
            return other
        if other.objective != self.objective:
            raise TypeError(
                f"a score with objective={self.objective!r} cannot be compared with one with "
                f"objective={other.objective!r}"
            )
        return float(other)
