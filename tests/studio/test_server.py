"""The project's langgraph.json under the real `langgraph dev`, which rejects blocking calls."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_client

from burnish.store import Store
from burnish.store.runs import Runs
from tests.support.chat import obliging
from tests.support.server import Scripted, text_of

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.xdist_group("studio")
APP = """
import time

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

import burnish

model, live = ChatOpenAI(model="target"), burnish.deployed("router", default="Be brief.")


def one_node(node):
    return StateGraph(MessagesState).add_node(node).add_edge(START, node.__name__).compile()


async def sleep(state):
    time.sleep(0.01)


async def route(state):
    text = live.prompts["main"].text
    return {"messages": [await model.ainvoke([("system", text), *state["messages"]])]}


blocking, app = one_node(sleep), one_node(route)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("studio")


@pytest.fixture(scope="module")
def model(host):
    """What `openai:` means to the server."""
    return Scripted(host)


@pytest.fixture(scope="module")
def url(folder, model):
    config = json.loads((ROOT / "langgraph.json").read_text())
    config["graphs"] |= {"blocking": "./my_app.py:blocking", "app": "./my_app.py:app"}
    (folder / "langgraph.json").write_text(json.dumps(config))
    (folder / "my_app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=folder,
            env=_environment(folder, model),
            start_new_session=True,
            stdout=log,
            stderr=log,
        )
    try:
        yield _when_ready(f"http://127.0.0.1:{port}", process, folder / "log")
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _environment(folder, model):
    private = ("LANGSMITH_", "LANGCHAIN_", "OPENAI_", "OTEL_")
    return {name: value for name, value in os.environ.items() if not name.startswith(private)} | {
        "BURNISH_HOME": str(folder / "home"),
        "OPENAI_API_KEY": "test",
        "OPENAI_BASE_URL": model.url,
        "LANGSMITH_ENDPOINT": "http://127.0.0.1:9",
        "LANGSMITH_TRACING": "false",
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
    }


def _when_ready(url, process, log):
    deadline = time.monotonic() + 200
    while process.poll() is None and time.monotonic() < deadline:
        try:
            httpx.get(f"{url}/ok").raise_for_status()
            return url
        except httpx.HTTPError:
            time.sleep(0.2)
    raise AssertionError(log.read_text()[-4000:])


@pytest.fixture
async def client(url):
    async with get_client(url=url, api_key=None) as client:
        yield client


@pytest.fixture
async def thread(client):
    return (await client.threads.create())["thread_id"]


def stored(folder, name):
    with Store(folder / "home", read_only=True) as store:
        return Runs(store).find(name)


async def test_the_server_does_reject_blocking_calls(client):
    with pytest.raises(Exception, match="BlockingError"):
        await client.runs.wait(None, "blocking", input={"messages": []})


@pytest.mark.parametrize(
    ("graph", "nodes"),
    [
        ("optimize", {"baseline", "propose", "evaluate"}),
        ("individual", {"actor", "critic", "synthesis"}),
        ("episode", {"assistant", "reflect"}),
    ],
)
async def test_each_graph_offers_its_prompts_by_node(client, graph, nodes):
    [assistant] = await client.assistants.search(graph_id=graph)
    schemas = await client.assistants.get_schemas(assistant["assistant_id"])
    drawn = await client.assistants.get_graph(assistant["assistant_id"])

    fields = schemas["context_schema"]["properties"].values()
    prompts = [each for each in fields if each.get("langgraph_type") == "prompt"]
    assert {node for each in prompts for node in each["langgraph_nodes"]} == nodes
    assert nodes <= {node["id"] for node in drawn["nodes"]}
    assert schemas["input_schema"]["properties"]


