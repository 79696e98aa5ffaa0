"""A heuristic solver of `BestDAG`, based on the order search."""

import numpy as np

from gti_framework.core.budget import Budget
from gti_framework.core.problem import Solution
from gti_framework.optimization.best_dag import BestDAG
from gti_framework.search.config import DEFAULT_CONFIG
from gti_framework.search.orders import tuning
from gti_framework.search.orders.order_search import (
    OrderSearch,
    compute_min_variance_order,
    draw_random_order,
)
from gti_framework.search.orders.parents import INFINITE_PENALTY, NodeScore
from gti_framework.selection.operation_budget import OperationBudget


def search_best_dag(problem: BestDAG, budget: Budget) -> Solution:
    """Return the best DAG for `problem` that an order search finds within `budget`. It gives no bound."""
    R, n, rng = problem.correlations, problem.n_nodes, np.random.default_rng(0)
    if n == 1 or not problem.optional.any():
        return problem.solution(None, np.inf)
    penalties = np.clip(problem.prices, -INFINITE_PENALTY, INFINITE_PENALTY)
    node_score = NodeScore(
        np.array([R]), np.zeros(n, np.int64), penalties, np.ones(n), True, problem.weight, problem.nonnegative
    )
    search = OrderSearch(node_score, problem.max_parents, OperationBudget(budget))
    tie_tolerance = tuning.ORDER_TOLERANCE_EDGES * max(
        float(np.median(problem.prices[problem.optional])), 0.0
    )

    best_parents, best_cost = None, np.inf
    order = compute_min_variance_order(R, np.ones(n), problem.required)
    for _ in range(1 if budget.effort == "start" else DEFAULT_CONFIG.solver_order_restarts):
        dag = search.fit_order(order)
        dag = search.run_local_search(
            search.run_local_search(dag, rng, DEFAULT_CONFIG.max_stalled_sweeps, tie_tolerance), rng, 1
        )
        if dag.costs.sum() < best_cost and not problem.flaw(dag.parents):
            best_parents, best_cost = dag.parents, float(dag.costs.sum())
        if budget.expired:
            break
        order = draw_random_order(rng, problem.required)
    return problem.solution(best_parents, -np.inf, budget.expired)
