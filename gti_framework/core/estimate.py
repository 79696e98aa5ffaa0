"""The `Estimate` that an estimator returns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gti_framework.base.arrays import Indices, Mask, Matrix, Vector
from gti_framework.base.notes import Note
from gti_framework.core.probabilities import Deferred, EdgeProbabilities

# The `origin` of a graph that is exactly what the solver reis_swapped. Readers match its code.
SOLVER_ORIGIN = Note("solver_answer", "the solver's answer")


@dataclass(frozen=True)
class FitTest:
    """The likelihood-ratio test of a fitted graph against an unrestricted covariance.

    Attributes
    ----------
    statistic : float
        With Bartlett's correction; χ² with `dof` degrees of freedom if the model is right.
    dof : int
        The degrees of freedom: the moments less the fitted parameters.
    p_value : float or None
        None when there are too few samples or no degree of freedom is left.
    effect_size : float
        The deviance in excess of its expectation, per degree of freedom (RMSEA). It does not grow with the
        sample size; below 0.05 is a close fit.
    """

    statistic: float
    dof: int
    p_value: float | None
    effect_size: float


@dataclass(frozen=True, eq=False)
class GroupWeights:
    """The weights that each group of rows gives to the edges of a shared graph.

    Attributes
    ----------
    labels : list
        The G groups.
    lags, targets, sources : int arrays, shape (E,)
        The edges; a simultaneous one has lag 0. An undirected edge is listed once, with target > source.
    weights : array, shape (G, E)
        NaN where a group does not identify an edge.
    """

    labels: list[Hashable]
    lags: Indices
    targets: Indices
    sources: Indices
    weights: Matrix

    def reindex_nodes(self, positions: Indices, directed: bool, n_nodes: float = np.inf) -> Self:
        """Return these weights with node k renumbered to `positions[k]`; regressors start at `n_nodes`."""
        targets, sources = positions[self.targets], positions[self.sources]
        is_swapped = (targets < sources) & (sources < n_nodes) & (self.lags == 0) & (not directed)
        return replace(
            self,
            targets=np.where(is_swapped, sources, targets),
            sources=np.where(is_swapped, targets, sources),
        )


@dataclass(frozen=True, eq=False)
class Estimate:
    """A graph, and the other quantities that its estimator computed. Only `shift` is required.

    Attributes
    ----------
    shift : array, shape (N, N)
        `shift[i, j]` is the edge j → i.
    directed : bool, optional
        By default, whether `shift` is asymmetric.
    stderr : array, shape (N, N), optional
        The standard error of each weight.
    determined : bool array, shape (N, N), optional
        The edges whose direction the data determine.
    noise : array, shape (N,) or (N, N), optional
        The noise variances or covariance, known or fitted.
    covariance : array, shape (N, N), optional
        The covariance that the fitted model implies, in the data's units.
    fit_test : FitTest, optional
        The test of the graph against an unrestricted covariance.
    alternatives : sequence of arrays, optional
        Other shifts that fit as well with as few edges.
    description : str, optional
        The model that was assumed, in a few words.
    notes : sequence of str
        What was assumed or left out, a sentence each.
    parameters : mapping of str to array
        Whatever was fitted beside the shift. An axis of length N is taken to run over the nodes.
    score : float, optional
        The extended BIC of the graph under the Gaussian likelihood, in χ² units; lower is better.
    stopped : str, optional
        Why the search ended.
    origin : str, optional
        Whether the graph is the solver's answer or the search's.
    assumptions : str, optional
        What the model assumes, and what an absent edge means, for a reader who is no statistician.
    dispersion : float, optional
        The factor by which the deviance was divided in the score.
    lagged, lagged_stderr : array, shape (L, N, N), optional
        `lagged[k - 1][i, j]` is the effect of j at time t − k on i at time t.
    by_group : GroupWeights, optional
        The weights that each group of rows gives to the edges.
    arrows_rest_on : str, optional
        The evidence for the directions, as it continues "The directions are based on".
    is_oriented_by_noise : bool
        Whether the non-Gaussianity of the noise chose the directions. It is not saved.
    node_scales : array, shape (N,), optional
        The standard deviation of each node, in the units of the weights. By default that of the data.
    probabilities : Deferred[EdgeProbabilities], optional
        The posterior probabilities of the candidate pairs, computed on first use.
    joint_covariance : array, shape ((L + 1)·N, (L + 1)·N), optional
        With lags, the implied covariance of a row followed by its L preceding rows, in the data's units.

    """

    shift: Matrix
    directed: bool | None = None
    stderr: Matrix | None = None
    determined: Mask | None = None
    noise: Vector | Matrix | None = None
    covariance: Matrix | None = None
    fit_test: FitTest | None = None
    alternatives: Sequence[Matrix] | None = None
    description: str | None = None
    notes: Sequence[str] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    score: float | None = None
    stopped: str | None = None
    dispersion: float | None = None
    origin: str | None = None
    assumptions: str | None = None
    lagged: Matrix | None = None
    lagged_stderr: Matrix | None = None
    by_group: GroupWeights | None = None
    arrows_rest_on: str | None = None
    is_oriented_by_noise: bool = False
    node_scales: Vector | None = None
    probabilities: Deferred[EdgeProbabilities] | None = None
    joint_covariance: Matrix | None = None

    def placed(self, positions: Indices, n_nodes: int) -> Self:
        """Return this estimate embedded among `n_nodes` nodes at `positions`, with zeros for the others."""

        def embed_array(values: Any) -> Any:
            values = np.asarray(values)
            is_node_axis = [size == len(positions) for size in values.shape]
            if not any(is_node_axis):
                return values
            axes = list(zip(is_node_axis, values.shape, strict=True))
            embedded = np.zeros([n_nodes if moved else size for moved, size in axes], values.dtype)
            embedded[np.ix_(*(positions if moved else np.arange(size) for moved, size in axes))] = values
            return embedded

        names = ("shift", "stderr", "determined", "noise", "covariance", "node_scales")
        moved = {name: embed_array(values) for name in names if (values := getattr(self, name)) is not None}
        for name in ("lagged", "lagged_stderr"):
            if (stack := getattr(self, name)) is not None:
                moved[name] = np.array(list(map(embed_array, stack))).reshape(len(stack), n_nodes, n_nodes)
        if (joint := self.joint_covariance) is not None:
            size = len(joint) // len(positions) * n_nodes
            columns = (np.arange(0, size, n_nodes)[:, None] + positions).ravel()
            moved["joint_covariance"] = np.zeros((size, size))
            moved["joint_covariance"][np.ix_(columns, columns)] = joint
        return replace(
            self,
            **moved,
            by_group=self.by_group and self.by_group.reindex_nodes(positions, bool(self.directed)),
            probabilities=self.probabilities
            and self.probabilities.map_value(lambda probabilities: probabilities.map_nodes(positions)),
            alternatives=self.alternatives and list(map(embed_array, self.alternatives)),
            parameters={name: embed_array(values) for name, values in self.parameters.items()},
        )
