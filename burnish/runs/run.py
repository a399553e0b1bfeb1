"""A run that this process is working on."""

import math
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from burnish.core import Budget, Candidate, Case, Outcome, Spend
from burnish.core.settings import Settings
from burnish.data.groups import group_in
from burnish.errors import BurnishError, RunError
from burnish.evals.scorecard import Scorecard
from burnish.rollouts.endpoints import Endpoint, Endpoints
from burnish.rollouts.faults import Fault
from burnish.rollouts.meter import Charge, Ledger, Meter
from burnish.rollouts.program import Program
from burnish.rollouts.runner import Execute, Runner, Watch, rollouts_for, untraced
from burnish.runs.experiment import Experiment, Remote
from burnish.runs.plan import (
    CALLS_WITHOUT_A_BUDGET,
    Splits,
    calls_to_test,
    check_new_budget,
    default_concurrency,
)
from burnish.runs.result import Result
from burnish.runs.roles import Roles
from burnish.store import Store
from burnish.store.events import (
    HeldOut,
    ParameterRefused,
    RoundEnded,
    RunStopped,
    Theme,
)
from burnish.store.history import History
from burnish.store.runs import Calls, RunRecord, Runs
from burnish.strategies.base import Search

SPARE_CALLS = 8  # Held for those that a crash during the test would leave charged and unanswered.


@dataclass(frozen=True)
class Progress:
    """`score` is the leader's, on so many validation `cases`. `fraction` is of the nearest cap."""

    stage: str
    round: int
    score: float | None
    cases: int
    spent: Spend
    fraction: float


class Observer:
    """Follows a run from outside. Nothing that it does may change the run."""

    async def started(self, run: "Run") -> None: ...

    def progressed(self, progress: Progress) -> None: ...

    def noted(self, text: str) -> None:
        """Something that the user should read."""

    def estimated(self, text: str) -> None:
        """What the first calls used, and what that makes of the estimate."""

    def themes_chosen(self, themes: Sequence[Theme]) -> None:
        """What a log's users want, before the search for it begins."""

    async def ended(self, run: "Run", result: Result | None) -> None:
        """`result` is None if the run was stopped."""


