"""The Python API, with promises 5 to 7 as they show from outside."""

import gc
import logging
import os
import socket
from itertools import count
from pathlib import Path

import pytest
from aiohttp import web
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

import burnish
from burnish import Budget, InputError, RunError
from burnish.core import Call
from burnish.evals import Exact
from burnish.store import Store
from burnish.store.runs import Runs
from tests.support.jobs import act_out, evaluate_on, optimize_on
from tests.support.server import text_of
from tests.support.sim_world import START_PROMPT, TICKET, World


def needs_demos(server):
    """A model that answers well only after it has been shown examples."""
    world = server.world = World(topics=8)

    def script(body):
        if body["model"] == "rewriter":
            return ""
        shown = any(message["role"] == "assistant" for message in body["messages"])
        return world.queue_of[TICKET.findall(text_of(body))[-1][1]] if shown else "Hello!"

    server.script = script


@pytest.mark.parametrize("prompt", [START_PROMPT, 'Answer like {"a": {"b": 1}}.\nTicket: {text}'])
def test_what_was_measured_is_what_ships(server, prompt):
    needs_demos(server)
    result = optimize_on(server, 150, prompt=prompt, name="job")
    assert result.verdict == "improved" and result.prompts["main"].demos
    measured = next(body for body in reversed(server.requests) if len(body["messages"]) > 2)
    ticket = "Ticket {} is about {}.".format(*TICKET.findall(text_of(measured))[-1])
    for program in (result.program, burnish.load_result("job").program):
        for value in (ticket, {"text": ticket}):
            assert (program | str.upper).invoke(value).isupper()
            assert server.requests[-1] == measured


def test_a_frozen_passage_and_the_variables_reach_the_model_in_every_call(server):
    answer, rule = act_out(server), 'Never reply {"queue": {"id": 1}}.'
    replies = [
        "Route {text}.",
        f"{rule} Route it.",
        f"{rule} {{text}} {{who}}",
        f"{rule} Do {{text}}",
    ]

    def script(body):
        rewrites = sum(each["model"] == "rewriter" for each in server.requests)
        return replies[(rewrites - 1) % 4] if body["model"] == "rewriter" else answer(body)

    server.script = script
    optimize_on(server, 250, prompt=f"Route {{text}} {rule}", freeze=[rule], strategy="reflect")
    sent = [text_of(body) for body in server.requests if body["model"] == "target"]
    assert all(rule in text and TICKET.search(text) and "{who}" not in text for text in sent)
    assert any(" Do Ticket" in text for text in sent)


def test_a_first_prompt_is_drafted_from_the_data(server):
    answer = act_out(server)
    draft = "<prompt>Name the queue.</prompt>"
    server.script = lambda body: draft if body["model"] == "rewriter" else answer(body)
    result = optimize_on(server, 60, prompt=None)
    assert "Ticket" in text_of(server.requests[0])
    first = server.requests[1]["messages"][0]["content"]
    assert first.startswith("Name the queue.") and "cedar" in first
    assert result.bundle.original["main"].text == first


def test_with_reasoning_only_the_answer_is_scored(server):
    server.script = lambda body: "Is it birch? Or cedar? <answer>amber</answer>"
    evaluation = evaluate_on(server, reasoning=True)
    assert {case.output for case in evaluation.cases} == {"amber"}
    assert "<answer>" in server.requests[0]["messages"][0]["content"]


def test_no_key_is_stored_logged_or_shown(server, caplog):
    key, answer = "hunter2-a-very-private-key", act_out(server)
    echo = {"error": {"message": f"Rejected {key}", "code": "insufficient_quota"}}
    server.script = lambda b: (
        web.json_response(echo, status=429) if len(server.requests) > 30 else answer(b)
    )
    url = server.url.replace("://", f"://me:{key}@")
    model = server.model(api_key=key, default_headers={"X-Key": key}).model_copy()
    rewriter = type(model)(model="rewriter", base_url=url, api_key=key)
    with caplog.at_level(logging.DEBUG, "burnish"), pytest.raises(RunError) as stopped:
        optimize_on(server, model=model, rewriter=rewriter, name="job")
    server.script = answer
    result = optimize_on(server, model=model, rewriter=rewriter, name="job")
    assert key not in f"{stopped.value} {caplog.text} {result} {result.to_dict()}"
    files = [path for path in Path(os.environ["BURNISH_HOME"]).rglob("*") if path.is_file()]
    assert files and not any(key.encode() in path.read_bytes() for path in files)


def test_nothing_is_contacted_but_the_model(simulate, monkeypatch):
    provider, addresses = simulate(), set()
    connect = socket.socket.connect

    def recorded(self, address):
        addresses.add(address)
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", recorded)
    optimize_on(provider, 60)
    assert [f"http://{host}:{port}/" in provider.url for host, port in addresses] == [True]


