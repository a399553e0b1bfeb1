"""The simulated provider in a process of its own, so that its CPU is not counted as burnish's."""

import csv
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_openai import ChatOpenAI

import burnish
from tests.support.sim_world import START_PROMPT


@contextmanager
def simulator() -> Iterator[str]:
    """Gives its address. Runs made meanwhile go to a temporary store."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tests.support.sim_provider", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            _wait_for(port)
            with tempfile.TemporaryDirectory() as home:
                os.environ["BURNISH_HOME"] = home
                yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _wait_for(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise SystemExit("The simulated provider did not start.")


class Provider:
    def __init__(self, address: str, world: Any = None, faults: Any = None) -> None:
        self._address = f"{address}/{uuid.uuid4().hex}"
        self.url = f"{self._address}/v1"
        self.reset(world, faults)

    def reset(self, world: Any = None, faults: Any = None) -> None:
        self._request("", json.dumps({"world": world or {}, "faults": faults or {}}), "PUT")

    def model(self, name: str = "target") -> ChatOpenAI:
        return ChatOpenAI(model=name, base_url=self.url, api_key="not-needed")

    def cases(self, count: int = 300) -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(self._request(f"/cases?n={count}"))))

    def truth(self, prompt: str) -> float:
        return float(self._request("/truth", prompt, "POST"))

    def stats(self) -> dict[str, float]:
        return dict(json.loads(self._request("/stats")))

    def optimize(self, calls: int, cases: int = 300, **options: Any) -> burnish.Result:
        models = {"model": self.model(), "rewriter": self.model("rewriter")}
        budget = burnish.Budget(calls=calls)
        return burnish.optimize(START_PROMPT, self.cases(cases), budget=budget, **models, **options)

    def _request(self, path: str, body: str | None = None, method: str = "GET") -> str:
        request = urllib.request.Request(
            self._address + path, body and body.encode(), method=method
        )
        with urllib.request.urlopen(request) as response:
            return str(response.read().decode())


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_headings(*headings: str) -> None:
    print_row(*headings)
    print_row(*["---"] * len(headings))