@dataclass
class Run:
    """A stored run, open in this process: its cases, its history and its way to spend."""

    store: Store
    record: RunRecord
    experiment: Experiment
    splits: Splits
    runner: Runner
    observers: Sequence[Observer] = ()
    stage: str = "prepare"
    result: Result | None = field(default=None, repr=False)
    match_charge: Charge | None = None  # What the strong model's trial took.
    ends_unstarted: bool = False  # It was opened only to be prepared.

    @property
    def history(self) -> History:
        return self.runner.history

    @cached_property
    def search(self) -> Search:
        experiment = self.experiment
        return Search(
            self.splits["train"],
            self.splits["validation"],
            experiment.program,
            experiment.scorecard,
            experiment.settings,
            self.history,
            self.runner,
            rewrite_prompt=experiment.rewrite_prompt,
            user_of=self.user_of,
        )

    def user_of(self, case: Case) -> str:
        """Whose row it is. One that has no group stands alone."""
        column = self.experiment.data.get("group")
        return (column and group_in(case, column)) or case.id

    @cached_property
    def ids(self) -> dict[str, frozenset[str]]:
        return {split: frozenset(c.id for c in cases) for split, cases in self.splits.items()}

    @property
    def test_cases(self) -> Sequence[Case]:
        """As much of the test split as the budget was found to afford."""
        held_out = self.history.latest(HeldOut)
        return self.splits["test"][: held_out.cases if held_out else None]

    @property
    def why_stopped(self) -> str | None:
        """Why the search is over, or None while it goes on."""
        last = self.history.latest(RoundEnded)
        return last.stop if last else None

    def outcomes_on(self, candidate: Candidate, split: str) -> Sequence[Outcome]:
        ids = self.ids[split]
        return [each for case, each in self.history.outcomes(candidate).items() if case in ids]

    def set_test_share_aside(self) -> None:
        meter, per_rollout = self.runner.meter, self.runner.calls_per_rollout
        calls = calls_to_test(self.experiment, len(self.test_cases), per_rollout)
        billed = sum(count for kind, count in meter.faults.items() if Fault(kind).charged)
        wasted = billed / max(1, meter.ledger.calls)
        varies = per_rollout != round(per_rollout)
        orphans = min(SPARE_CALLS, len(self.test_cases) // 3)
        margin = 1.5 * min(wasted, 0.5) + 0.15 * varies
        meter.ledger.held = math.ceil(calls * (1 + margin) + max(orphans, 0.02 * calls))
        if meter.ledger.counts_usage:
            meter.ledger.held_charge = self._test_charge()
        if each := self.match_charge:
            cases = len(self.test_cases)
            meter.ledger.held_apart = Charge(cases * each.tokens, cases * (each.cost or 0.0))

    def _test_charge(self) -> Charge:
        """What a call of the test takes. With many demos, the leader's are far dearer than most."""
        last = self.history.latest(RoundEnded)
        pair = (self.search.baseline, self.history.candidates[last.best]) if last else ()
        outcomes = (self.history.outcomes(each).values() for each in pair)
        sides = [[c.reply for each in side for c in each.rollout.calls] for side in outcomes]
        tokens = [fmean(r.input_tokens + r.output_tokens for r in side) for side in sides if side]
        costs = [fmean(reply.cost or 0.0 for reply in side) for side in sides if side]
        return Charge(round(fmean(tokens or [0])), fmean(costs or [0]))

    @property
    def progress(self) -> Progress:
        ledger, last = self.runner.meter.ledger, self.history.latest(RoundEnded)
        score, cases = (last.score, last.cases) if last else (None, 0)
        return Progress(self.stage, self.search.round, score, cases, ledger.spent, ledger.fraction)

    def report(self, stage: str | None = None) -> None:
        self.stage = stage or self.stage
        for observer in self.observers:
            observer.progressed(self.progress)

    async def remember_remedy(self, endpoint: Endpoint, remedy: str) -> None:
        await self.history.log(ParameterRefused(endpoint.id, remedy))
        self.note(endpoint.explain(remedy))

    def note(self, text: str) -> None:
        for observer in self.observers:
            observer.noted(text)


@asynccontextmanager
async def open_run(
    store: Store, record: RunRecord, experiment: Experiment, observers: Sequence[Observer] = ()
) -> AsyncIterator[Run]:
    """Claim a stored run, and load all that it has paid for."""
    runs, calls = Runs(store), Calls(store, record.id)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(runs.claimed(record))
        splits = await store.do(runs.cases, record)
        spent = await store.do(calls.spend)
        check_new_budget(experiment, record.spec["budget"], spent, len(splits["test"]))
        runner = await stack.enter_async_context(
            open_runner(
                calls,
                [case for cases in splits.values() for case in cases],
                experiment.program,
                experiment.scorecard,
                experiment.roles,
                experiment.budget,
                experiment.settings,
                spent,
                experiment.remote,
                experiment.watch,
            )
        )
        run = Run(store, record, experiment, splits, runner, observers)
        runner.meter.on_answer = run.report
        runner.new_context, runner.endpoints.on_remedy = untraced().copy, run.remember_remedy
        for refused in runner.history.events(ParameterRefused):
            runner.endpoints.remedies[refused.endpoint].append(refused.remedy)
        await store.do(runs.set_spec, record, experiment.spec())
        await store.do(mark_running, runs, record)
        failure: BaseException | None = None
        try:
            for observer in observers:
                await observer.started(run)
            async with run.search.stragglers:
                yield run
        except BaseException as error:
            failure = error
            raise
        finally:
            await _end(run, failure)


async def _end(run: Run, failure: BaseException | None) -> None:
    if run.ends_unstarted:
        await run.store.do(Runs(run.store).set_status, run.record, "created")
    elif run.result is None:
        await run.store.do(mark_stopped, Runs(run.store), run.record, failure)
    for observer in run.observers:
        await observer.ended(run, run.result)


def mark_running(runs: Runs, record: RunRecord) -> None:
    """An earlier reason goes, or it would be given for a process that is killed later."""
    with runs.store.transaction():
        runs.forget(record, RunStopped)
        runs.set_status(record, "running")


def mark_stopped(runs: Runs, record: RunRecord, failure: BaseException | None) -> None:
    reason = "It was interrupted, by Ctrl-C or a request to stop."
    if isinstance(failure, Exception):
        error = _unwrapped(failure)
        explained = isinstance(error, BurnishError)
        reason = str(error) if explained else f"It failed with {type(error).__name__}: {error}"
    # On a full disk this fails too, and a run with no process counts as stopped anyway.
    with suppress(BurnishError), runs.store.transaction():
        runs.log(record, RunStopped(reason))
        runs.set_status(record, "stopped")


@asynccontextmanager
async def open_runner(
    calls: Calls,
    cases: Iterable[Case],
    program: Program,
    scorecard: Scorecard,
    roles: Roles,
    budget: Budget | None,
    settings: Settings,
    spent: Spend,
    remote: Remote | None = None,
    watch: Watch | None = None,
    shared: Meter | None = None,
    moved: Mapping[str, str] | None = None,
) -> AsyncIterator[Runner]:
    """Put together what runs rollouts. With another runner's meter, it shares that budget."""
    store = calls.store
    async with AsyncExitStack() as stack:
        endpoints = Endpoints(roles.models, budget, roles.chosen(settings), moved)
        stack.push_async_callback(endpoints.close)
        for role in roles.models:
            await endpoints.get(role=role)  # Any download comes before the clock starts.
        history = await store.do(History, store, calls.run, cases)
        targets = [roles.models["target"]] if "target" in roles.models else []
        size = settings.concurrency or default_concurrency([*targets, *program.models])
        execute: Execute = program.run
        if remote:
            cluster = remote(program, roles.models.get("target"), settings, rollouts_for(size))
            execute = await stack.enter_async_context(cluster)
        ledger = Ledger(budget or Budget(calls=CALLS_WITHOUT_A_BUDGET), spent)
        answered = await store.do(calls.answered_keys)
        meter = shared or Meter(calls, ledger, answered, size, settings.timeout)
        try:
            yield Runner(
                execute, scorecard, meter, endpoints, history, program.calls_per_case, watch
            )
        except Exception as error:
            meter.halted = meter.halted or RunError("The run has stopped.")
            await meter.drain()
            raise _unwrapped(error)  # noqa: B904


def _unwrapped(error: Exception) -> Exception:
    """A strategy's task group wraps the error that stopped the run."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
