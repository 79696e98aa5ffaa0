import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.study import generators

RNG = np.random.default_rng(0)
X = generators.sem_samples(RNG, generators.undirected_graph(RNG, 6, 6), 2000)


@pytest.fixture
def config(tmp_path):
    def write_config(text):
        path = tmp_path / "gti.toml"
        path.write_text(text, encoding="utf-8")
        return path

    return write_config


def test_a_config_equals_its_keywords(config):
    path = config('backend = "exhaustive"\nrefine = false\n[options.sem]\nnoise = 1.0\n')
    result = gti.fit(X, config=path)
    assert result.solutions[0].backend == "exhaustive"
    assert np.allclose(result.shift, gti.fit(X, model=gti.SEM(noise=1.0), refine=False).shift)


def test_keywords_override_a_config_even_with_default_values(config):
    path = config('backend = "exhaustive"\nrefine = false\n[options.sem]\nnoise = 4.0\n')
    result = gti.fit(X, config=path, backend="auto", refine=True, model=gti.SEM(noise="auto"))
    assert np.array_equal(result.shift, gti.fit(X).shift)


def test_options_of_a_config_reach_a_part_given_as_an_instance(config):
    result = gti.fit(X, config=config("[options.sem]\nnoise = 1.0\n"), model=gti.SEM(directed=True))
    assert result.description == "directed SEM with known noise"


def test_a_config_names_files_beside_itself(config, tmp_path):
    pd.DataFrame({"variance": [1.0] * 6}).to_csv(tmp_path / "noise.csv", index=False)
    result = gti.fit(X, config=config('[options.sem]\nnoise = "noise.csv"\n'))
    assert np.allclose(result.shift, gti.fit(X, model=gti.SEM(noise=1.0)).shift)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('bakend = "scs"', "did you mean 'backend'"),
        ('backend = "gurobbi"', "did you mean 'gurobi'"),
        ('backend = "NATIVE"', "did you mean 'native'"),
        ("[options.semm]\nnoise = 1", "did you mean 'sem'"),
        ("[options.scs]\nparam = {}", "did you mean 'params'"),
        ("time_limit = -1", "time_limit"),
        ("backend = scs", "not TOML"),
    ],
)
def test_invalid_setting_is_named(config, text, message):
    with pytest.raises(gti.ConfigError, match=message):
        gti.fit(X, config=config(text))


def test_a_missing_config_and_an_unknown_keyword(tmp_path):
    with pytest.raises(gti.ConfigError, match="cannot read"):
        gti.fit(X, config=tmp_path / "absent.toml")
    with pytest.raises(gti.ConfigError, match="did you mean 'standardize'"):
        gti.fit(X, standardise=True)
