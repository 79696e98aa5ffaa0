"""`model="auto"`: the undirected model of lowest score among the SEM, the Markov network and the filter."""

import copy
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gti_framework.api import filter_evidence
from gti_framework.api.filter_evidence import is_accepted
from gti_framework.base.errors import ConfigError, GTIError
from gti_framework.base.notes import Note, has_note
from gti_framework.core.graph_options import FactorOptions
from gti_framework.core.other_models import FindOtherModels, ModelScope, OtherModels, find_no_other_models
from gti_framework.core.settings import Settings
from gti_framework.data.base import Data
from gti_framework.data.moments import Moments
from gti_framework.data.samples import Samples
from gti_framework.inference.ties import TIE_MARGIN
from gti_framework.results.result import Result
from gti_framework.search.config import DEFAULT_CONFIG
from gti_framework.search.plan import Decision
from gti_framework.selection.criterion import MODEL_CLASS_PENALTY_EDGES, compute_edge_penalty

logger = logging.getLogger(__name__)

type FitModel = Callable[[Settings, FindOtherModels], Result]

# In the order of preference among scores that tie.
MODEL_NAMES = ("sem", "markov", "filter")
SHARED_OPTIONS = FactorOptions.model_fields.keys() - {"tiers", "lags", "contemporaneous"}
# The filter's exponent under a stable SEM and under a Markov network.
SEM_EXPONENT, MARKOV_EXPONENT = 0.5, 1.0
# A sparse DAG that mimics an unstable graph has fewer than this many edges in its moral graph for each of its
# own, because the neighbors of each node of that graph are all adjacent in the DAG.
MAX_MORAL_EDGE_RATIO = 1.6
# Above this size neither the filter nor the DAG is fitted: both would need the dense search.
COMPARISON_MAX_NODES = 200


def list_models(settings: Settings, data: Data) -> Decision[tuple[str, ...]]:
    """Return the names of the models that compete on `data` under `model="auto"`."""
    options = settings.options.get("sem", {})
    if getattr(settings.estimator, "name", settings.estimator) != "covmatch":
        return Decision(("sem",), "the estimator does not score models")
    if settings.refine is not True or (settings.backend, settings.relaxation) != ("auto", "auto"):
        return Decision(("sem",), "a backend, a relaxation or refine was set")
    if sem_options := options.keys() - SHARED_OPTIONS:
        return Decision(("sem",), f"the option {min(sem_options)!r} was set")
    moments = data.moments if isinstance(data, Samples) else data
    if not isinstance(moments, Moments) or getattr(data, "inputs", None) is not None:
        return Decision(("sem",), "the data are not plain moments")
    if moments.has_unobserved_pairs:
        return Decision(("sem",), "each model would impute other moments, so scores are not comparable")
    if options.get("tree"):
        return Decision(("markov",), "its best forest is exact")
    if len(data.nodes) > min(COMPARISON_MAX_NODES, moments.n_rows - 1):
        return Decision(("sem", "markov"), "the table is too large or too wide for the filter")
    return Decision(MODEL_NAMES, "every undirected model applies")


def with_model(settings: Settings, name: str) -> Settings:
    """Return `settings` with the model `name`, which inherits the shared options given under "sem"."""
    shared = {key: value for key, value in settings.options.get("sem", {}).items() if key in SHARED_OPTIONS}
    options = shared | settings.options.get(name, {})
    return settings.with_overrides({"model": name, "options": {name: options} if options else {}})


def with_model_of(settings: Settings, result: Result) -> Settings:
    """Return `settings` with `model="auto"` replaced by the model of `result`, for comparable weights."""
    return with_model(settings, result.settings["model"]) if settings.model == "auto" else settings


