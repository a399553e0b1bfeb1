import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

import burnish
from burnish.store.registry import open_registry
from tests.support.sim_world import START_PROMPT

MARKUP = "<img src=x onerror=alert(1)>"


def history(component):
    with open_registry(read_only=True) as registry:
        return [(each.action, each.summary()["run"]) for each in registry.history(component)]


def test_deploying_rolling_back_and_undeploying(lab, workbench, watched):
    page, name = watched.page, "shop/../router"
    assert lab.optimize("--name", "good", "--prompt", START_PROMPT)["verdict"] == "improved"
    lab.server.script = lambda body: "no idea"
    lab.optimize("--name", "poor", "--prompt", f"Route it. {MARKUP}", "--strategy", "demos")
    page.goto(workbench.entry)

    def deploy(run, component):
        page.goto(f"{workbench.url}/runs/{run}")
        page.get_by_role("link", name="Deploy", exact=True).click()
        page.get_by_label("Component").fill(component)
        page.get_by_role("button", name="Deploy").click()

    deploy("good", MARKUP)
    expect(page.get_by_role("alert")).to_contain_text(f"'{MARKUP}' cannot name a component")
    deploy("good", name)
    expect(page.locator("h1")).to_have_text(name)
    deploy("poor", name)
    expect(page.get_by_role("alert")).to_contain_text("Tick this")
    assert history(name) == [("deploy", "good")]
    page.get_by_label("Deploy them anyway").check()
    page.get_by_role("button", name="Deploy").click()
    expect(page.locator("#prompts")).to_contain_text(MARKUP)
    assert MARKUP in burnish.deployed(name).prompts["main"].text

    page.goto(workbench.url)
    expect(page.locator("#live-now")).to_contain_text("The prompts of poor")
    page.get_by_role("link", name=name).click()
    page.click("#roll-back summary")
    page.get_by_role("button", name="Roll back to version 1").click()
    expect(page.locator("#component")).to_contain_text("Version 3 is live")
    page.get_by_label("Prompts of version 2").click()
    page.click("#bring-back summary")
    page.get_by_role("button", name="Make version 2 live").click()
    expect(page.locator("#component")).to_contain_text("Version 4 is live")
    page.click("#undeploy summary")
    page.get_by_role("button", name="Take it down").click()
    expect(page.locator("#component")).to_contain_text("Nothing is live")
    assert history(name)[2:] == [("rollback", "good"), ("rollback", "poor"), ("undeploy", None)]
    assert [each for each in watched.complaints if "status of 400" not in each] == []


def test_a_form_that_is_sent_again_or_is_stale_changes_nothing(lab, workbench):
    lab.optimize("--name", "good", "--prompt", START_PROMPT)
    client = workbench.client
    seen = re.search(r'name="seen" value="(\w+)"', client.get("/runs/good/deploy").text)[1]
    deploying = {"component": "router", "seen": seen}
    assert [client.post("/runs/good/deploy", data=deploying).status_code for _ in "12"] == [303] * 2
    with open_registry() as registry:
        for run in ("second", "third"):
            registry.deploy("router", registry.latest("router").bundle | {"run": run})

    back = {"component": "router", "seen": 3, "to": 2}
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda _: client.post("/rollback", data=back).status_code, range(4))
    assert sorted(answers) == [303, 409, 409, 409]
    assert client.post("/undeploy", data=back).status_code == 409
    assert client.post("/runs/good/deploy", data=deploying).status_code == 409
    assert [run for _, run in history("router")] == ["good", "second", "third", "second"]


def test_a_read_only_dashboard_shows_deployments_and_changes_none(lab, dashboard):
    lab.optimize("--name", "good", "--prompt", START_PROMPT)
    lab.ok("deploy", "good", "router")
    text = dashboard.client.get("/deployments/router").text
    assert "Version 1 is live" in text and "<form" not in text.partition("<main")[2]
    sent = dashboard.client.post("/undeploy", data={"component": "router", "seen": 1})
    assert sent.status_code == 405 and history("router") == [("deploy", "good")]
    assert dashboard.client.get("/deployments/other").status_code == 404


def test_the_first_page_works_while_the_registry_does_not(dashboard, monkeypatch):
    monkeypatch.setenv("BURNISH_REGISTRY", "not an address")
    for path in ("/", "/deployments"):
        answer = dashboard.client.get(path)
        assert answer.status_code == 200 and "What is live cannot be shown" in answer.text
