"""A run on a log, in a browser."""

from playwright.sync_api import expect

from tests.dashboard.test_workbench import MARKUP, expect_state, follow, press
from tests.support import kitchen
from tests.support.kitchen import GRAMS, PROMPT, TIME


def test_a_logs_themes_are_found_edited_and_reported(workbench, watched, server, command, tmp_path):
    kitchen.serve(server)
    path, page = kitchen.write(tmp_path / "log.csv", kitchen.log()), watched.page
    models = ["--model", "openai:cook", "--base-url", server.url, "--max-calls", 200]
    assert command("create", path, *kitchen.FLAGS, "--prompt", PROMPT, *models).returncode == 0
    page.goto(workbench.entry)
    follow(page, "log")
    press(page, "Find what the users want")
    expect(page.locator("#themes")).to_contain_text("what is a cup")
    expect_state(page, "created")
    assert len(server.requests) == 1

    follow(page, "Edit the themes")
    stale = {"shown": page.locator("[name=shown]").input_value(), "theme": ""}
    page.locator("textarea", has_text=TIME).fill("")
    page.get_by_label("Themes of your own").fill(MARKUP)
    press(page, "Save")
    expect(page.locator("#themes b")).to_have_text([GRAMS, MARKUP])
    assert workbench.client.post("/runs/log/themes", data=stale).status_code == 400

    press(page, "Start")
    expect_state(page, "finished")
    expect(page.locator("#themes tr", has_text=GRAMS)).to_contain_text("0% → 100%")
    expect(page.locator("#themes")).to_contain_text("agrees with the users' ratings")
    assert "has begun" in workbench.client.get("/runs/log/themes").text
    assert "Disliked reply" in workbench.client.get("/runs/log/cases?show=all").text
    assert watched.complaints == []
