"""A run that stops says why, however it was stopped."""

import asyncio
import json
import signal
import subprocess
import sys
import threading

import pytest
from aiohttp import web

import burnish
from burnish.evals import Exact
from burnish.report.pages import run_page
from burnish.store import Store
from burnish.store.events import RunStopped
from burnish.store.runs import Runs
from burnish.strategies.climb import Reflect
from tests.report import scenes


def reason(command, name):
    return json.loads(command("show", name, "--json").stdout)["stop_reason"]


@pytest.mark.parametrize(
    ("sent", "words"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGKILL, "It was killed")]
)
def test_each_stop_gives_its_own_reason_and_not_an_earlier_one(server, command, sent, words):
    scenes.out_of_credit(server, name="job")
    shown = command("show", "job").stdout
    assert "No credit." in shown and "burnish resume job" in shown
    asked = threading.Event()

    async def hang(body):
        asked.set()
        await asyncio.sleep(60)
        return "Late."

    server.script = hang
    with subprocess.Popen([sys.executable, "-m", "burnish", "resume", "job"]) as process:
        try:
            assert asked.wait(120)
            assert reason(command, "job") is None
            process.send_signal(sent)
            process.wait(60)
        finally:
            process.kill()
    assert words in reason(command, "job")


def test_an_unforeseen_error_is_stored_without_its_key(server, command):
    class Broken(Reflect):
        async def propose(self, search):
            raise KeyError("sk-abcdefghij0123456789")

    with pytest.raises(KeyError):
        scenes.run(server, "job", "Go.", scenes.requests(40, str), [Exact()], 99, strategy=Broken())
    assert reason(command, "job") == "It failed with KeyError: '[hidden]'"


def test_a_comparison_says_why_it_stopped(server, command):
    error = {"error": {"message": "No credit.", "code": "insufficient_quota"}}
    server.script = lambda body: (
        "no" if len(server.requests) < 4 else web.json_response(error, status=429)
    )
    with pytest.raises(burnish.RunError):
        sides = ("prompt:One.", "prompt:Two.")
        burnish.compare(scenes.requests(20, str), *sides, model=server.model(), name="both")
    assert "No credit." in reason(command, "both")


def test_a_run_that_never_opened_or_kept_no_reason_says_so(server, command):
    scenes.out_of_credit(server, 1, "old")
    with Store() as store:
        runs = Runs(store)
        runs.forget(runs.get("old"), RunStopped)
        record = runs.create("new", runs.get("old").spec, {})
        assert reason(command, "new") is None
        runs.log(record, RunStopped("No module named <app>."))
        page = run_page(store, record)
    assert "The run could not start." in page and "No module named &lt;app&gt;." in page
    assert reason(command, "old") == "No reason was recorded."
