"""`build`: from a `RunSpec` to the engine's objects. Nothing here calls a model."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable

from burnish.api.data import are_cases, cases_in, marks_of, origin_of, table_at
from burnish.api.spec import EvolutionSettings, RunSpec, given
from burnish.core import Case, Prompt
from burnish.core.assertions import have_assertions
from burnish.core.enforced import enforceable
from burnish.core.logged import logged
from burnish.core.paths import look_for_modules_in
from burnish.core.prompt import prompts_from_dict
from burnish.core.text import count, series
from burnish.data import infer_task
from burnish.data.groups import cells_of
from burnish.data.lists import list_warnings
from burnish.errors import InputError
from burnish.evals import default_evaluators, from_spec
from burnish.evals.assertions import Assertions
from burnish.evals.feedback import Feedback
from burnish.evals.schema import load_schema
from burnish.evals.scorecard import Scorecard
from burnish.models import describe_model, is_local
from burnish.models.enforced import check_enforces
from burnish.models.parameters import CAP_NAMES
from burnish.nodes.individual import ROLES
from burnish.programs import program_from_spec
from burnish.programs.prompt import Predicted, SinglePrompt
from burnish.prompts.bundle import Bundle
from burnish.prompts.library import own_prompt
from burnish.rollouts.program import Program
from burnish.rollouts.runner import Watch
from burnish.runs.experiment import DEFAULT_MARGIN, Experiment, Remote
from burnish.runs.result import Result
from burnish.runs.roles import Recasting, Roles, answering_model, cast_roles, inherited, recast
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs
from burnish.strategies import strategy_from
from burnish.strategies.base import Strategy

Prompts = Mapping[str, Prompt]
_TASKS = {
    "label": "classification",
    "multilabel": "multilabel",
    "number": "number",
    "structured": "extraction",
    "feedback": "generation",
}
_NO_ROOM_TO_REASON = "An enforced reply is the answer alone; choose --enforce or --reasoning."
_ONE_PROMPT = "The reasoning setting is for a single prompt; leave it out here."


def build(spec: RunSpec) -> Experiment:
    """The experiment that a spec describes. Raises InputError if there can be none."""
    spec.check()
    if spec.folder:
        look_for_modules_in(spec.folder)
    _enter_project(spec)
    strategy, cases = _strategy(spec), cases_of(spec)
    spec, cases, on_the_log = _for_a_log(spec, cases, strategy)
    scorecard, task = _scorecard(spec, cases)
    program, start = _program(spec, cases, scorecard, task)
    if spec.enforce and not program.schema:
        program = _enforced(program, scorecard)
    kinds = {each.kind for each in scorecard.evaluators}
    program.needs_answer = not (scorecard.users_own or "tool_selection" in kinds)
    stored = spec.stored.spec if spec.stored else {}
    origin = origin_of(spec.data.source, cases) | ({"folder": spec.folder} if spec.folder else {})
    origin |= _marking_columns(spec, cases)
    roles = _roles(spec, program, scorecard)
    experiment = Experiment(
        program=program,
        cases=cases,
        scorecard=scorecard,
        roles=roles,
        budget=spec.budget.made(),
        strategy=strategy,
        settings=spec.settings,
        task=task,
        data=stored.get("data", origin),
        parent=stored.get("parent"),
        start=start,
        remote=_remote(spec),
        watch=_watch(scorecard),
        margin=spec.margin or stored.get("margin", DEFAULT_MARGIN),
    )
    if program.schema:
        check_enforces(roles.models["target"])
    check_match(experiment)
    idle = _without_effect(spec, experiment)
    notes = [f"{what} has no effect: {why}." for what, why in idle]
    notes += on_the_log
    if spec.evaluators is None and not spec.stored:
        notes += list_warnings(cases, task)
    if have_assertions(cases) and Assertions.kind not in kinds:
        notes.append("The cases' assertions are not checked; add --evaluator assertions.")
    return replace(experiment, notes=notes)


def _for_a_log(
    spec: RunSpec, cases: Sequence[Case], strategy: Strategy
) -> tuple[RunSpec, Sequence[Case], list[str]]:
    """A log is scored by its feedback, and its rows are demos only if the user asks for that."""
    rows = [row for case in cases if (row := logged(case))]
    if spec.stored or not rows:
        return spec, cases, []
    notes, evaluators = [], spec.evaluators or []
    if spec.search.demos is None and strategy.name == "auto":
        spec = spec.changed(demos=0)
    elif spec.search.demos != 0 and "demos" not in strategy.ignores:
        notes.append(
            "A demo is one user's own request and reply, shown to all. Rows with personal details "
            "are left out as far as those can be told, so read the winner's before you ship it."
        )
    kinds = [
        e.get("kind") if isinstance(e, Mapping) else getattr(e, "kind", "") for e in evaluators
    ]
    chosen = evaluators or spec.task not in (None, "generation") or spec.answer_schema
    if Feedback.kind in kinds:
        return spec, cases, notes
    if not chosen or "judge" in kinds:
        return spec.changed(evaluators=[*evaluators, Feedback.kind]), cases, notes
    answered = copy.copy(cases) if isinstance(cases, list) else list(cases)
    answered[:] = [case for case in cases if case.expected is not None]
    if not answered:
        raise InputError(
            "No reply in the log is approved or corrected, so only its feedback can score an "
            "answer. Leave out --task and --evaluator, or add --evaluator feedback."
        )
    notes.append(
        f"Only the {count(len(answered), 'approved or corrected row')} of the log's {len(cases):,} "
        "are used, and no comment is read; --evaluator feedback reads them all."
    )
    return spec, answered, notes


def _marking_columns(spec: RunSpec, cases: Sequence[Case]) -> dict[str, str]:
    """The columns of groups and of the user's own split. A stored run keeps its own."""
    columns = marks_of(spec.data, cases)
    for key, name in columns.items():
        if spec.stored and spec.stored.spec["data"].get(key) != name:
            raise InputError(
                f"'{spec.stored.name}' keeps its split, so its {key} cannot change; start a new "
                "run from the data."
            )
        if name == getattr(cases, "expected_column", None):
            raise InputError(f"'{name}' is the expected output; give --{key} another column.")
        cells_of(cases, name, f"--{key}")
    return columns


