"""Chromium, for the report's tests and the dashboard's."""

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
