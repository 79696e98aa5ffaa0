import copy

import numpy as np
import pytest
from matplotlib.figure import Figure

import gti_framework as gti


@pytest.fixture(scope="session")
def make_result():
    """Return a factory of results with a given shift and other fields."""
    members = {"name": "given", "fit": lambda *_: gti.Estimate(np.zeros((2, 2)))}
    blank = gti.fit(gti.Moments(np.eye(2), 100), type("Given", (gti.Estimator,), members)())

    def build_instance(shift, nodes=None, **fields):
        shift = np.asarray(shift, float)
        fields = {
            "directed": not np.array_equal(shift, shift.T),
            "lagged": None,
            "node_scales": None,
        } | fields
        return copy.replace(blank, shift=shift, nodes=list(nodes or range(len(shift))), **fields)

    return build_instance


@pytest.fixture
def axes():
    return Figure(figsize=(6, 6)).add_axes((0.05, 0.05, 0.9, 0.9))


@pytest.fixture
def find_artist(axes):
    """Return a function that finds the artist with gid "nodes", "edges", "heads" or "rings" on `axes`."""
    return lambda name: axes.findobj(lambda artist: artist.get_gid() == name)[0]


@pytest.fixture(scope="session")
def make_community_graph():
    """Return a factory of (shift, community of each node) with four shuffled communities."""

    def build_instance(size, seed=0):
        rng = np.random.default_rng(seed)
        groups = rng.permutation(np.repeat(range(4), size))
        same = groups[:, None] == groups
        shift = np.where(same, 0.4, 0.15) * (rng.random(same.shape) < np.where(same, 7, 0.5) / size)
        return np.tril(shift, -1) + np.tril(shift, -1).T, groups

    return build_instance
