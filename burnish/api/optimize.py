"""`optimize`, `resume` and `load_result`."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any

from burnish.api.arguments import as_budget, as_cases, as_program, as_scorecard, as_settings
from burnish.api.deriving import Changes, continued
from burnish.api.lifecycle import create, reopen, start
from burnish.api.sync import synchronous
from burnish.core import Budget
from burnish.errors import InputError
from burnish.runs.experiment import Experiment, cases_digest
from burnish.runs.plan import make_plan
from burnish.runs.recasting import Recasting
from burnish.runs.result import Result, result_of
from burnish.runs.roles import cast_roles
from burnish.runs.run import Observer, Progress
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs
from burnish.strategies import strategy_from
from burnish.strategies.base import Strategy

logger = logging.getLogger("burnish")


class _Caller(Observer):
    """Notes go to the log, and progress to the caller's function."""

    def __init__(self, progress: Callable[[Progress], object] | None) -> None:
        self._progress = progress

    def noted(self, text: str) -> None:
        logger.warning(text)

    def progressed(self, progress: Progress) -> None:
        try:
            if self._progress:
                self._progress(progress)
        except Exception:
            self._progress = None
            logger.exception("The progress function failed, and will not be called again.")


async def aoptimize(
    program: Any,
    cases: Any = None,
    evaluators: Any = None,
    *,
    model: Any = None,
    rewriter: Any = None,
    budget: Budget | None = None,
    strategy: str | Strategy | None = None,
    name: str | None = None,
    freeze: Sequence[str] = (),
    progress: Callable[[Progress], object] | None = None,
    **settings: Any,
) -> Result:
    """Search for better prompts within the budget, and test the winner on held-out cases.

    `program` is a prompt's text, None to draft one, a Runnable, an `App` or an `Individual`.
    `cases` come from `load_cases`, or are anything that it reads. Without `evaluators`, the task
    is inferred from the expected values. A second call with the same `name` resumes the run, or
    returns its result. A `Result` as the program continues that run from its winner, on its own
    cases and split, with whatever is not given again left as it was.

    The settings are seed, concurrency, timeout, rounds, train_ratio, demos, reasoning,
    max_length, reply_tokens, dask and workers.
    """

    def assemble() -> Experiment:
        chosen = as_settings(settings)
        loaded = as_cases(cases, program)
        scorecard, task = as_scorecard(evaluators, loaded)
        made = as_program(
            program, loaded, scorecard, task, freeze=freeze, reasoning=chosen.reasoning
        )
        roles = cast_roles(made, scorecard, chosen, model=model, rewriter=rewriter)
        limit, search = as_budget(budget), strategy_from(strategy or "auto")
        return Experiment(made, loaded, scorecard, roles, limit, search, chosen, task)

    if isinstance(program, Result):
        if freeze:
            raise InputError("A continued run freezes what its parent did; leave freeze out.")
        as_settings(settings)
        models = Recasting(model, rewriter=rewriter, live=program._model)
        parts = (as_budget(budget), strategy, settings, program._program, evaluators)
        return await _continue(program.name, cases, Changes(models, *parts), name, progress)
    if cases is None:
        raise InputError("There are no cases; pass a file's path, a list of dicts or a DataFrame.")
    experiment = await asyncio.to_thread(assemble)
    with await asyncio.to_thread(Store) as store:
        record, fresh = await store.do(find_or_create, store, experiment, name)
        if record.result is not None:
            return _finished(record.result, experiment)
        return await start(store, record, experiment, [_Caller(progress)], fresh=fresh)


async def _continue(
    parent: str,
    cases: Any,
    changes: Changes,
    name: str | None,
    progress: Callable[[Progress], object] | None,
) -> Result:
    def prepare(store: Store) -> tuple[Experiment, RunRecord, bool]:
        source = Runs(store).get(parent)
        if cases is not None and cases_digest(as_cases(cases)) != source.spec["data"]["digest"]:
            raise InputError(f"These are not the cases of '{parent}', which are kept; pass None.")
        new = continued(store, source, changes)
        if name and (record := Runs(store).find(name)) and record.spec["parent"] == parent:
            new.experiment.check_unchanged(name, record.spec)
            return new.experiment, record, False
        for warning in new.plan.warnings:
            logger.warning(warning)
        return new.experiment, new.create(store, name), True

    with await asyncio.to_thread(Store) as store:
        experiment, record, fresh = await store.do(prepare, store)
        if record.result is not None:
            return _finished(record.result, experiment)
        return await start(store, record, experiment, [_Caller(progress)], fresh=fresh)


def _finished(stored: dict[str, Any], experiment: Experiment) -> Result:
    target = experiment.roles.target_as_measured(stored["bundle"]["models"])
    return Result(stored, experiment.program, target)


async def aresume(
    name: str,
    *,
    budget: Budget | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Result:
    """Start or finish a stored run. A `budget` replaces its own, and counts what it has spent."""
    with await asyncio.to_thread(Store) as store:
        record = await store.do(Runs(store).get, name)
        if record.result is not None:
            return result_of(record)
        experiment = await store.do(lambda: reopen(store, record, budget=as_budget(budget)))
        return await start(store, record, experiment, [_Caller(progress)])


optimize = synchronous(aoptimize)
resume = synchronous(aresume)


def load_result(name: str) -> Result:
    """The result of a finished run."""
    with Store(read_only=True) as store:
        return result_of(Runs(store).get(name))


def find_or_create(
    store: Store, experiment: Experiment, name: str | None
) -> tuple[RunRecord, bool]:
    if name is not None and (record := Runs(store).find(name)):
        experiment.program.check(experiment.cases)  # It may settle a part of the program's spec.
        experiment.check_unchanged(name, record.spec)
        return record, False
    plan = make_plan(experiment)
    for warning in (*getattr(experiment.cases, "notes", ()), *plan.warnings):
        logger.warning(warning)
    return create(store, experiment, plan, name), True
