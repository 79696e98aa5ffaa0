"""The text of `Result.summary`: one line for each topic that applies."""

import math
from collections.abc import Hashable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.base.names import format_names
from gti_framework.base.notes import has_note
from gti_framework.base.text import escape_unprintable, format_count, format_edge
from gti_framework.base.thresholds import SIGNIFICANCE_LEVEL
from gti_framework.core.estimate import Estimate, FitTest
from gti_framework.core.problem import Solution
from gti_framework.data.covariance import compute_standard_deviations
from gti_framework.data.preparation import Preparation
from gti_framework.io.tables.read_options import ReadOptions
from gti_framework.io.tables.sparse_rows import SPARSE_MIN_COLUMNS
from gti_framework.results.formatting import MAX_LISTED_ITEMS, format_notes, format_recovery_warning

if TYPE_CHECKING:
    import pandas as pd

# The conventional upper limits of the RMSEA. They rate the implied covariance, not the edge set.
RMSEA_LEVELS = ((0.05, "small"), (0.10, "moderate"), (math.inf, "large"))
STRONG_Z_SCORE = 5
LIKELY_PROBABILITY = 0.9
# These settings describe the input, and do not transform it.
INPUT_SETTINGS = {*ReadOptions.model_fields, "covariance", "filter_matrix", "n_samples", "mean", "inputs"}


