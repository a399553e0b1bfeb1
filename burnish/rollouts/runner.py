"""Running candidates on cases and grading them, many at a time."""

import asyncio
import contextvars
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any, TypeVar

from burnish.core import Candidate, Case, Grade, Message, Outcome, Prompt, Reply, Rollout, to_json
from burnish.errors import InputError, RunError
from burnish.evals.scorecard import Scorecard
from burnish.models.secrets import redact
from burnish.rollouts.endpoints import Endpoints
from burnish.rollouts.faults import BudgetExhausted, Refused, Unscored, brief, classify
from burnish.rollouts.meter import Meter
from burnish.rollouts.trace import Trace
from burnish.store.history import History

T = TypeVar("T")
Work = Callable[[Trace], Awaitable[Any]]
Execute = Callable[[Mapping[str, Prompt], Trace], Awaitable[Any]]
_NO_CASE = Case({})


def rollouts_for(slots: int) -> int:
    """A few more rollouts than slots, so that one is always ready when a slot comes free."""
    return slots + max(1, slots // 4)


class Watcher:
    """Is told of each rollout. It must not block, and must not raise."""

    def around(self, candidate: Candidate, case: Case) -> AbstractContextManager[object]:
        """Entered in the rollout's own context, around the program and the evaluators."""
        return nullcontext()

    def graded(self, candidate: Candidate, outcome: Outcome) -> None:
        """Called inside `around`."""


class Runner:
    def __init__(
        self,
        execute: Execute,
        scorecard: Scorecard,
        meter: Meter,
        endpoints: Endpoints,
        history: History,
        calls_per_case: float,
    ) -> None:
        self.execute, self.scorecard, self.history = execute, scorecard, history
        self.meter, self.endpoints = meter, endpoints
        self.calls_per_case = calls_per_case
        self.watchers: list[Watcher] = []
        self.new_context: Callable[[], contextvars.Context] = contextvars.Context
        self.on_outcome: Callable[[], None] = lambda: None
        self.unscored: Counter[str] = Counter()
        self._seen: Counter[str] = Counter()
        self._room = asyncio.Semaphore(rollouts_for(meter.slots.size))
        self._launching = asyncio.Lock()

    @property
    def calls_per_rollout(self) -> float:
        seen = self._seen
        own = seen["calls"] / seen["rollouts"] if seen["rollouts"] else self.calls_per_case
        return max(1.0, own + self.scorecard.calls_per_case)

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
            return keep(await self._outcome(work, case))

        return await self._each(job, cases)

    async def probe(self, work: Work, case: Case) -> Rollout:
        """An ungraded rollout. Raises Unscored after a provider's fault."""
        return (await self._each(partial(self._rollout, work), [case]))[0]

    async def rewrite(self, messages: Sequence[Message], salt: str) -> Reply:
        trace = Trace(_NO_CASE, self.meter, self.endpoints, "rewriter")
        return await trace.ask(messages, salt=salt)

    async def _each(
        self, job: Callable[[Case], Coroutine[Any, Any, T]], cases: Sequence[Case]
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
        with ExitStack() as stack:
            for watcher in self.watchers:
                stack.enter_context(watcher.around(candidate, case))
            outcome = await self._outcome(partial(self.execute, candidate.prompts), case)
            if outcome.grade.value is not None:
                await self._record(candidate, outcome)
            for watcher in self.watchers:
                watcher.graded(candidate, outcome)
        return outcome

    async def _record(self, candidate: Candidate, outcome: Outcome) -> None:
        self._seen.update(rollouts=1, calls=len(outcome.rollout.calls))
        try:
            await self.history.record(candidate, outcome)
        except RunError as error:
            self.meter.halt(error)

    async def _outcome(self, work: Work, case: Case) -> Outcome:
        rollout = Rollout(case, None)
        try:
            rollout = await self._rollout(work, case)
            judge = Trace(case, self.meter, self.endpoints, "judge")
            grade = await self.scorecard.grade(rollout, judge.ask)
            if judge.fault:
                raise judge.fault
        except (InputError, RunError) as error:
            self.meter.halt(error)
        except BudgetExhausted as error:
            return Outcome(rollout, Grade(None, str(error)))
        except (Unscored, Refused) as error:
            grade = Grade(None, str(error))
        if grade.value is None:
            self.unscored[grade.feedback[:300]] += 1
        self.on_outcome()
        return Outcome(rollout, grade)

    async def _rollout(self, work: Work, case: Case) -> Rollout:
        trace = Trace(case, self.meter, self.endpoints)
        try:
            output, problem = await work(trace), None
        except (InputError, RunError, Unscored):
            raise
        except Exception as error:
            output, problem = None, reason_for_zero(error)
        finally:
            if trace.fault:
                raise trace.fault
        if not isinstance(output, str):
            output = json.loads(to_json(output))
        return Rollout(case, output, trace.calls, problem)


def reason_for_zero(error: Exception) -> str:
    """A provider's fault outside the meter leaves the case unscored."""
    if isinstance(error, Refused):
        return str(error)
    fault = classify(error)
    if fault and fault.kind in ("rate limit", "server", "quota", "key"):
        raise Unscored(f"A service that the program calls failed: {brief(error)}") from error
    return redact(f"{type(error).__name__}: {error}")[:1000]
