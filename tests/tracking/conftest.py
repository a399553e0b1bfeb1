import pytest
from langsmith.utils import get_env_var

import burnish
from tests.support.recorder import KEY, Recorder
from tests.support.sim_world import START_PROMPT


@pytest.fixture
def setenv(monkeypatch):
    """The SDK remembers what it has read of the environment."""

    def change(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        get_env_var.cache_clear()

    yield change
    monkeypatch.undo()
    get_env_var.cache_clear()


@pytest.fixture
def langsmith(host, setenv):
    recorder = Recorder(host)
    setenv(LANGSMITH_TRACING="true", LANGSMITH_ENDPOINT=recorder.url, LANGSMITH_API_KEY=KEY)
    yield recorder
    recorder.stop()


@pytest.fixture
def provider(simulate):
    return simulate(world={"topics": 6, "known": 0.1, "insight": 1.0, "muddling": 0.0})


@pytest.fixture
def optimize(provider):
    def run(cases=None, **options):
        models = {"model": provider.model(), "rewriter": provider.model("rewriter")}
        options = {"budget": burnish.Budget(calls=160), "name": "tickets"} | models | options
        rows = [{"text": row["text"], "label": row["queue"]} for row in provider.world.cases(80)]
        return burnish.optimize(START_PROMPT, cases or rows, strategy="reflect", **options)

    return run
