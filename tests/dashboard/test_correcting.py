from playwright.sync_api import expect

from burnish.store import Store
from burnish.store.runs import Runs
from tests.support.sim_world import START_PROMPT

MARKUP = "<img src=x onerror=alert(1)>"


def expected_in(name):
    with Store(read_only=True) as store:
        splits = Runs(store).cases(Runs(store).get(name))
    return {case.text: case.expected for part in splits.values() for case in part}


def test_a_row_is_corrected_for_the_next_run(lab, workbench, watched):
    rows = [f"{row['text']} {MARKUP},{row['queue']}\n" for row in lab.server.world.cases(80)]
    lab.write("cases.csv", "text,queue\n" + "".join(rows))
    lab.optimize("--name", "old", "--prompt", START_PROMPT)
    page, before = watched.page, expected_in("old")
    page.goto(workbench.entry)

    def correct(place):
        page.goto(f"{workbench.url}/runs/old/cases?show=all")
        case = page.locator(".case:visible").nth(place)
        case.locator("summary").first.click()
        case.get_by_role("link", name="Correct the expected output").click()
        text = page.locator("#correct dd").first.inner_text()
        label = min(set(before.values()) - {before[text]})
        page.get_by_label("The right output").select_option(label)
        page.get_by_role("button", name="Save the correction").click()
        expect(page.locator("#corrections")).to_contain_text(text)
        return text, label

    (slip, _), (text, label) = correct(0), correct(1)
    page.locator("#corrections li", has_text=slip).get_by_role("button", name="Undo").click()
    expect(page.locator("#corrections li")).to_have_count(1)
    page.get_by_role("button", name="Save the data set").click()
    expect(page.locator("main")).to_contain_text("Each stays on its side")
    saved = lab.json("cases", "dataset:old-corrected")
    assert {row["text"]: row["queue"] for row in saved} == before | {text: label}

    page.goto(f"{workbench.url}/runs/old")
    page.get_by_role("link", name="Corrections 1").click()
    page.get_by_role("button", name="Create the experiment").click()
    page.wait_for_url("**/runs/old-2")
    assert expected_in("old") == before and expected_in("old-2") == before | {text: label}
    assert watched.complaints == []
