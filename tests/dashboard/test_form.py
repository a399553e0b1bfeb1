"""The forms and a run's controls, as a browser would post them."""

import html
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from burnish.dashboard import processes
from burnish.dashboard.form import in_form_terms
from burnish.store import Store, default_home
from burnish.store.runs import Runs


def stored():
    with Store(read_only=True) as store:
        return Runs(store).all()


def errors(answer):
    found = re.findall(r'id="field-([\w-]+)-about">\s*<p class="error"[^>]*>([^<]*)', answer.text)
    return {name: html.unescape(message) for name, message in found}


@pytest.fixture
def send(workbench, lab):
    source = workbench.client.post("/data/sample").headers["Location"].partition("=")[2]
    usual = {"source": source, "model": "openai:target", "base_url": lab.server.url, "calls": "600"}
    return lambda **fields: workbench.client.post("/new", data=usual | fields)


def test_each_error_stands_beside_its_field_and_nothing_is_stored(send, lab):
    lab.write("secret.txt", "{}")
    wrong = [
        ({"model": ""}, "model", "Give “Model”, such as"),
        ({"rewriter": "nobody:x"}, "rewriter", "cannot be made"),
        ({"base_url": "nowhere"}, "base_url", "not an HTTP address"),
        ({"calls": ""}, "calls", "needs a budget"),
        ({"calls": "5"}, "calls", "too small"),
        ({"calls": "nan"}, "calls", "above zero"),
        ({"cost": "2"}, "cost", "Give “Prices”"),
        ({"name": "a/b"}, "name", "cannot name a run"),
        ({"prompt": "@secret.txt"}, "prompt", "reads no file"),
        ({"schema": "secret.txt"}, "schema", "not valid JSON"),
        ({"schema": '"secret.txt"'}, "schema", "Paste the schema"),
        ({"schema": '{"type": 3}'}, "schema", "not valid JSON Schema"),
        ({"program": "app"}, "app", "Name the app"),
        ({"program": "app", "app": "../x.py:app"}, "app", "no path"),
        ({"program": "app", "app": "absent:app"}, "app", "no module"),
        ({"population": "4"}, "population", "a setting of evolution"),
        ({"params": "top_p"}, "params", "has no value"),
        ({"prompt": "Sort it.", "freeze": "absent"}, "freeze", "absent"),
        ({"kind-0": "label", "weight-0": "-1"}, "weight-0", "weight"),
        ({"kind-0": "", "kind-1": "label", "kind-2": "judge"}, "rubric-2", "rubric"),
        ({"kind-0": "judge", "rubric-0": "Good?", "model-0": "x"}, "model-0", "names no provider"),
        ({"kind-0": "number"}, "kind-0", "number"),
    ]
    for fields, name, words in wrong:
        found = errors(answer := send(**fields))
        assert (answer.status_code, [*found]) == (400, [name]), fields
        assert words in found[name] and "--" not in found[name], found
    assert errors(send(seed="x", train_ratio="3", rounds="0")).keys() == {
        "seed",
        "train_ratio",
        "rounds",
    }
    assert send(name="taken").status_code == 303
    assert "exists already" in errors(send(name="taken", once="again"))["name"]
    assert len(stored()) == 1 and lab.server.requests == []


def test_the_folded_settings_make_the_run_that_their_flags_make(send, lab):
    from burnish.demo import TICKETS

    both = {"strategy": "ga", "population": "4", "seed": "3", "train_ratio": "0.6", "timeout": "9"}
    both |= {"prompt": "@ann Sort it.", "critic_model": "openai:critic"}
    send(**both, program="individual", params="top_p=0.9\r\n", prices="1,2", cost="2.5")
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in both.items() if key != "prompt"]
    flags += ["--prompt", f"@{lab.write('p.txt', both['prompt'])}", "--individual"]
    flags += ["--param", "top_p=0.9", "--price", "1,2", "--max-cost", 2.5, "--max-calls", 600]
    lab.ok("create", TICKETS, "--model", "openai:target", "--base-url", lab.server.url, *flags)
    form, command = (each.spec | {"data": each.spec["data"]["digest"]} for each in stored())
    assert form == command


def test_a_form_that_is_sent_twice_makes_one_run(send):
    with ThreadPoolExecutor() as pool:
        places = {each.headers["Location"] for each in pool.map(lambda _: send(once="1"), "abc")}
    assert places == {"/runs/tickets"} and len(stored()) == 1
    assert send(once="2").headers["Location"] == "/runs/tickets-2"


