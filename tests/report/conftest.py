import pytest

from tests.support.browser import browser, watched  # noqa: F401


@pytest.fixture
def open_report(watched, command, tmp_path):  # noqa: F811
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
