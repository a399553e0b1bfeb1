"""How long the dashboard takes to open and page a run of 10,000 cases, and a list of 500 runs.

python -m benchmarks.reading [--cases 10000] [--runs 500]

The run is a short search on the simulated provider. Its start and its winner are then given an
answer for every case that they lack, which is the most that a page can have to read. The other
runs are copies of its record. Each time is Chromium's, from asking for a page until it has loaded.
"""

import argparse
import random
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import replace

import psutil
from playwright.sync_api import sync_playwright

from benchmarks.simulator import Provider, print_headings, print_row, simulator
from burnish.core import Outcome, Reply
from burnish.core.loops import synchronous
from burnish.evals import Label
from burnish.evals.scorecard import Scorecard
from burnish.report.pages import run_page
from burnish.store import Store
from burnish.store.history import History
from burnish.store.reader import RunView
from burnish.store.runs import RunRecord, Runs
from tests.support.browser import QUIET

REPEATS = 5
PAGES = {
    "The run": "/runs/large",
    "Its wrong cases": "/runs/large/cases",
    "Their page 20": "/runs/large/cases?page=20",
    "All cases, by text": "/runs/large/cases?show=all&q=the",
    "The start's metrics": "/runs/large/metrics?iteration=0",
    "The list of runs": "/",
    "Its page 7": "/?page=7",
    "A search of it": "/?q=copy+4&state=finished",
}


@synchronous
async def answer_every_case(store: Store, record: RunRecord) -> None:
    view, rng = RunView(store, record), random.Random(0)
    cases = [case for split in view.cases.values() for case in split]
    history, scorecard = History(store, record.id, cases), Scorecard([Label()], cases)
    for iteration, skill in ((view.iterations[0], 0.4), (view.preferred(None), 0.7)):
        known = history.outcomes(iteration.candidate)
        model = next(iter(known.values())).rollout
        for case in [case for case in cases if case.id not in known]:
            answer = (case if rng.random() < skill else rng.choice(cases)).expected
            calls = [replace(call, reply=Reply(answer)) for call in model.calls]
            rollout = replace(model, case=case, output=answer, calls=calls)
            grade = await scorecard.grade(rollout, None)  # type: ignore[arg-type]
            await history.record(iteration.candidate, Outcome(rollout, grade))


def fill(address: str, cases: int, copies: int) -> None:
    Provider(address).optimize(1500, cases=cases, name="large")
    with Store() as store:
        runs = Runs(store)
        answer_every_case(store, record := runs.get("large"))
        for number in range(copies):
            runs.finish(runs.create(f"copy {number}", record.spec, {}), record.result or {})
        view = RunView(store, record)
        marks = view.marks(view.preferred(None)).values()
        wrong = sum(mark.score < 1 for mark in marks)
        print(f"The winner answered {len(marks):,} cases, and got {wrong:,} wrong.")
        started, size = time.perf_counter(), len(run_page(store, record).encode())
        print(f"Its report takes {time.perf_counter() - started:.2f} s and {size / 1e6:.1f} MB.\n")


def measure(url: str, dashboard: psutil.Process) -> None:
    print_headings("Page", "First, s", f"Median of {REPEATS}, s", "Server's CPU, s", "kB")
    found = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=found, args=QUIET).new_page()
        page.goto(f"{url}/nothing")
        for name, path in PAGES.items():
            seconds, used = [], sum(dashboard.cpu_times()[:2])
            for _ in range(REPEATS):
                started, response = time.perf_counter(), page.goto(url + path)
                seconds.append(time.perf_counter() - started)
            if not (response and response.ok):
                raise SystemExit(f"{path} did not open.")
            cpu = (sum(dashboard.cpu_times()[:2]) - used) / REPEATS
            times = (f"{each:.2f}" for each in (seconds[0], statistics.median(seconds), cpu))
            print_row(name, *times, f"{len(response.body()) / 1e3:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=500)
    options = parser.parse_args()
    with simulator() as address:
        fill(address, options.cases, options.runs - 1)
        command = [sys.executable, "-m", "burnish", "ui", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dashboard:
            try:
                assert dashboard.stdout
                url = dashboard.stdout.readline().strip().rpartition("/")[0]
                measure(url, psutil.Process(dashboard.pid))
            finally:
                dashboard.terminate()


if __name__ == "__main__":
    main()
