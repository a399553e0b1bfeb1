"""Running candidates on cases and grading them, many at a time."""

import asyncio
import contextvars
import json
import logging
import re
import traceback
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate
from statistics import median_high
from typing import Any, Self, TypeVar

from langchain_core.utils.env import env_var_is_set
from langsmith import tracing_context

from burnish.core import (
    Ask,
    Candidate,
    Case,
    Grade,
    Message,
    Outcome,
    Prompt,
    Reply,
    Rollout,
    Score,
    to_json,
)
from burnish.core.content import MARK, Images
from burnish.core.rollout import Step
from burnish.errors import InputError, RunError
from burnish.evals.base import PAY, Evaluator
from burnish.evals.scorecard import Scorecard
from burnish.models.secrets import redact
from burnish.rollouts.embeddings import pay_for_embeddings
from burnish.rollouts.endpoints import Endpoints
from burnish.rollouts.faults import BadRequest, BudgetExhausted, Refused, Unscored, brief, classify
from burnish.rollouts.live_traces import traced
from burnish.rollouts.meter import Meter, MeteredCall, Send
from burnish.rollouts.program import RolloutContext
from burnish.rollouts.steps import RecordedContext, StepRecorder, plain_steps, recording
from burnish.store.history import History
from burnish.store.runs import Answer


def untraced() -> contextvars.Context:
    """A fresh one. A run reaches LangSmith from the store, so live traces would be duplicates."""
    return contextvars.Context().run(_without_tracing)


def _without_tracing() -> contextvars.Context:
    # With one of these old switches set, LangChain refuses to run untraced.
    old_switch = env_var_is_set("LANGCHAIN_TRACING") or env_var_is_set("LANGCHAIN_HANDLER")
    with tracing_context(enabled=None if old_switch else False):
        return contextvars.copy_context()


T = TypeVar("T")
C = TypeVar("C", Case, Rollout)
Work = Callable[[RolloutContext], Awaitable[Any]]
Execute = Callable[[Mapping[str, Prompt], RolloutContext], Awaitable[Any]]
Watch = Callable[[RolloutContext, Evaluator, Rollout, Ask], Awaitable[Score]]
"""Runs a user's own evaluator, with each model call that it makes sent by this context's gate."""
_NO_CASE = Case({})
# Every large provider takes this much in one request.
_MOST_IMAGES, _MOST_IMAGE_CHARACTERS = 20, 16_000_000
logger = logging.getLogger("burnish")


