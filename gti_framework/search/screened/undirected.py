"""Screened selection of stable undirected graphs: edge tests, alternating with L-BFGS steps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gti_framework.base.arrays import Mask, Matrix, Vector
from gti_framework.search.screened import tuning
from gti_framework.search.screened.elimination import SparseElimination
from gti_framework.search.screened.selector import (
    FinalFit,
    ScreenedCandidate,
    ScreenedGraph,
    ScreenedSelector,
    concatenate_edges,
    mirror_edges,
    take_edges,
)
from gti_framework.search.screened.stars import Stars, solve_stars
from gti_framework.selection.constraints import MIN_WEIGHT
from gti_framework.selection.likelihood import Edges

MAX_BACKTRACKING_STEPS = 8


class UndirectedEvaluation:
    """The loss of `graph` with optimal factors, and its derivatives by the log gains and the weights."""

    def __init__(self, selector: ScreenedSelector, graph: ScreenedGraph, is_trial: bool = False) -> None:
        self.selector, self.graph, self.loss, A = selector, graph, math.inf, selector.build_operator(graph)
        self.elimination = SparseElimination(A)
        if math.isfinite(self.elimination.log_det):
            self.graph = graph = selector.update_factors(graph, A, is_trial)
            terms = selector.compute_row_terms(A, graph, selector.create_rows(graph))
            self.x, self.u, self.a, self.b, self.residuals = terms
            self.powers = selector.compute_residual_powers(graph, self.a, self.b)
            self.loss = selector.compute_loss(graph, self.powers, self.elimination.log_det)

    def compute_derivatives(self, pairs: Edges) -> Vector:
        observed = self.u.compute_products(self.x, pairs) + self.x.compute_products(self.u, pairs)
        return 2 * self.selector.form.power * self.elimination.compute_inverse_entries(*pairs) - observed

    @cached_property
    def gradient(self) -> Vector:
        return np.concatenate([self.powers - 1, self.compute_derivatives(self.graph.edges)])

    def compute_stability_margins(self, pairs: Edges) -> Vector:
        """Return the approximate change of each pair's weight at which the graph becomes unstable."""
        responses = self.elimination.compute_inverse_entries(*(np.arange(self.selector.n_nodes),) * 2)
        return (responses[pairs[0]] * responses[pairs[1]]) ** -0.5

    def compute_information(self, pairs: Edges, min_rank: int = 0) -> Vector:
        """Return the partial information of each of `pairs`, which must begin with the edges."""
        slope = np.zeros(self.selector.n_nodes + len(self.graph.weights))
        return self.solve_newton_system(pairs, slope, min_rank)[0]

    def solve_newton_system(self, pairs: Edges, slope: Vector, min_rank: int = 0) -> tuple[Vector, Vector]:
        stars = Stars.from_pairs(pairs, len(self.graph.weights), self.selector.n_nodes)
        return solve_stars(*(self._compute_arrays(min_rank) if min_rank else self._arrays), stars, slope)

    @cached_property
    def _arrays(self) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        return self._compute_arrays(0)

    def _compute_arrays(self, min_rank: int) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        """Return x, u, a and b. An implicit root is projected on at least `min_rank` directions."""
        graph, selector = self.graph, self.selector
        if selector.problem.root.is_explicit:
            x, u, a, b = (rows.to_array(math.inf) for rows in (self.x, self.u, self.a, self.b))
            return x, u, a, b
        max_degree = int(np.bincount(np.concatenate(graph.edges), minlength=1).max())
        sketch = selector.create_rows(graph).to_array(
            max(min_rank, tuning.SKETCH_RANK_PER_DEGREE * max_degree)
        )
        x, u, a, b, _ = selector.form.rows(selector.build_operator(graph), graph.gains, sketch)
        # Most of the error of a random projection is in the norms.
        x_scales, u_scales = (
            np.sqrt(exact.compute_variances() / np.einsum("it,it->i", rows, rows))[:, None]
            for exact, rows in ((self.x, x), (self.u, u))
        )
        return x * x_scales, u * u_scales, a, b


