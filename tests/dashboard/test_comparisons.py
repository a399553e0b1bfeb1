import asyncio
import html
import json
import re
import sys

import pytest
from playwright.sync_api import expect

import burnish
from burnish.evals import Exact
from burnish.store import Store
from burnish.store.runs import Runs
from tests.support.sim_world import START_PROMPT

MARKUP = "<img src=x onerror=alert(1)>"


def recorded(rows=30, **settings):
    """B is right on every row, and no row says so."""
    rows = [
        {"text": f"Row {n} {MARKUP}", "old": f"wrong {MARKUP}", "new": "right"} for n in range(rows)
    ]
    burnish.compare(rows, "column:old", "column:new", name="check", **settings)


def labels(command, name="check"):
    return json.loads(command("show", name, "--json").stdout)["labels"]["given"]


def at_label(page, number):
    expect(page.locator("#labelling[data-seen] #turn")).to_contain_text(f"Label {number} of")


def right_key(page):
    return "1" if page.inner_text("#answer-1") == "right" else "2"


def test_two_runs_are_compared_in_a_process_that_stops_and_resumes(lab, workbench, watched):
    page, server = watched.page, lab.server
    lab.optimize("--name", "first", "--prompt", f"{START_PROMPT} {MARKUP}")
    rows = [f"{row['text']},{row['queue']}\n" for row in server.world.cases(140)[80:]]
    workbench.client.post(
        "/data/upload", files={"file": ("new.csv", "text,queue\n" + "".join(rows))}
    )
    before, script, limit = len(server.requests), server.script, [30]

    async def held(body):
        number = len(server.requests) - before
        while number > limit[0]:
            await asyncio.sleep(0.02)
        return script(body)

    server.script = held
    page.goto(workbench.entry)
    page.goto(f"{workbench.url}/runs/first")
    page.locator("#run-actions").get_by_role("link", name="Compare").click()
    page.get_by_label("Rows", exact=True).select_option(index=1)
    page.get_by_label("Most calls").fill("500")
    page.get_by_label("Margin").fill("5")
    page.get_by_role("button", name="Check and estimate").click()
    expect(page.locator("#field-margin-about")).to_contain_text("below 1")
    page.get_by_label("Margin").fill("0.05")
    page.get_by_role("button", name="Check and estimate").click()
    expect(page.locator("#plan")).to_contain_text("About 120 calls")
    assert len(server.requests) == before

    try:
        page.get_by_role("button", name="Start").click()
        expect(page.locator("#progress")).to_contain_text(re.compile(r"[34]\d of about 120"))
    finally:
        page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.locator("h1")).to_have_text("The comparison has stopped")
    limit[0], in_flight = 10**6, len(server.requests) - before - 30
    page.get_by_role("link", name="Change budget or server").click()
    expect(page.get_by_label("Most calls")).to_have_attribute("placeholder", "500")
    page.get_by_label("Most calls").fill("400")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("h1")).to_have_text("B is better than A.")
    assert len(server.requests) - before <= 120 + in_flight
    expect(page.locator("#prompts-a")).to_contain_text(MARKUP)
    found = lab.json("show", "new-compared")
    assert (found["cases"], found["margin"]) == (60, 0.05)
    with Store() as store:
        assert Runs(store).find("new-compared").spec["referee"]["budget"]["calls"] == 400

    page.get_by_role("link", name="Delete").click()
    page.get_by_role("button", name="Delete for good").click()
    expect(page.locator("h1")).to_have_text("Compare")
    assert "new-compared" not in lab.ok("runs")
    assert [each for each in watched.complaints if "status of 400" not in each] == []


def test_runs_are_compared_only_on_test_cases_that_neither_search_saw(lab, workbench):
    for name, seed in (("first", 1), ("second", 2)):
        lab.optimize("--name", name, "--prompt", START_PROMPT, "--seed", seed)
    lab.optimize("--name", "whole", "--prompt", START_PROMPT, "--train-ratio", "none")

    def post(**form):
        return workbench.client.post("/compare", data={"a": "run:first", "b": "run:second"} | form)

    assert post(name="both").status_code == 303
    with Store() as store:
        first, second, both = (
            {case.text for case in Runs(store).cases(Runs(store).find(name))["test"]}
            for name in ("first", "second", "both")
        )
    assert both == first & second and both != first
    assert "have given a verdict before" in " ".join(lab.json("resume", "both")["notes"])
    for form, why in [
        ({"b": "run:whole"}, "no test case that neither search saw"),
        ({"b": "run:first"}, "A and B are the same"),
        ({"b": "file:prompts.json"}, "Choose a finished run's winner"),
        ({"cost": "1"}, "is not known, so a cap on cost"),
        ({"calls": "many"}, "is not a number"),
        ({"labels": "-1"}, "a whole number"),
        ({"source": "dataset:absent"}, "no data set 'absent'"),
        ({"source": "cases.csv"}, "no such upload"),
        ({"name": "both"}, "That name is taken"),
    ]:
        answer = post(**form)
        assert answer.status_code == 400 and why in html.unescape(answer.text)


