"""Runs on a log as a release stored them: one finished, and one waiting with its themes."""

import json
import os
import shutil
from pathlib import Path

import pytest

from burnish.store.migrations import MIGRATIONS
from tests.fixtures.freeze_logs import OWN
from tests.support.kitchen import GRAMS, TIME, sent, serve

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures").glob("logs-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def frozen(request):
    shutil.copytree(request.param / "store", os.environ["BURNISH_HOME"])


def test_every_format_has_logs():
    assert [each.name for each in FOLDERS] == [f"logs-{n + 1}" for n in range(len(MIGRATIONS))]


def test_a_finished_run_keeps_its_themes_and_its_audit(frozen, command, tmp_path):
    shown = command("show", "finished").stdout
    assert "improved" in shown and f"0% -> 100%  {GRAMS}" in shown and "ratings 100%" in shown
    assert "has begun" in command("themes", "finished", "--strike", 1).stderr
    assert command("report", "finished", "--out", "report.html").returncode == 0
    assert "what is a cup" in (tmp_path / "report.html").read_text()


def test_a_waiting_run_goes_on_with_the_themes_that_it_has(frozen, command, server):
    serve(server)
    found = json.loads(command("resume", "waiting", "--base-url", server.url, "--json").stdout)
    assert {each["text"] for each in found["feedback"]["themes"]} == {GRAMS, TIME, OWN}
    assert (found["verdict"], found["feedback"]["audit"]["agreement"]) == ("improved", 1)
    assert not sent(server, "themes") and found["spent"]["calls"] == len(server.requests) + 1