def rollouts_for(slots: int) -> int:
    """A few more rollouts than slots, so that one is always ready when a slot comes free."""
    return slots + max(1, slots // 4)


class _CountingGate:
    """The meter, and the requests that have come this way, whether sent or found stored."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self.keys = meter, set[str]()

    async def call(self, request: MeteredCall, send: Send) -> Answer:
        self.keys.add(request.key)
        return await self._meter.call(request, send)


def _quantile(counts: Counter[int], share: float) -> int:
    """The least number that this share of the counted ones do not exceed, or 0 for none."""
    numbers, enough = sorted(counts), share * counts.total()
    so_far = accumulate(counts[number] for number in numbers)
    return next((number for number, n in zip(numbers, so_far, strict=True) if n >= enough), 0)


def _first_images(messages: Sequence[Message], images: Images) -> Images:
    marks = dict.fromkeys(mark for each in messages for mark in MARK.findall(each["content"]))
    known = [mark for mark in marks if mark in images][:_MOST_IMAGES]
    sizes = zip(known, accumulate(len(images[mark]) for mark in known), strict=True)
    return {mark: images[mark] for mark, size in sizes if size <= _MOST_IMAGE_CHARACTERS}


class Runner:
    """Runs rollouts side by side, grades them, and records those that were scored."""

    def __init__(
        self,
        execute: Execute,
        scorecard: Scorecard,
        meter: Meter,
        endpoints: Endpoints,
        history: History,
        calls_per_case: float,
        watch: Watch | None = None,
    ) -> None:
        self.execute, self.scorecard, self.history = execute, scorecard, history
        self.meter, self.endpoints = meter, endpoints
        self.calls_per_case, self._watch = calls_per_case, watch
        self.new_context: Callable[[], contextvars.Context] = traced().copy
        self.on_outcome: Callable[[], None] = lambda: None
        self.grades: Callable[[Case], bool] = lambda _: True  # The others get a zero for now.
        self.stores_steps = False  # A tracker sets it.
        self.unscored: Counter[str] = Counter()
        self._seen: Counter[str] = Counter()
        self._rewriter_images = history.images
        # How many rollouts have taken each number of calls: to be graded, and for own embeddings.
        stored = (history.outcomes(each).values() for each in history.candidates.values())
        known = (outcome.grade.calls for outcomes in stored for outcome in outcomes)
        self._gradings = Counter(calls for calls in known if calls is not None)
        self._embeddings: Counter[int] = Counter()
        self._room = asyncio.Semaphore(rollouts_for(meter.slots.size))
        self._launching = asyncio.Lock()

    @property
    def calls_per_rollout(self) -> float:
        seen = self._seen
        own = seen["calls"] / seen["rollouts"] if seen["rollouts"] else self.calls_per_case
        return max(1.0, own + _quantile(self._embeddings, 0.5) + self._calls_per_grade)

    @property
    def _calls_per_grade(self) -> float:
        """Not just the mean: an evaluator may ask only about good answers, such as the winner's."""
        seen = self._gradings
        mean = sum(calls * times for calls, times in seen.items()) / max(1, seen.total())
        return max(self.scorecard.requests_per_case, mean, _quantile(seen, 0.9))

    async def run(self, candidate: Candidate, cases: Sequence[Case]) -> list[Outcome]:
        """An outcome for every case, in order. Only scored ones are stored and reused."""
        known = self.history.outcomes(candidate)
        new = {case.id: case for case in cases if case.id not in known}
        made = await self._each(partial(self._run_one, candidate), list(new.values()))
        fresh = dict(zip(new, made, strict=True))
        return [known.get(case.id) or fresh[case.id] for case in cases]

    async def run_work(self, work: Work, cases: Sequence[Case]) -> list[Outcome]:
        """Grade something other than a candidate. Its calls are stored, and its rollouts not."""
        return await self.summarize(work, cases, lambda outcome: outcome)

    async def summarize(
        self, work: Work, cases: Sequence[Case], keep: Callable[[Outcome], T]
    ) -> list[T]:
        """As `run_work`, but only what `keep` takes from each outcome stays in memory."""

        async def job(case: Case) -> T:
            return keep((await self._outcome(work, case))[0])

        return await self._each(job, cases)

    async def probe(self, work: Work, case: Case) -> Rollout:
        """An ungraded rollout. Raises Unscored after a provider's fault."""
        return (await self._each(partial(self._rollout, work), [case]))[0]

    async def grade(self, rollouts: Sequence[Rollout], by: Scorecard | None = None) -> list[Grade]:
        """The grades of rollouts that were made earlier, by the run's evaluators or by others."""

        async def job(rollout: Rollout) -> Grade:
            try:
                return await self._grade(rollout, by)
            except (Unscored, Refused) as error:
                return Grade(None, str(error))

        return await self._each(job, rollouts)

    async def rewrite(self, messages: Sequence[Message], salt: str) -> Reply:
        """The first images that the request mentions go with it, unless the model rejects them."""
        if images := _first_images(messages, self._rewriter_images):
            try:
                return await self._rewrite(messages, salt, images)
            except BadRequest as error:
                if self._rewriter_images:
                    logger.warning(f"The rewriter is shown no more images. {error}")
                self._rewriter_images = {}
        return await self._rewrite(messages, salt, {})

    async def _rewrite(self, messages: Sequence[Message], salt: str, images: Images) -> Reply:
        context = RolloutContext(_NO_CASE, self.meter, self.endpoints, "rewriter")
        context.images = images
        # A fresh context, or the graph would stream the reply as one of its own messages.
        return await asyncio.create_task(
            context.ask(messages, salt=salt), context=self.new_context()
        )

    async def _each(
        self, job: Callable[[C], Coroutine[Any, Any, T]], cases: Sequence[C]
    ) -> list[T]:
        results: dict[int, T] = {}
        # A task is let go as soon as it succeeds, since a batch may be very large.
        tasks: dict[int, asyncio.Task[T]] = {}

        def finish(index: int, task: asyncio.Task[T]) -> None:
            self._room.release()
            if not task.cancelled() and task.exception() is None:
                results[index] = tasks.pop(index).result()

        try:
            # One batch is launched whole, since providers and local models cache a shared prefix.
            async with self._launching if cases else nullcontext():
                for index, case in enumerate(cases):
                    await self._room.acquire()
                    # A fresh context, or the program would inherit the outer graph's config.
                    tasks[index] = asyncio.create_task(job(case), context=self.new_context())
                    tasks[index].add_done_callback(partial(finish, index))
                    if self.meter.halted:
                        break
        except asyncio.CancelledError:
            for task in tasks.values():
                task.cancel()
            raise
        finally:
            await asyncio.gather(*tasks.values(), return_exceptions=True)
        if self.meter.halted:
            raise self.meter.halted
        return [tasks[i].result() if i in tasks else results[i] for i in range(len(cases))]

    async def _run_one(self, candidate: Candidate, case: Case) -> Outcome:
        outcome, steps = await self._outcome(partial(self.execute, candidate.prompts), case)
        if outcome.grade.value is not None:
            await self._record(candidate, outcome, steps)
        return outcome

    async def _record(self, candidate: Candidate, outcome: Outcome, steps: Sequence[Step]) -> None:
        self._seen.update(rollouts=1, calls=len(outcome.rollout.calls))
        try:
            await self.history.record(candidate, outcome, steps)
        except RunError as error:
            self.meter.halt(error)

    async def _outcome(self, work: Work, case: Case) -> tuple[Outcome, Sequence[Step]]:
        """The steps to store come apart from the outcome, which stays in memory."""
        rollout, live = Rollout(case, None), self.scorecard.reads_steps
        recorder = StepRecorder(live=live) if live or self.stores_steps else None
        steps: Sequence[Step] = ()
        try:
            with recording(recorder):
                rollout = await self._rollout(work, case)
            seen = recorder.steps() if recorder else ()
            if self.stores_steps:
                steps = plain_steps(seen) if live else seen
            whole = replace(rollout, steps=seen) if live else rollout
            grade = await self._grade(whole) if self.grades(case) else Grade(0.0)
        except (InputError, RunError) as error:
            self.meter.halt(error)
        except BudgetExhausted as error:
            return Outcome(rollout, Grade(None, str(error))), ()
        except (Unscored, Refused) as error:
            grade = Grade(None, str(error))
        if grade.value is None:
            self.unscored[grade.feedback[:300]] += 1
        self.on_outcome()
        return Outcome(rollout, grade), steps

    async def _grade(self, rollout: Rollout, by: Scorecard | None = None) -> Grade:
        gate, scorecard = _CountingGate(self.meter), by or self.scorecard
        judge = RolloutContext(rollout.case, gate, self.endpoints, "judge")
        PAY.set(partial(pay_for_embeddings, judge))  # Each rollout's task has its own context.
        watched = partial(self._watch, judge) if self._watch else None
        grade = await scorecard.grade(rollout, judge.ask, watched)
        if judge.fault:
            raise judge.fault
        if rollout.error is None and (scorecard.users_own or scorecard.hosted_embeddings):
            self._gradings[len(gate.keys)] += 1
            return replace(grade, calls=len(gate.keys))
        return grade

    async def _rollout(self, work: Work, case: Case) -> Rollout:
        context = RecordedContext(case, self.meter, self.endpoints)
        try:
            output, problem = await work(context), None
        except (InputError, RunError, Unscored):
            raise
        except Exception as error:
            output, problem = None, reason_for_zero(error)
        finally:
            if context.fault:
                raise context.fault
        if context.embedding_requests:
            self._embeddings[context.embedding_requests] += 1
        if not isinstance(output, str):
            output = json.loads(to_json(output))
        return Rollout(case, output, context.calls, problem)


def reason_for_zero(error: Exception) -> str:
    """Raises Unscored where the cause is not the program, but a service that it calls."""
    if isinstance(error, Refused):
        return str(error)
    fault = classify(error)
    outside = fault and (fault.passing or fault.kind in ("key", "model", "quota"))
    if fault and outside and not (fault.kind == "timeout" and _timed_itself_out(error)):
        raise Unscored(f"A service that the program calls failed: {brief(error)}") from error
    return redact(f"{type(error).__name__}: {error}")[:1000]


_OWN_CLOCKS = {"builtins", "langgraph", "multiprocessing", "subprocess"}
_SOCKETS_WORDS = re.compile(r"^timed out$|operation timed out$|^\[(Errno|WinError) \d+\]")


def _timed_itself_out(error: BaseException) -> bool:
    """Whether a limit on the program's own time ran out, and not a client's wait for a server."""
    for _ in range(20):
        if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
            return type(error).__module__.partition(".")[0] in _OWN_CLOCKS and not _on_wire(error)
        grouped = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = grouped or error.__cause__ or error.__context__ or error
    return False


def _on_wire(error: BaseException) -> bool:
    """Sockets and aiohttp raise the very class that `asyncio.wait_for` does."""
    places = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return bool(_SOCKETS_WORDS.search(str(error)) or (places and places[-1].startswith("aiohttp")))


_FEW = 0.2
_LEAST_WAIT = 0.25
_STEPS = 5
_REMEMBERED = 9  # Batches.


class Stragglers:
    """Jobs that were left behind go on, so what they pay for is stored and used later."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Future[object]] = {}
        self._left_behind: set[Hashable] = set()
        self._times: deque[float] = deque(maxlen=_REMEMBERED)

    async def run(
        self, jobs: Mapping[Hashable, Callable[[], Awaitable[object]]], *, alike: bool = False
    ) -> None:
        """Wait for nearly all of the jobs. One whose key is still running is not started again.

        Where the jobs are `alike` in length, even a small batch may leave one behind.
        """
        self._collect()
        for key in [key for key in jobs if key not in self._running]:
            self._running[key] = asyncio.ensure_future(jobs[key]())
        tasks = {key: self._running[key] for key in jobs if key not in self._left_behind}
        if tasks:
            await self._wait(set(tasks.values()), max(alike, _FEW * len(tasks)))
        self._left_behind.update(key for key, task in tasks.items() if not task.done())
        self._collect()
        for task in tasks.values():
            if task.done():
                task.result()

    async def finish(self) -> None:
        while waiting := [task for task in self._running.values() if not task.done()]:
            await asyncio.wait(waiting)
        self._collect()

    async def _wait(self, tasks: set[asyncio.Future[object]], few: float) -> None:
        clock = asyncio.get_running_loop().time
        started = clock()
        await _all_but(few, tasks)
        # Earlier batches count too, since most of this one may have been stored or denied.
        self._times.append(clock() - started)
        patience, steps = max(_LEAST_WAIT, self._times[-1], median_high(self._times)), 0
        # In steps, so that a pause of this whole process does not pass for a slow call.
        while steps < _STEPS and (tasks := {task for task in tasks if not task.done()}):
            done, _ = await asyncio.wait(tasks, timeout=patience / _STEPS)
            steps = 0 if done else steps + 1

    def _collect(self) -> None:
        """Forget the finished jobs, and raise the error of any that failed."""
        finished = [key for key, task in self._running.items() if task.done()]
        self._left_behind.difference_update(finished)
        errors = [self._running.pop(key).exception() for key in finished]
        if error := next(filter(None, errors), None):
            raise error

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """After an error the calls in flight are let finish; after an interrupt they are not."""
        tasks = list(self._running.values())
        for task in tasks if kind and not issubclass(kind, Exception) else ():
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _all_but(few: float, tasks: set[asyncio.Future[object]]) -> None:
    enough, left = asyncio.Event(), set(tasks)

    def count(task: asyncio.Future[object]) -> None:
        left.discard(task)
        if len(left) <= few:
            enough.set()

    for task in tasks:
        task.add_done_callback(count)
    await enough.wait()