@dataclass(frozen=True)
class Summary:
    """The attributes of a `Result` that its summary reports, with its edge table and its formatted size."""

    estimate: Estimate
    nodes: Sequence[Hashable]
    n_samples: float | None
    solutions: Sequence[Solution]
    recovers: str
    advice: str | None
    settings: Mapping[str, Any]
    edges: pd.DataFrame
    size: str

    def format_text(self) -> str:
        estimate = self.estimate
        lines = [
            f"Model: {estimate.description}",
            f"Graph: {self.size}{_format_sample_size(self.n_samples)}",
            *format_recovery_warning(self.recovers),
        ]
        score = "" if estimate.score is None else f"; score {estimate.score:,.1f}"
        topics = {
            "Preprocessing": describe_preprocessing(self.settings),
            "Strongest": self.recovers != "support"
            and _format_strongest_edges(self._contemporaneous_edges, bool(estimate.directed)),
            "Lagged": self._describe_lagged_edges(),
            "Groups": self._describe_groups(),
            "Orientation": self._describe_orientation(),
            "Assumptions": estimate.assumptions,
            "Latent factors": self._describe_factors(),
            "Fit": _describe_fit_test(estimate.fit_test, self.n_samples, len(estimate.shift)),
            "Trust": self._describe_reliability(),
            "Alternatives": estimate.alternatives
            and f"{format_count(len(estimate.alternatives), 'other graph')} with an equivalent score",
            "Search": estimate.stopped and f"stopped because {estimate.stopped}{score}",
            "Solver": self._describe_solvers(),
            "Next": self._suggest_next_step(),
        }
        lines += [f"{topic}: {text}" for topic, text in topics.items() if text]
        return "\n".join(lines + format_notes(note for note in estimate.notes if note != topics["Next"]))

    @property
    def _contemporaneous_edges(self) -> pd.DataFrame:
        return self.edges[self.edges["lag"] == 0] if "lag" in self.edges else self.edges

    @property
    def _undetermined_count(self) -> int:
        if not (self.estimate.directed and "determined" in self.edges):
            return 0
        return int(np.sum(np.logical_not(self.edges["determined"])))

    @property
    def _factor_count(self) -> int:
        return np.shape(self.estimate.parameters.get("loadings", [[]]))[1]

    @property
    def _is_rejected(self) -> bool:
        test = self.estimate.fit_test
        return test is not None and test.p_value is not None and test.p_value < SIGNIFICANCE_LEVEL

    @property
    def _fits_badly(self) -> bool:
        """Whether the fit test rejects the model, and the approximation error is not small."""
        test = self.estimate.fit_test
        if test is None or self.n_samples == math.inf:
            return False
        return self._is_rejected and test.effect_size >= RMSEA_LEVELS[0][0]

    @property
    def _needs_lags(self) -> bool:
        return has_note(self.estimate.notes, "serial_dependence") and "lag" not in self.edges

    def _describe_lagged_edges(self) -> str | None:
        if self.estimate.lagged is None or not len(self.estimate.lagged):
            return None
        order = f"lags={len(self.estimate.lagged)}"
        if (edges := self.edges[self.edges["lag"] > 0]).empty:
            return f"{order}; no lagged edge was selected"
        cross = edges[edges["source"] != edges["target"]]
        autoregressive = format_count(len(edges) - len(cross), "autoregressive edge")
        text = f"{order}; {autoregressive} and {format_count(len(cross), 'cross-lagged edge')}"
        return text + (f"; strongest: {_format_strongest_edges(cross, True)}" if len(cross) else "")

    def _describe_groups(self) -> str | None:
        if self.estimate.by_group is None:
            return None
        labels = self.estimate.by_group.labels
        names = [escape_unprintable(str(label)) for label in labels[:MAX_LISTED_ITEMS]]
        listing = ", ".join(names + ["…"] * (len(labels) > MAX_LISTED_ITEMS))
        count = format_count(len(labels), "group")
        return f"one graph for {count} ({listing}); group_weights() returns the weights of each"

    def _describe_orientation(self) -> str:
        evidence = self.estimate.arrows_rest_on
        clauses = [f"based on {evidence}"] if evidence else []
        if count := self._undetermined_count:
            clauses.append(f"{count:,} of {len(self._contemporaneous_edges):,} undetermined")
        return "; ".join(clauses)

    def _describe_factors(self) -> str | None:
        if not self._factor_count:
            return None
        top_nodes = ""
        if (covariance := self.estimate.covariance) is not None:
            loadings = np.abs(self.estimate.parameters["loadings"]).T / compute_standard_deviations(
                covariance
            )
            names = (
                ", ".join(str(self.nodes[node]) for node in np.argsort(-factor)[:MAX_LISTED_ITEMS])
                for factor in loadings[:MAX_LISTED_ITEMS]
            )
            top_nodes = escape_unprintable(f" (largest loadings: {'; '.join(names)})")
        return f"{self._factor_count}{top_nodes}; the edges are conditional on the factors"

    def _describe_reliability(self) -> str | None:
        if self.n_samples == math.inf or (self.estimate.fit_test is None and "probability" not in self.edges):
            return None
        if self._fits_badly:
            return (
                "low. The model fits these data badly, so many edges may be wrong: treat the graph as a "
                f"hypothesis, and try {self._suggest_model()}. If the model held: {self._describe_errors()}"
            )
        if self._is_rejected:
            return f"{self._describe_errors()}. The fit test rejects the model, so this may be optimistic"
        if self.estimate.fit_test is None or self.estimate.fit_test.p_value is None:
            return f"{self._describe_errors()}. This assumes the model, which could not be tested"
        return f"{self._describe_errors()}. A good fit does not prove causation"

    def _describe_errors(self) -> str:
        """Report the expected numbers of false and of missed edges, or z-scores without probabilities."""
        edges, edge_count = self.edges, format_count(len(self.edges), "edge")
        if self.estimate.probabilities is None:
            strong_count = np.sum(edges["weight"].abs() > STRONG_Z_SCORE * edges["stderr"])
            text = f"no edge probabilities; {strong_count:,} of {edge_count} with |z| > {STRONG_Z_SCORE}"
            dispersion = self.estimate.dispersion or 1
            return text + f"; dispersion={dispersion:.2g}, so weak edges beside strong ones are omitted" * (
                dispersion > 1
            )
        probabilities = edges["probability"].to_numpy()
        # The two edges of a 2-cycle are one pair.
        pairs = {
            (lag, source, target) if lag else frozenset([source, target]): probability
            for source, target, lag, probability in zip(
                edges["source"],
                edges["target"],
                edges.get("lag", [0] * len(edges)),
                probabilities,
                strict=True,
            )
        }
        missed_count = max(self.estimate.probabilities.get_value().adjacency.sum() - sum(pairs.values()), 0)
        return (
            f"expect {np.sum(1 - probabilities):,.1f} false among {edge_count}, "
            f"and {missed_count:,.1f} missed; "
            f"{np.sum(probabilities >= LIKELY_PROBABILITY):,} with probability ≥ {LIKELY_PROBABILITY}"
        )

    def _suggest_model(self) -> str:
        """Name the flags of a model that relaxes an assumption of the fitted one."""
        if self._needs_lags:
            return "--lags auto, which models the serial dependence"
        if not self.estimate.directed:
            return "--directed, which does not assume symmetric effects"
        if self.settings.get("options", {}).get("sem", {}).get("acyclic"):
            return "--directed without --acyclic, which allows feedback"
        return "--model markov, which assumes no causal directions"

    def _describe_solvers(self) -> str | None:
        solutions, origin = self.solutions, self.estimate.origin
        if not solutions:
            return self.estimate.stopped and "not needed (graph from local search)"
        # Refuted solutions take precedence, so that truncating the list never hides one.
        refuted = [solution for solution in solutions if solution.refuted][:MAX_LISTED_ITEMS]
        shown = refuted or solutions[: 2 if len(solutions) == 2 else 1]
        clauses = list(map(_describe_solution, shown))
        if len(solutions) > len(shown):
            clauses.append(f"{format_count(len(solutions), 'solve')} in total")
        return "; ".join(clauses + [f"the graph is {origin}"] * bool(origin))

    def _suggest_next_step(self) -> str | None:
        """Return the first suggestion that applies, in order of priority."""
        estimate, edge_count = self.estimate, len(self._contemporaneous_edges)
        if any(solution.refuted for solution in self.solutions):
            return "use another backend, because verification refuted the claims of this one"
        if not self.advice and self._fits_badly and not has_note(estimate.notes, "time_limit"):
            # Scores are not comparable between numbers of lags.
            action = "try" if self._needs_lags else "compare the score with that of"
            return f"{action} {self._suggest_model()}"
        if self.advice or estimate.stopped is None or self.n_samples in (None, math.inf):
            return self.advice
        if has_note(estimate.notes, "time_limit"):
            return "increase --time-limit"
        if self.n_samples and self.n_samples < 2 * len(self.nodes):
            return (
                f"n_samples={self.n_samples:,.0f} is small for {len(self.nodes):,} nodes; add rows, "
                "remove any serial dependence that a note reports, or select fewer nodes with --columns"
            )
        if self._factor_count:
            return "inspect the loadings (--plot, or result.loadings); --factors 0 fits edges in their place"
        if 2 * self._undetermined_count > edge_count:
            return "exclude impossible directions with --forbidden, which often orients other edges too"
        if estimate.probabilities is not None:
            return (
                "list every candidate edge by probability with --rank, or control false ones with --fdr 0.1"
            )
        return "estimate edge stability with --bootstrap 100" if edge_count else None