def check_match(experiment: Experiment) -> None:
    """Refuse a strong model that could not answer in the program's place."""
    if "match" not in experiment.roles.models:
        return
    if experiment.program.kind not in ("prompt", "individual"):
        raise InputError(
            "--match is for a prompt or an Individual; an app chooses its own models. Optimize it "
            "on the cheap one, then give the strong one to its start with `burnish compare DATA "
            "start:RUN run:RUN --config-a KEY=VALUE`."
        )
    if experiment.settings.train_ratio is None:
        raise InputError("--match needs test cases; leave out --train-ratio none.")
    if experiment.program.schema:
        check_enforces(experiment.roles.models["match"])


def _enter_project(spec: RunSpec) -> None:
    """The keys and the packages of a `langgraph.json` serve the evaluators and the models too."""
    bundle = bundle_in(spec.program)
    program = spec.stored.spec["program"] if spec.stored else bundle.program if bundle else {}
    if target := spec.app.target if spec.app else program.get("target"):
        from burnish.programs.app.project import Project

        if project := Project.named_in(target):
            project.enter()


def spec_of(store: Store, record: RunRecord) -> RunSpec:
    """A stored run as a spec, on its own copy of the cases, to be changed and built again.

    Its program, task, evaluators and models stay in the record, and are made only if none is given.
    """
    stored, splits = record.spec, Runs(store).cases(record)
    whole = stored["settings"]["train_ratio"] is None
    cases = splits["train"] if whole else [case for split in splits.values() for case in split]
    spec = RunSpec().holding(stored=record, folder=stored["data"].get("folder"))
    keys = ("name", *EvolutionSettings.model_fields)
    strategy = {key: value for key, value in stored["strategy"].items() if key in keys}
    parts = {"budget": stored["budget"], "strategy": strategy}
    return spec.changed(source=cases, **parts, **stored["settings"])


