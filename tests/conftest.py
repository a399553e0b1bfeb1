import gc
import os
import signal
import subprocess
import sys
from functools import cache, partial

import pytest
import typer.main
from hypothesis import settings

from tests.support.experiments import lab  # noqa: F401
from tests.support.server import Host, Scripted, Simulated
from tests.support.shop import shop  # noqa: F401

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_NOT_OURS = ("LANGSMITH_", "LANGCHAIN_", "OPENAI_", "OTEL_", "ANTHROPIC_", "AWS_", "AZURE_")
_NOT_OURS += ("GOOGLE_", "GEMINI_", "OLLAMA_", "PG")
# At once, so that not even a module's fixture deploys to the developer's own registry.
os.environ.pop("BURNISH_REGISTRY", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# Typer would build every command anew for each one that a test runs in this process.
typer.main.get_command = cache(typer.main.get_command)


def pytest_collection_finish():
    """Spare the garbage collector its walks through every module that the tests import."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path):
    """Each test has its own store, and no address or key of the developer's."""
    for name in os.environ:
        if name.startswith(_NOT_OURS):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BURNISH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("LANGSMITH_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("LANGGRAPH_CLI_NO_ANALYTICS", "1")
    monkeypatch.setenv("LANGGRAPH_NO_VERSION_CHECK", "true")


@pytest.fixture(autouse=True)
def short_outages(monkeypatch):
    """A model that stays down is given up on after a second, and not after minutes."""
    monkeypatch.setattr("burnish.rollouts.meter.OUTAGE_SECONDS", 1.5)


@pytest.fixture(scope="session")
def host():
    host = Host()
    yield host
    host.stop()


@pytest.fixture
def server(host):
    return Scripted(host)


@pytest.fixture
def simulate(host):
    """`simulate(world={...}, faults={...})` makes a simulated provider."""
    return partial(Simulated, host)


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in its own process, in the test's folder."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "burnish", *map(str, arguments)]
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 240} | options
        return subprocess.run(command, check=False, **options)

    return run


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Like `cli`, but in this process, which is much quicker."""
    from burnish.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([*map(str, arguments)])
        return subprocess.CompletedProcess(arguments, exit_.value.code or 0, *capsys.readouterr())

    return run
