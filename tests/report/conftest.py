import shutil
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Page, sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    with sync_playwright() as playwright:
        path = next(filter(None, found), None)
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@dataclass
class Watched:
    page: Page
    complaints: list = field(default_factory=list)
    requests: list = field(default_factory=list)


@pytest.fixture
def watched(browser):
    """A page, with all that it requests and all that its console, scripts or dialogs say."""
    seen = Watched(page := browser.new_page(viewport={"width": 1200, "height": 800}))
    page.set_default_timeout(120_000)
    page.on("request", lambda request: seen.requests.append(request.url))
    page.on("console", lambda message: seen.complaints.append(message.text))
    page.on("pageerror", lambda error: seen.complaints.append(str(error)))
    page.on("dialog", lambda dialog: (seen.complaints.append(dialog.message), dialog.dismiss()))
    yield seen
    page.close()


@pytest.fixture
def open_report(watched, command, tmp_path):
    """Writes a run's report and opens it. It must be silent, self-contained and fit a phone."""
    path, page = tmp_path / "report.html", watched.page

    def open_(name):
        assert command("report", name, "--out", path).returncode == 0
        page.goto(path.as_uri())
        return page

    yield open_
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("document.scripts.length") == 0
    assert watched.complaints == []
    assert set(watched.requests) == {path.as_uri()}
