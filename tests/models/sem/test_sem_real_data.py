"""Real data, for which the model is misspecified."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_diabetes, load_wine

import gti_framework as gti


def compute_spectral_radius(result):
    return np.abs(np.linalg.eigvals(result.shift)).max()


def test_stock_returns_give_a_stable_graph_that_repeats(shared_data):
    prices = pd.read_csv(shared_data / "stocks" / "stock_prices.csv", index_col=0).dropna()
    returns = np.log(prices).diff().dropna()
    result = gti.fit(returns, model="sem")
    assert compute_spectral_radius(result) < 1
    assert {"BAC", "JPM"} in [{edge.source, edge.target} for edge in result.edges().head(3).itertuples()]
    halves = [
        gti.fit(half, model="sem").shift[np.triu_indices(20, 1)] for half in (returns[:447], returns[447:])
    ]
    assert np.corrcoef(halves)[0, 1] > 0.55


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("X", [load_wine().data, load_diabetes(scaled=False).data], ids=["wine", "diabetes"])
def test_small_tables_give_a_stable_graph(X, standardize):
    shift = gti.fit(X, standardize=standardize).shift
    assert np.linalg.eigvalsh(shift).max() < 1
    # The pair that correlates most is joined, with the sign of its correlation.
    R = np.corrcoef(X.T) - np.eye(len(shift))
    assert (shift * R).flat[np.abs(R).argmax()] > 0
    assert np.count_nonzero(np.triu(shift)) > 3


@pytest.mark.parametrize("directed", [False, True])
def test_items_of_one_scale_get_edges_with_the_signs_of_their_correlations(shared_data, directed):
    items = pd.read_csv(shared_data / "bfi" / "answers.csv.gz").filter(like="N")
    result = gti.fit(items, model=gti.SEM(directed))
    # The five items correlate positively, so positive edges must connect all of them.
    assert connected_components(result.shift > 0, directed=False)[0] == 1
    assert result.shift.min() >= 0
    assert compute_spectral_radius(result) < 1
