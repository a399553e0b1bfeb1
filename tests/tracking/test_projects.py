import json
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import TypedDict

import openai
import pytest
from aiohttp import web
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langsmith import Client, traceable, tracing_context
from langsmith.wrappers import wrap_openai

import burnish
from burnish.api.build import build, cases_of
from burnish.api.optimize import python_spec
from burnish.core.logged import Logged, logged
from burnish.errors import InputError, RunError

SOURCE = "langsmith-project:support"
NOW = datetime.now(UTC)
QUERY = "/api/v2/runs/query"


@pytest.fixture
def project(langsmith, setenv):
    setenv(LANGSMITH_TRACING="false")
    id = str(uuid.uuid4())
    langsmith.projects[id] = {"id": id, "name": "support", "tenant_id": id}
    langsmith.projects[id]["reference_dataset_id"] = None
    return langsmith


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(
        "burnish.data.langsmith_project.time", type("Clock", (), {"sleep": waited.append})
    )
    return waited


def add_run(project, n, *feedback, **fields):
    when = (NOW - timedelta(hours=n, minutes=30)).isoformat()
    run = {
        "id": str(uuid.uuid4()),
        "name": "answer",
        "run_type": "chain",
        "session_name": "support",
    }
    run |= {"start_time": when, "end_time": when}
    run |= {"inputs": {"question": f"q{n}"}, "outputs": {"output": f"r{n}"}} | fields
    project.runs.append(run)
    for each in feedback:
        add_feedback(project, run, **each)


def add_feedback(project, run, key="thumbs", source="api", **fields):
    when = (NOW + timedelta(seconds=len(project.feedback))).isoformat()
    own = {"id": str(uuid.uuid4()), "run_id": run["id"], "trace_id": run["id"], "key": key}
    own |= {"created_at": when, "modified_at": when, "feedback_source": {"type": source}}
    project.feedback.append(own | fields)


def read(source=SOURCE, **keys):
    return cases_of(python_spec("Help.", source=source, **keys))


def noted(cases, text):
    return any(text in note for note in cases.notes)


def asked(project, path):
    return [body or query for _, where, query, body in project.requests if where == path]


def test_every_page_of_runs_and_of_feedback_is_read(project):
    for n in range(450):
        user = {"metadata": {"user_id": f"u{n // 3}", "password": "hunter2"}}
        add_run(project, n, {"score": n % 2}, {"key": "note", "comment": f"c{n}"}, extra=user)
    add_run(project, 0, {"score": 0}, parent_run_id=project.runs[0]["id"])
    add_run(project, 0, {"score": 0}, session_name="another")
    keys = {"model": "openai:m", "evaluators": {"kind": "judge", "rubric": "Kind?"}}
    experiment = build(python_spec("Help.", source=SOURCE, **keys))
    cases = experiment.cases
    assert [(case.inputs, logged(case)) for case in cases] == [
        ({"question": f"q{n}"}, Logged(f"r{n}", bool(n % 2), f"c{n}")) for n in range(450)
    ]
    assert len(asked(project, QUERY)) == 3 and noted(cases, "Read all 450 root runs")
    assert {query["offset"] for query in asked(project, "/feedback")} == {"0", "100", "200"}
    assert (experiment.data["source"], experiment.data["group"]) == (SOURCE, "metadata.user_id")
    assert "hunter2" not in json.dumps(cases[0].extra)


def test_the_limit_takes_the_newest_and_the_range_is_sent(project):
    for n in range(0, 240, 24):
        add_run(project, n, {"score": 0})

    def hours(**keys):
        return [int(case.text[1:]) for case in read(**keys)]

    assert hours(limit=2) == [0, 24] and noted(read(limit=2), "newest 2 root runs")
    assert noted(read(limit=10), "Read all 10")
    assert hours(since="4d", until="48h") == [48, 72]
    assert hours(since=NOW - timedelta(2), until="2999-01-01") == [0, 24]
    assert noted(read(since="2001-01-01"), "at most 400 days")


@pytest.mark.parametrize("path", ["/sessions", QUERY, "/feedback"])
def test_a_rate_limit_is_waited_out(project, waits, path):
    add_run(project, 1, {"score": 0})
    refusals = [{"Retry-After": "7"}, {}]

    async def limited(request):
        if request.path == path and refusals:
            return web.Response(status=429, headers=refusals.pop(0) | {"x-should-retry": "false"})
        return None

    project.before = limited
    assert logged(read()[0]) == Logged("r1", False)
    assert waits == [7, 2]


