"""The likelihood of a model that gives only its covariance, differentiated numerically."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from scipy.linalg import lapack

from gti_framework.base.arrays import Indices, Matrix, Vector
from gti_framework.base.errors import ConfigError, SolverError
from gti_framework.core.parameter import Parameter
from gti_framework.data.moments import Moments
from gti_framework.selection.covariance import MACHINE_EPSILON
from gti_framework.selection.gaussian import GaussianLikelihood
from gti_framework.selection.likelihood import Edges
from gti_framework.selection.parametric import (
    ParametricEvaluation,
    compute_mean_weight,
    compute_scoring_terms,
    compute_scoring_tolerance,
    fit_parameters,
)

# The derivatives of all pairs take 4N⁴ bytes, and N²/2 calls of the model.
MAX_NODES = 80
RELATIVE_STEP = math.sqrt(MACHINE_EPSILON)
# Normalized derivatives are linearly dependent if they have a singular value below this.
RANK_TOLERANCE = 1e-5


class NumericalLikelihood(GaussianLikelihood):
    """The Gaussian likelihood of an undirected graph with the covariance `covariance(shift, **parameters)`.

    If there are `parameters`, a fitted scale multiplies that covariance.

    Attributes
    ----------
    is_scale_free : bool
        Whether the parameters can absorb any rescaling of the shift, as a diffusion time can.
    """

    def __init__(
        self,
        data: Moments,
        covariance: Callable[..., Matrix],
        factors: int | Literal["auto"] = 0,
        parameters: Mapping[str, Parameter] | None = None,
    ) -> None:
        if len(data.nodes) > MAX_NODES:
            raise ConfigError(
                f"a model that gives only its covariance can be refined on up to {MAX_NODES} nodes, not "
                f"{len(data.nodes)}; give it a likelihood, or set refine=False"
            )
        self._covariance, self.names = covariance, list(parameters := parameters or {})
        table = np.array([(one.start, one.lower, one.upper) for one in parameters.values()], float).reshape(
            -1, 3
        )
        self.start, self.bounds = table[:, 0], table[:, 1:].T
        # The warm start of the next evaluation.
        self.values = self.start
        parameter_count, self.is_scale_free = (
            self._analyze_identifiability(len(data.nodes)) if parameters else (0, False)
        )
        super().__init__(data, parameter_count, factors)

    def at(self, shift: Matrix) -> NumericalEvaluation:
        return NumericalEvaluation(self, shift)

    def compute_covariance(self, shift: Matrix, values: Vector) -> Matrix:
        """Return the model's covariance at `shift` and the parameter `values`; NaN outside its domain."""
        try:
            with np.errstate(all="ignore"):
                covariance = self._covariance(shift.copy(), **dict(zip(self.names, values, strict=True)))
        except np.linalg.LinAlgError:
            return np.full_like(shift, np.nan)
        if np.shape(covariance) != shift.shape:
            raise SolverError(f"the model's covariance has shape {np.shape(covariance)}, not {shift.shape}")
        return np.asarray(covariance, dtype=float)

    def differentiate_parameters(self, shift: Matrix, values: Vector, covariance: Matrix) -> Matrix:
        """Return the derivatives of `covariance`, that at `shift` and `values`, shape (P, N, N)."""
        steps = RELATIVE_STEP * np.maximum(np.abs(values), np.where(self.start, np.abs(self.start), 1))
        steps = np.where(values + steps > self.bounds[1], -steps, steps)
        perturbed = [self.compute_covariance(shift, values + step) for step in np.diag(steps)]
        return (np.reshape(perturbed, (-1, *shift.shape)) - covariance) / steps[:, None, None]

    def _analyze_identifiability(self, n: int) -> tuple[int, bool]:
        """Return the degrees of freedom that the parameters and the scale add, and `is_scale_free`.

        Both follow from the rank of the derivatives at a generic shift of spectral radius below 1.
        """
        upper = np.triu(np.random.default_rng(0).uniform(0, 1, (n, n)) ** 4, 1)
        shift = (upper + upper.T) / (2 * (upper + upper.T).sum(axis=1).max())
        covariance = self.compute_covariance(shift, self.start)
        by_shift = (
            self.compute_covariance(shift * (1 + RELATIVE_STEP), self.start) - covariance
        ) / RELATIVE_STEP
        by_values = self.differentiate_parameters(shift, self.start, covariance)
        directions = np.array([by_shift, covariance, *by_values]).reshape(-1, n * n)
        if not np.isfinite(directions).all():
            return len(self.start) + 1, False
        norms = np.linalg.norm(directions, axis=1, keepdims=True)
        directions /= np.where(norms > RANK_TOLERANCE * norms[1], norms, np.inf)
        # A parameter without effect at the start values may gain one elsewhere, so it counts.
        ineffective_count = np.count_nonzero(~directions[1:].any(axis=1))
        rank, extended_rank = (
            np.linalg.matrix_rank(rows, RANK_TOLERANCE) for rows in (directions[1:], directions)
        )
        return int(extended_rank - 1 + ineffective_count), bool(extended_rank == rank)


