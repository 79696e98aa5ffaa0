"""The base class of all components, and the interfaces `Estimator`, `Relaxation` and `Backend`.

The fourth interface, `Model`, is in `models.base`, because it refers to likelihoods and moves.
"""

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from gti_framework.base.errors import ConfigError
from gti_framework.base.options import Options as BaseOptions
from gti_framework.core.budget import Budget
from gti_framework.core.estimate import Estimate
from gti_framework.core.graph_options import FactorOptions, GraphOptions
from gti_framework.core.other_models import FindOtherModels, find_no_other_models
from gti_framework.core.problem import Problem, Solution
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples

type Solve = Callable[[Problem], Solution]


class Progress(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int | None = None, /) -> None:
        """Report that `done` steps of `stage` are finished, of `total` if that is known."""


def ignore_progress(stage: str, done: int = 0, total: int | None = None, /) -> None:
    """Implement `Progress` without any output."""


@dataclass(frozen=True)
class Availability:
    """Whether a component can run on this machine. Its truth value is `usable`.

    Attributes
    ----------
    usable : bool
        Whether it can run.
    reason, remedy : str
        If it cannot run, what is missing and how to install it.
    """

    usable: bool = True
    reason: str = ""
    remedy: str = ""

    @classmethod
    def of_package(cls, module: str, remedy: str) -> Self:
        """Return the availability of `module` without importing it. `remedy` says how to install it."""
        return cls() if importlib.util.find_spec(module) else cls(False, f"{module} is not installed", remedy)

    def __bool__(self) -> bool:
        return self.usable


class Component:
    """The base class of estimators, models, relaxations and backends.

    Parameters
    ----------
    *values, **named
        The fields of the class's `Options`, by position or by name.

    Attributes
    ----------
    name : str
        The name by which settings select it.
    kind : {"estimator", "model", "relaxation", "backend"}
        The interface that it implements; set by its base class.
    accepts : tuple of types
        The kinds of data (estimators, models) or of problem (relaxations, backends) that it takes.
    Options : type
        The class that declares its options, derived from `gti.Options`.
    options : Options
        Their values, validated.
    """

    kind: ClassVar[str]
    name: ClassVar[str]
    accepts: ClassVar[tuple[type, ...]] = ()
    Options: ClassVar[type[BaseOptions]] = BaseOptions
    options: Any

    def __init__(self, *values: Any, **named: Any) -> None:
        # A component's own options come before the shared ones, although it inherits those.
        shared = [base for base in (FactorOptions, GraphOptions) if issubclass(self.Options, base)]
        last = shared[0].model_fields if shared else ()
        fields = sorted(self.Options.model_fields, key=lambda name: name in last)
        by_position = dict(zip(fields, values, strict=False))
        if len(by_position) < len(values) or by_position.keys() & named.keys():
            raise ConfigError(f"the options of {self.name} are: {', '.join(fields)}")
        for name, value in (by_position | named).items():
            self.check_option(name, value)
        self.options = self.Options.parse(by_position | named, f"option of {self.name}")

    def __repr__(self) -> str:
        changes = ", ".join(f"{name}={value!r}" for name, value in self.options.changed().items())
        return f"{type(self).__name__}({changes})"

    @classmethod
    def check_option(cls, name: str, value: Any) -> None:
        """Raise `ConfigError` to refuse the option `name` with this `value`, before it is validated."""

    @classmethod
    def availability(cls) -> Availability:
        """Return whether the component can run here. Keep it fast: `gti plugins` calls it on every one."""
        return Availability()

    def refusal(self, task: Data | Problem) -> str | None:
        """Return why the component cannot take `task`, or None if it can."""
        if isinstance(task, self.accepts):
            return None
        return f"it takes {' or '.join(kind.__name__ for kind in self.accepts)}, not {type(task).__name__}"


@dataclass(frozen=True)
class Context:
    """The model, solver, random generator and limits that the core passes to an estimator.

    Attributes
    ----------
    model : Model
        The model that the user chose.
    solve : callable
        Solves a problem with the user's relaxation and backend.
    rng : numpy.random.Generator
        The only source of randomness, so that a fit repeats.
    budget : Budget
        The deadline of the fit.
    progress : callable
        `progress(stage, done, total)`.
    refine : bool or "local"
        False asks for the unmodified published estimator, and "local" for edge selection from it alone.
    previous : Estimate, optional
        The graph of the previous window: a warm start, and a prior that penalizes changes.
    named_solver : bool
        Whether the user chose a backend or a relaxation, which must then be run even if it cannot help.
    solves : callable
        Whether `solve` takes problems of a given class without a relaxation.
    samples : Samples, optional
        The rows and the groups behind the moments, if the data are a table.
    find_other_models : callable
        `find_other_models(scope)` returns what the other models have reached under `model="auto"`.
    has_sampled_groups : bool
        Whether any groups are draws from a population, as opposed to experimental conditions.
    """

    model: Component
    solve: Solve
    rng: np.random.Generator
    budget: Budget
    progress: Progress = ignore_progress
    refine: bool | Literal["local"] = True
    previous: Estimate | None = None
    named_solver: bool = False
    solves: Callable[[type[Problem]], bool] = lambda kind: True
    samples: Samples | None = None
    find_other_models: FindOtherModels = find_no_other_models
    has_sampled_groups: bool = True


class Estimator(Component, ABC):
    """A method that turns data into a graph.

    Attributes
    ----------
    honours : frozenset of str, optional
        The settings ("model", "backend", "relaxation", "refine", "time_limit") and model options
        ("directed", "noise", ...) that it follows. The core refuses any other before the fit starts.
        None, the default, leaves that to the estimator.
    recovers : {"weights", "shape", "support"}
        "shape" if its weights are identified only up to a common factor, "support" if only its edges are.
    """

    kind = "estimator"
    accepts: ClassVar[tuple[type, ...]] = (Moments,)
    honours: ClassVar[frozenset[str] | None] = None
    recovers: ClassVar[Literal["weights", "shape", "support"]] = "weights"

    @abstractmethod
    def fit(self, data: Any, context: Context) -> Estimate:
        """Return the graph behind `data`, whose type is in `accepts`, using the resources of `context`."""


class Relaxation(Component, ABC):
    """A reduction of a hard problem to convex ones, which yields a rounded point and a lower bound.

    Attributes
    ----------
    produces : type, optional
        The type of the convex problems, so that an incompatible backend is refused before any solve.
    specificity : int
        Of the relaxations that take a problem, "auto" picks the most specific.
    """

    kind = "relaxation"
    produces: ClassVar[type[Problem] | None] = None
    specificity: ClassVar[int] = 0

    def restate(self, problem: Any) -> Problem:
        """Return the problem that it will solve: `problem`, unless its options change the objective."""
        return problem

    @abstractmethod
    def solve(self, problem: Any, solve_convex: Solve) -> Solution:
        """Return the solution of `problem`. Stop as soon as `solve_convex` gives the status "time_limit"."""


class Backend(Component, ABC):
    """A solver.

    Attributes
    ----------
    preference : int, optional
        "auto" picks the built-in backend with the highest value that takes the problem; None excludes it.
    searches : tuple of types
        The problems among `accepts` that it only searches, without a bound. "auto" leaves those to a
        relaxation unless the answer is just a start for refinement.
    """

    kind = "backend"
    preference: ClassVar[int | None] = None
    searches: ClassVar[tuple[type[Problem], ...]] = ()

    @abstractmethod
    def solve(self, problem: Any, budget: Budget) -> Solution:
        """Return the solution of `problem`, found within `budget` and without printing anything."""
