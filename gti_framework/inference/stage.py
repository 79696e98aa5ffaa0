"""The inference stage, which runs once for every model after the dense or the screened search."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gti_framework.base.notes import Note
from gti_framework.core.estimate import Estimate, GroupWeights
from gti_framework.core.probabilities import Deferred, EdgeProbabilities
from gti_framework.data.groups import MIN_GROUPS_FOR_INFERENCE
from gti_framework.data.moments import Moments
from gti_framework.inference.averaging.tempering import discount_weak_edges, estimate_temperature
from gti_framework.inference.edge_probabilities import compute_edge_probabilities
from gti_framework.inference.fit_test import compute_fit_test
from gti_framework.inference.group_weights import compute_clustered_errors, has_enough_rows
from gti_framework.inference.selected_graph import SelectedGraph
from gti_framework.selection.constraints import CLAMPED_WEIGHT_NOTE, MIN_WEIGHT

# A saturated model does not identify a graph that uses more than this fraction of the moments. Up to
# `ALWAYS_DENSE_MAX_NODES` nodes nearly every graph does, so no note is given.
IDENTIFIABLE_MOMENT_FRACTION, ALWAYS_DENSE_MAX_NODES = 0.8, 4


def compute_inference(graph: SelectedGraph) -> Estimate:
    """Return the estimate of `graph`, with standard errors, the fit test, group weights and probabilities."""
    candidate, notes = graph.candidate, list(_iterate_notes(graph))
    dimensions, (targets, sources) = candidate.dimensions, candidate.edges
    is_directed = not dimensions.symmetric

    variances = graph.compute_variances()
    errors = None if variances is None else np.sqrt(variances * max(candidate.dispersion, 1))

    by_group, has_groups = None, isinstance(graph.data, Moments) and graph.data.group_count
    if has_groups and (groups := graph.fit_groups()):
        weights = np.array([weights for _, weights in groups])
        by_group = GroupWeights([group.label for group, _ in groups], 0 * targets, targets, sources, weights)
        by_group = by_group.reindex_nodes(np.arange(dimensions.width), is_directed, dimensions.n_nodes)
        # The rows of one subject are not independent evidence about the population of subjects.
        row_counts = np.array([group.moments.n_rows for group, _ in groups])
        is_clustered = graph.are_groups_sampled and len(groups) >= MIN_GROUPS_FOR_INFERENCE
        if is_clustered and errors is not None and has_enough_rows(row_counts, candidate.edges, is_directed):
            errors = compute_clustered_errors(weights, row_counts, errors)
            message = (
                f"The standard errors come from the spread of the weights between the {len(groups)} groups."
            )
            notes.append(Note("clustered_errors", message))
    elif has_groups:
        message = (
            "The groups have no weights of their own: their rows are pooled, also for the standard errors."
        )
        notes.append(Note("pooled_groups", message))

    return graph.create_estimate(
        shift=graph.build_matrix(graph.weights),
        directed=is_directed,
        stderr=None if errors is None else graph.build_matrix(errors),
        probabilities=None if variances is None else _defer_probabilities(graph),
        by_group=by_group,
        fit_test=compute_fit_test(graph.gaussian_candidate),
        score=float(graph.gaussian_candidate.score),
        dispersion=candidate.dispersion,
        notes=notes,
    )


def _defer_probabilities(graph: SelectedGraph) -> Deferred[EdgeProbabilities]:
    moments = graph.data if isinstance(graph.data, Moments) else None
    temperature = estimate_temperature(graph.gaussian_candidate)
    candidate, averager = discount_weak_edges(graph.candidate), graph.create_averager()
    return Deferred(partial(compute_edge_probabilities, candidate, averager, temperature, moments))


def _iterate_notes(graph: SelectedGraph) -> Iterator[str]:
    candidate, constraints = graph.candidate, graph.candidate.criterion.constraints
    dimensions = candidate.dimensions
    if dimensions.n_samples <= dimensions.n_nodes:
        yield Note(
            "few_samples",
            f"There are only {dimensions.n_samples:.0f} samples for {dimensions.n_nodes} nodes: the graph is "
            "assumed sparse, weak edges will be missing, and the fit cannot be tested.",
        )
    if graph.is_unstable:
        yield Note(
            "unstable_graph",
            "The graph is unstable: as a process in time, its feedback would amplify any disturbance. "
            + ("It beat the stable graphs by a wide margin; " if constraints.stable == "auto" else "")
            + "stable=True rules such graphs out.",
        )
    is_required = constraints.required[candidate.edges]
    if (
        constraints.nonnegative
        and is_required.any()
        and candidate.shift[candidate.edges][is_required].min() <= MIN_WEIGHT
    ):
        yield CLAMPED_WEIGHT_NOTE
    moment_fraction = (candidate.n_edges + dimensions.n_parameters) / dimensions.n_moments
    if (
        dimensions.universal
        and dimensions.n_nodes > ALWAYS_DENSE_MAX_NODES
        and moment_fraction > IDENTIFIABLE_MOMENT_FRACTION
    ):
        yield Note(
            "unidentifiable_graph",
            "A graph this dense is not identifiable under this model: many others fit as well.",
        )
