"""The outer graph.

prepare -> baseline -> propose -> evaluate -> select -+-> choose -> test -> finish
                          ^___________________________|
"""

from collections.abc import Awaitable, Callable
from typing import Any

from langgraph.graph import END, START, StateGraph

from burnish.nodes.preparing import baseline, prepare
from burnish.nodes.searching import choose, evaluate, propose, select
from burnish.nodes.state import State, Step
from burnish.nodes.testing import finish, test

Bind = Callable[[Step], Callable[..., Awaitable[State]]]


def build_optimize(bind: Bind, **schemas: Any) -> StateGraph[Any, Any, Any, Any]:
    """`bind` makes a node of a step, by giving it the run to work on."""
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(**{"state_schema": State} | schemas)
    for steps in ([prepare, baseline], [propose, evaluate, select], [choose, test, finish]):
        graph.add_sequence([(step.__name__, bind(step)) for step in steps])
    for source in ("baseline", "select"):
        graph.add_conditional_edges(source, _go_on, ["propose", "choose"])
    return graph.add_edge(START, "prepare").add_edge("finish", END)


async def _go_on(state: State) -> str:
    return "choose" if state.get("stop") else "propose"