class CovariancePoint:
    """The loss of the covariance `root`·`root`ᵀ at `shift` and the parameter `values`, up to a constant."""

    def __init__(self, likelihood: NumericalLikelihood, shift: Matrix, root: Matrix, values: Vector) -> None:
        self.likelihood, self.shift, self.values, self.loss = likelihood, shift, values, math.inf
        self.covariance = likelihood.compute_covariance(shift, values)
        lower, failed = lapack.dpotrf(self.covariance, lower=True)
        if failed or not np.isfinite(lower).all():
            return
        # It whitens `covariance`, without the scale.
        self.whitener = lapack.dtrtri(lower, lower=True)[0]
        whitened = self.whitener @ root
        self.scale = float(np.vdot(whitened, whitened)) / len(shift) if len(values) else 1.0
        self.whitened_root = whitened / math.sqrt(self.scale)
        self.log_det = float(np.log(self.whitener.diagonal()).sum()) - len(shift) * math.log(self.scale) / 2
        self.loss = float(np.vdot(self.whitened_root, self.whitened_root)) / 2 - self.log_det

    @cached_property
    def derivatives(self) -> Matrix:
        """Those of `covariance` with respect to the parameters, shape (P, N, N)."""
        return self.likelihood.differentiate_parameters(self.shift, self.values, self.covariance)

    def compute_derivatives(self) -> tuple[Vector, Matrix]:
        W, Y, identity = self.whitener, self.whitened_root, np.eye(len(self.shift))
        jacobian = np.nan_to_num(W @ self.derivatives @ W.T).reshape(-1, W.size)
        return compute_scoring_terms(jacobian, (identity - Y @ Y.T).ravel(), identity.ravel())


