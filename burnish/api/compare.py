"""`compare`: from two sides and some rows to a stored comparison, and on to its verdict."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

from burnish.api.build import build, bundle_in
from burnish.api.data import are_cases, cases_in, marks_of, origin_of, stem_of, table_at
from burnish.api.lifecycle import result_of, resumable
from burnish.api.optimize import ONLY_FOR_A_SEARCH, arguments, evaluation_of, python_spec
from burnish.api.spec import RunSpec, given
from burnish.core import Ask, Budget, Case, Rollout, Score, Spend, digest
from burnish.core.assertions import have_assertions
from burnish.core.logged import COLUMN as LOGGED
from burnish.core.logged import logged
from burnish.core.loops import synchronous
from burnish.core.prompt import prompts_to_dict
from burnish.core.text import excerpt, quote, quoted
from burnish.data import Cases
from burnish.data.conversations import LAST_TURN, conversation_columns
from burnish.data.datasets import PREFIX, Datasets
from burnish.data.groups import group_in, groups_of, related_rows_warnings
from burnish.data.shapes import offers
from burnish.data.table import EXPECTED, input_key, is_empty, snake_case
from burnish.errors import InputError
from burnish.evals import Function, from_spec
from burnish.evals.base import Evaluator
from burnish.models import describe_model
from burnish.programs.prompt import Predicted
from burnish.prompts.bundle import Bundle, text_or_file
from burnish.rollouts.endpoints import checked_tariff
from burnish.runs.comparison import Comparison, brought_up_to_date
from burnish.runs.evaluation import EvaluationJob
from burnish.runs.experiment import Experiment
from burnish.runs.result import Result
from burnish.runs.sides import ComparisonJob
from burnish.store import Store
from burnish.store.reader import RunView
from burnish.store.runs import RunRecord, Runs

logger = logging.getLogger("burnish")
KIND = "compare"
_FORMS = (
    "prompt:TEXT, prompt:@FILE, run:NAME, start:NAME, file:PROMPTS.json, app:NAME or column:NAME"
)
_NOT_BY_NAME = "That is for app:NAME or an app's run; give an App object its own"
_TESTED_BEFORE = (
    "These are test cases that neither search saw. They have given a verdict before, so if you "
    "chose a side for its test score, confirm the result on new rows."
)
_FEEDBACK_ASIDE = (
    "The log's ratings are of the replies that it holds, so they score neither side here."
)
_OF_AN_APP = ("config", "on_interrupt", "stub_tools", "replay_tools", "output")
OF_A_SIDE = ("model", "base_url", "params", "reply_tokens", "reasoning", *_OF_AN_APP)
_OF_A_SEARCH = {*ONLY_FOR_A_SEARCH, "split", "match", "match_base_url"} - {"seed"}
# What a log calls the reply that was given, as often as a data set calls the right one.
_REPLIES = {"answer", "answers", "output", "outputs", "response", "completion"}


class Side:
    """One side of a comparison, with a `model`, `base_url`, `params` or `config` of its own.

    `program` is written as on the command line, such as "prompt:Be brief.", or is any object that
    `evaluate` takes.
    """

    def __init__(self, program: Any, **own: Any) -> None:
        if unknown := own.keys() - set(OF_A_SIDE):
            raise InputError(
                f"A side has no setting {quoted(sorted(unknown))}. It takes {', '.join(OF_A_SIDE)}."
            )
        self.program = program
        self.own = {key: value for key, value in own.items() if value is not None}


@dataclass(frozen=True)
class _Subject:
    """What a side names: an object to hold, or keys of a spec.

    `run` is the spec of its run, and `usage` what one answer took there.
    """

    said: str
    held: Any = None
    keys: Mapping[str, Any] | None = None
    run: Mapping[str, Any] | None = None
    usage: Mapping[str, Any] | None = None

    @property
    def column(self) -> str | None:
        return self.held.column if isinstance(self.held, Predicted) else None


@dataclass(kw_only=True)
class _NoEvaluator(Evaluator):
    """Stands where no row has anything to be scored by."""

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        return Score(None)


@dataclass(frozen=True)
class PlannedComparison:
    """A comparison that is not stored yet. `spec` is what the store keeps of it."""

    job: ComparisonJob
    spec: dict[str, Any]
    stem: str

    def noting(self, *notes: str) -> Self:
        return replace(self, spec=self.spec | {"notes": [*notes, *self.spec["notes"]]})

    def stored(self, store: Store, name: str | None) -> tuple[RunRecord, bool]:
        """The one of that name if it is this comparison, else a new one; and whether it is new."""
        runs = Runs(store)
        with store.transaction():
            record = runs.find(name) if name else None
            if record and record.spec.get("identity") == self.spec["identity"]:
                if record.result is None:
                    _keep_budget(runs, record, self.job)
                else:
                    logger.warning(as_it_stands(record))
                return record, False
            cases = {"test": self.job.referee.cases}
            return runs.create(name or runs.free_name(self.stem), self.spec, cases, KIND), True


def as_it_stands(record: RunRecord) -> str:
    return (
        f"'{record.name}' has finished, so nothing is run again, whatever has changed in a cap, a "
        "server or an app's code. For new answers, compare under another name."
    )


async def acompare(
    cases: Any,
    a: Any,
    b: Any,
    evaluators: Any = None,
    *,
    labels: int | None = None,
    budget: Budget | None = None,
    name: str | None = None,
    **settings: Any,
) -> Comparison:
    """Say whether B is better than A on these rows, which need no expected output.

    A side is written as on the command line, such as "run:NAME", or is a `Side` or any object that
    `evaluate` takes. `labels` is how many disagreements you plan to label. The settings are those
    of `evaluate`, with `margin` and `group`. A second call with the same `name` takes it up again.
    """
    if searching := sorted(settings.keys() & _OF_A_SEARCH):
        raise InputError(f"A comparison searches nothing; leave out {quoted(searching)}.")
    shared = {key: settings.pop(key) for key in OF_A_SIDE if key in settings}
    spec = python_spec(None, **arguments(cases, settings, evaluators=evaluators, budget=budget))
    new = await asyncio.to_thread(planned, spec, shared, a, b, labels)
    for note in (*getattr(new.job.referee.cases, "notes", ()), *new.spec["notes"]):
        logger.warning(note)
    with await asyncio.to_thread(Store) as store:
        record, fresh = await store.do(new.stored, store, name)
        return await finished(store, record, new.job, fresh=fresh)


compare = synchronous(acompare)


async def finished(
    store: Store,
    record: RunRecord,
    job: ComparisonJob,
    done: Callable[[Spend], None] | None = None,
    *,
    fresh: bool = False,
) -> Comparison:
    """Have the sides answer, unless they have."""
    if record.result is None:
        async with resumable(store, record, fresh=fresh):
            await store.do(Runs(store).log, record, await job.run(store, record, done))
    return await store.do(brought_up_to_date, store, record)


def planned(
    spec: RunSpec, shared: Mapping[str, Any], a: Any, b: Any, labels: int | None
) -> PlannedComparison:
    """`spec` has the data, the scoring and the budget. `shared` goes to a side that can use it."""
    if labels is not None and not (isinstance(labels, int) and labels >= 0):
        raise InputError(f"The number of labels is {labels!r}; give a whole number, or 0.")
    sides = {name: e if isinstance(e, Side) else Side(e) for name, e in (("a", a), ("b", b))}
    subjects = {name: _subject(name.upper(), side.program) for name, side in sides.items()}
    cases = _without_feedback(_cases(spec, list(subjects.values())), spec.data.expected)
    runs = [each.run for each in subjects.values() if each.run]
    referee, scores_all = _referee(spec, shared, cases, runs)
    jobs = {name: _job(referee, subjects[name], shared, sides[name].own) for name in sides}
    known = [
        each["labels"] for run in runs for each in run["evaluators"] if each["kind"] == "label"
    ]
    # What scores every row may tell apart two answers that give the same label.
    choices = () if scores_all else referee.scorecard.labels or next(iter(known), ())
    job = ComparisonJob(referee, _with_one_judge(referee, jobs), scores_all, choices)
    job.check()
    notes = [*_unused(shared, job), *_doubts(spec, job)]
    described = _described(job, spec, subjects, labels, notes)
    return PlannedComparison(job, described, f"{stem_of(spec.data.source)}-compared")


def reopened(
    store: Store, record: RunRecord, change: Callable[[RunSpec], RunSpec]
) -> ComparisonJob:
    """A stored comparison's job. `change` may give it a new budget, or new terms for its calls."""
    stored, cases = record.spec, Runs(store).cases(record)["test"]
    scored = [case for case in cases if stored["scores_all"] or not is_empty(case.expected)]
    evaluators = [*map(from_spec, stored["referee"]["evaluators"])] if scored else [_NoEvaluator()]
    models = [m for side in stored["sides"].values() for m in side["experiment"]["models"].values()]
    if change(RunSpec()).models.base_url and len({each.get("base_url") for each in models}) > 1:
        raise InputError(
            f"The sides of '{record.name}' are on different servers, and --base-url would move "
            "both. Give the compare command again, with the same --name and with --base-url-a "
            "or --base-url-b."
        )

    def built(part: dict[str, Any]) -> Experiment:
        spec = RunSpec().holding(
            stored=replace(record, spec=part), folder=part["data"].get("folder")
        )
        values = {"source": scored or cases, "evaluators": evaluators, "budget": part["budget"]}
        experiment = build(change(spec.changed(**values, **part["settings"])))
        if _measured_by(experiment.spec()) != _measured_by(part):
            raise InputError(
                f"The comparison '{record.name}' cannot be resumed: a side's program or model has "
                "changed since it began. Put that back, or compare again."
            )
        return replace(experiment, cases=cases)

    jobs = {}
    for name, side in stored["sides"].items():
        experiment = built(side["experiment"])
        bundle = side["bundle"] and Bundle.from_dict(side["bundle"])
        program = experiment.program.restored(bundle) if bundle else experiment.program
        jobs[name] = EvaluationJob(replace(experiment, program=program), bundle)
    job = ComparisonJob(built(stored["referee"]), jobs, stored["scores_all"], stored["choices"])
    _keep_budget(Runs(store), record, job)
    return job


