import itertools

import numpy as np

import gti_framework as gti


def test_no_change_of_one_or_two_variables_helps_afterwards():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        sets = [rng.normal(size=rng.integers(1, 4)) for _ in range(6)]
        problem = gti.DiscreteLeastSquares(1 + rng.normal(size=(5, 6)), rng.normal(size=5), sets)
        start = problem.table[:, 0].copy()
        x = gti.LocalSearch(problem)(start)
        np.testing.assert_array_equal(start, problem.table[:, 0])
        assert all(map(np.isin, x, sets, strict=True))
        neighbors = [point for point in map(np.array, itertools.product(*sets)) if (point != x).sum() <= 2]
        assert problem.objective(x) == min(map(problem.objective, neighbors)) <= problem.objective(start)


def test_a_pair_escapes_where_single_changes_cannot():
    problem = gti.DiscreteLeastSquares([[10, 10], [1, -1]], [0, 2])
    np.testing.assert_array_equal(gti.LocalSearch(problem)(np.array([-1.0, 1.0])), [1, -1])
