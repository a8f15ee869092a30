"""The Hypothesis profile, and the fixtures that several test packages share."""

import pytest
from hypothesis import HealthCheck, settings

import rulemine as rm
from benchmarks.browser import find_chromium, launch_chromium
from rulemine._core import rows
from rulemine._engine import root_database
from tests.browsing import require_program

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["bitsets", "lists"])
def root_layout(request, monkeypatch):
    """Force the vertical and the horizontal layout in turn, since small data would always get bitsets."""
    monkeypatch.setattr(root_database, "are_bitsets_faster", lambda *sizes: request.param == "bitsets")
    monkeypatch.setattr(rows, "MIN_OCCURRENCES_PER_THREAD", 4)  # so that small data uses several threads too
    monkeypatch.setattr(rows, "MIN_OCCURRENCES_PER_ITEM", 1)


@pytest.fixture
def read_content(tmp_path):
    """A function that writes `content` to the file `name`, and reads that file with `read_transactions`."""

    def write_and_read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rm.read_transactions(tmp_path / name, **options)

    return write_and_read


@pytest.fixture(scope="module")
def browser():
    require_program(find_chromium(), "Chromium on the PATH, or in the variable CHROMIUM")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """A function that opens an HTML file in the browser. Any error, dialog, image or other request fails the test."""
    pages = []
    violations = []

    def open_file(path, view="", **settings):
        page = browser.new_page(**settings)
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and violations.append(message.text))
        page.on("pageerror", lambda error: violations.append(error))
        page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or violations.append(request.url))
        page.goto(path.as_uri() + view)
        return page

    yield open_file
    violations += [page.url for page in pages if page.locator("img").count()]
    for page in pages:
        page.close()
    assert violations == []
