import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    target = tmp_path / "installed"
    install = [
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        target,
        ROOT,
    ]
    subprocess.run([sys.executable, "-m", *install], check=True)
    for shipped in (
        "gti_framework/py.typed",
        "gti_framework/study/presets/peers.toml",
        "gti_plugins/backends/scs.py",
    ):
        assert (target / shipped).exists()

    shutil.copy(ROOT / "docs" / "example.csv", tmp_path)
    code = (
        "import sys, gti_framework, gti_plugins; from gti_framework.cli import main;"
        "assert 'installed' in gti_framework.__file__ and 'installed' in gti_plugins.__file__;"
        "sys.argv[1:] = 'fit example.csv -o edges.csv'.split(); main()"
    )
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(target)}, check=True
    )
    assert len((tmp_path / "edges.csv").read_text().splitlines()) == 1 + 9
