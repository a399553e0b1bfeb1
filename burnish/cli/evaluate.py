"""`burnish evaluate`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from burnish.cli.console import err, out, plain, print_json, print_table, stdout_to_stderr, warn
from burnish.cli.options import (
    AppOptions,
    AsJson,
    BudgetOptions,
    Data,
    DataOptions,
    ModelOptions,
    ProgramOptions,
    ScoringOptions,
    flag_values,
    grouped,
    option,
    with_flags,
)
from burnish.data import Cases, write_predictions
from burnish.data.cases import check_destination
from burnish.errors import InputError, RunError
from burnish.prompts.bundle import Bundle
from burnish.store import Store
from burnish.store.runs import Runs

if TYPE_CHECKING:
    from burnish.runs.evaluation import Evaluation, EvaluationJob

_OF_AN_APP = ("app", "output", *AppOptions.__dataclass_fields__)
_SKIPPED = {"output": None, "score": None, "feedback": "The row has no input or expected value."}


@dataclass(frozen=True)
class StoredOptions:
    run: Annotated[
        str | None, option("Program", "--run", "NAME", "A run's winner, on the run's model.")
    ] = None
    prompts: Annotated[
        Path | None,
        option("Program", "--prompts", "FILE", "From `burnish export`; goes with --app too."),
    ] = None
    predicted: Annotated[
        str | None, option("Program", "--predicted", "COLUMN", "Outputs that exist already.")
    ] = None


@grouped
def evaluate(
    data: Data,
    program: ProgramOptions,
    stored: StoredOptions,
    models: ModelOptions,
    budget: BudgetOptions,
    scoring: ScoringOptions,
    reading: DataOptions,
    min_score: Annotated[
        float | None,
        typer.Option(
            metavar="SCORE",
            min=0,
            max=1,
            help="Exit with 1 below this score, or with cases unscored.",
        ),
    ] = None,
    path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Write predictions: CSV or JSONL.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a prompt, an app, a run's winner or a column of outputs on every row."""
    if path and path.resolve() == Path(data).resolve():
        raise InputError(f"--out would overwrite the data, {data}; give another path.")
    if path:
        check_destination(path)
    with stdout_to_stderr():
        job, cases = _job(data, program, stored, models, budget, scoring, reading)
        evaluation = _run(job)
    if path:
        write_predictions(path, _rows(evaluation, cases))
    if as_json:
        document = evaluation.to_dict()
        for index in sorted(cases.skipped):
            document["cases"].insert(index, _SKIPPED)
        print_json(document)
    else:
        _show(evaluation)
    if min_score is not None:
        _gate(evaluation, min_score)


def _job(
    data: str, program: ProgramOptions, stored: StoredOptions, *groups: Any
) -> tuple["EvaluationJob", Cases]:
    from burnish.api.data import cases_in, table_at
    from burnish.api.experiment_file import with_texts_read
    from burnish.api.optimize import evaluation_of
    from burnish.evals import from_spec

    held, run = _measured(program, stored)
    if isinstance(held, Bundle):
        cleared: dict[str, Any] = dict.fromkeys(_OF_AN_APP)  # They are in the bundle now.
        program = replace(program, **cleared)
    spec = with_texts_read(with_flags(None, program, *groups, source=data)).holding(program=held)
    if run and not (spec.evaluators or spec.task or spec.answer_schema):
        spec = spec.changed(evaluators=[*map(from_spec, run["evaluators"])])
    table, earlier = table_at(spec.data), run.get("data")
    cases = cases_in(
        table, spec.data, prompt=spec.prompt, predicted=stored.predicted, earlier=earlier
    )
    job = evaluation_of(spec.changed(data={"source": cases}))
    scorecard, task = job.experiment.scorecard, job.experiment.task or "task"
    read = f"{', '.join(cases.input_columns) or stored.predicted} -> {cases.expected_column}"
    names = scorecard.describe_score()
    err.print(plain(f"{len(cases):,} cases, {read}; {task} scored by {names}."))
    own = job.experiment.program.warnings[1:] if job.experiment.program.kind == "app" else ()
    for note in (*cases.notes, *scorecard.warnings, *own, *job.experiment.notes):
        warn(note)
    return job, cases


