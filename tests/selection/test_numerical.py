import numpy as np
import pytest
from scipy.linalg import expm

import gti_framework as gti
from gti_framework.selection.numerical import NumericalLikelihood
from gti_framework.study.generators import undirected_graph


@pytest.mark.parametrize("factor_count", [0, 2])
def test_derivatives_with_latent_factors_match_finite_differences(factor_count):
    rng = np.random.default_rng(factor_count)
    S, B = undirected_graph(rng, 9, 9, (0.2, 0.5)), rng.normal(size=(9, factor_count))
    data = gti.Moments(expm(2 * S) + B @ B.T, np.inf)
    likelihood = NumericalLikelihood(data, lambda shift: expm(2 * shift), factor_count)
    edges = likelihood.edges_of(S != 0)
    direction = rng.normal(size=9)
    step = 1e-3 * likelihood.spread(direction, edges)

    point = likelihood.at(S)
    assert point.findings()["covariance"] == pytest.approx(data.covariance)
    curvature = (likelihood.at(S + step).loss + likelihood.at(S - step).loss) / 1e-6
    assert direction @ point.information(edges, edges) @ direction == pytest.approx(curvature, rel=1e-3)

    slope = (likelihood.at(S / 2 + step).loss - likelihood.at(S / 2 - step).loss) / 2e-3
    assert likelihood.at(S / 2).gradient[edges] @ direction == pytest.approx(slope, rel=1e-3)
