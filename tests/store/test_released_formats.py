"""What any release stored still opens, whole, and resumes."""

import json
import os
import shutil
from pathlib import Path

import pytest

import burnish
from burnish.store.migrations import MIGRATIONS
from tests.fixtures.freeze import WORLD

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def frozen(request):
    shutil.copytree(request.param / "store", os.environ["BURNISH_HOME"])
    return request.param


def test_every_format_has_a_frozen_store():
    assert {folder.name for folder in FOLDERS} == {
        f"format-{n + 1}" for n in range(len(MIGRATIONS))
    }


def test_a_finished_run_opens_with_its_iterations_report_and_deployment(frozen, command, tmp_path):
    saved = json.loads((frozen / "prompts.json").read_text())["prompts"]["main"]["text"]
    result = burnish.load_result("finished")
    assert result.prompts["main"].text == saved and "Topic" in saved
    assert result.test.cases > 10 and len(result.iterations) > 1
    assert burnish.deployed("router").prompts["main"].text == saved
    assert command("report", "finished").returncode == 0
    assert "Topic" in (tmp_path / "finished.html").read_text()


def test_a_stopped_run_resumes_with_what_it_had_paid_for(frozen, simulate, command):
    provider = simulate(world=WORLD)
    paid = json.loads(command("show", "stopped", "--json").stdout)["spent"]["calls"]
    result = json.loads(command("resume", "stopped", "--base-url", provider.url, "--json").stdout)
    assert paid == 45 and result["test"]["cases"] > 10
    assert result["spent"]["calls"] == paid + provider.counts["answered"] <= 120


def test_a_prompts_file_sends_what_it_always_sent(frozen, simulate, command, tmp_path):
    provider = simulate(world=WORLD)
    data = provider.write_cases(tmp_path / "cases.csv", 40)
    flags = ["--prompts", frozen / "prompts.json", "--base-url", provider.url, "--json"]
    scored = json.loads(command("evaluate", data, *flags).stdout)
    text = json.loads((frozen / "prompts.json").read_text())["prompts"]["main"]["text"]
    answers = [provider.world.answer(f"{text}\n{row['text']}") for row in provider.world.cases(40)]
    assert [case["output"] for case in scored["cases"]] == answers
