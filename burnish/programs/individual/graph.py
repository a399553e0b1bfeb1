"""The graph of an Individual, and what each role reads and writes."""

from collections.abc import Callable, Mapping
from typing import Any, NotRequired

from langchain_core.runnables import Runnable
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict  # Before Python 3.12, Pydantic reads no other kind.

from burnish.core import as_text
from burnish.errors import InputError
from burnish.prompts.library import own_prompt

ROLES = ("actor", "critic", "synthesis")
_WRITES = {"actor": "draft", "critic": "critique", "synthesis": "answer"}


class Question(TypedDict):
    question: str


class Exchange(Question):
    draft: NotRequired[str]
    critique: NotRequired[str]
    answer: NotRequired[str]


Agent = Runnable[Any, dict[str, str]]
IndividualGraph = CompiledStateGraph[Exchange, Any, Question, Exchange]


def build_individual(agent: Callable[[str], Agent], context: type[Any]) -> IndividualGraph:
    """An actor answers, a critic reviews, and a synthesis has the last word."""
    graph = StateGraph(Exchange, context_schema=context, input_schema=Question)
    graph.add_sequence([(role, agent(role)) for role in ROLES])
    return graph.add_edge(START, "actor").compile(name="individual")


def reads(role: str, exchange: Mapping[str, Any]) -> dict[str, str]:
    """The role's input. It holds no prompt, so Individuals that share an actor share its calls."""
    question = as_text(exchange.get("question"))
    if not question.strip():
        raise InputError('An Individual needs a question; give its graph {"question": "..."}.')
    if role == "actor":
        return {"input": question}
    said = {key: exchange.get(key, "") for key in ("draft", "critique")}
    return {"input": own_prompt(f"individual_{role}_reads", question=question, **said)}


def writes(role: str, reply: str) -> dict[str, str]:
    return {_WRITES[role]: reply.strip()}
