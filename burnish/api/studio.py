"""The optimize graph with plain JSON in and out, for LangGraph Studio and for chains."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import EphemeralValue
from langgraph.config import get_config
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from typing_extensions import TypedDict

from burnish.api.request import Context, Request, context_of
from burnish.api.session import Session
from burnish.api.streaming import iterate
from burnish.errors import InputError
from burnish.graphs.optimize import build_optimize
from burnish.nodes.state import Step

_SESSION = "__burnish_session"  # LangGraph keeps such keys out of checkpoints and traces.
_STEPS = 10**9  # The budget ends a run, not a count of steps.


class Output(TypedDict, total=False):
    """All of the state, since the server streams no other keys. `result` is as from `--json`."""

    run: str
    round: int
    best: str | None
    score: float | None
    calls: int
    stop: str | None
    result: dict[str, Any] | None


class OptimizeGraph(CompiledStateGraph[Any, Context, Request, Output]):
    """Holds the run for as long as it is streamed, and lets go however that ends.

    It also lifts the limit of 25 steps that a chain hands to each link.
    """

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        if not (input is None or isinstance(input, Mapping) or hasattr(input, "resume")):
            raise InputError('The graph takes a dict, like {"cases": "tickets.csv", ...}.')
        async with Session() as session:
            configurable = {**(config or {}).get("configurable", {}), _SESSION: session}
            config = {**(config or {}), "configurable": configurable, "recursion_limit": _STEPS}
            steps: Any = super().astream(input, config, **options)
            async with aclosing(steps):
                async for chunk in steps:
                    yield chunk

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        return iterate(self.astream(input, config, **options))


def _bind(step: Step) -> Callable[..., Awaitable[Any]]:
    async def node(state: Any) -> dict[str, Any]:
        session: Session = get_config()["configurable"][_SESSION]
        return await session.take(step, state, context_of(get_runtime().context))

    return node


def _build() -> OptimizeGraph:
    # The request lasts for one step, or every checkpoint would store the cases again.
    asked = dict.fromkeys(Request.__annotations__, Annotated[Any, EphemeralValue])
    make: Any = TypedDict
    state = make("State", Output.__annotations__ | asked, total=False)
    schemas = {"context_schema": Context, "input_schema": Request, "output_schema": Output}
    compiled = build_optimize(_bind, state_schema=state, **schemas).compile(name="optimize")
    return OptimizeGraph(**{k: v for k, v in vars(compiled).items() if k != "__orig_class__"})


graph = optimize_graph = _build()
