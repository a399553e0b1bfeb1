"""Creating a run, starting it, and taking it up again."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from burnish.core import Budget, Case
from burnish.errors import BurnishError, RunError
from burnish.graphs.optimize import build_optimize
from burnish.nodes.state import State, Step
from burnish.rollouts.context import untraced
from burnish.runs.experiment import Experiment
from burnish.runs.plan import Plan
from burnish.runs.result import Result, result_of
from burnish.runs.run import Observer, Run, open_run
from burnish.store import Store
from burnish.store.calls import Calls
from burnish.store.runs import RunRecord, Runs
from burnish.tracking import trackers

_STEPS = 10**9  # The budget ends a run, not a count of steps.


def create(
    store: Store, experiment: Experiment, plan: Plan, name: str | None, stem: str = "run"
) -> RunRecord:
    """Store a run that has not started. With no name, it takes the first free one from `stem`."""
    runs = Runs(store)
    with store.transaction():
        name = runs.free_name(stem) if name is None else name
        return runs.create(name, experiment.spec(), plan.splits)


def stored_cases(store: Store, record: RunRecord) -> list[Case]:
    splits = Runs(store).cases(record)
    whole = record.spec["settings"]["train_ratio"] is None
    return splits["train"] if whole else [case for cases in splits.values() for case in cases]


def reopen(
    store: Store, record: RunRecord, *, budget: Budget | None = None, base_url: str | None = None
) -> Experiment:
    """A stored run's experiment, from its own copy of the cases."""
    experiment = Experiment.from_spec(record.spec, stored_cases(store, record), base_url=base_url)
    experiment.check_unchanged(record.name, record.spec)
    return replace(experiment, budget=budget or experiment.budget)


async def start(
    store: Store,
    record: RunRecord,
    experiment: Experiment,
    observers: Sequence[Observer] = (),
    *,
    fresh: bool = False,
) -> Result:
    """Run to the end, from wherever it has got to."""
    if record.result is not None:
        return result_of(record)
    async with running(store, record, experiment, observers, fresh=fresh) as run:
        await _drive(run)
    assert run.result is not None
    return run.result


@asynccontextmanager
async def running(
    store: Store,
    record: RunRecord,
    experiment: Experiment,
    observers: Sequence[Observer],
    *,
    fresh: bool,
) -> AsyncIterator[Run]:
    """A `fresh` run that fails before any answer is removed, so that its name can be used again."""
    observers = [*observers, *await asyncio.to_thread(trackers)]
    try:
        async with open_run(store, record, experiment, observers) as run:
            yield run
    except BurnishError as error:
        if fresh and await store.do(_discard_if_empty, store, record):
            raise
        if isinstance(error, RunError):
            advice = f"Nothing paid for is lost: `burnish resume {record.name}` goes on from here."
            raise RunError(f"{error} {advice}") from None
        raise


async def _drive(run: Run) -> None:
    def bind(step: Step) -> Callable[[State], Awaitable[State]]:
        async def node(state: State) -> State:
            return await step(run)

        return node

    graph = build_optimize(bind).compile(name="burnish.optimize")
    work = graph.ainvoke({"name": run.record.name}, {"recursion_limit": _STEPS})
    # A fresh context, or inside a user's graph these steps would join its checkpoints.
    await asyncio.create_task(work, context=untraced())


def _discard_if_empty(store: Store, record: RunRecord) -> bool:
    with suppress(RunError):
        if not Calls(store, record.id).spend().calls:
            Runs(store).delete(record)
            return True
    return False