def _keep_budget(runs: Runs, record: RunRecord, job: ComparisonJob) -> None:
    """The latest caps hold for any later resume."""
    referee = record.spec["referee"] | {"budget": job.referee.spec()["budget"]}
    runs.set_spec(record, record.spec | {"referee": referee})


def _measured_by(spec: Mapping[str, Any]) -> Any:
    target = spec["models"].get("target", {})
    return spec["program"], target.get("name"), target.get("parameters")


# The sides.


def _subject(name: str, program: Any) -> _Subject:
    if isinstance(program, Result):
        with suppress(InputError):  # Its run may be gone, or in another store.
            if (found := _of_a_run("run", program.name)).held.prompts == program.bundle.prompts:
                return replace(found, held=program)
        return _Subject(f"run:{program.name}", program)
    if not isinstance(program, str):
        return _Subject(type(program).__name__, program)
    kind, _, value = program.partition(":")
    said = excerpt(program, 80)
    match kind if value.strip() else None:
        case "prompt":
            return _Subject(said, keys={"prompt": text_or_file(value)})
        case "app":
            return _Subject(said, keys={"app": value})
        case "column":
            return _Subject(said, Predicted(value))
        case "file":
            return _Subject(said, Bundle.load(value))
        case "run" | "start":
            return _of_a_run(kind, value)
    raise InputError(f"Side {name} is {quote(said)}; write it as {_FORMS}.")