def cases_of(spec: RunSpec) -> Sequence[Case]:
    source, program = spec.data.source, spec.program
    if source is None:
        raise InputError("There are no cases; pass a file's path, a list of dicts or a DataFrame.")
    if isinstance(source, list) and not source:
        raise InputError("There are no cases; give at least one.")
    if are_cases(source):
        return source
    text = program.text if isinstance(program, Prompt) else spec.prompt
    prompt = None if spec.individual else text  # An Individual's only describes the task.
    predicted = program.column if isinstance(program, Predicted) else None
    return cases_in(table_at(spec.data), spec.data, prompt=prompt, predicted=predicted)


def _scorecard(spec: RunSpec, cases: Sequence[Case]) -> tuple[Scorecard, str | None]:
    """The evaluators, or the task's usual ones; and the task, where it can be told."""
    schema = None if spec.answer_schema is None else load_schema(spec.answer_schema)
    if spec.evaluators is not None:
        evaluators = [_evaluator(spec, *each) for each in enumerate(spec.evaluators, start=1)]
    elif spec.stored:
        evaluators = [*map(from_spec, spec.stored.spec["evaluators"])]
    elif have_assertions(cases) and not spec.task and schema is None:
        return Scorecard([Assertions()], cases), None
    else:
        usual = spec.task or ("extraction" if schema is not None else infer_task(cases))
        return Scorecard(default_evaluators(usual, schema), cases), usual
    scorecard = Scorecard(evaluators, cases)
    implied = (_TASKS.get(evaluator.kind) for evaluator in scorecard.evaluators)
    task = spec.task or (spec.stored and spec.stored.spec["task"])
    task = task or next(filter(None, implied), None)
    with suppress(InputError):
        task = task or infer_task(cases)
    return scorecard, task


def _evaluator(spec: RunSpec, number: int, chosen: Any) -> Any:
    if not isinstance(chosen, Mapping):
        return chosen
    table = dict(chosen)
    try:
        if spec.answer_schema is not None and table.get("kind") == "structured":
            table["schema"] = spec.answer_schema
        if "model" in table and not isinstance(table["model"], Mapping):
            table["model"] = _judge(spec, table["model"], table.pop("base_url", None))
        return from_spec(table)
    except InputError as error:
        several = len(spec.evaluators or ()) > 1
        raise InputError(f"Evaluator number {number}: {error}" if several else error) from None


def _judge(spec: RunSpec, name: Any, url: Any) -> Any:
    """It is on the run's server, unless it names its own or is from another provider."""
    if not isinstance(name, str) or not isinstance(url, str | None):
        raise InputError('Give model and base_url as text, such as model = "openai:gpt-4.1".')
    target = describe_model(spec.models.model or name)["name"]
    same_provider = name.partition(":")[0] == target.partition(":")[0]
    url = url or (spec.models.base_url if same_provider else None)
    return answering_model(name, url, None, spec.models.params.get("judge", {}))


def _program(
    spec: RunSpec, cases: Sequence[Case], scorecard: Scorecard, task: str | None
) -> tuple[Program, Prompts | None]:
    """The program, and the prompts to start from where they are not its own."""
    held = spec.program
    make = held._make_program if isinstance(held, Result) else program_from_spec
    if (spec.stored or bundle_in(held)) and spec.search.freeze:
        raise InputError("A continued run freezes what its parent did; leave freeze out.")
    if spec.stored:
        stored = spec.stored.spec
        program, start = make(stored["program"]), prompts_from_dict(stored["start"] or {})
        if spec.search.reasoning != bool(stored["settings"]["reasoning"]):
            program = _with_reasoning(program, spec.search.reasoning)
        return program, start or None
    if bundle := bundle_in(held):
        return make(bundle.program).restored(bundle), bundle.prompts
    return _new_program(spec, cases, scorecard, task), None


def bundle_in(held: Any) -> Bundle | None:
    """The prompts of a finished run, where that is what the program is."""
    return held.bundle if isinstance(held, Result) else held if isinstance(held, Bundle) else None