async def test_optimize_streams_progress_and_goes_on_after_an_interrupt(
    client, thread, asked, provider, folder
):
    asked |= {"strategy": "auto", "budget": 200}
    options = {"stream_mode": ["custom", "updates", "messages-tuple"], "interrupt_before": ["test"]}
    parts = [p async for p in client.runs.stream(thread, "optimize", input=asked, **options)]

    assert {part.event for part in parts} == {"metadata", "custom", "updates"}, parts[-1]
    assert any("score" in part.data.get("select", ()) for part in parts)
    progress = [part.data["progress"] for part in parts if "progress" in part.data]
    assert {"prepare", "baseline", "search", "choose"} <= {each["stage"] for each in progress}
    state = await client.threads.get_state(thread)
    assert (state["next"], "cases" in state["values"]) == (["test"], False)
    assert stored(folder, asked["name"]).status == "stopped"

    result = (await client.runs.wait(thread, "optimize", input=None))["result"]
    assert result["test"]["cases"] == 24
    assert result["spent"]["calls"] == provider.counts["requests"] <= 200


async def test_a_cancelled_run_lets_go_and_resumes_by_name(client, thread, asked, provider, folder):
    provider.faults.latency = 0.5
    run = await client.runs.create(thread, "optimize", input=asked)
    async with asyncio.timeout(120):
        while provider.counts["requests"] < 6:
            await asyncio.sleep(0.05)
        await client.runs.cancel(thread, run["run_id"], wait=True)
        while (await asyncio.to_thread(stored, folder, asked["name"])).status != "stopped":
            await asyncio.sleep(0.05)
    provider.faults.latency = 0

    done = await client.runs.wait(thread, "optimize", input={"name": asked["name"]})
    assert done["result"]["verdict"] == stored(folder, asked["name"]).result["verdict"]


@pytest.mark.parametrize("kind", [{"app": "my_app:app"}, {"individual": True, "strategy": "ga"}])
async def test_optimize_takes_an_app_or_an_individual_and_a_file(client, model, folder, kind):
    def answer(body):
        if body["model"] == "rewriter":
            return f"<prompt>Name the parity of the number, way {len(model.requests)}.</prompt>"
        return "odd" if "parity" in text_of(body) else "even"

    model.script = answer
    rows = [f"{n},{'odd' if n % 4 else 'even'}" for n in range(40)]
    (folder / "numbers.csv").write_text("\n".join(["text,label", *rows]))
    asked = {"cases": "numbers.csv", "budget": 400, "settings": {"rounds": 2}, **kind}
    context = {"model": "openai:target", "rewriter": "openai:rewriter"}

    done = await client.runs.wait(None, "optimize", input=asked, context=context)

    assert done["result"]["test"]["cases"] > 0
    assert any(body["model"] == "rewriter" for body in model.requests)


async def test_a_failure_reaches_the_client_in_words(client, asked, provider):
    with pytest.raises(Exception, match="needs a budget"):
        await client.runs.wait(None, "optimize", input=asked | {"budget": None})
    provider.faults.reject_key = True
    with pytest.raises(Exception, match="key"):
        await client.runs.wait(None, "optimize", input=asked)


async def test_an_individual_answers_with_an_edited_prompt(client, model):
    model.script = lambda body: body["messages"][0]["content"][:13]
    context = {"model": "openai:target", "critic_prompt": "Be very harsh."}

    done = await client.runs.wait(None, "individual", input={"question": "2+2?"}, context=context)

    assert done["critique"] == "Be very harsh"
    assert done["answer"]


async def test_an_episode_waits_for_a_person_and_learns(client, thread, model):
    model.script = lambda body: "Reply in French."
    options = {"context": {"model": "openai:target", "owner": "You sell bread."}}

    waiting = await client.runs.wait(thread, "episode", input={"request": "Hello"}, **options)
    assert waiting["__interrupt__"][0]["value"]["reply"] == "Reply in French."
    assert "You sell bread." in text_of(model.requests[-1])

    model.script = obliging
    resume = {"resume": "/bad Always reply in French."}
    done = await client.runs.wait(thread, "episode", command=resume, **options)
    assert (done["satisfied"], "French" in done["instructions"]) == (False, True)


async def test_a_deployed_prompt_can_be_read_in_an_async_node(client, model):
    await client.runs.wait(None, "app", input={"messages": ["Hello"]})
    assert text_of(model.requests[-1]) == "Be brief.\nHello"