def _format_sample_size(n_samples: float | None) -> str:
    if n_samples is None:
        return ""
    return ", from exact moments" if math.isinf(n_samples) else f", from {format_count(n_samples, 'sample')}"


def describe_preprocessing(settings: Mapping[str, Any]) -> str:
    """List the preprocessing `settings` that differ from their defaults, in the order of application."""
    steps = []
    for name, field in Preparation.model_fields.items():
        value, default = settings.get(name), field.get_default(call_default_factory=True)
        if name in INPUT_SETTINGS or value is None or (type(value) is type(default) and value == default):
            continue
        if isinstance(value, bool | str | int | float):
            steps.append(name if value is True else f"{name}={value}")
        elif isinstance(value, tuple | Mapping) and value:
            steps.append(f"{name} ({format_names(value)})")
        elif not isinstance(value, Sized) or len(value):
            steps.append(name)
    return escape_unprintable("; ".join(steps))


def _format_strongest_edges(edges: pd.DataFrame, directed: bool) -> str:
    """List the edges of largest standardized weight, or of largest weight if the scales are unknown."""
    is_standardized = bool(edges["standardized_weight"].notna().all())
    column = "standardized_weight" if is_standardized else "weight"
    strongest = edges.sort_values(column, key=abs, ascending=False, kind="stable").head(MAX_LISTED_ITEMS)
    listing = ", ".join(
        format_edge(edge["source"], edge["target"], directed, edge.get("lag", 0)) + f" ({edge[column]:.3g})"
        for edge in strongest.to_dict("records")
    )
    return listing + "; standardized weights" * bool(listing and directed and is_standardized)


def _describe_fit_test(test: FitTest | None, n_samples: float | None, node_count: int) -> str:
    if test is None:
        return "not tested by this estimator"
    if test.dof <= 0:
        return f"not testable: the model is saturated (dof = {test.dof})"
    if n_samples == math.inf:
        if test.p_value or not test.effect_size:
            return "the graph matches the exact moments"
        return f"the graph does not match the exact moments (RMSEA {test.effect_size:.2g})"
    if test.p_value is None:
        has_enough_samples = (n_samples or 0) > node_count >= SPARSE_MIN_COLUMNS
        return "not tested for a sparse matrix" if has_enough_samples else "not testable: too few samples"
    p_value = "p < 1e-10" if test.p_value < 1e-10 else f"p = {test.p_value:.2g}"
    statistics = f"χ² = {test.statistic:,.1f}, dof = {test.dof:,}, {p_value}, RMSEA {test.effect_size:.3f}"
    if test.p_value >= SIGNIFICANCE_LEVEL:
        return f"the data are consistent with this graph ({statistics})"
    level = next((level for limit, level in RMSEA_LEVELS if test.effect_size < limit), RMSEA_LEVELS[-1][1])
    return f"the test rejects the model; the approximation error is {level} ({statistics})"


def _describe_solution(solution: Solution) -> str:
    relaxation = "" if solution.relaxation == "none" else f" through {solution.relaxation}"
    statuses = {"optimal": "optimal" if solution.proved else "converged", "feasible": "not proved"}
    gap = f"gap {solution.gap:.3g}" if math.isfinite(solution.gap) else "no bound"
    text = (
        f"{solution.backend}{relaxation}{f' on {solution.problem}' * bool(solution.problem)}: "
        f"{statuses.get(solution.status, 'time limit reached')}, objective {solution.objective:.6g}, {gap}"
    )
    text += f" ({solution.message})" * bool(solution.message)
    return text + f" (FALSE CLAIM: {' and '.join(solution.refuted)})" * bool(solution.refuted)
