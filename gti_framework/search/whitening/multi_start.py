"""Multi-start optimization: runs with different schedules, whose best row blocks are recombined."""

from typing import Any

import numpy as np

from gti_framework.base.arrays import Vector
from gti_framework.search.whitening import tuning
from gti_framework.search.whitening.annealing import run_annealing
from gti_framework.search.whitening.douglas_rachford import run_douglas_rachford
from gti_framework.search.whitening.problem import Iterate, SparseFactorizationProblem
from gti_framework.search.whitening.tuning import DouglasRachfordSchedule
from gti_framework.selection.operation_budget import OperationBudget


class MultiStartOptimizer:
    """Runs Douglas–Rachford or annealing repeatedly, with a step count that grows from run to run.

    Parameters
    ----------
    problem : SparseFactorizationProblem
    initial_iterate : Iterate
        The positive root, with the known inverse noise standard deviations or an initial estimate.

    Attributes
    ----------
    incumbent : Iterate or None
        The recombination of the best row blocks of all runs.
    run_count : int
    """

    def __init__(
        self,
        problem: SparseFactorizationProblem,
        initial_iterate: Iterate,
        rng: np.random.Generator,
        operation_budget: OperationBudget,
    ) -> None:
        self.problem, self.initial_iterate, self.rng, self.operation_budget = (
            problem,
            initial_iterate,
            rng,
            operation_budget,
        )
        self.incumbent: Iterate | None = None
        self.run_count = 0
        self._reference_inverse_std = problem.noise.compute_reference_inverse_std(
            problem.manifold.column_scale
        )

    def run_next_restart(self, margin: float = 0.0) -> Iterate | None:
        """Run once. Return the new incumbent, or None if `update_incumbent` replaced no block."""
        problem = self.problem
        if not problem.manifold.is_rotation_invariant:
            iterate = self._run_jittered(self._choose_start(), tuning.CORRELATED_NOISE_SCHEDULE)
        elif not problem.symmetric:
            iterate = self._run_directed()
        elif not problem.manifold.has_exact_rows:
            schedule = tuning.FEW_ROWS_SCHEDULE._replace(
                initial_threshold=self._apply_jitter(tuning.FEW_ROWS_SCHEDULE.initial_threshold)
            )
            iterate = run_douglas_rachford(problem, self._choose_start(), schedule, self.operation_budget)
        else:
            iterate = (
                self._run_unequal_variance() if problem.noise.is_per_node else self._run_equal_variance()
            )
        self.run_count += 1
        return self.incumbent if self.update_incumbent(iterate, margin) else None

    def update_incumbent(self, iterate: Iterate, margin: float = 0.0) -> bool:
        """Take the blocks of `iterate` that cost at most `margin` edges more; return whether any did."""
        recombined = (
            iterate
            if self.incumbent is None
            else self.problem.recombine_iterates(self.incumbent, iterate, margin)
        )
        self.incumbent = recombined or self.incumbent
        return recombined is not None

    def run_from_random_start(self) -> Iterate:
        """Run briefly from a random whitening matrix, to find equivalent graphs."""
        Z = self.problem.manifold.project_matrix(self.rng.normal(size=self.initial_iterate.Z.shape))
        inverse_noise_std = self.initial_iterate.inverse_noise_std * (
            1 if self.problem.noise.is_known else self.rng.uniform(tuning.INITIAL_DIAGONAL_RANGE[0], 1)
        )
        return run_douglas_rachford(
            self.problem,
            Iterate(Z, inverse_noise_std),
            tuning.RECOVERY_SCHEDULE._replace(diagonal_rate=1),
            self.operation_budget,
        )

    def _run_equal_variance(self) -> Iterate:
        if self.run_count < 2:
            final_threshold = max(self.problem.threshold, tuning.SHORT_SCHEDULE.final_threshold)
            schedule = tuning.SHORT_SCHEDULE._replace(
                final_threshold=final_threshold,
                scale_rate=tuning.SHORT_SCHEDULE.scale_rate / (1 + 2 * self.run_count),
            )
            return run_douglas_rachford(self.problem, self._choose_start(), schedule, self.operation_budget)
        # Even a wrong iterate has about the right noise scale, so one run in three keeps it.
        variant, (low, high) = self.run_count % 3, tuning.INITIAL_DIAGONAL_RANGE
        if variant == 0:
            return self._run_jittered(
                self._choose_start(self._apply_jitter(high) * self._reference_inverse_std),
                tuning.DRIFT_SCHEDULE,
            )
        inverse_noise_std = (
            self.rng.uniform(low, 1) / 2 * self._reference_inverse_std if variant == 2 else None
        )
        return self._run_jittered(self._choose_start(inverse_noise_std), tuning.STRONG_WEIGHT_SCHEDULE)

    def _run_unequal_variance(self) -> Iterate:
        # With greater heterogeneity, g starts closer to 1/h and is pooled less.
        h, heterogeneity = (
            self.problem.manifold.column_scale,
            self.rng.uniform() if self.run_count > 1 else 0.0,
        )
        power = np.interp(heterogeneity, (0, 1), tuning.INITIAL_SCALE_EXPONENTS)
        inverse_noise_std = (
            self._apply_jitter(
                self._apply_jitter(h**-power * self._reference_inverse_std ** (1 - power)),
                use_common_factor=True,
            )
            / 2
        )
        pairs = zip(tuning.SIMILAR_VARIANCE_SCHEDULE, tuning.DISSIMILAR_VARIANCE_SCHEDULE, strict=True)
        schedule = DouglasRachfordSchedule._make(
            (a if a == b else a * (b / a) ** heterogeneity for a, b in pairs)
        )
        step_count, initial_threshold = (
            tuning.RECOVERY_SCHEDULE.steps // 2,
            tuning.RECOVERY_SCHEDULE.initial_threshold / 2,
        )
        iterate = self._run_jittered(self._choose_start(inverse_noise_std), schedule)
        return run_douglas_rachford(
            self.problem,
            iterate,
            tuning.RECOVERY_SCHEDULE._replace(steps=step_count, initial_threshold=initial_threshold),
            self.operation_budget,
        )

    def _run_directed(self) -> Iterate:
        problem, annealing = self.problem, tuning.ANNEALING_SCHEDULE
        if self.run_count % tuning.DIRECTED_SPLITTING_PERIOD == 1 or not problem.manifold.has_exact_rows:
            start = (
                self.initial_iterate
                if self.incumbent is None or self.run_count % (2 * tuning.DIRECTED_SPLITTING_PERIOD) == 1
                else self.incumbent
            )
            schedule = tuning.DEFAULT_SCHEDULE._replace(
                initial_threshold=self._apply_jitter(tuning.DEFAULT_SCHEDULE.initial_threshold)
            )
            return run_douglas_rachford(
                problem,
                start,
                schedule._replace(final_threshold=max(problem.threshold, schedule.final_threshold)),
                self.operation_budget,
            )
        annealing = annealing._replace(
            temperature=self._apply_jitter(annealing.temperature), width=self._apply_jitter(annealing.width)
        )
        sweep_count = self._scale_step_count(tuning.DEFAULT_SCHEDULE.steps)
        iterate = run_annealing(
            problem,
            self.incumbent or self.initial_iterate,
            sweep_count,
            annealing,
            self.rng,
            self.operation_budget,
        )
        return run_douglas_rachford(
            problem, iterate, DouglasRachfordSchedule(0, 0, problem.threshold), self.operation_budget
        )

    def _run_jittered(self, start: Iterate, schedule: DouglasRachfordSchedule) -> Iterate:
        names = ("initial_threshold", "final_threshold", "relaxation", "scale_rate")
        schedule = schedule._replace(**{name: self._apply_jitter(getattr(schedule, name)) for name in names})
        schedule = schedule._replace(
            steps=self._scale_step_count(schedule.steps),
            diagonal_rate=min(self._apply_jitter(schedule.diagonal_rate), 1),
        )
        return run_douglas_rachford(self.problem, start, schedule, self.operation_budget)

    def _scale_step_count(self, step_count: int) -> int:
        return round(
            step_count * min(1 + tuning.SCHEDULE_GROWTH_RATE * self.run_count, tuning.MAX_SCHEDULE_GROWTH)
        )

    def _apply_jitter(self, value: Any, use_common_factor: bool = False) -> Any:
        """Return `value`, after the first run times a random factor for each entry or a common one."""
        size = None if use_common_factor or not np.ndim(value) else len(value)
        return (
            value * (1 + tuning.SCHEDULE_JITTER * self.rng.uniform(-1, 1, size)) if self.run_count else value
        )

    def _choose_start(self, inverse_noise_std: Vector | None = None) -> Iterate:
        """Return the incumbent periodically, and otherwise the initial iterate plus noise (none in run 0)."""
        if inverse_noise_std is None or self.problem.noise.is_known:
            inverse_noise_std = (self.incumbent or self.initial_iterate).inverse_noise_std
        if (
            self.incumbent
            and self.run_count
            % (2 if self.run_count < 2 * tuning.WARM_START_PERIOD else tuning.WARM_START_PERIOD)
            == 1
        ):
            return Iterate(self.incumbent.Z, np.sqrt(inverse_noise_std * self.incumbent.inverse_noise_std))
        Z = self.initial_iterate.Z
        perturbation = (
            self.rng.normal(scale=self.rng.uniform() / np.sqrt(len(Z)), size=Z.shape)
            if self.run_count
            else 0.0
        )
        return Iterate(Z + perturbation, inverse_noise_std)
