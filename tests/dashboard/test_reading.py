import asyncio
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import burnish
from burnish.evals import Exact, Label
from burnish.store import Store, default_home
from burnish.store.events import CasesDoubted
from burnish.store.reader import RunView
from burnish.store.runs import Runs
from tests.report import scenes

RELEASED = sorted((Path(__file__).parents[1] / "fixtures").glob("*/store"))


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


def listed(client, address):
    """The ids of the cases at an address, through all of its pages."""
    response = client.get(unescape(address))
    assert response.status_code == 200
    ids = re.findall(r'<details class="case" id="case-(\w+)"', response.text)
    following = re.search(r'href="([^"]+)" rel="next"', response.text)
    return ids + (listed(client, following[1]) if following else [])


def splits_of(name):
    with Store(read_only=True) as store:
        cases = RunView(store, Runs(store).get(name)).cases
    return {split: {case.id for case in found} for split, found in cases.items()}


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def test_every_wrong_case_is_reached_with_its_reason_and_can_be_filtered(
    dashboard, server, watched
):
    name, page = scenes.hard(server).name, watched.page
    wrong = {id: each for id, each in scenes.outcomes(name).items() if each.grade.value < 1}
    assert len(wrong) > 50 and wrong.keys() - scenes.outcomes(name, 0).keys()

    def shown():
        rows = page.locator(".case").evaluate_all("all => all.map(e => [e.id, e.textContent])")
        return {id.removeprefix("case-"): text for id, text in rows}

    def filtered():
        with page.expect_navigation():
            page.get_by_role("button", name="Filter").click()
        return shown().keys()

    page.goto(f"{dashboard.url}/runs/{name}")
    with page.expect_navigation():
        page.get_by_role("link", name="See and filter them all").click()
    seen = shown()
    while page.locator("[rel=next]").count():
        with page.expect_navigation():
            page.locator("[rel=next]").click()
        seen |= shown()
    assert seen.keys() == wrong.keys()
    assert all(each.grade.feedback in seen[id] for id, each in wrong.items())

    page.get_by_label("Split").select_option("test")
    tested = wrong.keys() & splits_of(name)["test"]
    assert filtered() == tested
    case = wrong[min(tested)].rollout.case
    page.get_by_label("Expected class").select_option(case.expected)
    assert filtered() == {id for id in tested if wrong[id].rollout.case.expected == case.expected}
    with page.expect_navigation():
        page.get_by_text("Clear the filters").click()
    page.get_by_label("Text").fill(case.text.upper()[:20])
    assert filtered() == {case.id}
    page.goto(f"{page.url}#case-{case.id}")
    expect(page.locator(".case .side").last).to_be_visible()
    assert fits_a_phone(page) and watched.complaints == []


@pytest.mark.parametrize("scene", [scenes.classification, scenes.markup])
def test_each_cell_of_each_matrix_leads_to_exactly_its_cases(dashboard, server, scene):
    name = scene(server).name
    cell = r'<a href="([^"]+)"><g class="cell \w+"><title>(.*?) → (.*?): (\d+)</title>'
    cells = re.findall(cell, dashboard.client.get(f"/runs/{name}").text)
    assert {"shared" in link for link, *_ in cells} == {True, False}
    assert "(no label)" in {predicted for _, _, predicted, _ in cells}
    for link, expected, predicted, count in cells[::5]:
        ids = listed(dashboard.client, link)
        found = scenes.outcomes(name, int(re.search(r"iteration=(\d+)", link)[1]))
        given = None if predicted == "(no label)" else unescape(predicted)
        pair = {"expected": unescape(expected), "predicted": given}
        assert [found[id].grade.parts["label"].details for id in ids] == [pair] * int(count)


def test_any_iterations_class_metrics_are_read_on_each_split(dashboard, server, watched):
    name, page = scenes.classification(server, calls=300).name, watched.page
    asked, splits = len(server.requests), splits_of(name)
    page.goto(f"{dashboard.url}/runs/{name}")
    page.locator(".matrix:visible .cell.wrong").first.click()
    expect(page.locator("h1")).to_have_text("Cases of the start")
    page.go_back()
    for number in (0, 1, 2):
        page.get_by_label("Iteration", exact=True).select_option(str(number))
        with page.expect_navigation():
            page.get_by_role("button", name="Show metrics").click()
        for split, ids in splits.items():
            own = [each for id, each in scenes.outcomes(name, number).items() if id in ids]
            table = Label().metrics([each.grade.parts["label"] for each in own])["per_class"]
            page.locator(f"#metrics-{split}-label").click()
            basis = f"{len(own) or 'none'} of {'' if own else 'the '}{len(ids)} {split} cases"
            assert basis in page.locator(".basis:visible").inner_text()
            rows = page.locator(".classes:visible tr:has(td)").all_inner_texts()
            assert {row.split()[0]: row.split()[1:5] for row in rows} == {
                label: [
                    *(f"{row[k]:.2f}" for k in ("f1", "precision", "recall")),
                    str(row["support"]),
                ]
                for label, row in table.items()
            }
    assert fits_a_phone(page) and len(server.requests) == asked