def _new_program(
    spec: RunSpec, cases: Sequence[Case], scorecard: Scorecard, task: str | None
) -> Program:
    subject = _individual(spec) if spec.individual else spec.program
    freeze, reasoning = spec.search.freeze or (), spec.search.reasoning
    if isinstance(subject, Prompt | None) and not spec.app:
        prompt = subject or spec.prompt
        return SinglePrompt.from_text(prompt, cases, freeze=freeze, reasoning=reasoning)
    if reasoning:
        raise InputError(_ONE_PROMPT)
    if spec.app or (isinstance(subject, Runnable) and not hasattr(subject, "as_program")):
        from burnish.programs.app import App

        options = given(spec.app) if spec.app else {"target": subject}
        return App(options.pop("target"), freeze=freeze, **options)
    if freeze:
        raise InputError("freeze is for a prompt's passages or an app's nodes; leave it out here.")
    if isinstance(subject, Program):
        return subject
    if hasattr(subject, "as_program"):
        program: Program = subject.as_program(task, scorecard.describe_answer())
        return program
    hint = " Compile the graph first." if hasattr(subject, "compile") else ""
    raise InputError(
        f"A {type(subject).__name__} is not a program; give a prompt's text, a Runnable or a "
        f"compiled graph.{hint}"
    )


def _individual(spec: RunSpec) -> Any:
    from burnish.programs.individual import Individual

    assert spec.individual is not None
    options = {key.removesuffix("_model"): value for key, value in given(spec.individual).items()}
    models, params = spec.models, spec.models.params
    for role in (*ROLES, "compare_with"):
        name, parameters = options.get(role), params.get(role, {})
        if parameters and not name:  # The run's model, with more parameters in this role.
            name, parameters = models.model, {**params.get("target", {}), **parameters}
        terms = (models.base_url, models.reply_tokens, parameters)
        options[role] = answering_model(name, *terms) if name else None
    return Individual(spec.prompt or "", **options)


def _with_reasoning(program: Program, wanted: bool) -> Program:
    if not isinstance(program, SinglePrompt):
        raise InputError(_ONE_PROMPT)
    if program.schema:
        raise InputError(_NO_ROOM_TO_REASON)
    form = own_prompt("reasoning") if wanted else ""
    return SinglePrompt(replace(program.prompt, format=form), reasoning=wanted)


def _enforced(program: Program, scorecard: Scorecard) -> Program:
    if not isinstance(program, SinglePrompt):
        raise InputError("--enforce is for a single prompt; leave it out here.")
    if program.reasoning:
        raise InputError(_NO_ROOM_TO_REASON)
    schemas = (each.answer_schema() for each in scorecard.evaluators)
    if (schema := next((each for each in schemas if each is not None), None)) is None:
        raise InputError(
            "--enforce needs labels or a schema. Use it with --task classification, multilabel or "
            "extraction, or with one of their evaluators."
        )
    enforced = copy.copy(program)
    enforced.schema = enforceable(schema)
    return enforced


def _roles(spec: RunSpec, program: Program, scorecard: Scorecard) -> Roles:
    names = {key: getattr(spec.models, key) for key in Recasting.NAMES}
    live = spec.program._model if isinstance(spec.program, Result) else None
    if spec.stored:
        changes = Recasting(**names, live=live)
        return recast(spec.stored.spec, changes, program, scorecard, spec.settings)
    bundle = bundle_in(spec.program)
    if bundle and names["model"] is None:
        measured = bundle.models.get("target", bundle.models.get("judge"))
        names["model"] = measured if live is None else live
    elif bundle and "target" in bundle.models:
        labelled = bool(program.short_answers and scorecard.labels)
        kept = inherited(bundle.models["target"], names["model"], labelled)
        given = names["params"].get("target", {})
        if spec.settings.reply_tokens or CAP_NAMES & given.keys():
            kept = {key: value for key, value in kept.items() if key not in CAP_NAMES}
        names["params"] = {**names["params"], "target": kept | given}
    return cast_roles(program, scorecard, spec.settings, **names)