def _of_a_run(kind: str, name: str) -> _Subject:
    with Store(read_only=True) as store:
        record = Runs(store).get(name)
        bundle = result_of(record).bundle
        if kind == "start":
            bundle = replace(bundle, prompts=RunView(store, record).iterations[0].candidate.prompts)
    usage = ((record.result or {}).get("usage") or {}).get("best" if kind == "run" else "baseline")
    return _Subject(f"{kind}:{name}", bundle, run=record.as_scored, usage=usage)


def _job(
    referee: Experiment, subject: _Subject, shared: Mapping[str, Any], own: Mapping[str, Any]
) -> EvaluationJob:
    if subject.column:
        if own:
            raise InputError(
                f"{subject.said} is recorded, so it takes no {quoted(sorted(own))}; leave that out."
            )
        return EvaluationJob(replace(referee, program=subject.held, remote=None))
    held, bundle, keys = subject.held, bundle_in(subject.held), subject.keys or {}
    is_app = "app" in keys or bool(bundle and bundle.program.get("kind") == "app")
    values = {key: value for key, value in shared.items() if (key in _OF_AN_APP) == is_app}
    for key, value in own.items():
        if (key in _OF_AN_APP) != is_app:
            remedy = "An app has its own models; give it a config" if is_app else _NOT_BY_NAME
            raise InputError(f"{subject.said} takes no {key}. {remedy}.")
        values[key] = values.get(key, {}) | value if isinstance(value, dict) else value
    if bundle and is_app:
        held, values = bundle.in_app(values), {}
    settings = {key: value for key, value in referee.settings.model_dump().items() if value}
    scored = [case for case in referee.cases if not is_empty(case.expected)] or referee.cases
    terms = {
        "source": list(scored),
        "evaluators": referee.scorecard.evaluators,
        "task": referee.task,
    }
    spec = RunSpec().holding(program=held).changed(**keys).changed(**settings | values | terms)
    job = evaluation_of(spec)
    return replace(job, experiment=replace(job.experiment, cases=referee.cases, notes=()))