class NumericalEvaluation(ParametricEvaluation):
    """For the whitener W and J = W dΣ Wᵀ, the gradient is ½⟨J, I − WCWᵀ⟩ and the information ½⟨J, J⟩."""

    def __init__(self, likelihood: NumericalLikelihood, shift: Matrix) -> None:
        self.likelihood, self.shift, self.loss = likelihood, shift, math.inf
        self.is_scale_free, self._values = likelihood.is_scale_free, likelihood.values
        if not np.isfinite(shift).all():
            return
        if self.is_scale_free:
            # The parameters follow the normalization in steps of at most 2, to stay in their basin.
            exponent = -math.log2(compute_mean_weight(shift))
            for step in np.linspace(0, exponent, math.floor(abs(exponent)), endpoint=False):
                self._fit_and_whiten(shift * 2**step, likelihood.data.root)
            self.shift = shift * 2**exponent
        self._match = likelihood.match(partial(self._fit_and_whiten, self.shift))
        if math.isfinite(self._match.loss):
            self.loss, likelihood.values = self._match.loss, self._values

    def _fit_and_whiten(self, shift: Matrix, root: Matrix) -> tuple[Matrix, float]:
        likelihood = self.likelihood
        starts = [self._values] + [likelihood.start] * (self._values is not likelihood.start)
        evaluate = partial(CovariancePoint, likelihood, shift, root)
        point = self._point = fit_parameters(
            evaluate, starts, likelihood.bounds, compute_scoring_tolerance(likelihood)
        )
        if math.isinf(point.loss):
            return root, -math.inf
        self._values = point.values
        return point.whitened_root, point.log_det

    @cached_property
    def _whitener(self) -> Matrix:
        """W, followed by the projection that removes what the latent factors absorb."""
        W = self._point.whitener
        Q = np.linalg.qr(W @ self._match.B)[0]
        return W - Q @ (Q.T @ W)

    @cached_property
    def _edge_jacobian(self) -> tuple[Matrix, Indices]:
        """A row J for each pair, and the row index of each entry of the shift."""
        likelihood, W, point = self.likelihood, self._whitener, self._point
        pairs = np.triu_indices(likelihood.n_nodes, 1)
        step = RELATIVE_STEP * (np.abs(self.shift).max() or 1.0)
        J = np.empty((likelihood.n_pairs, W.size))
        for k, row in enumerate(J):
            perturbation = likelihood.spread(step, (pairs[0][[k]], pairs[1][[k]]))
            perturbed = likelihood.compute_covariance(self.shift + perturbation, point.values)
            row[:] = (W @ (perturbed - point.covariance) @ W.T).ravel() / step
        return np.nan_to_num(J, copy=False), likelihood.spread(np.arange(len(J)), pairs).astype(int)

    @cached_property
    def _parameter_jacobian(self) -> Matrix:
        """A row J for each parameter, zero at a bound, and one for the logarithm of the scale."""
        W, point, (lower, upper) = self._whitener, self._point, self.likelihood.bounds
        is_interior = (lower < point.values) & (point.values < upper)
        derivatives = (
            [*(point.derivatives * is_interior[:, None, None]), point.covariance] if len(lower) else []
        )
        return np.nan_to_num(W @ np.reshape(derivatives, (-1, *W.shape)) @ W.T).reshape(-1, W.size)

    @cached_property
    def gradient(self) -> Matrix:
        (J, row_indices), Y = self._edge_jacobian, self._point.whitener @ self._match.root
        return (J @ (np.eye(len(Y)) - Y @ Y.T / self._point.scale).ravel())[row_indices] / 2

    def compute_edge_information(self, rows: Edges, columns: Edges) -> Matrix:
        J, row_indices = self._edge_jacobian
        return J[row_indices[rows]] @ J[row_indices[columns]].T / 2

    def compute_cross_information(self, edges: Edges) -> Matrix:
        J, row_indices = self._edge_jacobian
        return J[row_indices[edges]] @ self._parameter_jacobian.T / 2

    def compute_parameter_information(self) -> Matrix:
        return self._parameter_jacobian @ self._parameter_jacobian.T / 2

    def information_diagonal(self) -> Matrix:
        J, row_indices = self._edge_jacobian
        return np.einsum("ij,ij->i", J, J)[row_indices] / 2

    def compute_parameter_variances(self, edges: Edges) -> dict[str, Any]:
        if not (names := self.likelihood.names):
            return {}
        variances = self.compute_parameter_covariance(edges).diagonal()
        return dict(zip(names, variances[:-1], strict=True)) | {"scale": variances[-1] * self._point.scale**2}

    def findings(self) -> dict[str, Any]:
        point, B, names = self._point, self._match.B, self.likelihood.names
        parameters: dict[str, Any] = dict(zip(names, point.values, strict=True))
        parameters |= {"scale": point.scale} if names else {}
        parameters |= {"loadings": self.likelihood.oriented(B)} if B.size else {}
        return {"covariance": point.scale * point.covariance + B @ B.T, "parameters": parameters}