def test_a_rate_limit_that_never_ends_is_an_error(project, waits):
    add_run(project, 1, {"score": 0})

    async def limited(request):
        return web.Response(status=429) if request.path == "/feedback" else None

    project.before = limited
    with pytest.raises(RunError, match="still limits"):
        read()
    assert sum(waits) > 60


@pytest.mark.parametrize(("status", "message"), [(403, "refuses the key"), (404, "0.16 or later")])
def test_a_refused_query_is_explained(project, status, message):
    async def refused(request):
        return web.Response(status=status) if request.path == QUERY else None

    project.before = refused
    with pytest.raises(burnish.BurnishError, match=message):
        read()


def test_a_project_with_nothing_to_learn_from_says_why(project):
    with pytest.raises(InputError, match="no project 'suport'"):
        read("langsmith-project:suport")
    with pytest.raises(InputError, match="has no runs from"):
        read()
    add_run(project, 1, {"score": 0}, error="Boom")
    with pytest.raises(InputError, match="only 1 run that failed"):
        read()
    add_run(project, 2)
    with pytest.raises(InputError, match=r"None of the 1 finished run .* has feedback"):
        read()
    add_run(project, 3, {"key": "tone", "score": 0, "source": "auto_eval"})
    with pytest.raises(InputError, match=r"machine-made: 'tone' \(1\)"):
        read()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"since": "yesterday"}, "--since is 'yesterday', which is not a time"),
        ({"since": "1d", "until": "2d"}, "give a time before"),
        ({"limit": 0}, "limit is 0"),
        ({"rating": "stars"}, r"no feedback under the key 'stars'.*'thumbs' \(1\)"),
        ({"predicted": "answer"}, "no field 'answer'.*'output'"),
    ],
)
def test_a_wrong_setting_is_refused(project, keys, message):
    add_run(project, 1, {"score": 0})
    with pytest.raises(InputError, match=message):
        read(**keys)


def test_runs_that_are_no_replies_of_the_app_are_skipped_with_a_note(project):
    add_run(project, 1, {"score": 0})
    add_run(project, 2)
    add_run(project, 3, {"score": 0}, error="Boom")
    add_run(project, 4, end_time=None)
    add_run(project, 5, outputs={})
    add_run(project, 6, name="embed")
    add_run(project, 7, outputs={"output": [{"role": "tool", "content": "x"}]})
    cases = read()
    assert [logged(case) for case in cases] == [Logged("r1", False), Logged("r2")]
    assert noted(cases, "1 run that failed, 1 run that did not finish and 1 run whose inputs")
    assert noted(cases, "Skipped 1 run of 'embed'") and noted(cases, "1 run that cannot be read")


def test_keys_and_machines_are_not_mixed_with_users(project):
    judged = {"score": 1, "comment": "Flawless", "source": "model"}
    add_run(project, 1, {"score": 0, "comment": "Curt"}, judged, judged | {"key": "tone"})
    add_run(project, 2, {"score": 0}, {"score": 1}, {"key": "tone", "score": 0, "source": "model"})
    cases = read()
    assert [*map(logged, cases)] == [Logged("r1", False, "Curt"), Logged("r2", True)]
    assert noted(cases, "machine-made feedback under 'thumbs' (1) and 'tone' (2)")
    assert noted(cases, "latest rating of 1 run")
    add_feedback(project, project.runs[0], key="stars", score=5, comment="Fast", source="app")
    with pytest.raises(
        InputError, match=r"'stars' \(1\) and 'thumbs' \(3\). Pick one with --rating"
    ):
        read()
    assert [*map(logged, read(rating="stars"))] == [Logged("r1", True, "Fast"), Logged("r2")]
    asked_for = read(rating="tone")
    assert logged(asked_for[0]) == Logged("r1", True, "Flawless")
    assert noted(asked_for, "'tone' is machine-made")


def test_corrections_and_free_text_are_read_in_their_usual_shapes(project):
    fixes = ["Fixed.", {"output": "Fixed."}, {"desired": "Fixed."}, {"output": "Fixed.", "by": "x"}]
    for n, fix in enumerate(fixes):
        add_run(project, n, {"value": "down", "correction": fix})
    add_run(project, 5, {"value": "up", "correction": {"score": 0}})
    add_run(project, 6, {"key": "remark", "value": "Please be brief"})
    add_run(project, 7, {"value": "down", "correction": {"tone": "warm", "by": "x"}})
    cases = read()
    assert [case.expected for case in cases] == [*["Fixed."] * 4, None, None, None]
    assert noted(cases, "Left out 1 correction")
    assert [*map(logged, cases[4:6])] == [
        Logged("r5", False),
        Logged("r6", None, "Please be brief"),
    ]
    assert not any(case.expected for case in read(expected="none"))