async def test_both_forms_work_inside_a_running_loop_with_one_model(simulate):
    provider = simulate()
    shared = {"model": provider.model(), "budget": Budget(calls=50), "strategy": "demos"}
    cases = provider.world.cases(100)
    first = await burnish.aoptimize(START_PROMPT, cases, **shared)
    second = burnish.optimize(START_PROMPT, cases, **shared)
    assert (first.name, second.name) == ("run", "run-2")
    assert first.test == second.test
    assert (await burnish.aevaluate(first, cases)).spent.calls == 100


def test_inside_a_users_graph_the_run_writes_none_of_its_checkpoints(simulate):
    provider, saver = simulate(), InMemorySaver()
    graph = StateGraph(dict).add_node("job", lambda _: {"name": optimize_on(provider, 60).name})
    graph.add_edge(START, "job").compile(saver).invoke({}, {"configurable": {"thread_id": "1"}})
    assert len(list(saver.list(None))) == 3


def test_a_notebook_shows_model_text_as_text(server):
    needs_demos(server)
    page = optimize_on(server, 100, prompt="<script>Route</script>")._repr_html_()
    assert "improved" in page and "&lt;script&gt;" in page and "<script>" not in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": None}, "never picks one"),
        ({"model": "gpt-4.1"}, "PROVIDER:NAME"),
        ({"model": "nobody:gpt"}, "cannot be made"),
        ({"budget": 600}, r"Budget\(calls=600\)"),
        ({"budget": Budget()}, "has no cap"),
        ({"strategy": "best"}, "Choose from auto"),
        ({"concurency": 4}, "no setting 'concurency'"),
        ({"train_ratio": 1}, "0.1 to 0.95"),
        ({"freeze": ["absent"]}, "not in the prompt"),
        ({"name": "../x"}, "cannot name a run"),
        ({"prompt": 42}, "not a program"),
        ({"max_calls": 600}, r"Write budget=burnish.Budget\(calls=600\)"),
        ({"prompt": burnish.load_cases([{"text": "a", "label": "b"}]), "cases": "Sort."}, "swap"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(server, options, words):
    with pytest.raises(InputError, match=words):
        optimize_on(server, **options)
    assert not server.requests


def test_inputs_are_sent_as_measured_whatever_their_order_or_company(server):
    rows = [{"subject": f"s{n}", "body": f"b{n}", "label": "ab"[n % 2]} for n in range(60)]
    cases = burnish.load_cases(rows, inputs=["subject", "body"], expected="label")
    result = optimize_on(server, 50, cases=cases, demos=0)
    result.program.invoke({"id": 7, "body": "B", "subject": "S"})
    burnish.evaluate(result, [burnish.Case({"body": "B"}, "a", {"subject": "S"})], Exact())
    sent = [body["messages"][-1]["content"] for body in server.requests[-2:]]
    assert sent == ["subject: S\nbody: B"] * 2
    with pytest.raises(InputError, match="'subject' is missing"):
        burnish.evaluate(result, [burnish.Case({"body": "B"}, "a")], Exact())


def test_an_apps_model_is_not_held_to_its_short_replies_when_it_rewrites(server):
    act_out(server)
    template = ChatPromptTemplate([("system", START_PROMPT), ("user", "{text}")])
    chain = template | server.model(max_tokens=5)
    optimize_on(server, 120, prompt=chain, model=None, rewriter=None, strategy="reflect")
    caps = {"<prompt>" in text_of(body): body["max_completion_tokens"] for body in server.requests}
    assert caps == {False: 5, True: 2048}


def test_scoring_a_winner_on_cases_that_its_search_saw_draws_a_warning(simulate, caplog):
    provider = simulate()
    rows = provider.world.cases(130)
    result = optimize_on(provider, cases=rows[:120], name="first")
    burnish.evaluate(result, rows[120:])
    assert "may run high" not in caplog.text
    burnish.evaluate(result, rows)
    assert f"'first' saw {120 - result.test.cases} of these 130 cases" in caplog.text

    caplog.clear()
    with Store() as store:
        Runs(store).delete(Runs(store).get("first"))
    optimize_on(provider, cases=rows[:120], name="first", prompt="Another prompt.")
    burnish.evaluate(result, rows)
    assert "may run high" not in caplog.text


def test_an_evaluation_lets_go_of_each_rollout_once_it_is_graded(simulate):
    gc.collect()
    graded, held = count(), []

    def census(output):
        if next(graded) in (0, 99):
            held.append(sum(type(each) is Call for each in gc.get_objects()))
        return 1.0

    evaluate_on(simulate(), 100, evaluators=[census], concurrency=1)
    assert held[1] - held[0] < 10