def _with_one_judge(
    referee: Experiment, jobs: Mapping[str, EvaluationJob]
) -> dict[str, EvaluationJob]:
    """Each side's own model would otherwise judge its own answers."""
    models = (each.roles.models for each in (referee, *(e.experiment for e in jobs.values())))
    judge = next(({"judge": each["judge"]} for each in models if "judge" in each), {})

    def judged(own: Experiment) -> Experiment:
        return replace(own, roles=replace(own.roles, models={**own.roles.models, **judge}))

    return {name: replace(job, experiment=judged(job.experiment)) for name, job in jobs.items()}


def _unused(shared: Mapping[str, Any], job: ComparisonJob) -> Iterator[str]:
    programs = [side.experiment.program for side in job.sides.values()]
    has_app = any(each.kind == "app" for each in programs)
    has_model = job.judged or any(each.needs_model for each in programs)
    if idle := sorted(key for key in shared if not (has_app if key in _OF_AN_APP else has_model)):
        yield f"Setting {quoted(idle)} has no effect: neither side can use it."


def _doubts(spec: RunSpec, job: ComparisonJob) -> Iterator[str]:
    """Where the scores may rest on something that is not the truth."""
    cases, evaluators = job.referee.cases, job.referee.scorecard.evaluators
    column = getattr(cases, "expected_column", None) or ""
    if spec.data.expected is None and (column == LAST_TURN or snake_case(column) in _REPLIES):
        what = "Each conversation's last reply" if column == LAST_TURN else f"The column '{column}'"
        yield (
            f"{what} is taken for the right answer. If it is only what your app replied, the "
            "verdict says which side is more like it: compare again with --expected none."
        )
    if all(is_empty(case.expected) for case in cases):
        for each in evaluators:
            if isinstance(each, Function) and each._sources & {"expected", "reference_outputs"}:
                yield (
                    f"The evaluator '{each.name}' takes an expected output, and no row has one. "
                    "If it needs one, name the column with --expected."
                )


# The rows, and what scores them.


def _cases(spec: RunSpec, subjects: Sequence[_Subject]) -> Sequence[Case]:
    data, columns = spec.data, [each.column for each in subjects if each.column]
    if data.source is None or (isinstance(data.source, list) and not data.source):
        raise InputError("There are no cases; give at least one.")
    if are_cases(data.source):
        return data.source
    table, texts = table_at(data), [(each.keys or {}).get("prompt") for each in subjects]
    earlier = next((each.run["data"] for each in subjects if each.run), None)
    aside = [*columns, *filter(None, [data.group])]
    for column in columns:
        if column == data.expected:
            raise InputError(f"{quote(column)} is a side, so it cannot be the expected output too.")
        if not offers(table, column):
            raise InputError(
                f"{table.name} has no column {quote(column)}. Its columns are "
                f"{quoted(table.columns)}; write one of them after column:."
            )
    # Unlike in a file of examples, a column that is left over is no sign of being the answer.
    known = EXPECTED
    if earlier:  # New rows for a run are likely to be its logs.
        known = EXPECTED - _REPLIES | {snake_case(earlier.get("expected") or "?")}
    plain = any(snake_case(name) in known for name in table.columns if name not in aside)
    if data.expected is None and not (plain or table.outputs or conversation_columns(table)):
        data = spec.changed(expected=False).data
    prompt, predicted = "\n".join(filter(None, texts)), columns[0] if len(columns) == 2 else None
    return cases_in(
        table,
        data,
        prompt=prompt,
        predicted=predicted,
        earlier=earlier,
        aside=aside,
        unlabelled=True,
    )


