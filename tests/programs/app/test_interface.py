import sqlite3
from dataclasses import dataclass
from enum import Enum
from operator import itemgetter
from typing import TypedDict

import pytest
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

import burnish
from burnish import App, Budget, Case, InputError
from burnish.evals import Exact
from tests.support.apps import State, asking, bench, line, questions

BUDGET = Budget(calls=50)


def first(app, case=None):
    return burnish.evaluate(app, [case or questions(1)[0]], [Exact()], budget=BUDGET).cases[0]


def echo(body):
    return body["messages"][-1]["content"]


class Typed(BaseModel):
    question: str
    answer: str = ""


class Chat(MessagesState):
    tone: str


def function(model):
    def answer(question: str) -> str:
        return model.invoke(question).text

    return App(answer)


def only_value(row: dict[str, str]):
    return next(iter(row.values()))


APPS = {
    "bare model": lambda model: model,
    "function": function,
    "factory": lambda model: App(lambda: line(asking(model))),
    "entrypoint": lambda model: entrypoint()(lambda question: model.invoke(question)),
    "template with another name": lambda model: ChatPromptTemplate(["{query}"]) | model,
    "itemgetter": lambda model: {"q": itemgetter("question")} | ChatPromptTemplate(["{q}"]) | model,
    "dict function": lambda model: RunnableLambda(only_value) | model,
    "assign": lambda model: RunnablePassthrough.assign(a=len) | itemgetter("question") | model,
    "assigned answer": lambda model: RunnablePassthrough.assign(
        size=len, answer=itemgetter("question") | model
    ),
    "pydantic state": lambda model: line(
        ("a", lambda state: {"answer": model.invoke(state.question).text}), state=Typed
    ),
}


@pytest.mark.parametrize("kind", APPS)
def test_a_case_goes_in_and_the_answer_comes_out(kind, server):
    server.script = echo
    assert first(APPS[kind](server.model())).output == "What is item #0#?"


def test_columns_fill_the_state_the_context_and_the_one_message(server):
    @dataclass
    class Context:
        user: str

    def answer(state, runtime):
        said = f"{state['tone']}|{runtime.context.user}|{state['messages'][-1].text}"
        return {"messages": server.model().invoke(said)}

    server.script = echo
    case = Case({"tone": "dry", "user": "u7", "text": "Hi", "more": "there"}, "x")
    assert first(line(answer, state=Chat, context=Context), case).output == (
        "dry|u7|text: Hi\nmore: there"
    )


class Vague(TypedDict):
    question: str
    summary: str
    label: str


@pytest.mark.parametrize(
    ("options", "state", "column", "message"),
    [
        ({}, State, "text", "column 'text' is not among the app's inputs, which are 'question'"),
        ({}, Vague, "question", "could be any of 'summary', 'label'; choose with --output"),
        ({"output": "anser"}, State, "question", "has no 'anser'; it has 'question'"),
    ],
)
def test_a_misfit_is_refused_before_any_call(options, state, column, message, server):
    with pytest.raises(InputError, match=message):
        first(App(line(asking(server.model()), state=state), **options), Case({column: "Hi"}, "x"))
    assert not server.requests


def test_the_key_named_like_the_expected_column_is_the_answer_and_the_run_remembers_it(server):
    rows = [{"question": f"Why {n}?", "label": ("ok", "no")[n % 2]} for n in range(40)]
    graph = line(asking(server.model(), key="label"), state=Vague)
    cases, options = burnish.load_cases(rows, expected="label"), {"name": "a", "strategy": "demos"}
    for _ in range(2):
        result = burnish.optimize(graph, cases, budget=Budget(calls=80), **options)
    assert result.test.baseline > 0
    assert result.bundle.program["output"] == "label"


async def test_a_state_whose_messages_never_hold_the_answer_is_refused_by_discovery(server):
    class Routed(Chat):
        queue: str

    def route(state):
        return {"tone": "dry", "queue": server.model().invoke(state["messages"]).text}

    async with bench(line(route, state=Routed)) as rig:
        with pytest.raises(InputError, match="any of 'tone', 'queue'; choose with --output"):
            await rig.discover()


def test_an_enum_is_its_value_and_a_chains_own_dict_stays_whole():
    colour, record = Enum("Colour", {"RED": "red"}), {"answer": "a", "reason": "b"}
    assert first(line(("a", lambda state: {"answer": colour.RED}))).output == "red"
    assert first(RunnableLambda(lambda question: record)).output == record


def test_output_picks_a_nested_key():
    graph = line(("a", lambda state: {"note": {"best": "<think>hm</think>this"}}))
    assert first(App(graph, output="note.best")).output == "this"


def test_an_endless_graph_and_an_interrupt_are_zeros_with_their_reasons():
    builder = StateGraph(State).add_node("spin", lambda state: {}).add_edge(START, "spin")
    endless = first(builder.add_edge("spin", "spin").compile())
    paused = first(line(("ask", lambda state: interrupt("Sure?"))))
    assert (endless.score, paused.score) == (0, 0)
    assert "Recursion limit of 50" in endless.feedback
    assert "was interrupted without an answer" in paused.feedback


def test_rollouts_have_their_own_threads_and_leave_the_users_checkpointer_alone():
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    node = ("a", lambda state, config: {"answer": config["configurable"]["thread_id"]})
    evaluation = burnish.evaluate(line(node, checkpointer=saver), questions(5), budget=BUDGET)
    assert len({case.output for case in evaluation.cases}) == 5
    assert not list(saver.list(None))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("my_app", "is not MODULE:ATTR"),
        ("absent_app:graph", "There is no module 'absent_app'"),
        ("broken_app:graph", "at broken_app.py, line 2: ModuleNotFoundError"),
        ("fine_app:grph", "has no 'grph'. Its Runnables are 'Chain'"),
        ("fine_app.py:size", "is a int"),
    ],
)
def test_an_app_that_cannot_be_loaded_says_why(target, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "broken_app.py").write_text("import os\nimport not_installed\n")
    fine = "from langchain_core.runnables import RunnableLambda\nChain = RunnableLambda(str)\n"
    (tmp_path / "fine_app.py").write_text(fine + "size = 3\n")
    with pytest.raises(InputError, match=message):
        App(target)
