"""The non-Gaussian stage stays off where the noise is dependent, and conditions are no sampled units."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.base.notes import has_note
from gti_framework.study.generators import sem_samples

CHAIN = np.diag(np.full(7, 0.6), -1)


@pytest.mark.parametrize("is_dependent", [False, True])
def test_noise_whose_scale_follows_the_parent_orients_nothing(is_dependent):
    rng = np.random.default_rng(0)
    noise = rng.exponential(size=(4000, 8)) - 1
    X = noise.copy()
    for node in range(1, 8):
        scale = 0.4 + np.abs(noise[:, node - 1]).clip(max=2) if is_dependent else 1
        X[:, node] = 0.6 * X[:, node - 1] + scale * noise[:, node]
    result = gti.fit(X, model=gti.SEM(directed=True, factors=0))
    assert result.estimate.is_oriented_by_noise is not is_dependent


def test_a_global_confound_does_not_close_a_cycle():
    directory = Path(__file__).parents[4] / "shared" / "data" / "netsim"
    if not directory.exists():
        pytest.skip("the shared data are absent")
    edges = gti.fit(directory / "sim10.csv.gz", model=gti.SEM(directed=True), groups="subject").edges()
    truth = pd.read_csv(directory / "sim10.truth.csv")
    assert set(map(tuple, edges[["source", "target"]].values)) == set(map(tuple, truth.values))


@pytest.mark.parametrize(
    ("column", "sampled_groups", "expected"),
    [
        ("subject", "auto", True),
        ("Condition", "auto", False),
        ("condition", True, True),
        ("site", False, False),
    ],
)
def test_only_sampled_groups_are_the_unit_of_the_errors(column, sampled_groups, expected):
    table = pd.DataFrame(sem_samples(np.random.default_rng(0), CHAIN, 900)).add_prefix("x")
    table[column] = np.repeat(list("abcdefghi"), 100)
    result = gti.fit(table, model="markov", groups=column, sampled_groups=sampled_groups)
    assert has_note(result.notes, "clustered_errors") is expected
    assert len(result.by_group.labels) == 9
