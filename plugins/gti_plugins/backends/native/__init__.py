"""The `native` backend: the built-in solvers, which depend on no external solver."""

import math
from dataclasses import replace

from pydantic import Field

import gti_framework as gti
from gti_plugins.backends.exhaustive import MAX_NODES

# Up to 16 nodes, dynamic programming takes about as long as the heuristic search over orders.
EXACT_NODES = {"start": 16, "bounded": 16, "full": MAX_NODES}


class Native(gti.Backend):
    """Branch and bound, an interior-point method, dynamic programming, and heuristic searches."""

    name = "native"
    accepts = (gti.DiscreteLeastSquares, gti.LiftedProgram, gti.SparseOrthogonalFactor, gti.BestDAG)
    searches = (gti.SparseOrthogonalFactor,)
    preference = 100

    class Options(gti.Options):
        exact_nodes: int | None = Field(None, ge=0, description="The largest DAG to solve exactly.")

    def solve(self, problem: gti.Problem, budget: gti.Budget) -> gti.Solution:
        if isinstance(problem, gti.DiscreteLeastSquares):
            from gti_plugins.backends.native.branch_and_bound import BranchAndBound

            return BranchAndBound(problem, budget).solve_problem()
        if isinstance(problem, gti.LiftedProgram):
            from gti_plugins.backends.native.interior_point import solve_lifted

            return solve_lifted(problem, budget)
        if isinstance(problem, gti.SparseOrthogonalFactor):
            return gti.search_orthogonal_factor(problem, budget)
        if isinstance(problem, gti.BestDAG):
            return self._solve_best_dag(problem, budget)
        raise gti.ConfigError(f"native cannot solve this problem: {self.refusal(problem)}")

    def _solve_best_dag(self, problem: gti.BestDAG, budget: gti.Budget) -> gti.Solution:
        from gti_plugins.backends.dag_subsets import solve_by_subsets

        exact_nodes = self.options.exact_nodes
        if problem.n_nodes > (EXACT_NODES[budget.effort] if exact_nodes is None else exact_nodes):
            if problem.incumbent is None or problem.flaw(problem.incumbent):
                return gti.search_best_dag(problem, budget)
            return problem.solution(None, -math.inf)
        if problem.incumbent is None and budget.remaining < math.inf:
            # Dynamic programming yields no graph if it times out, so find an incumbent first.
            problem = replace(problem, incumbent=gti.search_best_dag(problem, budget.share(0.5)).x != 0)
        return solve_by_subsets(problem, budget)


@gti.hookimpl
def gti_backends() -> list[type[gti.Backend]]:
    return [Native]
