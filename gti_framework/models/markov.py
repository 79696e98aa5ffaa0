"""The Gaussian Markov random field: an absent edge means conditional independence given all other nodes."""

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gti_framework.base.arrays import Matrix, Vector
from gti_framework.base.errors import InputError
from gti_framework.core.components import Solve
from gti_framework.core.estimate import Estimate
from gti_framework.core.features import list_undirected_features
from gti_framework.core.graph_options import FactorOptions
from gti_framework.core.hookspecs import hookimpl
from gti_framework.data.covariance import to_correlation
from gti_framework.data.moments import Moments
from gti_framework.models.base import Model
from gti_framework.selection.gaussian import GaussianLikelihood
from gti_framework.selection.likelihood import Edges, Evaluation, Likelihood
from gti_framework.selection.newton import Cholesky

if TYPE_CHECKING:
    from gti_framework.search.move import Move


class Markov(Model):
    """The Markov network: the precision is D(I − S)D for a diagonal D, so weights are partial correlations.

    Its keywords are those of `GraphOptions` and `FactorOptions`. With latent factors, the weights are
    conditional on those too.
    """

    name = "markov"
    Options = FactorOptions
    assumptions = "relations are linear; two nodes without an edge are independent given all others"
    features = list_undirected_features(
        no_directions="conditional independence is symmetric; the model 'sem' fits directed graphs",
        no_inputs="it has no use for inputs; the model 'sem' and the estimator 'exogenous' have",
    )

    def estimate(self, data: Moments, solve: Solve) -> Estimate:
        if data.n_rows <= len(data.nodes) or data.collinear:
            raise InputError(
                data.collinear
                or "partial correlations without selection (refine=False) need more samples than nodes, "
                f"but there are {data.n_rows:.0f} samples for {len(data.nodes)} nodes"
            )
        shift = np.eye(len(data.nodes)) - to_correlation(
            np.linalg.inv(to_correlation(data.with_row_mean_variance().covariance))
        )
        return replace(self.start(data, solve), shift=shift)

    def start(self, data: Moments, solve: Solve) -> Estimate:
        return Estimate(
            np.zeros_like(data.covariance), directed=False, description=MarkovParameterization.description
        )

    def likelihood(self, data: Moments) -> Likelihood:
        return MarkovLikelihood(data, len(data.nodes), self.options.factors)

    def proposals(self, data: Moments) -> list[Move]:
        from gti_framework.search.chow_liu import ChowLiuForest

        return [ChowLiuForest(to_correlation(data.covariance))] if self.options.tree else []

    def sparse_forms(self, data: Moments) -> list[MarkovParameterization]:
        return [MarkovParameterization()]


class MarkovParameterization:
    """The model's `PrecisionParameterization`, for the screened search."""

    description = "Markov network, whose weights are partial correlations"
    symmetric, exhaustive, unit_bound, power = True, True, False, 0.5
    gains: Any = "each"

    def rows(self, A: Any, gains: Vector, root: Matrix) -> Any:
        x = gains[:, None] * root
        residuals = A @ x
        return x, x / 2, residuals, x, residuals

    def loadings(self, A: Any, gains: Vector, B: Matrix) -> Matrix:
        return B


class MarkovLikelihood(GaussianLikelihood):
    converges_steadily = True

    def at(self, shift: Matrix) -> Evaluation:
        return MarkovEvaluation(self, shift)


class MarkovEvaluation(Evaluation):
    """With A = I − S, the loss is −½ log det A − Σ log d + ½ dᵀ(A∘C)d, minimized over d.

    Derivatives are computed for the columns scaled by d, whose precision is A.
    """

    def __init__(self, likelihood: MarkovLikelihood, shift: Matrix) -> None:
        self.likelihood, self.shift, self.loss = likelihood, shift, math.inf
        A = self._A = np.negative(shift)
        A.flat[:: len(A) + 1] += 1
        if (factor := Cholesky.try_factorize(A)) is None:
            return
        self._factor, log_det = factor, factor.log_det / 2

        def whiten(root: Matrix) -> tuple[Matrix, float]:
            self._observed = root @ root.T
            d = self._d = likelihood.best_scales(A * self._observed)
            return factor.lower.T * d @ root, log_det + np.log(d).sum()

        match = likelihood.match(whiten)
        self.loss, self._B = match.loss, self._d[:, None] * match.B

    @cached_property
    def _implied(self) -> Matrix:
        return self._factor.compute_inverse()

    @cached_property
    def gradient(self) -> Matrix:
        return self._implied - self._observed * self._d[:, None] * self._d

    @cached_property
    def _metric(self) -> tuple[Matrix, Matrix, Cholesky]:
        """The matrix M of `beside_factors`, M·A, and the factorized information of log d."""
        M = self.likelihood.beside_factors(self._implied, self._A @ self._B, self._B)
        MA = M @ self._A
        return M, MA, Cholesky.factorize_with_ridge(self._A @ MA * M + MA * MA.T)

    def information(self, rows: Edges, columns: Edges) -> Matrix:
        (i, j), (k, m), M = rows, columns, self._metric[0]
        M_i, M_j, shared = M.take(i, 0), M.take(j, 0), self._whiten_cross_information(rows)
        block = M_i.take(k, 1) * M_j.take(m, 1)
        block += M_i.take(m, 1) * M_j.take(k, 1)
        block -= shared.T @ (shared if columns is rows else self._whiten_cross_information(columns))
        return block

    def _whiten_cross_information(self, edges: Edges) -> Matrix:
        (M, MA, factor), (i, j) = self._metric, edges
        return factor.solve_triangular((M.take(i, 0) * MA.take(j, 0) + M.take(j, 0) * MA.take(i, 0)).T)

    def information_diagonal(self) -> Matrix:
        M = self._metric[0]
        return np.outer(M.diagonal(), M.diagonal()) + M**2

    def apply_step(self, step: Matrix) -> Matrix:
        """Step along a line in the precision, where the loss is convex, and rescale to a unit diagonal.

        With strong correlations, a line in S leaves the positive definite cone after a very short step.
        """
        M, MA, factor = self._metric
        log_scale_step = factor.solve_system(np.vecdot(M @ step, MA.T))
        if log_scale_step.min() <= -0.5:
            return np.where(step != 0, 1.0, self.shift)
        scales = np.sqrt(1 + 2 * log_scale_step)
        moved = self.shift * (1 + np.add.outer(log_scale_step, log_scale_step)) + step
        return np.where(step != 0, moved / (scales[:, None] * scales), self.shift)

    def findings(self) -> dict[str, Any]:
        d, B = self._d, self._B
        return {
            "noise": d**-2,
            "covariance": (self._implied + B @ B.T) / np.outer(d, d),
            "parameters": {"loadings": self.likelihood.oriented(B / d[:, None])} if B.size else {},
        }


@hookimpl
def gti_models() -> list[type[Model]]:
    return [Markov]