def test_tags_and_doubted_rows_are_filters_too(dashboard, server):
    name = scenes.tagging(server).name
    outcomes, cases = scenes.outcomes(name), f"/runs/{name}/cases"
    spicy = {
        id
        for id, each in outcomes.items()
        if "spicy" in each.rollout.case.expected and each.grade.value < 1
    }
    assert spicy and set(listed(dashboard.client, f"{cases}?class=spicy")) == spicy
    never_run = min(splits_of(name)["train"] - outcomes.keys())
    with Store() as store:
        Runs(store).forget(Runs(store).get(name), CasesDoubted)
        Runs(store).log(Runs(store).get(name), CasesDoubted([never_run]))
    assert listed(dashboard.client, f"{cases}?show=doubted") == [never_run]
    assert len(set(listed(dashboard.client, f"{cases}?show=all"))) == 80


def test_a_bad_address_is_explained(dashboard, server):
    scenes.number(server, calls=60)
    for path, words in [
        ("/runs/number/cases?iteration=99", "There is no iteration 99"),
        ("/runs/number/metrics?iteration=-1", "There is no iteration -1"),
        ("/runs/number/cases?page=two", "must be a number"),
        ("/runs/number/cases?show=odd", "choose from wrong, fixed"),
        ("/runs/number/cases?split=dev", "choose from train"),
        ("/runs/number/cases?class=4", "answers are not labels"),
        ("/?state=odd", "choose from created"),
    ]:
        response = dashboard.client.get(path)
        assert (response.status_code, words in response.text) == (400, True)
    assert listed(dashboard.client, "/runs/number/cases?show=all&page=99")


def test_the_winner_is_copied_exactly_and_downloaded_as_it_is_exported(
    dashboard, server, watched, command, tmp_path
):
    prompt, page = scenes.demos(server).prompts["main"], watched.page
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{dashboard.url}/runs/demos")
    page.get_by_role("button", name="Copy with demos").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    turns = [f"User:\n{each.inputs['text']}\n\nAssistant:\n{each.output}" for each in prompt.demos]
    assert page.evaluate("navigator.clipboard.readText()") == "\n\n".join([prompt.text, *turns])
    with page.expect_download() as download:
        page.get_by_text("Download the prompts file").click()
    command("export", "demos", "--out", "exported.json")
    assert download.value.path().read_bytes() == (tmp_path / "exported.json").read_bytes()
    assert download.value.suggested_filename == "demos.prompts.json"


def test_a_long_list_of_runs_is_searched_and_paged_and_fits_a_phone(dashboard, server, watched):
    scenes.out_of_credit(server, 1)
    rows = [{"text": f"Row {n}", "expected": "yes", "old": "no", "new": "yes"} for n in range(9)]
    burnish.compare(rows, "column:old", "column:new", task="classification", name="old + new")
    with Store() as store:
        spec = Runs(store).get("cut short").spec
        for number in range(120):
            Runs(store).create(f"{'É' * 90} n{number}", spec, {})
    page, links = watched.page, watched.page.locator(".run-list a")
    page.goto(dashboard.url)
    assert links.count() == 50 and links.first.inner_text().endswith("n119")
    assert fits_a_phone(page)
    page.get_by_label("Page 3").click()
    expect(links).to_have_count(22)
    assert links.nth(20).get_attribute("href") == "/comparisons/old%20%2B%20new"
    assert "+1.00" in page.locator("tr", has_text="old + new").inner_text()
    page.get_by_label("Name").fill("N11 éé")
    page.keyboard.press("Enter")
    expect(links).to_have_count(11)
    page.get_by_label("Name").fill("")
    page.get_by_label("State").select_option("stopped")
    page.get_by_role("button", name="Search").click()
    expect(links).to_have_text(["cut short"])
    assert "No credit." in page.locator(".run-list").inner_text()


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.parent.name)
def test_every_page_of_a_released_store_opens(dashboard, folder):
    shutil.copytree(folder, default_home())
    names = re.findall(r'<a href="(/runs/[^"]+)"', dashboard.client.get("/").text)
    with Store(read_only=True) as store:
        assert len(names) == len(Runs(store).all())
        unstarted = {f"/runs/{r.name}" for r in Runs(store).all() if r.status == "created"}
    for name in names:
        for path in [""] if name in unstarted else ["", "/cases?show=all", "/metrics?iteration=0"]:
            assert dashboard.client.get(name + path).status_code == 200


def test_a_case_is_read_uncut_and_a_name_that_is_used_again_shows_its_new_run(
    dashboard, server, command
):
    for word in ("first", "second"):
        long = f"{'w' * 2000}{word}{'w' * 2000}"
        server.script = lambda body, long=long: f"Answer {long}"
        cases = [burnish.Case({"text": f"{number} {long}"}, "yes") for number in range(20)]
        scenes.run(server, "long", "Answer.", cases, [Exact()], 40)
        listing = dashboard.client.get("/runs/long/cases").text
        whole = dashboard.client.get(re.search(r'href="([^"]+)">Read it whole', listing)[1]).text
        assert long not in listing and f"Answer {long}" in whole and "left out" not in whole
        assert dashboard.client.get("/runs/long/cases/absent").status_code == 404
        assert command("delete", "long").returncode == 0
