"""Runs every example in the docs, and follows every link."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gti_framework.cli import main
from gti_framework.core.registry import get_registry
from gti_framework.core.settings import Settings
from gti_framework.study import pool, worker

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Its study runs only once its plugin is installed.
SOLVER_STUDY = ROOT / "docs/examples/solver.md"
BLOCK = re.compile(r"^```(\S+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SAVED = re.compile(r"[Ss]ave\sthis\sas\s`(\S+)`.*?```\w+\n(.*?)```", re.DOTALL)


def read_page(page):
    return page.read_text(encoding="utf-8")


def get_page_name(page):
    return str(page.relative_to(ROOT))


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_command(command):
    with pytest.raises(SystemExit) as stop:
        main(shlex.split(command, comments=True)[1:])
    assert not stop.value.code, command


def install_plugin(page):
    """Save the files that `page` has the reader save, and install its plugin into the directory "site"."""
    for name, text in SAVED.findall(read_page(page)):
        Path(name).write_text(text, encoding="utf-8")
    install = "-m pip install --no-index --no-deps --no-build-isolation --target site ."
    subprocess.run([sys.executable, *install.split()], check=True, capture_output=True)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A temporary working directory with a copy of the docs, configured so that the examples run quickly."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    # A bootstrap gives the same numbers in one process, and starting others costs more than it saves.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    # Saving a report's figures takes longer than its study; the tests of studies cover that.
    monkeypatch.setattr("gti_framework.study.report.FigureExporter.export_figure", lambda *_: "")
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_the_examples_run(page, workspace, monkeypatch, request):
    if page == SOLVER_STUDY:
        install_plugin(page)
        monkeypatch.syspath_prepend(workspace / "site")
        get_registry.cache_clear()
        request.addfinalizer(get_registry.cache_clear)
    else:
        # A study gives the same rows in this process, which has already loaded the kernels.
        monkeypatch.setattr(pool.WorkerPool, "execute_run", lambda _, run: (run.key, worker.execute_run(run)))
    names = {"__name__": "page"}
    for language, body in BLOCK.findall(read_page(page)):
        if language == "python":
            exec(body, names)
        elif language == "sh":
            for command in re.split(r"\n| && (?:python -m uv run )?", body):
                if command.startswith("gti "):
                    run_command(command)


def test_the_steps_of_the_plugin_guide_end_in_a_passing_plugin(workspace):
    install_plugin(ROOT / "docs/plugins.md")
    test = Path("test_partial.py").rename(workspace / "site/test_partial.py")
    done = subprocess.run([sys.executable, "-m", "pytest", test], cwd="site", capture_output=True, text=True)
    assert "1 passed" in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_the_configurations_are_valid(page):
    for language, body in BLOCK.findall(read_page(page)):
        if language == "toml" and "project" not in (values := tomllib.loads(body)):
            assert Settings.parse(values, "setting")


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read_page(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"
