import asyncio
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from burnish.store import Store, default_home
from tests.report import scenes


class Gate:
    """A server whose answers wait after the first `limit`."""

    def __init__(self, server, limit):
        self.model, self.limit, self._server = server.model, limit, server

    def _set_script(self, script):
        async def held(body):
            number = len(self._server.requests)
            while number > self.limit:
                await asyncio.sleep(0.02)
            return script(body)

        self._server.script = held

    script = property(fset=_set_script)


def test_a_run_is_followed_live_and_the_reader_keeps_their_place(dashboard, server, watched):
    page, gate = watched.page, Gate(server, 150)
    page.goto(dashboard.url)
    expect(page.locator("h1")).to_have_text("No runs yet")
    assert not default_home().exists()
    with ThreadPoolExecutor() as pool:
        try:
            running = pool.submit(scenes.classification, gate, 300, "live run", timeout=200)
            page.get_by_role("link", name="live run").click()
            expect(page.locator(".badge")).to_have_text("Running")
            page.locator("#iteration-1 summary").click()
            page.locator("#metrics-validation-label").click()
            page.locator("#prompt-1-after-label").click()
            page.locator("#iteration-1 summary").focus()
            page.evaluate("document.querySelector('#iterations').scrollIntoView()")
            place = page.locator("#iterations").bounding_box()["y"]
        finally:
            gate.limit = 10**6
        result = running.result()
    expect(page.locator(".badge")).to_have_text("Improved")
    assert page.locator("#iterations").bounding_box()["y"] == pytest.approx(place, abs=2)
    assert page.locator("#metrics-validation").is_checked()
    assert page.locator("#iteration-1 .more").is_visible()
    assert page.evaluate("document.activeElement.closest('tbody').id") == "iteration-1"
    assert page.locator("#prompts .text:visible").inner_text() == result.prompts["main"].text
    updated = page.locator("main").text_content()
    page.reload()
    assert updated == page.locator("main").text_content()
    assert watched.complaints == []
    assert all(url.startswith(f"{dashboard.url}/") for url in watched.requests)

    dashboard.stop()
    expect(page.get_by_text("The dashboard is not answering")).to_be_visible()


def test_an_update_keeps_the_query_and_what_is_being_typed_or_chosen(dashboard, watched):
    page, empty = watched.page, dashboard.client.get("/").text
    form = """<div><form action="/x"><input name="id" value="{0}">
        <select name="pick"><option{1}>a<option>b<option>c</select></form></div>"""

    def answer(route):
        first = route.request.is_navigation_request()
        main = form.format("", "") if first else "<div>News</div>" + form.format("new", " selected")
        body = re.sub("(?s)(<main.*?>).*</main>", rf"\1{main}</main>", empty)
        if not first:
            page.select_option("select", "c")
            page.locator("input").press_sequentially("half")
        route.fulfill(body=body, content_type="text/html")

    page.route(f"{dashboard.url}/?q=kept", answer)
    page.goto(f"{dashboard.url}/?q=kept")
    expect(page.get_by_text("News")).to_be_visible()
    page.keyboard.type(" done")
    assert (page.input_value("input"), page.input_value("select")) == ("half done", "c")


def test_only_a_live_page_is_asked_for_again(dashboard, watched):
    page = watched.page
    page.clock.install()
    page.add_init_script("window.asked = 0; window.fetch = () => new Promise(() => asked++)")
    for path, times in [("/", 1), ("/nothing", 0)]:
        page.goto(dashboard.url + path)
        page.clock.run_for(10_000)
        assert page.evaluate("asked") == times


def test_markup_stays_text_through_an_update(dashboard, server, watched):
    page = watched.page
    scenes.markup(server)
    page.goto(f"{dashboard.url}/runs/markup")
    page.wait_for_event("response", lambda response: response.status == 304)
    assert scenes.MARKUP in page.locator("#cases").text_content()
    assert page.locator("body script, img, #bold").count() == 0
    assert (page.title(), watched.complaints) == ("markup · burnish", [])


def test_only_loopback_names_are_served_and_nothing_can_be_changed(dashboard, server):
    scenes.number(server, calls=60)
    client = dashboard.client
    for host, status in [("localhost", 200), ("other.test", 400), ("localhost.other.test", 400)]:
        response = client.get("/runs/number", headers={"Host": f"{host}:{dashboard.port}"})
        assert (response.status_code, "Solve" in response.text) == (status, status == 200)
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        assert client.request(method, "/runs/number").status_code == 405
    with Store(read_only=True) as store:
        before = store.query("PRAGMA data_version")[0][0]
        assert "default-src 'none'" in client.get("/").headers["Content-Security-Policy"]
        assert client.get("/runs/number").status_code == 200
        assert store.query("PRAGMA data_version")[0][0] == before


def test_a_missing_run_or_a_damaged_store_is_explained(dashboard):
    missing = dashboard.client.get("/runs/<b>")
    assert (missing.status_code, "no run named &#39;&lt;b&gt;" in missing.text) == (404, True)
    default_home().mkdir()
    (default_home() / "store.sqlite").write_text("Not a database, though long enough to be one.")
    assert "not a readable burnish store" in dashboard.client.get("/").text


def test_a_port_in_use_is_explained(dashboard, command):
    refused = command("ui", "--port", dashboard.port)
    assert refused.returncode == 2
    assert f"Port {dashboard.port} is in use" in refused.stderr


def test_the_command_prints_its_address_and_stops_quietly():
    arguments = [sys.executable, "-m", "burnish", "ui", "--port", "0", "--read-only"]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as ui:
        try:
            url = ui.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            assert "No runs yet" in httpx.get(url, trust_env=False, timeout=60).text
            ui.send_signal(signal.SIGINT)
            assert ui.wait(60) == 130
        finally:
            ui.kill()
        assert "Traceback" not in ui.stderr.read()