class UndirectedSelector(ScreenedSelector):
    # The adaptive step size. In a strongly correlated cluster, the stars' summed steps overshoot.
    _step_size = 1.0

    def iterate_candidates(self, graph: ScreenedGraph, first: bool = False) -> Iterator[ScreenedCandidate]:
        point = self._fit_weights(graph, tuning.LBFGS_STEPS * bool(graph.weights.size or not first))
        yield (best := self.create_candidate(point.graph, point.loss))
        for _ in range(tuning.MAX_SCREENING_PASSES):
            if self.budget.expired and not first:
                return
            before, known, min_improvement = best, mirror_edges(point.graph.edges), 0.0
            pairs = self.screen_residuals(
                point.residuals, point.residuals, known, tuning.SCREENED_PAIRS_PER_NODE, first
            )
            for _ in range(tuning.MAX_ITERATIONS):
                if self.budget.expired and not first:
                    return
                last, first = best, False
                graph, predicted_improvements, pairs = self._propose_edge_changes(
                    point, pairs, best.dispersion, min_improvement
                )
                trial = self._fit_weights(graph, tuning.LBFGS_STEPS)
                if (scored := self.create_candidate(trial.graph, trial.loss)).score < best.score:
                    point, best, min_improvement = trial, scored, 0.0
                    yield best
                elif predicted_improvements.sum() > self.criterion.edge_penalty:
                    min_improvement = float(np.median(predicted_improvements))
                    continue
                if not self.has_improved(last, best):
                    break
            if not self.has_improved(before, best):
                return

    def finalize_candidate(self, best: ScreenedCandidate) -> FinalFit:
        graph = best.point.graph
        if self.constraints.nonnegative:
            kept = (graph.weights > MIN_WEIGHT) | self.constraints.required[graph.edges]
            graph = replace(graph, edges=take_edges(graph.edges, kept), weights=graph.weights[kept])
        point = self._fit_weights(graph, tuning.FINAL_LBFGS_STEPS, tuning.TOLERANCE_PER_NODE / 100)
        return FinalFit(
            self.create_candidate(point.graph, point.loss),
            point.compute_information(graph.edges, tuning.FINAL_SKETCH_RANK),
        )

    def compute_information(self, graph: ScreenedGraph) -> tuple[ScreenedGraph, Vector]:
        return graph, UndirectedEvaluation(self, graph).compute_information(graph.edges)

    def _propose_edge_changes(
        self, point: UndirectedEvaluation, candidates: Edges, dispersion: float, min_improvement: float
    ) -> tuple[ScreenedGraph, Vector, Edges]:
        """Drop insignificant edges and add the best `candidates`, if each gains more than `min_improvement`.

        Returns the new graph, the predicted improvement of each change, and the pairs to test again.
        """
        graph, power, n_edges = point.graph, self.form.power, len(point.graph.weights)
        pairs, ratios, added, slopes = self._test_pairs(point, candidates, dispersion)
        candidates = take_edges(pairs, slice(n_edges, None))
        penalties = self.compute_pair_penalties(pairs, graph)
        surplus, min_penalties = ratios - penalties, np.minimum(penalties, self.criterion.edge_penalty)

        dropped = self._find_local_maxima(graph.edges, -surplus[:n_edges] - min_improvement, 1)
        degrees = np.bincount(np.concatenate(graph.edges), minlength=self.n_nodes)
        new = self._find_local_maxima(
            candidates, surplus[n_edges:] - min_improvement, tuning.MIN_RELATIVE_IMPROVEMENT
        )
        # In a strongly correlated cluster all pairs are near the maximum, so additions are limited.
        capacity = np.minimum(
            tuning.NEW_EDGES_PER_NODE + degrees // 2, self.criterion.dimensions.max_degree - degrees
        ).tolist()
        for pair in np.flatnonzero(new)[np.argsort(-surplus[n_edges:][new])]:
            i, j = candidates[0][pair], candidates[1][pair]
            new[pair] = joins = capacity[i] > 0 and capacity[j] > 0
            capacity[i], capacity[j] = capacity[i] - joins, capacity[j] - joins
        edges = take_edges(candidates, new)
        # New edges at one node share its stability margin.
        new_degrees = np.bincount(np.concatenate(edges), minlength=self.n_nodes)
        weights = -np.sign(slopes[new]) * np.tanh(
            np.minimum(added[new], tuning.MAX_INITIAL_FISHER_Z) / (2 * power)
        )
        weights *= point.compute_stability_margins(edges) / np.sqrt(
            new_degrees[edges[0]] * new_degrees[edges[1]]
        )
        graph = replace(
            graph,
            edges=concatenate_edges(take_edges(graph.edges, ~dropped), edges),
            weights=np.concatenate([graph.weights[~dropped], weights]),
        )
        predicted_improvements = np.abs(surplus[np.concatenate([dropped, new])])
        return (
            graph,
            predicted_improvements,
            take_edges(pairs, ratios > tuning.SCREENING_PENALTY_FRACTION * min_penalties),
        )

    def test_pairs(self, graph: ScreenedGraph, information: Vector) -> tuple[Edges, Vector]:
        point = UndirectedEvaluation(self, graph)
        candidates = self.screen_ranked_pairs(point.residuals, point.residuals, mirror_edges(graph.edges))
        return self._test_pairs(point, candidates, 1.0)[:2]

    def _test_pairs(
        self, point: UndirectedEvaluation, candidates: Edges, dispersion: float
    ) -> tuple[Edges, Vector, Vector, Vector]:
        """Return the edges and `candidates`, their statistics, and the candidates' ζ and derivatives.

        With few rows, Wald and score statistics are far from the likelihood ratio. So each is converted to
        the correlation tanh ζ of an isolated pair with that statistic, whose likelihood ratio is 2T log cosh
        ζ.
        """
        graph, power, n_edges = point.graph, self.form.power, len(point.graph.weights)
        n, (rows, columns) = self.n_nodes, graph.edges
        keys = np.setdiff1d(np.minimum(*candidates) * n + np.maximum(*candidates), rows * n + columns)
        pairs = concatenate_edges(graph.edges, candidates := np.divmod(keys, n))
        information, slopes = point.compute_information(pairs), point.compute_derivatives(candidates)
        kept = power * np.arcsinh(np.abs(graph.weights) * np.sqrt(information[:n_edges]) / power)
        added = np.arcsinh(np.sqrt(np.sqrt(1 + 8 * slopes**2 / information[n_edges:]) - 1) / 2)
        added[self.constraints.nonnegative & (slopes > 0)] = 0
        ratios = 2 * self.problem.data.n_samples * np.log(np.cosh(np.concatenate([kept, added]))) / dispersion
        if not self.has_free_variances:
            # With fixed or shared gains, an excess of residual variance is also evidence for an edge.
            first, second = point.powers[candidates[0]], point.powers[candidates[1]]
            ratios[n_edges:] *= 4 * first * second / (first + second + 2)
        return pairs, ratios, added, slopes

    def _find_local_maxima(self, pairs: Edges, improvements: Vector, fraction: float) -> Mask:
        """Return a mask of the `pairs` whose improvement is positive and near the maximum at both nodes.

        The improvements of other pairs may be indirect effects of those. `fraction` defines near.
        """
        node_maxima = np.zeros(self.n_nodes)
        np.maximum.at(node_maxima, np.concatenate(pairs), np.tile(improvements, 2))
        return (improvements > 0) & (
            improvements >= fraction * np.maximum(node_maxima[pairs[0]], node_maxima[pairs[1]])
        )

    def _fit_weights(
        self, graph: ScreenedGraph, steps: int, tolerance: float = tuning.TOLERANCE_PER_NODE
    ) -> UndirectedEvaluation:
        """Run up to `steps` L-BFGS iterations from `graph`, preconditioned by the stars' Newton step."""
        n, shrinkage = self.n_nodes, 0.02
        while not math.isfinite((point := UndirectedEvaluation(self, graph)).loss):
            graph, shrinkage = replace(graph, weights=graph.weights / (1 + shrinkage)), 2 * shrinkage
        history: list[tuple[Vector, Vector]] = []
        reference = point
        min_weight = MIN_WEIGHT if self.constraints.nonnegative else -math.inf
        for _ in range(steps):
            if self.budget.expired:
                break
            # An implicit root is projected once, because that costs more than an evaluation.
            reference = point if self.problem.root.is_explicit else reference
            graph, step = point.graph, self._compute_direction(point, reference, history, min_weight)
            if -(step @ point.gradient) * self.problem.data.n_samples < tolerance * n:
                break
            # Clipping keeps one large entry from forcing a short step for all others.
            limits = np.concatenate([np.ones(n), point.compute_stability_margins(graph.edges)]) / 2
            step = np.clip(step, -limits, limits)
            for _ in range(MAX_BACKTRACKING_STEPS):
                weights = np.maximum(graph.weights + step[n:], min_weight)
                trial = UndirectedEvaluation(
                    self, replace(graph, gains=graph.gains * np.exp(step[:n]), weights=weights), is_trial=True
                )
                if trial.loss < point.loss or self.budget.expired:
                    break
                step, self._step_size = step / 2, max(self._step_size / 2, 0.5**MAX_BACKTRACKING_STEPS)
            if not trial.loss < point.loss:
                break
            self._step_size = min(tuning.STEP_SIZE_GROWTH * self._step_size, 1)
            step[n:] = weights - graph.weights
            if step @ (change := trial.gradient - point.gradient) > 0:
                history.append((step, change))
            point = trial
        return point

    def _compute_direction(
        self,
        point: UndirectedEvaluation,
        reference: UndirectedEvaluation,
        history: list[tuple[Vector, Vector]],
        min_weight: float,
    ) -> Vector:
        n, slope, alphas = self.n_nodes, point.gradient.copy(), []
        at_bound = (point.graph.weights <= min_weight) & (slope[n:] > 0)
        fixed = np.concatenate([np.full(n, not self.has_free_variances), at_bound])
        for step, change in reversed(history):
            alphas.append(step @ slope / (step @ change))
            slope -= alphas[-1] * change
        direction = (
            reference.solve_newton_system(point.graph.edges, slope * ~fixed)[1] * ~fixed * self._step_size
        )
        if isinstance(self.form.gains, str) and not self.has_free_variances:
            direction[:n] = slope[:n].sum() / (2 * point.powers.sum())
        for step, change in history:
            direction += step * (alphas.pop() - change @ direction / (step @ change))
        direction[n:][at_bound] = 0
        return -direction
