"""Dispatch of each problem to a backend, through a relaxation if necessary."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from gti_framework.base.errors import ConfigError, GTIError
from gti_framework.core.budget import Budget
from gti_framework.core.components import Backend, Relaxation
from gti_framework.core.problem import Problem, Solution
from gti_framework.core.registry import get_registry
from gti_framework.core.settings import Settings
from gti_framework.optimization.problems import LiftedProgram
from gti_framework.optimization.verification import verify_solution


class Dispatcher:
    """The `solve` callback of a fit. It verifies each solution and appends it to `solutions`."""

    def __init__(
        self, settings: Settings, budget: Budget, proof_budgets: Mapping[type, Budget] | None = None
    ) -> None:
        """`proof_budgets` replaces `budget` for the problem types in it, if a backend takes them directly."""
        self.budget, self._proof_budgets = budget, proof_budgets or {}
        self.solutions: list[Solution] = []
        self._is_backend_auto = settings.backend == "auto"
        self._is_relaxation_optional = settings.relaxation in ("auto", "none")

        self._settings = settings
        # Named components are validated immediately; the others are created when first needed.
        self._named_backends = [] if self._is_backend_auto else [settings.create_selected_component(Backend)]
        self._named_relaxations = (
            [] if self._is_relaxation_optional else [settings.create_selected_component(Relaxation)]
        )

    @cached_property
    def _backends(self) -> list[Backend]:
        eligible = [part for part in get_registry().list_built_in(Backend) if part.preference is not None]
        eligible.sort(key=lambda part: -(part.preference or 0))
        return self._named_backends or [self._settings.create_component(part) for part in eligible]

    @cached_property
    def _relaxations(self) -> list[Relaxation]:
        if self._settings.relaxation != "auto":
            return self._named_relaxations
        ranked = sorted(get_registry().list_built_in(Relaxation), key=lambda part: -part.specificity)
        return [self._settings.create_component(part) for part in ranked]

    def __call__(self, problem: Problem) -> Solution:
        relaxation = self._select_relaxation(problem)
        backends_used: list[str] = []
        refuted: list[str] = []

        def solve_directly(direct: Problem) -> Solution:
            backend = self._select_backend(direct, problem)
            backends_used.append(backend.name)
            budget = self._proof_budgets.get(type(direct), self.budget)
            answer = verify_solution(direct, backend.solve(direct, budget), f"the backend {backend.name!r}")
            # A relaxation may solve many problems; report only the first with false claims.
            refuted[:] = refuted or answer.refuted
            return answer

        start_time = time.perf_counter()
        if relaxation is None:
            solution = solve_directly(problem)
        else:
            problem = relaxation.restate(problem)
            answer = relaxation.solve(problem, solve_directly)
            solution = verify_solution(problem, answer, f"the relaxation {relaxation.name!r}")
        solution = replace(
            solution,
            backend=backends_used[-1] if backends_used else "none",
            relaxation="none" if relaxation is None else relaxation.name,
            seconds=time.perf_counter() - start_time,
            refuted=tuple(dict.fromkeys([*refuted, *solution.refuted])),
        )
        self.solutions.append(solution)
        return solution

    @property
    def has_named_solver(self) -> bool:
        """Whether the user chose the backend or the relaxation."""
        return not (self._is_backend_auto and self._is_relaxation_optional)

    def create_default_solver(self) -> Dispatcher | None:
        """Return the dispatcher of backend="auto", which supplies the incumbents of a named backend.

        It is None unless a backend is named for a full search. Its solutions are not reported.
        """
        if self._is_backend_auto or self._settings.refine is not True:
            return None
        # This effort bounds its time. A deadline would not do, because the named backend may use it up.
        return Dispatcher(self._settings.model_copy(update={"backend": "auto"}), Budget(effort="start"))

    def can_solve_directly(self, kind: type[Problem]) -> bool:
        """Return whether problems of type `kind` are passed to a backend without a relaxation."""
        return self._is_relaxation_optional and any(
            issubclass(kind, part.accepts)
            for part in self._named_backends or get_registry().list_built_in(Backend)
        )

    def _select_backend(self, problem: Problem, original: Problem) -> Backend:
        """Return the first backend that supports `problem`, which is `original` or its relaxation."""
        for backend in self._backends:
            if backend.refusal(problem) is None:
                return backend
        if self._is_backend_auto:
            raise ConfigError(f"no built-in backend supports {problem.describe()}; name one that does")
        backend = self._backends[0]
        reason = backend.refusal(problem)
        raise ConfigError(
            f"the backend {backend.name!r} cannot solve this problem, {original.describe()}: {reason}"
            + self._suggest_backends(original, problem)
        )

    def _select_relaxation(self, problem: Problem) -> Relaxation | None:
        """Return the relaxation to apply, or None to pass `problem` directly to a backend."""
        if not self._is_relaxation_optional:
            (relaxation,) = self._relaxations
            if reason := _find_incompatibility(relaxation, problem, self._backends):
                backend_name = "auto" if self._is_backend_auto else self._backends[0].name
                raise ConfigError(
                    f"the relaxation {relaxation.name!r} with the backend {backend_name!r} cannot solve "
                    f"this problem, {problem.describe()}: {reason}{self._suggest_backends(problem, problem)}"
                )
            return relaxation
        needs_bound = self._is_backend_auto and self.budget.effort != "start"
        for backend in self._backends:
            is_heuristic = isinstance(problem, backend.searches)
            if backend.refusal(problem) is None and not (needs_bound and is_heuristic):
                return None
        for relaxation in self._relaxations:
            if not _find_incompatibility(relaxation, problem, self._backends):
                return relaxation
        return None

    def _suggest_backends(self, original: Problem, relaxed: Problem) -> str:
        """Return an error suffix that lists the available backends for `original`, or "" if none is."""

        def can_solve(backend: Backend) -> bool:
            if self._is_relaxation_optional and backend.refusal(original) is None:
                return True
            if relaxed is not original:
                return backend.refusal(relaxed) is None
            # All built-in relaxations need semidefinite cones, which accepting ConicProgram does not imply.
            return LiftedProgram in backend.accepts and any(
                not _find_incompatibility(relaxation, original, [backend]) for relaxation in self._relaxations
            )

        names = []
        for name, entry in get_registry().entries[Backend.kind].items():
            with suppress(GTIError):
                if can_solve(self._settings.create_component(entry.component)):
                    names.append(name)
        return f"; backends that can: {', '.join(sorted(names))}" if names else ""


def _find_incompatibility(relaxation: Relaxation, problem: Problem, backends: list[Backend]) -> str | None:
    """Return why `relaxation` cannot solve `problem` with any of `backends`, or None if it can."""
    if not isinstance(problem, relaxation.accepts):
        return "the relaxation does not support this problem type"
    convex = relaxation.produces
    if convex is None or any(issubclass(convex, backend.accepts) for backend in backends):
        return relaxation.refusal(problem)
    return relaxation.refusal(problem) or f"the backend does not support the resulting {convex.__name__}"
