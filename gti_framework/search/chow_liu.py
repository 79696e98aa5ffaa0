"""The Chow-Liu forest: the Markov network of highest likelihood among forests with as many edges."""

from collections.abc import Iterator

import numpy as np

from gti_framework.base.arrays import Matrix
from gti_framework.search.branch import Branch
from gti_framework.search.move import Rule, StartingMove
from gti_framework.selection.forest import find_maximum_forest
from gti_framework.selection.likelihood import EPSILON


class ChowLiuForest(StartingMove[Branch]):
    """Propose the partial correlations of the best Markov forest for `correlations`, shape (N, N).

    An edge lowers the loss of any forest by its mutual information −½ log(1 − r²). Forests are a matroid, so
    the best one of each size is a prefix of the maximum spanning tree, and the score selects the size.
    """

    rule = Rule.ONCE
    activity = "finding the maximum spanning tree"

    def __init__(self, correlations: Matrix) -> None:
        self.correlations = correlations

    def propose(self, branch: Branch) -> Iterator[Matrix]:
        R, constraints, likelihood = self.correlations, branch.selector.constraints, branch.likelihood
        unexplained = (1 - R**2).clip(EPSILON)
        is_excluded = constraints.forbidden | (constraints.nonnegative & (R < 0))
        savings = np.where(is_excluded, -np.inf, -np.log(unexplained) / 2)
        strengths = np.where(constraints.required, np.inf, savings)
        rows, columns = likelihood.edges_of(find_maximum_forest(strengths))
        order = np.argsort(-strengths[rows, columns], kind="stable")

        empty_loss, required_count = (
            likelihood.at(np.zeros_like(R)).loss,
            int(constraints.required.sum()) // 2,
        )
        losses = empty_loss - np.append(0, savings[rows, columns][order].clip(0)).cumsum()
        count = min(
            range(required_count, len(losses)),
            key=lambda count: branch.selector.criterion.approximate_score(max(losses[count], 0), count),
        )
        is_edge = likelihood.spread(1, (rows[order[:count]], columns[order[:count]])) * ~is_excluded
        diagonal = 1 + (is_edge * R**2 / unexplained).sum(axis=1)
        yield is_edge * R / unexplained / np.sqrt(np.outer(diagonal, diagonal))