def _without_feedback(cases: Sequence[Case], expected: object) -> Sequence[Case]:
    """A log's rows as plain requests, but for the corrections in a column that the user named.

    A row is liked or corrected for how the logged reply went, so those rows are no fair sample.
    """

    def plain(case: Case) -> Case:
        row, extra = logged(case), {key: v for key, v in case.extra.items() if key != LOGGED}
        known = not row or (expected and row.corrected)
        return Case(case.inputs, case.expected if known else None, extra)

    if not any(map(logged, cases)):
        return cases
    requests = copy(cases) if isinstance(cases, Cases) else Cases()
    requests[:] = map(plain, cases)
    requests.notes = [*requests.notes, _FEEDBACK_ASIDE]
    if not expected:
        requests.expected_column = None
    return requests


def _referee(
    spec: RunSpec,
    shared: Mapping[str, Any],
    cases: Sequence[Case],
    runs: Sequence[Mapping[str, Any]],
) -> tuple[Experiment, bool]:
    """The experiment that scores both sides, and whether it scores every row."""
    models = {key: shared[key] for key in ("model", "base_url", "params") if key in shared}
    base = spec.holding(program=Predicted("")).changed(**models)
    labelled = [case for case in cases if not is_empty(case.expected)]

    def on(rows: Sequence[Case], **more: Any) -> Experiment:
        built = build(base.changed(data={"source": list(rows)}, margin=None, **more))
        return replace(built, cases=cases, data=origin_of(spec.data.source, cases), notes=())

    if not labelled:
        scores_all = bool(spec.evaluators) or have_assertions(cases)
        return on(cases) if scores_all else on(cases, evaluators=_NoEvaluator()), scores_all
    if spec.evaluators and len(labelled) < len(cases):
        with suppress(InputError):  # A judge may do without an expected output.
            scorecard = (referee := on(cases)).scorecard
            own = (each for each in scorecard.evaluators if each.name in scorecard.users_own)
            if all(isinstance(e, Function) and e._sources <= {"output", "inputs"} for e in own):
                return referee, True
    if runs and not given(spec).keys() & {"evaluators", "task", "schema"}:
        return on(labelled, evaluators=[*map(from_spec, runs[0]["evaluators"])]), False
    return on(labelled), False


def _described(
    job: ComparisonJob,
    spec: RunSpec,
    subjects: Mapping[str, _Subject],
    labels: int | None,
    notes: list[str],
) -> dict[str, Any]:
    cases, group = job.referee.cases, marks_of(spec.data, job.referee.cases).get("group")
    columns = [each.column for each in subjects.values() if each.column]
    if group:
        groups_of(cases, group)
    notes = [
        *notes,
        *job.referee.scorecard.warnings,
        *([] if group else related_rows_warnings(cases, columns)),
    ]
    sides: dict[str, dict[str, Any]] = {}
    for name, side in job.sides.items():
        target = side.roles.models.get("target")
        sides[name] = {
            "said": subjects[name].said,
            "model": target and describe_model(target)["name"],
            "experiment": side.experiment.spec(),
            "bundle": side.bundle and side.bundle.to_dict(),
        }
        notes += filter(None, [side.seen_before()])
    referee = job.referee.spec()
    terms = {"margin": spec.margin, "group": group, "labels": labels}
    same = [[_measured_by(each["experiment"]), each["bundle"]] for each in sides.values()]
    judge = sides["a"]["experiment"]["models"].get("judge", {}).get("name") if job.judged else None
    rows = [case.id for case in cases]  # In order, since answers and labels are kept by place.
    return terms | {
        "identity": digest(terms, same, referee["evaluators"], judge, rows),
        "program": [prompts_to_dict(side.prompts) for side in job.sides.values()],
        "seed": job.referee.settings.seed,
        "evaluators": referee["evaluators"],
        "sides": sides,
        "referee": referee,
        "scores_all": job.scores_all,
        "judged": job.judged,
        "choices": list(job.labels),
        "notes": list(dict.fromkeys(notes)),
        "plan": _plan(job, list(subjects.values())),
    }


