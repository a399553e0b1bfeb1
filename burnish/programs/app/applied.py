"""An app that runs with other prompts in force."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.pregel import Pregel

from burnish.programs.app.loading import Chain
from burnish.programs.app.scopes import SCOPES, Scope, in_force

Enter = Callable[[], AbstractContextManager[None]]


class Source(Protocol):
    def open(self, input: Any, config: RunnableConfig | None, options: dict[str, Any]) -> Scope:
        """The scope of one invocation. It may put a context among the options."""

    def close(self, scope: Scope) -> None:
        """Called when the invocation has come to its end."""


class _Invocation:
    def __init__(self, source: Source, input: Any, config: Any, options: dict[str, Any]) -> None:
        scope = source.open(input, config, options)
        self.entered: Enter = partial(in_force, scope, *SCOPES.get())
        self.close = partial(source.close, scope)

    def stream(self, items: Iterator[Any]) -> Iterator[Any]:
        """The prompts are in force for each step, and not for the caller between steps."""
        try:
            while True:
                with self.entered():
                    item = next(items, self)
                if item is self:
                    return self.close()
                yield item
        finally:
            getattr(items, "close", list)()

    async def astream(self, items: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            while True:
                with self.entered():
                    item = await anext(items, self)
                if item is self:
                    break
                yield item
            self.close()
        finally:
            if close := getattr(items, "aclose", None):
                await close()


def applied_graph(graph: Pregel[Any, Any, Any, Any], source: Source) -> Chain:
    """A copy that is still a compiled graph. Every way of running one ends in these two methods."""
    kind: Any = type(graph)

    def stream(self: Any, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        invocation = _Invocation(source, input, config, options)
        return invocation.stream(kind.stream(self, input, config, **options))

    def astream(self: Any, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        invocation = _Invocation(source, input, config, options)
        return invocation.astream(kind.astream(self, input, config, **options))

    copy = graph.copy()
    vars(copy).update(vars(graph) | {"nodes": copy.nodes, "channels": copy.channels})
    copy.__class__ = type(kind)(kind.__name__, (kind,), {"stream": stream, "astream": astream})
    return copy


class AppliedChain(Runnable[Any, Any]):
    def __init__(self, app: Chain, source: Source) -> None:
        self._app, self._source = app, source
        self.name = app.get_name()

    def __getattr__(self, name: str) -> Any:
        # Methods such as bind_tools would give back the app without its new prompts.
        if name.startswith("_") or callable(value := getattr(self._app, name)):
            raise AttributeError(f"Use '{name}' on the app before burnish.apply, not after.")
        return value

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._app.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._app.get_output_schema(config)

    def get_graph(self, config: RunnableConfig | None = None) -> Any:
        return self._app.get_graph(config)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        invocation = _Invocation(self._source, input, config, options)
        with invocation.entered():
            output = self._app.invoke(input, config, **options)
        invocation.close()
        return output

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        invocation = _Invocation(self._source, input, config, options)
        with invocation.entered():
            output = await self._app.ainvoke(input, config, **options)
        invocation.close()
        return output

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        invocation = _Invocation(self._source, input, config, options)
        return invocation.stream(self._app.stream(input, config, **options))

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        invocation = _Invocation(self._source, input, config, options)
        return invocation.astream(self._app.astream(input, config, **options))