def select_model(fit_model: FitModel, settings: Settings, data: Data) -> Result:
    """Return the result of lowest score among the competing models, with a note on the others."""
    decision = list_models(settings, data)
    logger.debug("models: %s (%s)", ", ".join(decision.value), decision.reason)
    if len(decision.value) == 1:
        return fit_model(with_model(settings, decision.value[0]), find_no_other_models)
    comparison = ModelComparison(fit_model, settings, decision.value)
    comparison.fit_models("filter" in decision.value and filter_evidence.has_positive_partials(data))
    best = comparison.results[comparison.select_winner()]
    notes = [comparison.describe_selection(), *comparison.describe_better_dag()]
    return copy.replace(best, estimate=copy.replace(best.estimate, notes=(*notes, *best.estimate.notes)))


class ModelComparison:
    """Fits the models `names` on demand, so that each search can stop once it cannot beat the others.

    A search asks for the others before its expensive moves: the SEM for the filter and the Markov network,
    and the filter for the Markov network.
    """

    def __init__(self, fit_model: FitModel, settings: Settings, names: tuple[str, ...]) -> None:
        self.fit_model, self.settings, self.names = fit_model, settings, names
        self.results: dict[str, Result] = {}
        self._pending, self._other_models = set(names) - {"sem"}, OtherModels()
        # The models that were behind when they were fitted, so that their searches may have been cut short.
        self._trailing: set[str] = set()
        # The DAG for each number of latent factors; None if it cannot be fitted.
        self._dags: dict[int, Result | None] = {}

    def fit_models(self, is_diffusion: bool) -> None:
        """Fit the models that can win. Unless `is_diffusion`, the SEM's short sign search comes first."""
        # The user has given these models options, so their errors are raised.
        for name in sorted(self._pending & self.settings.options.keys()):
            self._fit_in_full(name)
        self._fit_in_order(is_diffusion)
        # The filter's penalty depends on the other results, so it can lose a lead.
        while (name := self.select_winner()) in self._trailing:
            self._fit_in_full(name)

    def _fit_in_order(self, is_diffusion: bool) -> None:
        if is_diffusion and self._find_other_models(ModelScope.UNDIRECTED) != OtherModels():
            if self.select_winner() == "filter":
                is_excluded = self._other_models.excludes_stable or filter_evidence.has_laplacian_lead(
                    self.results
                )
                self._other_models = replace(
                    self._other_models, excludes_stable=is_excluded, excludes_unstable=True
                )
            if self._other_models.excludes_stable and self._other_models.excludes_unstable:
                return
        try:
            sem = self.fit_model(with_model(self.settings, "sem"), self._find_other_models)
        except ConfigError:
            # The SEM has no graph if another model rules out every move.
            if not self._other_models.excludes_stable:
                raise
            return
        self._add_result("sem", sem)
        is_testable = sem.fit_test is not None and sem.fit_test.p_value is not None
        if not has_note(sem.notes, "unstable_graph") or (is_testable and not is_accepted(sem)):
            self._find_other_models(ModelScope.UNDIRECTED)

    def select_winner(self) -> str:
        """Return the name of the best model so far."""
        totals = self._compute_totals()
        return next(name for name, total in totals.items() if total <= min(totals.values()) + TIE_MARGIN)

    def describe_selection(self) -> Note:
        name, scores = self.select_winner(), {name: one.score or 0.0 for name, one in self.results.items()}
        others = [
            f"{other!r} reached {scores[other]:,.1f}" if other in scores else f"{other!r} was ruled out"
            for other in sorted(self.names, key=lambda other: scores.get(other, math.inf))
            if other != name
        ]
        message = f"model='auto' chose {name!r} with the score {scores[name]:,.1f}; {' and '.join(others)}."
        if scores.get("filter", math.inf) < scores[name] - TIE_MARGIN:
            penalty = self._compute_totals()["filter"] - scores["filter"]
            message += f" The filter must win by its model-class penalty, {penalty:,.1f}."
        return Note("model_selection", message)

    def describe_better_dag(self) -> list[Note]:
        """Return a note if a DAG beats a winner that is a Markov network or fails the fit test."""
        name = self.select_winner()
        may_be_directed = name == "markov" or not is_accepted(self.results[name])
        if may_be_directed and (dag := self._find_better_dag()):
            return [
                Note("dag_fits_better", f"A DAG fits far better (score {dag.score:,.1f}): try --acyclic.")
            ]
        return []

    def _compute_totals(self) -> dict[str, float]:
        """Return each fitted model's score plus its model-class penalty, in the order of preference."""
        totals = {name: self.results[name].score or 0.0 for name in MODEL_NAMES if name in self.results}
        if "filter" in totals:
            totals["filter"] += filter_evidence.compute_comparison_penalty(self.results)
        return totals

    def _find_other_models(self, scope: ModelScope) -> OtherModels:
        if scope:
            self._fit_pending_model("filter", self._find_other_models)
        # A denser Markov network can represent an unstable SEM, so the two are ruled out together.
        if scope and not self._other_models.excludes_unstable:
            self._fit_pending_model("markov", lambda _: self._other_models)
        if scope is ModelScope.DAG and self.results and not self._other_models.excludes_unstable:
            dag = self._find_better_dag()
            max_score = (1 - DEFAULT_CONFIG.relative_score_margin) * self._other_models.score
            if dag and (dag.score or 0.0) < max_score and is_accepted(dag) and _has_many_colliders(dag):
                self._other_models = replace(self._other_models, excludes_unstable=True)
        return self._other_models

    def _fit_pending_model(self, name: str, find_other_models: FindOtherModels) -> None:
        if name not in self._pending:
            return
        self._pending.remove(name)
        # A model drops out if it refuses the data or cannot win.
        with suppress(GTIError):
            self._add_result(name, self.fit_model(with_model(self.settings, name), find_other_models))

    def _fit_in_full(self, name: str) -> None:
        self._pending.discard(name)
        self._add_result(name, self.fit_model(with_model(self.settings, name), find_no_other_models))
        self._trailing.discard(name)

    def _add_result(self, name: str, result: Result) -> None:
        if (result.score or 0.0) > self._other_models.score + TIE_MARGIN:
            self._trailing.add(name)
        self.results[name] = result
        best = self.results[winner := self.select_winner()]
        winning_filter = best if winner == "filter" else None
        self._other_models = OtherModels(
            self._compute_totals()[winner],
            best.n_edges,
            # The free row mean of a Laplacian form can stand in for a latent factor.
            best.loadings.shape[1] or int(best.parameters.get("laplacian", False)),
            filter_evidence.excludes_exponent(winning_filter, SEM_EXPONENT),
            filter_evidence.excludes_exponent(winning_filter, MARKOV_EXPONENT),
        )

    def _find_better_dag(self) -> Result | None:
        """Return a DAG that beats the winner so far by more than the penalty of a model class, or None."""
        best = self.results[self.select_winner()]
        if "filter" not in self.names or not best.n_samples or best.score is None:
            return None
        margin = MODEL_CLASS_PENALTY_EDGES * compute_edge_penalty(best.n_samples, len(best.nodes))
        if (factor_count := best.loadings.shape[1]) not in self._dags:
            options = {"acyclic": True, "noise": "unequal", "non_gaussian": False, "factors": factor_count}
            settings = self.settings.with_overrides({"model": "sem", "options": {"sem": options}})
            self._dags[factor_count] = None
            with suppress(GTIError):
                other_models = OtherModels(best.score, is_comparison_only=True)
                self._dags[factor_count] = self.fit_model(settings, lambda _: other_models)
        dag = self._dags[factor_count]
        return dag if dag and dag.score is not None and dag.score < best.score - margin else None


def _has_many_colliders(dag: Result) -> bool:
    """Return whether `dag` is sparse, and has too many non-adjacent co-parents to mimic an unstable graph."""
    parents = (dag.shift != 0) + np.eye(len(dag.nodes))
    moral_edge_count = np.count_nonzero(np.triu(parents.T @ parents, 1))
    is_sparse = dag.n_edges <= DEFAULT_CONFIG.dense_edges_per_node * len(dag.nodes)
    return bool(is_sparse and moral_edge_count > MAX_MORAL_EDGE_RATIO * dag.n_edges)
