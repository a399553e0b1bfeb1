"""`burnish evaluate`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from burnish.cli.console import err, out, plain, print_json, print_table, stdout_to_stderr, warn
from burnish.cli.groups import grouped, option
from burnish.cli.options import (
    AsJson,
    BudgetOptions,
    Data,
    DataOptions,
    ModelOptions,
    ProgramOptions,
    ScoringOptions,
    SearchOptions,
)
from burnish.data import Cases, write_predictions
from burnish.data.export import check_destination
from burnish.errors import InputError, RunError
from burnish.prompts.bundle import Bundle
from burnish.prompts.files import text_or_file

if TYPE_CHECKING:
    from burnish.runs.evaluation import Assessment, Evaluation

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
        assessment, cases = _assemble(data, program, stored, models, budget, scoring, reading)
        evaluation = _run(assessment)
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


def _assemble(
    data: str,
    program: ProgramOptions,
    stored: StoredOptions,
    models: ModelOptions,
    budget: BudgetOptions,
    scoring: ScoringOptions,
    reading: DataOptions,
) -> tuple["Assessment", Cases]:
    from burnish.api.evaluate import assessment_of
    from burnish.cli import assembly

    program = replace(program, prompt=text_or_file(program.prompt))
    subject, spec = _subject(program, stored, models)
    cases = assembly.read_cases(
        data, reading, prompt=program.prompt, predicted=stored.predicted, earlier=spec.get("data")
    )
    scorecard, task = assembly.scorecard_from(scoring, cases, spec.get("evaluators", ()))
    names = scorecard.describe_score()
    columns = f"{', '.join(cases.input_columns) or stored.predicted} -> {cases.expected_column}"
    err.print(plain(f"{len(cases):,} cases, {columns}; {task or 'task'} scored by {names}."))
    for note in (*cases.notes, *scorecard.warnings):
        warn(note)
    settings, limit = assembly.settings_from(models, program), assembly.budget_from(budget)
    where = {"model": models.model, "base_url": models.base_url}
    return assessment_of(subject, cases, scorecard, task, settings, limit, **where), cases


def _subject(
    program: ProgramOptions, stored: StoredOptions, models: ModelOptions
) -> tuple[Any, dict[str, Any]]:
    """What to evaluate, and the spec of the run that it comes from."""
    from burnish.cli.assembly import subject_from
    from burnish.programs.predicted import Predicted
    from burnish.runs.result import result_of
    from burnish.store import Store
    from burnish.store.runs import Runs

    measured = stored.run or stored.prompts
    own = program.prompt is not None or program.individual or (program.app and not measured)
    if sum(map(bool, (own, stored.run, stored.prompts, stored.predicted))) != 1:
        raise InputError(
            "Give one of --prompt, --app, --run, --prompts and --predicted; "
            "or --app with --run or --prompts."
        )
    roles = (program.actor_model, program.critic_model, program.synthesis_model)
    if not own and (program.reasoning or any(roles)):
        raise InputError(
            "--run, --prompts and --predicted are scored as they are; "
            "leave out --reasoning and the roles' models."
        )
    if stored.run:
        with Store(read_only=True) as store:
            record = Runs(store).get(stored.run)
        return _in_app(result_of(record).bundle, program, f"The run '{stored.run}'"), record.spec
    if stored.prompts:
        return _in_app(Bundle.load(stored.prompts), program, str(stored.prompts)), {}
    if stored.predicted:
        return Predicted(stored.predicted), {}
    return subject_from(program, SearchOptions(), models), {}


def _in_app(bundle: Bundle, program: ProgramOptions, source: str) -> Bundle:
    """The prompts in the app that the flags name, where they name one."""
    flags = {"target": program.app, "output": program.output}
    given = {key: value for key, value in flags.items() if value}
    if given and bundle.program.get("kind") != "app":
        raise InputError(
            f"{source} holds no app's prompts. Leave out --app and --output to score them alone."
        )
    return replace(bundle, program={**bundle.program, **given})


def _run(assessment: "Assessment") -> "Evaluation":
    from burnish.api.sync import run_sync
    from burnish.cli.display import progress_bar
    from burnish.core import Spend
    from burnish.runs.result import describe_spend
    from burnish.store import Store

    total, done = len(assessment.cases), 0

    def advance(spent: Spend) -> None:
        nonlocal done
        done += 1
        bar.show("evaluating", done / total, f"{done:,} of {total:,}; {describe_spend(spent)}")

    with Store() as store, progress_bar() as bar:
        try:
            return run_sync(assessment.run(store, advance))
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
