"""New experiments from a stored one: a duplicate from its first prompt, a sequel from its best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from burnish.api.arguments import as_scorecard
from burnish.api.lifecycle import create, stored_cases
from burnish.core import Budget, Prompt
from burnish.core.paths import look_for_modules_in
from burnish.core.prompt import prompts_from_dict
from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.evals.specs import from_spec
from burnish.programs import program_from_spec
from burnish.programs.base import Program
from burnish.programs.single import SinglePrompt
from burnish.prompts.library import own_prompt
from burnish.runs.experiment import Experiment
from burnish.runs.plan import Plan, make_plan
from burnish.runs.recasting import Recasting, recast
from burnish.runs.result import result_of
from burnish.runs.summaries import iterations
from burnish.store import Store
from burnish.store.calls import Calls
from burnish.store.runs import RunRecord, Runs
from burnish.strategies import strategy_from


@dataclass(frozen=True)
class Changes:
    """What differs from the stored experiment. Whatever is None stays as it was.

    `program` and `evaluators` stand for stored ones that only the user's Python can make.
    """

    models: Recasting = field(default_factory=Recasting)
    budget: Budget | None = None
    strategy: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    program: Program | None = None
    evaluators: Any = None


@dataclass(frozen=True)
class Derived:
    """An experiment that is not stored yet, and what it takes over from its `source`."""

    source: RunRecord
    experiment: Experiment
    plan: Plan
    events: Sequence[str] = ()
    answers: bool = False

    def create(self, store: Store, name: str | None) -> RunRecord:
        """All that it takes over is copied now, so the source may be deleted later."""
        stem, _, number = self.source.name.rpartition("-")
        stem = stem if number.isdigit() and Runs(store).find(stem) else self.source.name
        with store.transaction():
            record = create(store, self.experiment, self.plan, name, stem)
            sql = "INSERT INTO events SELECT ?, kind, body FROM events WHERE run = ? AND kind = ?"
            store.many(sql, [(record.id, self.source.id, kind) for kind in self.events])
            if self.answers:
                Calls(store, record.id).inherit(self.source.id)
        return record


def continued(store: Store, source: RunRecord, changes: Changes) -> Derived:
    """From the winner, on the same split."""
    winner = dict(result_of(source).prompts)
    # With the same draws it would retrace the parent's steps wherever the parent gained nothing.
    settings = {"seed": source.spec["settings"]["seed"] + 1, **changes.settings}
    experiment = _changed(store, source, replace(changes, settings=settings), winner)
    experiment = replace(experiment, parent=source.name)
    return replace(_on_the_same_split(store, source, experiment), answers=True)


def duplicated(store: Store, source: RunRecord, changes: Changes) -> Derived:
    """From the first prompt, with no answer taken over."""
    spec = source.spec
    if spec["parent"]:
        # Its first prompt has learned from the train cases, which must not become test cases.
        experiment = _changed(store, source, changes, prompts_from_dict(spec["start"]))
        return _on_the_same_split(store, source, experiment)
    if draft := _draft(store, source):
        plan = make_plan(experiment := _changed(store, source, changes, draft))
        # A seed, a ratio or a larger budget may hold out cases that the draft was written from.
        seen = {case.id for case in Runs(store).cases(source)["train"]}
        if seen <= {case.id for case in plan.splits["train"]}:
            return Derived(source, experiment, plan, ["drafted"])
    experiment = _changed(store, source, changes, None)
    return Derived(source, experiment, make_plan(experiment))


def _draft(store: Store, source: RunRecord) -> Mapping[str, Prompt] | None:
    """The first prompts, where burnish wrote them from the train cases."""
    if not store.query("SELECT 1 FROM events WHERE run = ? AND kind = 'drafted'", source.id):
        return None
    if start := source.spec["start"]:
        return prompts_from_dict(start)
    return next((each.candidate.prompts for each in iterations(store, source.id)), None)


def _on_the_same_split(store: Store, source: RunRecord, experiment: Experiment) -> Derived:
    if experiment.settings.train_ratio != source.spec["settings"]["train_ratio"]:
        raise InputError(
            f"This run keeps the split of '{experiment.parent}', on whose train cases its prompt "
            f"was made. For another train ratio, use `burnish duplicate {experiment.parent}`."
        )
    plan = make_plan(experiment, Runs(store).cases(source))
    return Derived(source, experiment, plan, ["discovered"] * (experiment.program.kind == "app"))


def _changed(
    store: Store, source: RunRecord, changes: Changes, start: Mapping[str, Prompt] | None
) -> Experiment:
    spec, cases = source.spec, stored_cases(store, source)
    if folder := spec["data"].get("folder"):
        look_for_modules_in(folder)
    settings = Settings(**{**spec["settings"], **changes.settings})
    program = changes.program or program_from_spec(spec["program"])
    if settings.reasoning != spec["settings"]["reasoning"]:
        program, start = _with_reasoning(program, start, settings.reasoning)
    evaluators = changes.evaluators or [from_spec(each) for each in spec["evaluators"]]
    scorecard, _ = as_scorecard(evaluators, cases, spec["task"])
    return Experiment(
        program,
        cases,
        scorecard,
        recast(spec, changes.models, program, scorecard, settings),
        changes.budget or (spec["budget"] and Budget(**spec["budget"])),
        strategy_from(changes.strategy or spec["strategy"]),
        settings,
        spec["task"],
        {key: value for key, value in spec["data"].items() if key != "warnings"},
        spec["parent"],
        start,
    )


def _with_reasoning(
    program: Program, start: Mapping[str, Prompt] | None, wanted: bool
) -> tuple[Program, Mapping[str, Prompt] | None]:
    if not isinstance(program, SinglePrompt):
        raise InputError("The reasoning setting is for a single prompt; leave it out here.")
    form = own_prompt("reasoning") if wanted else ""
    # A demo shows the form of the answer, so the old ones would teach the old form.
    start = start and {name: replace(each, format=form, demos=()) for name, each in start.items()}
    return SinglePrompt(replace(program.prompt, format=form), reasoning=wanted), start
