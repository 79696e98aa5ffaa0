from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import gti_framework as gti
from gti_framework.cli import main


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real data sets, which is beside the checkout and not part of it."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return directory


class FitOutcome(NamedTuple):
    shift: np.ndarray
    nodes: list
    words: str


@pytest.fixture(params=["python", "cli"])
def fit(request, tmp_path, capsys):
    """Fits a DataFrame or the text of a file, through the API and the CLI. Both raise GTIError on failure."""

    def fit_with_api(data, sem, settings):
        return gti.fit(data, model=gti.SEM(**sem), **settings)

    def fit_with_cli(path, sem, settings):
        flags = []
        for name, value in (sem | settings).items():
            flag = name.replace("_", "-")
            flags += {"True": [f"--{flag}"], "False": [f"--no-{flag}"]}.get(str(value), [f"--{flag}={value}"])
        with pytest.raises(SystemExit) as exit_info:
            main(["fit", str(path), "-o", str(tmp_path / "result.json"), *flags])
        message = capsys.readouterr().err
        if exit_info.value.code:
            assert (exit_info.value.code, message.count("\n")) == (2, 1)
            raise gti.GTIError(message)
        return gti.load(tmp_path / "result.json")

    def run_fit(data, sem=(), **settings):
        path = tmp_path / "data.csv"
        if isinstance(data, str):
            path.write_bytes(data.encode())
        elif isinstance(data, pd.DataFrame) and request.param == "cli":
            data.to_csv(path, index=data.index.dtype.kind == "O")
        source = data if isinstance(data, pd.DataFrame) and request.param == "python" else path
        result = (fit_with_api if request.param == "python" else fit_with_cli)(source, dict(sem), settings)
        return FitOutcome(result.shift, list(result.nodes), "\n".join([result.description, *result.notes]))

    return run_fit