def _strategy(spec: RunSpec) -> Strategy:
    chosen, evolution = spec.search.strategy, spec.search.evolution
    if isinstance(chosen, Strategy):
        return replace(chosen, **evolution) if evolution else chosen
    # A stored strategy keeps the fields for which the spec has no key.
    stored = spec.stored.spec["strategy"] if spec.stored else {}
    same = stored.get("name") == chosen
    kept = {k: v for k, v in stored.items() if same and k not in EvolutionSettings.model_fields}
    return strategy_from({**kept, "name": chosen, **evolution})


def _remote(spec: RunSpec) -> Remote | None:
    if not (spec.models.dask or spec.models.workers):
        return None
    from burnish.cluster import remote_executor

    return remote_executor


def _watch(scorecard: Scorecard) -> Watch | None:
    if not scorecard.users_own:
        return None
    from burnish.programs.app.evaluators import EvaluatorWatch

    return EvaluatorWatch()


def _without_effect(spec: RunSpec, experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Each setting that was given and changes nothing, and why."""
    models, program, strategy = spec.models, experiment.program, experiment.strategy
    evaluators = experiment.scorecard.evaluators
    judged = any(each.calls_per_case and each.model is None for each in evaluators)
    drafts = any(not prompt.text.strip() for prompt in program.prompts.values())
    # The rewriter also drafts a missing prompt, gathers themes, and judges if no other model does.
    helps = drafts or (judged and models.model is None) or bool(experiment.scorecard.feedback)
    for key in strategy.ignores:
        if (dict(models) | dict(spec.search))[key] and (key == "demos" or not helps):
            yield f"--{key.replace('_', '-')}", f"the strategy {strategy.name} does not use it"
    if spec.answer_schema is not None and not _reads_schema(spec, experiment.task):
        yield "--schema", "only the evaluator `structured` reads it; add --evaluator structured"
    if models.reply_tokens and program.kind in ("app", "predicted"):
        yield "--reply-tokens", "it caps the run's own model, which this program does not call"
    if models.model is not None and not (program.needs_model or judged or models.rewriter is None):
        yield "--model", "the program has its own models, and nothing is judged"
    tables = [each for each in spec.evaluators or () if isinstance(each, Mapping)]
    plays = {
        "target": program.needs_model,
        "rewriter": "rewriter" in experiment.roles.models
        and (helps or "rewriter" not in strategy.ignores),
        "match": "match" in experiment.roles.models,
        "judge": judged or any(isinstance(each.get("model"), str) for each in tables),
    }
    for role in models.params:
        if not plays.get(role, bool(spec.individual)):
            yield f"--param for the {role}", "burnish makes no model for that role in this run"
    if spec.margin and not (plays["match"] or spec.stored):
        yield "--margin", "only --match uses it"
    if models.base_url and not _sends_to_base_url(spec):
        yield "--base-url", "none of the run's models is reached by an address that it could give"
    keys = given(spec.data).keys() - {"source", "group", "split"}
    if keys and are_cases(spec.data.source):
        yield f"Setting {series(sorted(keys))}", "the cases have been read already"


def _reads_schema(spec: RunSpec, task: str | None) -> bool:
    if spec.evaluators is None:
        return task == "extraction" and not spec.stored
    return any(isinstance(e, Mapping) and e.get("kind") == "structured" for e in spec.evaluators)


def _sends_to_base_url(spec: RunSpec) -> bool:
    """A model that was made in Python keeps its own address, and the embedded one has none."""
    stored = spec.stored.spec["models"].values() if spec.stored else ()
    measured = bundle.models.values() if (bundle := bundle_in(spec.program)) else ()
    named = [spec.models.model, spec.models.rewriter, spec.models.match, *measured]
    named += [each.get("model") for each in spec.evaluators or () if isinstance(each, Mapping)]
    named += [value for key, value in spec.individual or () if key.endswith(("_model", "_with"))]
    described = (describe_model(each) for each in named if isinstance(each, str | Mapping))
    remade = [each for each in described if "name" in each]
    return any("base_url" in each for each in stored) or not all(map(is_local, remade))
