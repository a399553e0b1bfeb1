"""A run that this process is working on."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

from burnish.core import Case, Spend
from burnish.errors import BurnishError
from burnish.rollouts.context import untraced
from burnish.rollouts.runner import Runner, Watcher
from burnish.runs.experiment import Experiment
from burnish.runs.machinery import open_runner
from burnish.runs.plan import Splits, check_new_budget, tests_per_case
from burnish.runs.result import Result
from burnish.store import Store
from burnish.store.calls import Calls
from burnish.store.history import History
from burnish.store.runs import RunRecord, Runs
from burnish.strategies.search import Search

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


class Observer(Watcher):
    """Follows a run from outside. Nothing that it does may change the run."""

    async def started(self, run: "Run") -> None: ...

    def progressed(self, progress: Progress) -> None: ...

    def noted(self, text: str) -> None:
        """Something that the user should read."""

    async def ended(self, run: "Run", result: Result | None) -> None:
        """`result` is None if the run was stopped."""


@dataclass
class Run:
    store: Store
    record: RunRecord
    experiment: Experiment
    splits: Splits
    runner: Runner
    observers: Sequence[Observer] = ()
    stage: str = "prepare"
    result: Result | None = field(default=None, repr=False)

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
        )

    @cached_property
    def ids(self) -> dict[str, frozenset[str]]:
        return {split: frozenset(c.id for c in cases) for split, cases in self.splits.items()}

    @property
    def test_cases(self) -> Sequence[Case]:
        """As much of the test split as the budget was found to afford."""
        return self.splits["test"][: self.history.latest("test_size").get("cases")]

    def set_test_share_aside(self) -> None:
        meter, per_rollout = self.runner.meter, self.runner.calls_per_rollout
        calls = len(self.test_cases) * tests_per_case(self.experiment) * per_rollout
        wasted = (meter.faults["timeout"] + meter.faults["dropped"]) / max(1, meter.ledger.calls)
        varies = per_rollout != round(per_rollout)
        orphans = min(SPARE_CALLS, len(self.test_cases) // 3)
        margin = 1.5 * min(wasted, 0.5) + 0.15 * varies
        meter.ledger.held = math.ceil(calls * (1 + margin) + max(orphans, 0.02 * calls))

    @property
    def progress(self) -> Progress:
        ledger, last = self.runner.meter.ledger, self.history.latest("round")
        score, cases = last.get("score"), last.get("cases", 0)
        return Progress(self.stage, self.search.round, score, cases, ledger.spent, ledger.fraction)

    def report(self, stage: str | None = None) -> None:
        self.stage = stage or self.stage
        for observer in self.observers:
            observer.progressed(self.progress)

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
            )
        )
        run = Run(store, record, experiment, splits, runner, observers)
        runner.watchers, runner.meter.on_answer = list(observers), run.report
        runner.new_context = untraced().copy
        await store.do(runs.set_spec, record, experiment.spec())
        await store.do(runs.set_status, record, "running")
        try:
            for observer in observers:
                await observer.started(run)
            async with run.search.stragglers:
                yield run
        finally:
            await _end(run)


async def _end(run: Run) -> None:
    if run.result is None:
        # On a full disk this fails too, and a run with no process counts as stopped anyway.
        with suppress(BurnishError):
            await run.store.do(Runs(run.store).set_status, run.record, "stopped")
    for observer in run.observers:
        await observer.ended(run, run.result)
