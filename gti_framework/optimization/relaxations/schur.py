"""The Schur-complement relaxation of `SparseOrthogonalFactor`, with proximal iterations."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from gti_framework.base.arrays import Matrix
from gti_framework.base.options import Options as BaseOptions
from gti_framework.core.components import Relaxation, Solve
from gti_framework.core.hookspecs import hookimpl
from gti_framework.core.problem import Problem, Solution
from gti_framework.data.base import Data
from gti_framework.optimization.problems import ConicProgram, SparseOrthogonalFactor

# An interior-point solver holds dense matrices of order 2N² for the cone, so its memory grows as N⁴.
MAX_NODES = 50


class Schur(Relaxation):
    """Relaxes VᵀV = I to VᵀV ⪯ I, then iterates with a proximal term (Algorithm 1 of the thesis).

    Parameters
    ----------
    alpha : float
        The sparsity weight in ‖diag S‖₂ + α Σ|S_ij|. If set, it overrides the problem's value.
    beta : float
        The weight of the proximal term β‖V − V_u‖_F, where V_u is the polar factor of the previous iterate.
    tolerance : float
        Stop once V_u changes by less than this value, in the Frobenius norm.
    max_iterations : int
        The maximum number of solves after the first; 0 gives the plain relaxation.
    """

    name = "schur"
    accepts = (SparseOrthogonalFactor,)
    produces = ConicProgram

    class Options(BaseOptions):
        alpha: float = Field(0.1, ge=0, allow_inf_nan=False)
        beta: float = Field(0.3, gt=0, allow_inf_nan=False)
        tolerance: float = Field(1e-3, ge=0)
        max_iterations: int = Field(20, ge=0)

    def refusal(self, task: Data | Problem) -> str | None:
        if isinstance(task, SparseOrthogonalFactor) and len(task.root) > MAX_NODES:
            return (
                f"its memory grows as N⁴, so the node count must be at most {MAX_NODES}, "
                f"not {len(task.root)}; backend='native' without a relaxation supports larger graphs"
            )
        return super().refusal(task)

    def restate(self, problem: SparseOrthogonalFactor) -> SparseOrthogonalFactor:
        has_alpha = "alpha" in self.options.model_fields_set
        return replace(problem, alpha=self.options.alpha) if has_alpha else problem

    def solve(self, problem: SparseOrthogonalFactor, solve_convex: Solve) -> Solution:
        # The SVD-based polar decomposition also handles a singular relaxed V.
        from scipy.linalg import polar

        alpha = self.restate(problem).alpha
        program = SchurProgram(problem, alpha)
        relaxed = solve_convex(program.conic)
        bound = compute_dual_bound(problem, alpha, program.get_multipliers())
        V = polar(relaxed.x)[0]

        for _ in range(self.options.max_iterations):
            if relaxed.status == "time_limit":
                break
            program.set_proximal_term(V, self.options.beta)
            relaxed = solve_convex(program.conic)
            if relaxed.status == "time_limit":
                break
            V, previous = polar(relaxed.x)[0], V
            if np.linalg.norm(V - previous) < self.options.tolerance:
                break

        objective = problem.objective(V, alpha)
        timed_out = relaxed.status == "time_limit"
        return Solution(V, objective, min(bound, objective), "time_limit" if timed_out else "feasible")


class SchurProgram:
    """Minimise ‖diag S‖₂ + α Σ|S_ij| + β‖V − V_u‖_F under [[I, V], [Vᵀ, I]] ⪰ 0, at first with β = 0."""

    def __init__(self, problem: SparseOrthogonalFactor, alpha: float) -> None:
        import cvxpy as cp

        n = len(problem.root)
        identity = np.eye(n)
        # The scales of L and B depend on the data's units. Balancing them improves conditioning.
        balance = np.sqrt(np.linalg.norm(problem.root) / np.linalg.norm(problem.noise_root))
        V, whitened = cp.Variable((n, n)), cp.Variable((n, n))
        S = cp.Variable((n, n), symmetric=problem.symmetric)
        # With β inside the norm the program is affine in its parameters, and so is compiled only once.
        self._beta = cp.Parameter(value=0.0)
        self._anchor = cp.Parameter((n, n), value=np.zeros((n, n)))
        # Two separate products have N³ coefficients each; the single product LVB would have N⁴.
        self._link = identity - (problem.noise_root * balance) @ whitened - S == 0
        constraints = [
            self._link,
            whitened == V @ (problem.root / balance),
            cp.bmat([[identity, V], [V.T, identity]]) >> 0,
        ]
        cost = (
            cp.norm(cp.diag(S), 2) + alpha * cp.sum(cp.abs(S)) + cp.norm(self._beta * V - self._anchor, "fro")
        )
        self.conic = ConicProgram(cp.Problem(cp.Minimize(cost), constraints), V)

    def set_proximal_term(self, V: Matrix, beta: float) -> None:
        self._beta.value, self._anchor.value = beta, beta * V

    def get_multipliers(self) -> Matrix | None:
        """Return the multipliers of S = I − LVB from the last solve, or None if the backend gave none."""
        return self._link.dual_value


def compute_dual_bound(problem: SparseOrthogonalFactor, alpha: float, multipliers: Matrix | None) -> float:
    """Return a lower bound on the objective over all orthogonal V, valid for any `multipliers`.

    The objective is at least ⟨Y, S⟩ for Y = Diag y + Z with ‖y‖₂ ≤ 1 and |Z_ij| ≤ α, plus any skew matrix
    if S is symmetric, and ⟨Y, I − LVB⟩ ≥ tr Y − ‖LᵀYBᵀ‖_*. The multipliers are first projected into that set.
    """
    if multipliers is None or not np.isfinite(multipliers).all():
        return 0.0
    skew = (multipliers - multipliers.T) / 2 * problem.symmetric
    Z = (multipliers - skew).clip(-alpha, alpha)
    y = np.diag(multipliers - Z)
    Y = np.diag(y / max(1.0, float(np.linalg.norm(y)))) + Z + skew
    return max(0.0, float(np.trace(Y) - np.linalg.norm(problem.noise_root.T @ Y @ problem.root.T, "nuc")))


@hookimpl
def gti_relaxations() -> list[type[Relaxation]]:
    return [Schur]
