"""The graphs in this process: in chains, which allow 25 steps unless a graph sees to it."""

from operator import itemgetter

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

import burnish
from burnish import InputError, RunError
from burnish.graphs import episode
from burnish.store import Store
from burnish.store.runs import Runs
from tests.support.server import text_of

GENERATIONS = {"strategy": {"name": "ga", "population": 3, "generations": 8}}


class Steps(BaseCallbackHandler):
    def __init__(self):
        self.count = 0

    def on_chain_start(self, *_, tags=(), **__):
        self.count += any(tag.startswith("graph:step:") for tag in tags or ())


@pytest.fixture(params=["sync", "async"])
def piped(request):
    """Runs a graph between two links, and gives its output and the number of its steps."""

    async def run(graph, value, key):
        chain, steps = RunnableLambda(lambda _: value) | graph | itemgetter(key), Steps()
        if request.param == "sync":
            return chain.invoke(None, {"callbacks": [steps]}), steps.count
        return await chain.ainvoke(None, {"callbacks": [steps]}), steps.count

    return run


def statuses():
    with Store(read_only=True) as store:
        return [record.status for record in Runs(store).all()]


async def test_optimize_runs_past_25_steps_in_a_chain(piped, asked):
    result, steps = await piped(
        burnish.optimize_graph, asked | {"budget": 400, **GENERATIONS}, "result"
    )

    assert steps > 25
    assert result == burnish.load_result(asked["name"]).to_dict()


async def test_an_episode_runs_past_25_steps_in_a_chain(piped, server):
    graph = episode.graph.bind(context={"model": "openai:target", "base_url": server.url})
    value = {"request": "Hello", "wishes": {"max_characters": 1}, "tries": 20}
    turns, steps = await piped(graph, value, "turns")

    assert (turns, steps > 25) == (20, True)
    assert len(server.requests) >= 20


async def test_individuals_run_past_25_steps_in_a_chain(piped, server):
    server.script = lambda body: str(len(server.requests))
    graph = burnish.Individual(model=server.model()).graph
    chain = graph
    for _ in range(9):
        chain = chain | (lambda state: {"question": state["answer"]}) | graph

    assert await piped(chain, {"question": "Count."}, "answer") == ("30", 30)


def test_a_stream_that_is_dropped_lets_go_of_the_run(asked):
    stream = burnish.optimize_graph.stream(asked, stream_mode="updates")
    assert next(stream)["prepare"]["run"] == asked["name"]
    assert statuses() == ["running"]
    stream.close()

    assert statuses() == ["stopped"]


def test_a_failed_run_lets_go_and_is_resumed_by_the_same_input(asked, provider):
    provider.faults.quota = 30
    with pytest.raises(RunError, match="burnish resume"):
        burnish.optimize_graph.invoke(asked)
    assert statuses() == ["stopped"]

    provider.faults.quota = 10**9
    first, again = (burnish.optimize_graph.invoke(asked) for _ in range(2))
    assert first["result"] == again["result"]
    assert first["result"]["spent"]["calls"] <= 160


def test_a_second_run_on_a_thread_starts_clean(asked):
    graph = burnish.optimize_graph.copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke(asked, config)
    del asked["name"]

    second = graph.invoke(asked, config, interrupt_before=["baseline"])

    assert (second["run"], second["result"]) == ("run", None)


def test_the_contexts_prompts_reach_their_nodes(server):
    server.script = lambda body: "Score: 1" if "Is it kind?" in text_of(body) else "Hm."
    context = {
        "model": "openai:target",
        "base_url": server.url,
        "prompt": "Greet them.",
        "rewrite_prompt": "Mend {prompt} given {failures}",
        "judge_prompt": "Is it kind?",
    }
    cases = [{"input": f"Name {n}", "output": f"Hello {n}"} for n in range(30)]
    asked = {"cases": cases, "evaluators": ["exact"], "budget": 200, "strategy": "reflect"}
    burnish.optimize_graph.invoke(asked | {"settings": {"rounds": 1}}, context=context)

    sent = [text_of(body) for body in server.requests]
    assert any(text.startswith("Mend Greet them. given") for text in sent)
    assert any("Is it kind?" in text for text in sent)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cases": None}, 'no "cases"'),
        ({"budget": None}, "needs a budget"),
        ({"budget": {"dollars": 3}}, "a number of calls"),
        ({"model": 4}, "'model' cannot be used"),
        ({"settings": {"sed": 1}}, "no setting 'sed'"),
        ({"app": "my_app:app"}, "its own prompts"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_run(asked, change, words):
    with pytest.raises(InputError, match=words):
        burnish.optimize_graph.invoke(asked | change)
    assert statuses() == []
