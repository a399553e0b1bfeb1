"""The workbench in a browser, from an empty store."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from burnish.dashboard import processes
from burnish.store import Store, default_home
from burnish.store.runs import Runs
from tests.support.sim_world import START_PROMPT

MARKUP = '<b id="bold">x</b></textarea><img src=x onerror=alert(1)>'


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    for run in stored():
        processes.stop(default_home(), run.name, force=True)


def stored():
    with Store(read_only=True) as store:
        return Runs(store).all()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def fill(page, **values):
    for key, value in values.items():
        page.locator(f"[name='{key}']").fill(str(value))


def upload(page, name, content):
    file = {"name": name, "mimeType": "text/csv", "buffer": content}
    page.get_by_label("Upload a file").set_input_files(file)
    press(page, "Upload")


def expect_state(page, state):
    expect(page.locator("#controls")).to_have_attribute("data-state", state)


@contextmanager
def terminal():
    """`burnish ui` in a process group of its own, as a shell starts it."""
    arguments = [sys.executable, "-m", "burnish", "ui", "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, process_group=0) as ui:
        try:
            yield ui, ui.stdout.readline().strip()
        finally:
            ui.kill()


def test_a_file_becomes_a_finished_run_which_is_continued_and_deleted(workbench, lab, watched):
    page, prompt = watched.page, f"\n{START_PROMPT}\n\n  Be brief.\n"
    page.goto(workbench.entry)
    assert page.url == f"{workbench.url}/" and page.evaluate("document.cookie") == ""
    follow(page, "Add your data")
    upload(page, "cases.csv", (lab.folder / "cases.csv").read_bytes())
    expect(page.locator("#summary")).to_contain_text("80 cases for classification")
    queues = {row["queue"] for row in lab.server.world.cases(80)}
    assert {*page.locator("#classes span").all_inner_texts()} == queues
    press(page, "Use this data")

    fill(page, prompt=prompt, model="target", base_url=lab.server.url, calls="many")
    press(page, "Create and check")
    expect(page.get_by_label("Most calls")).to_have_accessible_description(
        "'many' is not a number. Write it like 600 or 0.5. The most model calls; never passed."
    )
    fill(page, calls=70)
    press(page, "Create and check")
    expect(page.locator("#field-model-about .error")).to_contain_text("names no provider")
    fill(page, model="openai:target", rewriter="openai:rewriter")
    page.get_by_role("button", name="Create and check").dblclick()
    expect(page.locator("#estimate")).to_contain_text("70")
    page.go_back()
    expect(page.get_by_label("Model", exact=True)).to_have_value("openai:target")
    page.go_forward()
    follow(page, "Edit")
    expect(page.locator("h1")).to_have_text("Edit cases")
    fill(page, calls=80)
    page.get_by_label("Most calls").press("Enter")
    expect(page.locator("#estimate")).to_contain_text("80")
    [run] = stored()
    lab.create("--name", "twin", "--prompt", prompt)
    twin = stored()[1].spec
    assert run.spec | {"data": twin["data"]} == twin and run.spec["data"]["rows"] == 80
    assert (run.name, run.status, lab.server.requests) == ("cases", "created", [])

    page.get_by_role("button", name="Start").dblclick()
    expect(page.locator("#working progress")).to_be_visible()
    expect_state(page, "finished")
    assert stored()[0].result["spent"]["calls"] == len(lab.server.requests)

    follow(page, "Continue")
    fill(page, calls=90)
    press(page, "Create and check")
    expect(page.locator("#warnings")).to_contain_text("This run continues 'cases'")
    sequel = stored()[-1].spec
    assert (sequel["parent"], sequel["budget"]["calls"]) == ("cases", 90)
    assert (sequel["settings"]["seed"], sequel["models"]) == (1, run.spec["models"])

    page.goto(f"{workbench.url}/runs/cases")
    follow(page, "Delete")
    expect(page.get_by_text("What continued from it is kept: cases-2")).to_be_visible()
    assert len(stored()) == 3
    press(page, "Delete for good")
    expect(page.locator("h1")).to_have_text("Runs")
    assert [each.name for each in stored()] == ["twin", "cases-2"]
    assert [each for each in watched.complaints if "status of 400" not in each] == []
    assert all(url.startswith(f"{workbench.url}/") for url in watched.requests)


def test_a_run_outlives_its_dashboard_and_the_next_one_stops_and_resumes_it(
    workbench, lab, watched
):
    page, held = watched.page, [True]

    async def script(body):
        while held and len(lab.server.requests) > 20:
            await asyncio.sleep(0.02)
        return lab.script(body)

    lab.server.script = script
    lab.create("--name", "long run")
    with terminal() as (ui, address):
        page.goto(address)
        follow(page, "long run")
        expect(page.locator("#estimate")).to_contain_text("80")
        press(page, "Start")
        expect(page.locator("#working progress[value]")).to_be_visible()
        os.killpg(ui.pid, signal.SIGINT)
        assert (ui.wait(60), ui.stdout.read()) == (130, "")

    page.goto(workbench.entry)
    follow(page, "long run")
    expect_state(page, "running")
    press(page, "Stop")
    expect_state(page, "stopped")
    expect(page.locator("#failure, .command")).to_have_count(0)
    held.clear()
    follow(page, "Change budget or server")
    fill(page, calls=21)
    press(page, "Resume")
    expect(page.locator("#failure")).to_contain_text("leaves too little for the final test")
    follow(page, "Change budget or server")
    fill(page, calls=100)
    press(page, "Resume")
    expect_state(page, "finished")
    expect(page.locator("#failure")).to_have_count(0)
    assert stored()[0].spec["budget"]["calls"] == 100


def test_the_reading_columns_task_and_evaluators_are_the_users_to_choose(workbench, lab, watched):
    page = watched.page
    rows = "".join(f"問い{n};{n % 3};{MARKUP.replace(chr(34), '')}{n}\n" for n in range(60))
    page.goto(workbench.entry)
    follow(page, "New experiment")
    upload(page, f"../{MARKUP}.csv", f"題\nq;a;{MARKUP[:2]}r>\n{rows}".encode("shift_jis"))
    page.wait_for_url("**/preview*")
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
    page.get_by_label("Encoding").fill("shift_jis")
    page.get_by_label("Separator").fill(";")
    page.get_by_label("Header row").fill("2")
    press(page, "Read it again")
    expect(page.locator("#rows")).to_contain_text("問い11")
    page.get_by_label("q", exact=True).check()
    page.get_by_label("Expected output").select_option("a")
    page.get_by_label("Task", exact=True).select_option("number")
    press(page, "Update preview")
    expect(page.locator("#summary")).to_contain_text("60 cases for number")
    assert "<b id=bold>" in page.locator("#rows").text_content()
    assert page.locator("#bold, img").count() == 0
    press(page, "Use this data")

    fill(page, prompt=MARKUP, model="openai:target", base_url=lab.server.url)
    press(page, "Add an evaluator")
    page.get_by_label("Evaluator 2", exact=True).last.select_option("judge")
    fill(page, **{"weight-1": 3})
    press(page, "Create and check")
    expect(page.locator("#field-rubric-1-about .error")).to_contain_text("rubric")
    fill(page, **{"rubric-1": "Is it right?\nIs it short?"})
    press(page, "Create and check")
    expect(page.locator("#review")).to_contain_text("judge, 75% of the score")
    assert page.locator("#review .text").text_content() == MARKUP
    assert page.locator("#bold, img").count() == 0
    spec = stored()[0].spec
    assert [(each["kind"], each.get("rubric")) for each in spec["evaluators"]] == [
        ("number", None),
        ("judge", "Is it right?\nIs it short?"),
    ]
    assert (spec["task"], spec["data"]["inputs"], spec["data"]["expected"]) == (
        "number",
        ["q"],
        "a",
    )

    follow(page, "Duplicate")
    fill(page, model="openai:other", name="second")
    press(page, "Create and check")
    expect(page.locator("#review")).to_contain_text("openai:other")
    assert stored()[1].name == "second" and stored()[1].spec["evaluators"] == spec["evaluators"]


def test_an_app_on_a_named_data_set_says_why_it_could_not_start(workbench, lab, watched):
    page, app = watched.page, lab.app()
    page.goto(workbench.entry)
    follow(page, "Data")
    upload(page, "cases.csv", (lab.folder / "cases.csv").read_bytes())
    page.get_by_text("Keep it under a name").click()
    page.get_by_label("Data set's name").fill("queues")
    press(page, "Keep")
    expect(page.locator("h1")).to_have_text("dataset:queues")
    follow(page, "Data")
    follow(page, "queues")
    press(page, "Use this data")
    fill(page, prompt="Left behind, and not used.")
    page.get_by_label("An app's prompts").check()
    expect(page.get_by_label("Prompt", exact=True)).to_be_hidden()
    fill(page, app=app)
    press(page, "Create and check")
    expect(page.locator("#review")).to_contain_text("Found by running the app")
    assert app.partition(":")[0] not in sys.modules

    lab.write(f"{app.partition(':')[0]}.py", "raise RuntimeError('<b id=bold>no database')")
    press(page, "Start")
    expect(page.locator("#failure")).to_contain_text("RuntimeError: <b id=bold>no database")
    expect_state(page, "created")
