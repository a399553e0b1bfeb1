"""Creating a run, starting it, taking it up again, and making a new one from it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from burnish.api.build import build, check_match, spec_of
from burnish.api.review import review_of, warnings_of
from burnish.api.spec import RunSpec
from burnish.core import Prompt
from burnish.core.prompt import prompts_from_dict
from burnish.errors import BurnishError, InputError, RunError
from burnish.graphs.optimize import graph
from burnish.nodes.optimize import RunContext
from burnish.programs import program_from_spec
from burnish.rollouts.runner import untraced
from burnish.runs.experiment import Experiment
from burnish.runs.plan import Plan, make_plan
from burnish.runs.result import Result
from burnish.runs.roles import Recasting, with_model
from burnish.runs.run import Observer, Run, open_run
from burnish.store import Store
from burnish.store.events import Discovered, Drafted, Event, ParameterRefused, ThemesChosen
from burnish.store.reader import RunView
from burnish.store.runs import Calls, RunRecord, Runs
from burnish.tracking import trackers

logger = logging.getLogger("burnish")
MAX_STEPS = 10**9  # The budget ends a run, not a count of steps.


def prepared(spec: RunSpec) -> tuple[Experiment, Plan]:
    """A new experiment and its plan. Nothing is stored or spent."""
    plan = make_plan(experiment := build(spec))
    # The stored cases lack the skipped rows and some duplicates, so a review could not find these.
    data = {**experiment.data, "warnings": warnings_of(experiment, plan)}
    return replace(experiment, data=data), plan


def prepared_again(store: Store, record: RunRecord) -> tuple[Experiment, Plan]:
    """A stored experiment and its plan, on its own split."""
    experiment = reopen(spec_of(store, record))
    plan = make_plan(experiment, Runs(store).cases(record))
    return experiment, replace(plan, warnings=experiment.data.get("warnings", plan.warnings))


def create(
    store: Store, experiment: Experiment, plan: Plan, name: str | None, stem: str = "run"
) -> RunRecord:
    """Store a run that has not started. With no name, it takes the first free one from `stem`."""
    runs = Runs(store)
    with store.transaction():
        name = runs.free_name(stem) if name is None else name
        record = runs.create(name, experiment.spec(), plan.splits)
        runs.log(record, review_of(experiment, plan))
    return record


def find_or_create(
    store: Store, experiment: Experiment, name: str | None
) -> tuple[RunRecord, bool]:
    """The run of that name if it is this experiment, or else a new one; and whether it is new."""
    if name is not None and (record := Runs(store).find(name)) and record.kind != "compare":
        experiment.program.check(experiment.cases)  # It may settle a part of the program's spec.
        experiment.check_unchanged(name, record.spec)
        return record, False
    plan = make_plan(experiment)
    for warning in warnings_of(experiment, plan):
        logger.warning(warning)
    return create(store, experiment, plan, name), True


def reopen(spec: RunSpec) -> Experiment:
    """A stored run's experiment, to go on with. Its scores must still mean what they did."""
    # The run's server may have moved, but a new rewriter is not there unless the old one was.
    experiment = build(spec.changed(**dict.fromkeys(Recasting.CHANGEABLE)))
    experiment.check_unchanged(spec.stored.name, spec.stored.spec)
    roles, models = experiment.roles, spec.models
    for role in ("rewriter", "match"):
        new = (getattr(models, role), getattr(models, f"{role}_base_url"))
        roles = with_model(roles, role, *new, models.params.get(role, {}))
    check_match(experiment := replace(experiment, roles=roles))
    return experiment


def result_of(record: RunRecord) -> Result:
    if record.result is None:
        raise InputError(
            f"The run '{record.name}' has not finished (it is {record.status}); "
            f"`burnish resume {record.name}` finishes it."
        )
    return Result(record.result, program_from_spec)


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
        work = graph.ainvoke({}, {"recursion_limit": MAX_STEPS}, context=RunContext(run))
        # A fresh context, or inside a user's graph these steps would join its checkpoints.
        await asyncio.create_task(work, context=untraced())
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
    observers = [*observers, *await asyncio.to_thread(trackers)]
    async with (
        resumable(store, record, fresh=fresh),
        open_run(store, record, experiment, observers) as run,
    ):
        yield run


