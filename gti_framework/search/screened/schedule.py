"""Every rule that stops the screened search or skips a part of it. The rules never change a score."""

import math
from dataclasses import dataclass
from typing import Any

from gti_framework.core.components import Context
from gti_framework.core.other_models import ModelScope
from gti_framework.search.config import DEFAULT_CONFIG, SearchConfig
from gti_framework.selection import tuning
from gti_framework.selection.candidate import Candidate
from gti_framework.selection.criterion import MODEL_CLASS_PENALTY_EDGES


@dataclass(frozen=True)
class ScreenedSchedule:
    """The rules of the screened search, which holds one incumbent instead of branches."""

    config: SearchConfig = DEFAULT_CONFIG

    def allows_factor_count(self, count: int, rank: int) -> bool:
        """With factors for most of the `rank` of the covariance, the loss would be unbounded below."""
        return 0 <= count <= rank // 2

    def is_behind_other_models(self, best: Candidate[Any], context: Context) -> bool:
        """Return whether another model leads by more than the dense search could gain from `best`."""
        margin = MODEL_CLASS_PENALTY_EDGES * best.criterion.edge_penalty
        return best.score > context.find_other_models(ModelScope.UNDIRECTED).score + margin

    def should_add_initial_factor(self, current: Candidate[Any], extended: Candidate[Any]) -> bool:
        """Return whether the graph without edges gets the extra factor of `extended`.

        With many rows factors would replace edges, so each must save a loss of log T, which is the penalty
        of about half as many edges as nodes.
        """
        is_pervasive = current.loss - extended.loss > math.log(current.dimensions.n_samples)
        return is_pervasive and extended.score < current.score

    def can_overtake(
        self,
        trial: Candidate[Any],
        previous_score: float,
        incumbent: Candidate[Any],
        removed_factor_size: float,
    ) -> bool:
        """Return whether a selection that went from `previous_score` to `trial` may still beat `incumbent`.

        `removed_factor_size` is the effective node count of a factor that only `incumbent` has, or infinite.
        """
        improvement = tuning.EXTRAPOLATION_STEPS * (previous_score - trial.score)
        # At first the most to expect is the penalty of all edges, unless edges can replace a local factor.
        if math.isinf(improvement) and removed_factor_size >= self.config.local_factor_max_nodes:
            improvement = trial.criterion.edge_penalty * max(trial.n_edges, trial.dimensions.n_nodes)
        return not trial.score - improvement > incumbent.score
