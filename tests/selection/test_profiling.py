import numpy as np
import pytest
from scipy.optimize import minimize

from gti_framework.selection import profiling


@pytest.mark.parametrize("seed", range(4))
def test_optimize_scales_matches_scipy_minimize(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(8, 8 + seed)) * rng.uniform(0.1, 10, (8, 1))
    Q = root @ root.T
    best = minimize(lambda t: np.exp(t) @ Q @ np.exp(t) / 2 - t.sum(), -np.log(Q.diagonal()) / 2, tol=1e-10)
    np.testing.assert_allclose(profiling.optimize_scales(Q, np.ones(8), 1e-13), np.exp(best.x), rtol=1e-4)


@pytest.mark.parametrize(("rank", "count"), [(3, 2), (30, 1), (30, 3)])
def test_update_factors_converges_to_leading_singular_vectors(rank, count):
    rng = np.random.default_rng(rank + count)
    root = rng.normal(size=(30, rank))
    directions, sizes = np.linalg.qr(rng.normal(size=(rank, count)))[0].T.copy(), np.ones(count)
    deflated_root = root
    for _ in range(40):
        directions, sizes, trace, deflated_root = profiling.update_factors(
            root, deflated_root, directions, sizes, count
        )
    values = np.linalg.svd(root, compute_uv=False)
    np.testing.assert_allclose(sizes, values[:count])
    np.testing.assert_allclose(
        np.sort(np.linalg.svd(deflated_root)[1]), np.sort([*[1] * count, *values[count:]])
    )
    assert trace == pytest.approx(np.sum(values[count:] ** 2) + np.sum(1 + 2 * np.log(values[:count])))
