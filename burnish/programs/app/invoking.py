"""Running an app once, apart from every other run of it."""

import asyncio
import logging
import uuid
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel

from burnish.models import describe_model
from burnish.programs.app.binding import Binder
from burnish.programs.app.calling import Calling
from burnish.programs.app.explicit import ContextFields, Handed
from burnish.programs.app.interface import Interface
from burnish.programs.app.loading import Chain
from burnish.programs.app.patch import patch_chat_models
from burnish.programs.app.scopes import in_force
from burnish.programs.app.session import Session, Sighting
from burnish.programs.app.threads import (
    follow_raw_threads,
    on_a_loop_of_its_own,
    room_for_sync_nodes,
)
from burnish.rollouts.trace import Trace

logger = logging.getLogger("burnish")
_STEPS = 50
_AGENT_STEPS = 1000  # From here up, a graph's limit is a library's way to say "none".
_CALLS_PER_STEP = 4
_SECONDS = 300.0


class Onlooker(BaseCallbackHandler):
    """Watches a rollout, for discovery."""

    run_inline = True

    def began(self, context: dict[str, Any]) -> None: ...

    def saw(self, sighting: Sighting) -> None: ...


class Invoker:
    def __init__(
        self, app: Chain, output: str | None, context: Any, steps: int | None, seconds: float | None
    ) -> None:
        self.fields = ContextFields(app)
        self.interface = Interface(app, output, self.fields.names)
        self._context, self._seconds = context, seconds
        own = (getattr(app, "config", None) or {}).get("recursion_limit", _AGENT_STEPS)
        self._steps = steps or (own if own < _AGENT_STEPS else _STEPS)
        self._app, self._saver = _private_copy(app)
        self._blocks = self._sync = False
        self.failed: set[str] = set()  # Models that the app has had to fall back from.
        self._told: set[str] = set()

    async def invoke(self, binder: Binder, trace: Trace, onlooker: Onlooker | None = None) -> Any:
        """All that the app returns for the trace's case."""
        patch_chat_models()
        follow_raw_threads()
        apart, sync = self._blocks, self._sync
        seconds = self._seconds or getattr(trace.gate, "timeout", None) or _SECONDS
        calling = Calling(trace, _CALLS_PER_STEP * self._steps, seconds, apart=apart)
        try:
            with room_for_sync_nodes():
                async with calling.running():
                    work = self._work(binder, calling, onlooker)
                    result = await (on_a_loop_of_its_own(work) if apart else work)
        except Exception as error:
            if not sync and _is_sync_only(error):
                self._sync = True
                trace.restart()
                return await self.invoke(binder, trace, onlooker)
            if not calling.blocked:
                raise
        if calling.blocked:
            # An async node made a sync call, which the loop that it holds up would have to send.
            self._blocks = True
            trace.restart()
            return await self.invoke(binder, trace, onlooker)
        for model, fault in calling.fell_back:
            self.failed.add(describe_model(model)["name"])
            self.tell_once(f"The app fell back on another model. {fault}")
        return result

    async def _work(self, binder: Binder, calling: Calling, onlooker: Onlooker | None) -> Any:
        case, thread = calling.trace.case, f"burnish-{uuid.uuid4()}"
        given = self.interface.input(case)
        context = self.fields.with_values(self._context, self.interface.context(case))
        context = self.fields.made(self.fields.bound(context, binder))
        values = self.fields.values(context)
        marked = [
            Handed.field(n, values[n]) for n in self.fields.marked if isinstance(values.get(n), str)
        ]
        config = RunnableConfig(recursion_limit=self._steps, configurable={"thread_id": thread})
        seen: Callable[[Sighting], None] | None = None
        if onlooker:
            onlooker.began(values)
            config["callbacks"], seen = [onlooker], onlooker.saw
        options = {} if context is None else {"context": context}
        try:
            with in_force(Session(binder, given, calling, marked, seen)):
                if self._sync:
                    return await asyncio.to_thread(self._app.invoke, given, config, **options)
                return await self._app.ainvoke(given, config, **options)
        finally:
            if self._saver:
                self._saver.delete_thread(thread)

    def tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            logger.warning(text)


def _is_sync_only(error: Exception) -> bool:
    """An agent refuses `ainvoke` if a middleware has only the sync form of a hook."""
    return isinstance(error, NotImplementedError) and "Asynchronous implementation" in str(error)


def _private_copy(app: Chain) -> tuple[Chain, InMemorySaver | None]:
    """A graph that writes nothing to the user's checkpointer or node cache."""
    if not isinstance(app, Pregel) or not (app.checkpointer or app.cache is not None):
        return app, None
    saver = InMemorySaver(serde=getattr(app.checkpointer, "serde", None))
    return app.copy({"checkpointer": saver if app.checkpointer else None, "cache": None}), saver
