"""`Learner`: a live agent that learns each user's rules, off the path of its replies."""

import logging
import secrets
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, convert_to_messages
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.store.base.batch import AsyncBatchedBaseStore

from burnish.chat.allowance import Allowance
from burnish.core import Budget, Prompt, Spend
from burnish.core.loops import in_event_loop, offload, run_inline
from burnish.errors import InputError
from burnish.lessons.memory import Memory
from burnish.lessons.reflect import as_reflection, reflect
from burnish.lessons.rules import Episode, addendum, applying, conversation, render
from burnish.models import chat_model
from burnish.nodes.adapters import field_of
from burnish.rollouts.faults import BudgetExhausted, brief
from burnish.rollouts.meter import DEFAULT_TIMEOUT

logger = logging.getLogger("burnish.chat")
MAX_WAITING = 1000
_WORKERS = 8


class Learner(AgentMiddleware[AgentState[Any], Any]):
    """Middleware for `create_agent`; `learner.node` does the same in a hand-built graph.

    `model` does the reflecting. The user is `user_id` in the run's context or `configurable`,
    or the server's authenticated user, unless `user` reads it from the runtime in another way.
    `budget` caps reflection over all users, for the life of this object.
    """

    def __init__(
        self,
        model: Any,
        *,
        assistant: str = "default",
        user: Callable[[Runtime[Any]], object] | None = None,
        reflection: Prompt | str | None = None,
        budget: Budget | None = None,
    ) -> None:
        if user is not None and not callable(user):
            raise InputError(
                f"user={user!r} is not a function of the runtime. To name the user of one run, "
                "pass context={'user_id': ...} when you invoke the agent."
            )
        self._allowance = Allowance(budget)
        self._ask = self._allowance.ask(chat_model(model, timeout=DEFAULT_TIMEOUT), "reflect")
        self._assistant, self._user = assistant, user or _user_id
        self._reflection = as_reflection(reflection)
        self._lanes = _Lanes()
        self._needs_loop = self._told_of_budget = False

    @property
    def spent(self) -> Spend:
        """What reflection has cost so far, with the calls in flight as they were reserved."""
        return self._allowance.spent("reflect")

    def node(self, state: Any, runtime: Runtime[Any]) -> dict[str, str]:
        """Sets "instructions" to the user's rules, to follow the app's own system prompt.

        Put it before the node that calls the model. It reads the state's "messages".
        """
        messages = convert_to_messages(field_of(state, "messages") or [])
        instructions = self._instructions(messages, runtime, addendum)
        # A tool loop may come through here again, and one turn is learned from once.
        if messages and isinstance(messages[-1], HumanMessage):
            self._observe(messages, runtime)
        return {"instructions": instructions}

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the reflections that are under way. False if the time ran out."""
        if self._needs_loop and in_event_loop():
            raise InputError(
                "flush() would block the event loop that this async store runs on, and so never "
                "end; use `await learner.aflush()`."
            )
        return self._lanes.wait(timeout)

    async def aflush(self, timeout: float | None = None) -> bool:
        return await offload(self.flush, timeout)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._instructed(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await offload(self._instructed, request))

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        self._observe(state["messages"], runtime)

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await offload(self._observe, state["messages"], runtime)

    def _instructed(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        owner = request.system_message or SystemMessage("")
        text = self._instructions(
            request.messages, request.runtime, addendum if owner.content else render
        )
        if not text:
            return request
        if isinstance(owner.content, str):
            content: Any = f"{owner.content}\n\n{text}" if owner.content else text
        else:
            content = [*owner.content, {"type": "text", "text": text}]
        return request.override(system_message=owner.model_copy(update={"content": content}))

    def _instructions(
        self, messages: Sequence[BaseMessage], runtime: Runtime[Any], write: Callable[..., str]
    ) -> str:
        with _logged("read the user's rules"):
            return write(applying(self._memory(runtime).rules(), conversation(messages)))
        return ""

    def _observe(self, messages: Sequence[BaseMessage], runtime: Runtime[Any]) -> None:
        with _logged("learn from an episode"):
            episode = _latest_exchange(messages)
            if not any(each.text.strip() for each in episode.feedback()):
                return
            if self._lanes.full:
                logger.warning("Reflection is too far behind, so an episode was dropped.")
                return
            memory, ticket = self._memory(runtime), f"pending-{secrets.token_hex(8)}"
            memory.set_note(ticket, True)
            self._needs_loop = isinstance(memory.store, AsyncBatchedBaseStore)
            self._lanes.submit(memory.id, partial(self._learn, memory, episode, ticket))

    def _learn(self, memory: Memory, episode: Episode, ticket: str) -> None:
        """Erasing a user takes the ticket too, so a late lesson cannot bring their data back."""
        try:
            rules, past = memory.rules(), memory.episodes()
            lesson = run_inline(
                reflect(episode, rules, self._ask, past=past, prompt=self._reflection)
            )
            for problem in lesson.problems:
                logger.warning(problem)
            # A first message that taught nothing is no complaint, so there is nothing to recall.
            if (lesson.edits or episode.since) and memory.note(ticket):
                memory.record(episode, lesson)
        except BudgetExhausted as error:
            if not self._told_of_budget:
                self._told_of_budget = True
                logger.warning("A reflection was skipped, as later ones may be. %s", error)
        finally:
            memory.set_note(ticket, None)

    def _memory(self, runtime: Runtime[Any]) -> Memory:
        store: BaseStore | None = runtime.store
        if store is None:
            raise InputError("The graph has no store; pass store= to create_agent or compile.")
        if (user := self._user(runtime)) is None:
            raise InputError("The run names no user; pass context={'user_id': ...}.")
        return Memory(store, user, assistant=self._assistant)


def _user_id(runtime: Runtime[Any]) -> object:
    signed_in = field_of(field_of(runtime.server_info, "user"), "identity")
    places = (runtime.context, get_config().get("configurable"))
    named = next((u for at in places if (u := field_of(at, "user_id")) not in (None, "")), None)
    # A client may be posing as another user, or one service account may act for many.
    if signed_in and named is not None and str(named) != str(signed_in):
        raise InputError(
            "The run's user_id is not the server's authenticated user; say which to trust, "
            "as in Learner(model, user=lambda runtime: runtime.context.user_id)."
        )
    return signed_in or named


def _latest_exchange(messages: Sequence[BaseMessage]) -> Episode:
    """A live agent is never told that an episode is over, so each turn is learned as it comes."""
    # LangChain's summary of a long thread has the user's role, and retells the tools' results.
    turns = conversation(
        [each for each in messages if each.additional_kwargs.get("lc_source") != "summarization"]
    )
    roles = ["", *(turn["role"] for turn in turns)]
    # Where the user began to speak, which may go on for several messages.
    said = [at for at, (a, b) in enumerate(pairwise(roles)) if a != b == "user"][-2:] or [0]
    return Episode(turns[said[0] :], since=said[-1] - said[0])


class _Lanes:
    """Background jobs, run in order for one user and side by side for several.

    A pool's threads start with an empty context, so the app's stream never shows their calls.
    Python waits for them before it exits, so every job that was submitted is run.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_WORKERS, thread_name_prefix="burnish-reflect")
        self._lanes: dict[str, deque[Callable[[], None]]] = {}
        self._changed = threading.Condition()

    @property
    def full(self) -> bool:
        with self._changed:
            return sum(map(len, self._lanes.values())) >= MAX_WAITING

    def submit(self, lane: str, job: Callable[[], None]) -> None:
        with self._changed:
            if lane not in self._lanes:
                self._pool.submit(self._drain, lane)
            self._lanes.setdefault(lane, deque()).append(job)

    def wait(self, timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._lanes, timeout)

    def _drain(self, lane: str) -> None:
        while job := self._next(lane):
            with _logged("learn from an episode"):
                job()

    def _next(self, lane: str) -> Callable[[], None] | None:
        with self._changed:
            if self._lanes[lane]:
                return self._lanes[lane].popleft()
            del self._lanes[lane]
            self._changed.notify_all()
            return None


@contextmanager
def _logged(what: str) -> Iterator[None]:
    """Turns a failure into a warning, because learning must never break a reply."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not %s: %s: %s", what, type(error).__name__, brief(error))
