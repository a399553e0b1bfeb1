"""One rollout's model calls: through the meter, on the run's loop, from wherever they are made."""

import asyncio
import concurrent.futures
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatResult

from burnish.core import Call, Reply
from burnish.errors import BurnishError, RunError
from burnish.programs.app.answers import Sending
from burnish.programs.app.requests import Request
from burnish.programs.app.scopes import in_force
from burnish.programs.app.sites import node_at
from burnish.programs.app.threads import waits_for_threads
from burnish.rollouts.faults import BudgetExhausted, Refused, Unscored
from burnish.rollouts.trace import Trace

_LOOK_EVERY = 0.25


class Stopped(BaseException):
    """Ends a rollout that cannot go on. Not an Exception, so that no retry in the app takes it."""


class Calling:
    """`blocked` is set when the app holds up the run's loop while it waits for a model.

    An app that runs `apart` has another loop, and can block only that.
    """

    def __init__(self, trace: Trace, most_calls: int, seconds: float, *, apart: bool) -> None:
        self._apart = apart
        self.trace, self.blocked, self.over = trace, False, False
        self.fell_back: list[tuple[BaseChatModel, BurnishError]] = []
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._most_calls, self._calls = most_calls, 0
        self._seconds = self._seconds_left = seconds
        self._clock = asyncio.timeout(seconds)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._fault: Any = None
        self._refusals: list[tuple[Exception, Refused]] = []
        self._unanswered: dict[Any, tuple[BaseChatModel, Exception, Unscored | RunError]] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with self._clock:
                yield
        except asyncio.CancelledError:
            for task in self._tasks:
                task.cancel()
            raise
        except (Stopped, Exception) as error:
            raise self._reason(error)  # noqa: B904
        finally:
            self.over = True
            if self._tasks:
                await asyncio.wait(self._tasks)  # Their answers are paid for.
            faults = (fault for _, _, fault in self._unanswered.values())
            self.trace.fault = self._fault or next(faults, None)

    def _reason(self, error: BaseException) -> Exception:
        if self._clock.expired():
            return TimeoutError(
                f"The app ran for {self._seconds:g} s, not counting its waits for models."
            )
        if self._calls > self._most_calls:
            return RecursionError(
                f"The app made {self._most_calls} model calls on one case. If it is meant to, "
                "raise recursion_limit on burnish.App."
            )
        reason = next((refusal for seen, refusal in self._refusals if seen is error), error)
        return reason if isinstance(reason, Exception) else RuntimeError("The rollout was stopped.")

    def admit(self, count: int, *, sync: bool) -> None:
        self.blocked |= sync and threading.get_ident() == self._thread
        self._calls += count
        if self.over or self.blocked or self._fault or self._calls > self._most_calls:
            raise Stopped

    def ask(self, model: BaseChatModel, request: Request, sending: Sending) -> ChatResult:
        future = asyncio.run_coroutine_threadsafe(self._ask(model, request, sending), self._loop)
        stuck = 0
        while not concurrent.futures.wait([future], _LOOK_EVERY).done:
            stuck = stuck + 1 if not self._apart and waits_for_threads(self._thread) else 0
            self.blocked |= stuck > 2
            if self.blocked or future.cancelled() or self._loop.is_closed():
                future.cancel()
                raise Stopped
        return future.result()

    async def aask(self, model: BaseChatModel, request: Request, sending: Sending) -> ChatResult:
        work = self._ask(model, request, sending)
        if threading.get_ident() == self._thread:
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _ask(self, model: BaseChatModel, request: Request, sending: Sending) -> ChatResult:
        if self.over or self.blocked:
            raise Unscored("The rollout has ended.")
        # A fallback is the same question from the same node, put to another model.
        question = request.place, str(sending.messages[-1:] and sending.messages[-1].content)
        if (failed := self._unanswered.get(question)) and failed[0] is model:
            raise failed[1]  # The meter has retried it already.
        try:
            with self._clock_stopped(), in_force():
                result = await self._metered(model, request, sending)
        except BurnishError as fault:
            raise self._shown_to_the_app(fault, model, question, sending.error) from None
        if failed := self._unanswered.pop(question, None):
            self.fell_back.append((failed[0], failed[2]))
        return result

    async def _metered(
        self, model: BaseChatModel, request: Request, sending: Sending
    ) -> ChatResult:
        endpoint, reply = await self.trace.endpoint(model), Reply("")
        send = partial(sending.send, endpoint.model)
        try:
            answer = await self.trace.send(endpoint, sending.content(), send, fallible=True)
            reply = answer.reply
            return sending.result_of(answer)
        finally:
            # An answer that failed the app's schema is this node's doing, so it is recorded too.
            if reply.input_tokens or (sending.error and not self.trace.fault):
                seen = (request.transcript(), reply, request.prompts, request.inputs)
                self.trace.calls.append(Call(node_at(request.place), *seen))

    def _shown_to_the_app(
        self, fault: BurnishError, model: BaseChatModel, question: Any, error: Exception | None
    ) -> Exception:
        """The provider's own error where there is one, since the app's handlers expect that."""
        if error and isinstance(fault, Refused):
            self._refusals.append((error, fault))
        elif (
            error and type(fault) is not BudgetExhausted and isinstance(fault, Unscored | RunError)
        ):
            self._unanswered[question] = model, error, fault
        elif not isinstance(fault, Refused):
            self._fault, error = self._fault or fault, None
        return error or fault

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        """The meter times each call itself, and waiting for a slot is not the app's doing."""
        task: Any = asyncio.current_task()
        if (due := self._clock.when()) is not None and not self._clock.expired():
            self._seconds_left = due - self._loop.time()
            self._clock.reschedule(None)
        self._tasks.add(task)
        try:
            yield
        finally:
            self._tasks.discard(task)
            if not (self._tasks or self.over or self._clock.expired()):
                self._clock.reschedule(self._loop.time() + self._seconds_left)
