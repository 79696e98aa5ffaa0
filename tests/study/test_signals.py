import numpy as np
import pytest
from numpy.linalg import eigvalsh, inv, matrix_power, pinv
from scipy.linalg import expm

import gti_framework as gti
from gti_framework.study import signals
from gti_framework.study.simulated import FilterWorkload


@pytest.mark.parametrize("noise", [0, 0.25])
@pytest.mark.parametrize("name", signals.FILTER_NAMES)
def test_covariance_matches_matrix_formula(name, noise):
    W = signals.draw_adjacency(np.random.default_rng(0), name, "geometric", 10)
    identity, L, A = np.eye(10), np.diag(W.sum(axis=1)) - W, W / eigvalsh(W)[-1]
    taps, cubic = np.random.default_rng(1).uniform(0.3, 1, 3), np.random.default_rng(1).uniform(-1, 1, 4)
    expected = {
        "sem": matrix_power(identity - 0.8 * A, -2),
        "markov": inv(identity - 0.9 * A),
        "heat": expm(-0.7 * L),
        "consensus": matrix_power(identity - 0.7 * L / eigvalsh(L)[-1], 6),
        "smooth": pinv(L, rtol=1e-10) + 0.05 * identity,
        "zero-sum": pinv(L, rtol=1e-10),
        "fir": matrix_power(1.5 * taps[0] * identity + taps[1] * A + taps[2] * A @ A, 2),
        "cubic": matrix_power(sum(h * matrix_power(2 * A, k) for k, h in enumerate(cubic)), 2),
    }[name]
    mixing = signals.draw_filter_mixing(np.random.default_rng(1), W, name, noise)
    assert mixing @ mixing.T == pytest.approx(expected + noise * expected.trace() / 10 * identity)


def test_zero_sum_rows_sum_to_zero_on_a_connected_graph():
    case = FilterWorkload(filter="zero-sum", graph="undirected", nodes=12, edges=14).generate_case(50, 0)
    assert np.abs(case.data.sum(axis=1)).max() < 1e-12
    assert np.linalg.matrix_rank(case.data) == 11
    with pytest.raises(gti.ConfigError, match="requires a connected graph"):
        FilterWorkload(filter="smooth", graph="geometric", nodes=12, edges=5).generate_case(50, 0)