def test_outputs_with_no_plain_reply_ask_for_its_field(project):
    add_run(project, 1, {"score": 0}, outputs={"label": "a", "why": "b"})
    with pytest.raises(InputError, match="as in --predicted label"):
        read()
    assert logged(read(predicted="outputs.why")[0]).reply == "b"
    assert json.loads(logged(read(predicted="outputs")[0]).reply) == {"label": "a", "why": "b"}


class Searched(TypedDict):
    question: str
    documents: list
    answer: str


def agent(model):
    def act(state):
        call = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}])
        steps = [call, ToolMessage("found", tool_call_id="1")] * (len(state["messages"]) > 1)
        return {"messages": [*steps, model.invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(act).add_edge(START, "act")
    app, config = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "t"}}
    app.invoke({"messages": [("user", "Hi")]}, config)
    app.invoke({"messages": "Why?"}, config)


def searcher(model):
    graph = StateGraph(Searched).add_node("a", lambda _: {"documents": ["d"], "answer": "Because."})
    graph.add_edge(START, "a").compile().invoke({"question": "Why?"})


def wrapped(model):
    client = wrap_openai(openai.OpenAI(base_url=model.openai_api_base))
    messages = [{"role": "system", "content": "Be kind."}, *WHY]
    client.chat.completions.create(model="m", messages=messages, temperature=0)


def responding(model):
    text = {"type": "output_text", "text": "Because.", "annotations": []}
    output = [{"type": "reasoning", "id": "1", "summary": []}]
    output += [{"type": "message", "id": "2", "role": "assistant", "content": [text]}]
    response = {"id": "r", "object": "response", "model": "m", "output": output}
    traceable(run_type="llm")(lambda model, input, instructions: response)("m", "Why?", "Be kind.")


def function(model):
    traceable(lambda question, user_id: "Because.")("Why?", user_id="u1")


TEMPLATE = ChatPromptTemplate([("user", "{question}")])
WHY = [{"role": "user", "content": "Why?"}]
THREAD = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Because."}, *WHY]


@pytest.mark.parametrize(
    ("app", "inputs"),
    [
        (lambda model: (TEMPLATE | model).invoke({"question": "Why?"}), {"question": "Why?"}),
        (lambda model: (model | StrOutputParser()).invoke("Why?"), {"input": "Why?"}),
        (lambda model: model.invoke("Why?"), {"messages": WHY}),
        (agent, {"messages": THREAD}),
        (searcher, {"question": "Why?"}),
        (wrapped, {"messages": WHY}),
        (responding, {"messages": WHY}),
        (function, {"question": "Why?"}),
    ],
)
def test_real_traces_become_cases(project, server, app, inputs):
    server.script = lambda _: "Because."
    with closing(Client(auto_batch_tracing=False)) as client:
        with tracing_context(enabled=True, client=client, project_name="support"):
            app(ChatOpenAI(model="m", base_url=server.url))
            wait_for_all_tracers()
        last = {"run_id": project.roots[-1]["id"], "session_id": next(iter(project.projects))}
        last["trace_id"] = last["run_id"]
        client.create_feedback(key="thumbs", score=False, comment="Curt", **last)
    with pytest.warns(UserWarning, match="Read all"):
        case = burnish.load_cases(SOURCE)[0]
    assert (case.inputs, logged(case)) == (inputs, Logged("Because.", False, "Curt"))


def test_the_commands_take_a_project(project, command, tmp_path):
    for n in range(40):
        add_run(project, n, {"score": n % 2}, extra={"metadata": {"thread_id": f"t{n // 2}"}})
    shown = command("cases", SOURCE, "--limit", "30", "--since", "7d", "--json")
    assert len(json.loads(shown.stdout)) == 30
    (tmp_path / "log.toml").write_text(
        f'[data]\nsource = "{SOURCE}"\nsince = {NOW.date() - timedelta(9)}'
    )
    run = ["--prompt", "Help.", "--judge", "Kind?", "--model", "openai:m", "--max-calls", "900"]
    made = command("create", "log.toml", *run)
    assert "group by metadata.thread_id" in " ".join((made.stdout + made.stderr).split())
    assert "takes no log" in command("init", SOURCE).stderr
    assert command("datasets", "add", "copy", SOURCE).returncode == 0
    assert (
        command("cases", "dataset:copy", "--json").stdout
        == command("cases", SOURCE, "--json").stdout
    )