def test_an_apps_run_is_compared_on_an_unlabelled_data_set_and_not_imported_here(lab, workbench):
    app = lab.app()
    lab.ok("optimize", "cases.csv", "--app", app, *lab.flags[2:], "--name", "app")
    lab.ok("datasets", "add", "logs", "cases.csv", "--expected", "none", "--input", "text")
    del sys.modules[module := app.partition(":")[0]]
    form = {"a": "start:app", "b": "run:app", "source": "dataset:logs"}
    answer = workbench.client.post("/compare", data=form, follow_redirects=True)
    assert "none with an expected output" in answer.text and module not in sys.modules
    assert re.search(r"saw \d+ of these 80 cases", answer.text)
    assert lab.json("resume", "logs-compared")["labels"]["waiting"] > 0


def test_disagreements_are_labelled_blind_up_to_a_verdict(workbench, watched, command):
    recorded(labels=12)
    page = watched.page
    page.goto(workbench.entry)
    page.goto(f"{workbench.url}/compare")
    page.get_by_role("link", name="check").click()
    assert "Row " not in page.inner_text("main")
    page.get_by_role("link", name="Label the rows").click()
    at_label(page, 1)
    first = page.inner_text("#question")
    assert first.endswith(MARKUP) and "column:" not in page.inner_html("body")
    page.keyboard.press("e")
    at_label(page, 2)
    page.keyboard.press("u")
    at_label(page, 1)
    assert page.inner_text("#question") == first
    page.keyboard.press("s")
    expect(page.locator("#question")).not_to_have_text(first)
    for number in range(1, 12):
        at_label(page, number)
        assert page.locator("#so-far svg").count() == (number > 10)
        page.keyboard.press(right_key(page))
    at_label(page, 12)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name=f"Answer {right_key(page)} is better").click()
    expect(page.locator("h1")).to_have_text("B is better than A.")
    assert labels(command) == 12 and watched.complaints == []

    # Past the verdict, undo reaches only the labels of this sitting.
    page.get_by_role("link", name="Label more").click()
    at_label(page, 13)
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    page.keyboard.press("e")
    at_label(page, 14)
    page.keyboard.press("u")
    at_label(page, 13)
    page.goto(f"{workbench.url}/comparisons/check/label?since=0")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()


def test_a_second_press_labels_no_row_that_was_not_seen(workbench, watched, command):
    recorded()
    page = watched.page
    page.clock.install(time=0)
    page.goto(workbench.entry)
    page.clock.pause_at(10**6)
    page.goto(f"{workbench.url}/comparisons/check/label")
    page.clock.run_for(1000)
    with page.expect_navigation():
        page.keyboard.press("e")
    page.keyboard.press("e")
    page.get_by_role("button", name="Skip").click()
    page.clock.run_for(1000)
    page.evaluate("dispatchEvent(new KeyboardEvent('keydown', {key: 'e', repeat: true}))")
    assert page.get_attribute("#labelling", "aria-busy") is None and labels(command) == 1

    # Another tab labels the row that this one shows.
    form = {"seen": page.input_value("[name=seen]"), "choice": "equal"}
    for _ in range(2):
        workbench.client.post("/comparisons/check/label", data=form)
    page.keyboard.press("u")
    expect(page.get_by_role("alert")).to_contain_text("was not counted")
    assert labels(command) == 2


@pytest.mark.parametrize("path", ["/compare", "/comparisons/check"])
def test_a_read_only_dashboard_shows_comparisons_with_no_controls(dashboard, path):
    recorded()
    answer = dashboard.client.get(path)
    assert answer.status_code == 200 and "column:old" in answer.text
    assert "<form" not in answer.text.partition("<main")[2]
    assert dashboard.client.post("/comparisons/check/delete").status_code == 405


def test_a_long_answer_can_be_read_uncut(dashboard):
    rows = [
        {"text": "Row", "expected": "yes", "old": f"{'w' * 2000}middle{'w' * 2000}", "new": "yes"}
    ]
    burnish.compare(rows, "column:old", "column:new", [Exact()], name="check")
    cut, whole = (dashboard.client.get(f"/comparisons/check{end}").text for end in ("", "?all"))
    assert "wmiddlew" not in cut and 'href="?all#cases"' in cut and "wmiddlew" in whole
