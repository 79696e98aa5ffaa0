"""The move that has a solver prove the best DAG with unequal noise variances."""

from collections.abc import Iterator

import numpy as np

from gti_framework.base.notes import Note
from gti_framework.core.components import Solve
from gti_framework.core.estimate import SOLVER_ORIGIN
from gti_framework.models.sem.acyclic import OrderProblem
from gti_framework.models.sem.branch import SEMBranch
from gti_framework.optimization.best_dag import BestDAG
from gti_framework.optimization.dispatch import Dispatcher
from gti_framework.search.move import Certificate, Move, Proposal, Rule
from gti_framework.selection.candidate import select_best_candidate
from gti_framework.selection.criterion import SCORE_TOLERANCE


class SolveBestDAG(Move[SEMBranch]):
    """Pose the choice of parents to the solver as a `BestDAG`.

    At a fixed dispersion c the score is a sum over nodes, in which an edge costs c(p − log c) units of
    deviance. Each solve therefore bounds the deviance from below for every edge count. The next solve uses
    the c of the edge count with the lowest score bound, until no count can beat the best graph.
    """

    stage = "finish"
    activity = "proving the best DAG"
    origin = SOLVER_ORIGIN
    rule = Rule.EXACT_DAG

    def applies(self, branch: SEMBranch) -> bool:
        return True

    def propose(self, branch: SEMBranch) -> Iterator[Proposal]:
        # A named backend starts from the graph of backend="auto", so that a timeout costs only its proof.
        if isinstance(branch.solve, Dispatcher) and (solve := branch.solve.create_default_solver()):
            yield from (one for one in self._solve_dags(branch, solve) if not isinstance(one, Certificate))
        yield from self._solve_dags(branch, branch.solve)

    def _solve_dags(self, branch: SEMBranch, solve: Solve) -> Iterator[Proposal]:
        likelihood, criterion, constraints = (
            branch.likelihood,
            branch.selector.criterion,
            branch.selector.constraints,
        )
        orders, (low, high), n = OrderProblem(branch, None), criterion.dispersion_bounds, likelihood.n_nodes
        T, edge_counts = orders.node_score.weight * low, np.arange(n * (n - 1) // 2 + 1)
        loss_bounds = np.full(len(edge_counts), 0.0 if low < high else -np.inf)
        is_provable = not (likelihood.exact or likelihood.data.singular) and constraints.previous is None
        c = select_best_candidate(branch.fits).dispersion if branch.fits else low
        solved: set[float] = set()
        for _ in range(branch.run_options.restart_count):
            edge_penalty = criterion.edge_penalty - (np.log(c) if low < high else 0)
            # Dividing the pairs' own penalties by c too makes the bound valid for every dispersion.
            problem = BestDAG(
                orders.node_score.correlations[0],
                T / c,
                criterion.prior_penalties * (low / c) + edge_penalty,
                constraints.nonnegative,
                orders.max_parents,
                select_best_candidate(branch.fits).shift if branch.fits else None,
            )
            solution = solve(problem)
            yield branch.selector.fit_weights(orders.compute_shift(solution.x != 0))
            if not (branch.fits and solution.proved and is_provable):
                return
            # The objective is 2(T/c)·loss + (T/c)·log det R, plus the penalties of the optional edges.
            optional_counts = edge_counts - constraints.required.sum()
            log_det = np.linalg.slogdet(problem.correlations)[1]
            bounds = ((solution.lower_bound - edge_penalty * optional_counts) * c / T - log_det) / 2
            loss_bounds = np.where(optional_counts < 0, np.inf, np.maximum(loss_bounds, bounds))
            deviances, dispersions = criterion.compute_deviance(loss_bounds, edge_counts)
            score_bounds = deviances + criterion.compute_complexity_penalty(edge_counts)
            if score_bounds.min() >= (best := select_best_candidate(branch.fits)).score - 2 * SCORE_TOLERANCE:
                statement = "proved by the solver to be the best DAG with unequal noise and no latent factor"
                if problem.max_parents < n - 1:
                    statement += f", and at most {problem.max_parents} parents for a node"
                yield Certificate(best, Note(SOLVER_ORIGIN.code, statement))
                return
            solved.add(c)
            if (c := float(np.broadcast_to(dispersions, edge_counts.shape)[score_bounds.argmin()])) in solved:
                return