def _plan(job: ComparisonJob, subjects: Sequence[_Subject]) -> dict[str, Any]:
    """What is shown before the first call. The cost is of the answers, as their runs paid it."""
    cases, costs = job.referee.cases, [(each.usage or {}).get("cost") for each in subjects]
    warnings = (text for side in job.sides.values() for text in side.experiment.program.warnings)
    return {
        "expected": sum(not is_empty(case.expected) for case in cases),
        "calls": job.most_calls,
        "cost": None if None in costs else len(cases) * sum(filter(None, costs)),
        "warnings": list(dict.fromkeys([*getattr(cases, "notes", ()), *warnings])),
    }


def runs_in(store: Store, a: str, b: str) -> list[RunRecord]:
    """The runs of two sides that are each `run:NAME` or `start:NAME`."""
    if any(side.partition(":")[0] not in ("run", "start") for side in (a, b)):
        raise InputError("Choose a finished run's winner or its start, for both A and B.")
    if a == b:
        raise InputError("A and B are the same; choose another for one of them.")
    return [Runs(store).get(side.partition(":")[2]) for side in (a, b)]


def of_runs(store: Store, spec: RunSpec, a: str, b: str, labels: int | None) -> PlannedComparison:
    """Two sides of stored runs, at their prices. With no data, it is on their own test cases."""
    records, source = runs_in(store, a, b), spec.data.source
    budgets = [record.spec["budget"] or {} for record in records]
    prices = {model: price for each in budgets for model, price in each.get("prices", {}).items()}
    spec = spec.changed(budget={"prices": prices, **given(spec.budget)})
    if source is None:
        groups = [spec.data.group, *(record.spec["data"].get("group") for record in records)]
        cases, group = _unseen_tests(store, records), next(filter(None, groups), None)
        new = planned(spec.changed(source=cases, group=group), {}, a, b, labels)
        new = replace(new, stem=f"{records[1].name}-compared").noting(_TESTED_BEFORE)
    else:
        if source.startswith(PREFIX) and spec.data.expected is None:
            summary = Datasets(store).summary(source.removeprefix(PREFIX))
            spec = spec.changed(expected=summary["expected"] or False)
        new = planned(spec, {}, a, b, labels)
    for side in new.spec["sides"].values():  # Now, and not once the budget can no longer change.
        for model in filter(None, map(side["experiment"]["models"].get, ("target", "judge"))):
            checked_tariff(model, new.job.referee.budget or Budget())
    return new


def _unseen_tests(store: Store, records: Sequence[RunRecord]) -> Cases:
    """The runs' test cases, less any whose input or group was in either's train or validation."""
    # The later run's come last and prevail, since it may have a row's correction.
    records = sorted(records, key=lambda record: record.id)
    splits = [Runs(store).cases(record) for record in records]
    columns = {name for record in records if (name := record.spec["data"].get("group"))}

    def marks(case: Case) -> set[object]:
        groups = ((name, group_in(case, name)) for name in columns)
        return {input_key(case), *(group for group in groups if group[1])}

    searched = (case for each in splits for case in (*each["train"], *each["validation"]))
    seen = {mark for case in searched for mark in marks(case)}
    tests = {input_key(case): case for each in splits for case in each["test"]}
    if not (cases := [case for case in tests.values() if seen.isdisjoint(marks(case))]):
        raise InputError(
            "These runs have no test case that neither search saw. Choose a data set of new rows."
        )
    expected = records[-1].spec["data"].get("expected")
    return Cases(cases, input_columns=[*cases[0].inputs], expected_column=expected)
