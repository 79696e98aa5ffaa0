import math
import operator
import pickle

import numpy as np
import pytest

from gti_framework.selection.constraints import EdgeConstraints
from gti_framework.selection.criterion import InformationCriterion
from gti_framework.selection.dimensions import ModelDimensions
from gti_framework.selection.score import Score


def test_terms_are_those_of_extended_bic():
    dimensions = ModelDimensions(n_nodes=10, n_samples=500)
    dimensions.n_parameters = 10
    constraints = EdgeConstraints(np.eye(10, dtype=bool), np.zeros((10, 10), bool), penalty=1)
    terms = InformationCriterion(dimensions, constraints).compute_terms(loss=0.04, n_edges=7)
    assert terms.deviance == pytest.approx(2 * 500 * 0.04)
    assert terms.complexity == pytest.approx(17 * math.log(500) + 7 * 2 * math.log(10))
    assert terms.total == pytest.approx(terms.deviance + terms.complexity)


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge, operator.sub, min])
def test_scores_of_different_objectives_are_not_comparable(compare):
    score = pickle.loads(pickle.dumps(Score(3.0, "gaussian")))
    assert compare(score, Score(5.0, "gaussian") - 1) == compare(3.0, 4.0)
    with pytest.raises(TypeError, match="objective='non_gaussian'"):
        compare(score, Score(5.0, "non_gaussian") - 1)