@asynccontextmanager
async def resumable(store: Store, record: RunRecord, *, fresh: bool) -> AsyncIterator[None]:
    """A `fresh` run that fails before any answer is removed, so that its name can be used again."""
    try:
        yield
    except BurnishError as error:
        if fresh and await store.do(_discard_if_empty, store, record):
            raise
        if isinstance(error, RunError):
            advice = f"Nothing paid for is lost: `burnish resume {record.name}` goes on from here."
            raise RunError(f"{error} {advice}") from None
        raise


def _discard_if_empty(store: Store, record: RunRecord) -> bool:
    with suppress(RunError):
        if not Calls(store, record.id).spend().calls:
            Runs(store).delete(record)
            return True
    return False


@dataclass(frozen=True)
class Derived:
    """An experiment that is not stored yet, and what it takes over from its `source`."""

    source: RunRecord
    experiment: Experiment
    plan: Plan
    events: Sequence[type[Event]] = ()
    answers: bool = False

    def create(self, store: Store, name: str | None) -> RunRecord:
        """All that it takes over is copied now, so the source may be deleted later."""
        runs = Runs(store)
        stem, _, number = self.source.name.rpartition("-")
        stem = stem if number.isdigit() and runs.find(stem) else self.source.name
        with store.transaction():
            record = create(store, self.experiment, self.plan, name, stem)
            runs.copy_events(self.source, record, self.events)
            if self.answers:
                Calls(store, record.id).inherit(self.source.id)
        return record


def sequel_of(store: Store, source: RunRecord) -> RunSpec:
    """The spec that `continued` takes, before any changes."""
    # With the same draws it would retrace the parent's steps wherever the parent gained nothing.
    spec = spec_of(store, source)
    return spec.changed(seed=spec.search.seed + 1)


def continued(store: Store, spec: RunSpec) -> Derived:
    """A new run from a stored one's winner, on the same split."""
    source = spec.stored
    winner = dict(result_of(source).prompts)
    experiment = replace(_starting_from(build(spec), source, winner), parent=source.name)
    return replace(_on_the_same_split(store, source, experiment), answers=True)


def duplicated(store: Store, spec: RunSpec) -> Derived:
    """A new run from a stored one's first prompt, with no answer taken over."""
    source, built = spec.stored, build(spec)
    if built.parent:
        # Its first prompt has learned from the train cases, which must not become test cases.
        return _on_the_same_split(store, source, _starting_from(built, source, built.start))
    draft, seen = _draft(store, source), {case.id for case in Runs(store).cases(source)["train"]}
    plan = make_plan(experiment := _starting_from(built, source, draft))
    # A seed, a ratio or a larger budget may hold out cases that a draft or themes were made from.
    if seen <= {case.id for case in plan.splits["train"]}:
        return Derived(source, experiment, plan, [Drafted, ThemesChosen])
    experiment = _starting_from(built, source, None)
    return Derived(source, experiment, make_plan(experiment) if draft else plan)


def _starting_from(
    experiment: Experiment, source: RunRecord, start: Mapping[str, Prompt] | None
) -> Experiment:
    if start and experiment.settings.reasoning != bool(source.spec["settings"]["reasoning"]):
        # A demo shows the form of the answer, so the old ones would teach the old form.
        own = experiment.program.prompts
        start = {name: replace(p, format=own[name].format, demos=()) for name, p in start.items()}
    data = {key: value for key, value in experiment.data.items() if key != "warnings"}
    return replace(experiment, start=start, data=data)


def _draft(store: Store, source: RunRecord) -> Mapping[str, Prompt] | None:
    """The first prompts, where burnish wrote them from the train cases."""
    if not RunView(store, source).latest(Drafted):
        return None
    if start := source.spec["start"]:
        return prompts_from_dict(start)
    return next((each.candidate.prompts for each in RunView(store, source).iterations), None)


def _on_the_same_split(store: Store, source: RunRecord, experiment: Experiment) -> Derived:
    if experiment.settings.train_ratio != source.spec["settings"]["train_ratio"]:
        raise InputError(
            f"This run keeps the split of '{experiment.parent}', on whose train cases its prompt "
            f"was made. For another train ratio, use `burnish duplicate {experiment.parent}`."
        )
    plan = make_plan(experiment, Runs(store).cases(source))
    found: list[type[Event]] = [Discovered] if experiment.program.kind == "app" else []
    return Derived(source, experiment, plan, [*found, ParameterRefused, ThemesChosen])