def test_a_missing_key_is_named_and_a_present_one_is_never_shown(send, workbench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789abcdefghijklmnop")
    answer = send(prompt=f"Use {key}.")
    assert "holds an API key" in errors(answer)["prompt"] and key not in answer.text
    refused = workbench.client.post("/data/upload", files={"file": (".env", f"K={key}".encode())})
    assert "holds an API key" in errors(refused)["file"]
    assert "OPENAI_API_KEY is set" in answer.text
    send(model="anthropic:claude-haiku-4-5")
    assert "ANTHROPIC_API_KEY is not set, and" in workbench.client.get("/runs/tickets").text
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert "set OPENAI_API_KEY" in errors(send(base_url=""))["model"]


def test_a_sheet_is_chosen_and_a_column_that_is_gone_is_told(workbench, tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    for sheet, word in ((book.active, "first"), (book.create_sheet("Other"), "second")):
        for row in [("text", "label"), *((f"{word} {n}", "ab"[n % 2]) for n in range(9))]:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    file = {"file": ("book.xlsx", (tmp_path / "book.xlsx").read_bytes())}
    address = workbench.client.post("/data/upload", files=file).headers["Location"]
    assert "second 3" in workbench.client.get(f"{address}&sheet=Other").text
    assert "Other" in errors(workbench.client.get(f"{address}&sheet=Absent"))["sheet"]
    answer = workbench.client.get(f"{address}&sheet=Other&expected=gone")
    assert "no column 'gone'" in errors(answer)["expected"] and "second 3" in answer.text


def test_a_run_from_before_reviews_were_kept_is_checked_on_request(workbench, lab):
    lab.create()
    with Store() as store:
        store.query("DELETE FROM events")
    assert "/start" not in workbench.client.get("/runs/cases").text.partition("<main")[2]
    checked = workbench.client.post("/runs/cases/check", follow_redirects=True).text
    assert "Check before you start" in checked and "/runs/cases/start" in checked


def test_deleting_needs_the_right_run_at_rest_and_consent_if_live(workbench, lab, monkeypatch):
    lab.optimize()
    lab.ok("deploy", "cases", "router", "--force")

    def delete(**fields):
        return workbench.client.post("/runs/cases/delete", data={"id": "1"} | fields)

    assert "Its prompts are live" in delete().text
    monkeypatch.setenv("BURNISH_REGISTRY", "no address")
    assert "Its prompts may be live" in delete().text
    assert "Another run has this name" in delete(id="7", live="on").text
    with Store() as store, Runs(store).claim(stored()[0]):
        assert "is running" in delete(live="on").text
    assert delete(live="on").status_code == 303 and stored() == []


def test_one_process_starts_and_no_other_is_ever_signalled(workbench, lab):
    lab.create()
    home = default_home()
    with ThreadPoolExecutor() as pool:
        started = [*pool.map(lambda _: processes.launch(home, "cases", "resume", "cases"), "abc")]
    assert sorted(started) == [False, False, True]
    [file] = (home / "processes").glob("*.json")
    entry = json.loads(file.read_text())
    assert processes.stop(home, "cases", force=True)
    waiting = [sys.executable, "-c", "input()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE) as other:
        file.write_text(json.dumps(entry | {"pid": other.pid}))  # As if it had been given the id.
        for fields in ({}, {"force": "on"}):
            assert workbench.client.post("/runs/cases/stop", data=fields).status_code == 303
        other.communicate(b"\n")
    assert other.returncode == 0


def test_a_logs_columns_are_chosen_and_its_feedback_scores_the_run(send, workbench):
    rows = (f"Ask {n},Said {n},{n % 2},{'Too long' * (n % 2 == 0)}\n" for n in range(80))
    file = {"file": ("log.csv", f"question,said,mark,words\n{''.join(rows)}".encode())}
    source = workbench.client.post("/data/upload", files=file).headers["Location"].split("=")[1]
    log = {"source": source, "predicted": "said", "rating": "mark", "comment": "words"}
    shown = workbench.client.get("/preview", params=log).text
    assert '<option value="mark" selected>' in shown and "<th>liked</th>" in shown
    assert 'name="rating" value="mark"' in workbench.client.get("/new", params=log).text
    assert send(**log, prompt="Help.").status_code == 303
    spec = stored()[0].spec
    assert (spec["evaluators"][0]["kind"], spec["data"]["comment"]) == ("feedback", "words")


@pytest.mark.parametrize(
    ("note", "worded"),
    [
        ("It stopped; `burnish resume 'a b'` finishes it.", "It stopped; “Resume” finishes it."),
        ("To check: burnish compare NEW run:a --labels 50", "To check: choose “Compare”."),
        ("Add it with `burnish datasets add A --sheet B`.", None),
    ],
)
def test_a_note_names_a_button_where_there_is_one(note, worded):
    assert in_form_terms(note) == (worded or note)


def test_a_log_is_led_to_its_own_columns(workbench):
    file = {"file": ("log.jsonl", (Path(__file__).parents[2] / "examples/log.jsonl").read_bytes())}
    first = workbench.client.post("/data/upload", files=file, follow_redirects=True)
    named = workbench.client.get(f"{first.url}&predicted=reply&rating=rating&comment=comment")
    assert ['id="like-a-log"' in each.text for each in (first, named)] == [True, False]
    assert named.status_code == 200