def _measured(program: ProgramOptions, stored: StoredOptions) -> tuple[Any, dict[str, Any]]:
    """What exists already and is to be scored, if anything; and the run that it comes from."""
    from burnish.api.lifecycle import result_of
    from burnish.programs.prompt import Predicted

    measured = stored.run or stored.prompts
    own = program.prompt is not None or program.individual or (program.app and not measured)
    if sum(map(bool, (own, stored.run, stored.prompts, stored.predicted))) != 1:
        raise InputError(
            "Give one of --prompt, --app, --run, --prompts and --predicted; "
            "or --app with --run or --prompts."
        )
    roles = (program.actor_model, program.critic_model, program.synthesis_model)
    if not own and (program.reasoning or program.enforce or any(roles)):
        raise InputError(
            "--run, --prompts and --predicted are scored as they are; "
            "leave out --reasoning, --enforce and the roles' models."
        )
    if stored.run:
        with Store(read_only=True) as store:
            record = Runs(store).get(stored.run)
        bundle = _in_app(result_of(record).bundle, program, f"The run '{stored.run}'")
        return bundle, record.as_scored
    if stored.prompts:
        return _in_app(Bundle.load(stored.prompts), program, str(stored.prompts)), {}
    return Predicted(stored.predicted) if stored.predicted else None, {}


def _in_app(bundle: Bundle, program: ProgramOptions, source: str) -> Bundle:
    """The prompts in the app that the flags name, where they name one."""
    flags = flag_values(program).items()
    given = {"target" if key == "app" else key: v for key, v in flags if key in _OF_AN_APP}
    if given and bundle.program.get("kind") != "app":
        raise InputError(
            f"{source} holds no app's prompts. Leave out --app and its flags to score them alone."
        )
    return bundle.in_app(given)


def _run(job: "EvaluationJob") -> "Evaluation":
    from burnish.cli.display import progress_bar
    from burnish.core import Spend
    from burnish.core.loops import run_sync
    from burnish.runs.result import describe_spend

    total, done = len(job.cases), 0

    def advance(spent: Spend) -> None:
        nonlocal done
        done += 1
        bar.show("evaluating", done / total, f"{done:,} of {total:,}; {describe_spend(spent)}")

    with Store() as store, progress_bar() as bar:
        try:
            return run_sync(job.run(store, advance))
        except KeyboardInterrupt:
            err.print(
                "Interrupted. The same command again takes up the answers that were paid for."
            )
            raise


def _rows(evaluation: "Evaluation", cases: Cases) -> list[dict[str, Any]]:
    rows = []
    for each in evaluation.cases:
        row = {**each.case.inputs, **each.case.extra}
        if cases.expected_column:
            row[cases.expected_column] = each.case.expected
        for name in ("output", "score", "feedback"):
            row[f"burnish_{name}" if name in row else name] = getattr(each, name)
        rows.append(row)
    return rows


def _show(evaluation: "Evaluation") -> None:
    out.print(plain(evaluation))
    figures = [
        (name, f"{value:.3f}" if isinstance(value, float) else value)
        for name, value in evaluation.metrics.items()
        if isinstance(value, int | float)
    ]
    out.print()
    print_table(["metric", "value"], figures)


def _gate(evaluation: "Evaluation", least: float) -> None:
    if unscored := sum(case.score is None for case in evaluation.cases):
        raise RunError(f"{unscored} cases are unscored, so --min-score cannot be checked.")
    if (evaluation.score or 0.0) < least:
        raise RunError(f"The score, {evaluation.score:.4f}, is below --min-score {least:g}.")
