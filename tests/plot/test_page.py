import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import gti_framework as gti
from gti_framework.io.write import write_result
from gti_framework.study import generators

MARKUP_NAME = "</script><b>$x$ & co"
NAMES = ["node 10", "node 9", MARKUP_NAME, "Δ", "isolated"]
SHIFT = np.zeros((5, 5))
SHIFT[[1, 2, 3], [0, 1, 1]] = 0.2, -0.8, 0.5


@pytest.fixture(scope="module")
def browser():
    if (executable := shutil.which("chromium")) is None:
        assert not os.environ.get("CI"), "chromium is not on PATH"
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens a result's page. The page must raise no error and request nothing else."""
    page, path, requests, errors = browser.new_page(offline=True), tmp_path / "graph.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_result(result):
        write_result(result, path)
        page.goto(path.as_uri())
        return page

    yield open_result
    page.close()
    assert (errors, set(requests)) == ([], {path.as_uri()})


def read_column(page, name):
    return page.locator(f"td.{name}").all_text_contents()


def test_search_threshold_and_sorting(open_page, make_result):
    page = open_page(make_result(SHIFT, NAMES))
    assert read_column(page, "weight") == ["-0.800", "0.500", "0.200"]
    assert (page.locator("circle.node").count(), page.locator(".edge").count()) == (5, 3)

    page.click("th.weight button")
    assert read_column(page, "weight") == ["0.500", "0.200", "-0.800"]
    page.click("th.source button")
    assert read_column(page, "source") == ["node 9", "node 9", "node 10"]

    page.fill("#threshold", "50")
    assert (read_column(page, "weight"), page.locator(".edge").count()) == (["-0.800", "0.500"], 2)
    page.fill("#threshold", "0")

    page.fill("#search", "</SCRIPT")
    assert page.text_content("#heading") == f"Neighbours of {MARKUP_NAME}"
    assert (read_column(page, "source"), read_column(page, "target")) == (["node 9"], [MARKUP_NAME])
    assert page.locator("b").count() == 0
    page.fill("#search", "absent")
    assert page.text_content("#count") == "0 edges"

    page.click("circle[data-node='0']")
    assert (page.input_value("#search"), read_column(page, "weight")) == ("node 10", ["0.200"])
    page.click("#clear")
    assert page.text_content("#count") == "3 edges"


def test_lag_selector(open_page, make_result):
    page = open_page(make_result(SHIFT, NAMES, lagged=0.3 * np.eye(5)[None]))
    assert page.text_content("#count") == "8 edges"
    page.select_option("#lag", "1")
    assert read_column(page, "weight") == ["0.300"] * 5


def test_long_table_is_paged(open_page, make_result):
    page = open_page(make_result(generators.undirected_graph(np.random.default_rng(0), 160, 250)))
    assert page.locator("#rows tr").count() == 200
    page.click("#more")
    assert page.locator("#rows tr").count() == 250


def test_empty_graph_bootstrap_and_windows(open_page, make_result):
    assert open_page(make_result(np.zeros((3, 3)))).text_content("#count") == "0 edges"

    result = make_result(SHIFT, NAMES)
    weights = np.array([SHIFT.ravel(), SHIFT.ravel() * (SHIFT.ravel() > 0.3) + np.eye(25)[4]])
    page = open_page(gti.Bootstrap(result, np.arange(25), weights, 1, []))
    assert read_column(page, "frequency") == ["0.500", "1", "0.500"]

    page = open_page(
        gti.Windows([result, make_result(np.minimum(SHIFT, 0), NAMES)], [(0, 9), (9, 18)], 9, [])
    )
    assert page.text_content("#count") == "3 edges"
    page.select_option("#window", "9")
    assert read_column(page, "weight") == ["-0.800"]


def test_notebook_view_has_escaped_table_and_figure(make_result):
    view = ElementTree.fromstring(make_result(SHIFT, NAMES)._repr_html_().replace('"></div>', '"/></div>'))
    assert [cell.text for cell in view.find(".//tbody/tr")][:3] == ["node 9", MARKUP_NAME, "-0.8"]
    assert view.find("img").get("src").startswith("data:image/png;base64,iVBOR")
