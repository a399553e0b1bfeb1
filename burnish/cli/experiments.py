"""The commands that write, store, review, start, copy and delete an experiment."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from burnish.cli.console import err, out, plain
from burnish.cli.groups import grouped
from burnish.cli.optimize import DryRun, Name, take_up
from burnish.cli.options import (
    AsJson,
    BaseUrl,
    BudgetOptions,
    CallOptions,
    Data,
    DataOptions,
    DataOrFile,
    MaxCalls,
    Model,
    ModelOptions,
    ProgramOptions,
    PromptText,
    Reasoning,
    RewriterOptions,
    RunName,
    Schema,
    ScoringOptions,
    SearchOptions,
    StrategyOptions,
    Task,
)
from burnish.errors import InputError
from burnish.store import Store
from burnish.store.calls import Calls
from burnish.store.deployments import Deployments
from burnish.store.runs import RunRecord, Runs

Out = Annotated[Path, typer.Option("--out", metavar="FILE", help="Where to write it.")]
Start = Annotated[bool, typer.Option("--start/--no-start", help="Run it now, or only store it.")]
Force = Annotated[bool, typer.Option("--force", help="Do not ask, and delete a deployed run too.")]


@dataclass(frozen=True)
class ReasoningOption:
    reasoning: Reasoning = None


@grouped
def init(
    data: Data,
    reading: DataOptions,
    task: Task = None,
    schema: Schema = None,
    prompt: PromptText = None,
    model: Model = None,
    base_url: BaseUrl = None,
    max_calls: MaxCalls = None,
    path: Out = Path("experiment.toml"),
) -> None:
    """Write a commented experiment file from the data. Calls no model."""
    from burnish.cli.scaffold import scaffold, write_new

    given = {"model": model, "base_url": base_url, "calls": max_calls}
    text, cases = scaffold(data, path, reading, task=task, schema=schema, prompt=prompt, **given)
    write_new(path, text)
    for note in cases.notes:
        err.print(plain(f"Note: {note}", "yellow"))
    lacking = {"the model": not model, "the budget": not max_calls and model != "local"}
    blanks = " and ".join(name for name, lacks in lacking.items() if lacks)
    step = f"Fill in {blanks}, then run" if blanks else "Run"
    out.print(plain(f"Wrote {path}. {step} `burnish optimize {shlex.quote(str(path))}`."))


@grouped
def create(
    data: DataOrFile,
    program: ProgramOptions,
    models: ModelOptions,
    writing: RewriterOptions,
    budget: BudgetOptions,
    scoring: ScoringOptions,
    reading: DataOptions,
    search: SearchOptions,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Store an experiment with its own copy of the cases, to start later. Calls no model."""
    from burnish.api import lifecycle
    from burnish.cli.planning import planned
    from burnish.cli.review import show_review

    new = planned(data, (reading, scoring, program, models, writing, budget, search), name)
    with Store() as store:
        record = lifecycle.create(store, *new)
    show_review(record, new.experiment, new.plan, as_json=as_json)


def review(name: RunName, as_json: AsJson = False) -> None:
    """Show a stored experiment's data checks, set-up, prompt and estimate. Calls no model."""
    from burnish.cli.review import review_stored

    with Store(read_only=True) as store:
        review_stored(store, _found(name), as_json=as_json)


@grouped
def start(
    name: RunName,
    calls: CallOptions,
    writing: RewriterOptions,
    budget: BudgetOptions,
    as_json: AsJson = False,
) -> None:
    """Run a stored experiment."""
    take_up(_found(name).name, calls, writing, budget, as_json)


def _deriving(summary: str, *, from_best: bool) -> Callable[..., None]:
    """Duplicate and continue take the same flags."""

    def command(
        source: RunName,
        models: ModelOptions,
        writing: RewriterOptions,
        budget: BudgetOptions,
        search: StrategyOptions,
        program: ReasoningOption,
        name: Name = None,
        start: Start = from_best,
        dry_run: DryRun = False,
        as_json: AsJson = False,
    ) -> None:
        from burnish.api.deriving import continued, duplicated
        from burnish.cli.deriving import changes_from, derive

        way = continued if from_best else duplicated
        changes = changes_from(_found(source), models, writing, budget, search, program)
        derive(way, source, changes, name, start=start, dry_run=dry_run, as_json=as_json)

    command.__doc__ = summary
    return grouped(command)


duplicate = _deriving(
    "Store a new experiment from a run's first prompt, with its cases and evaluators.",
    from_best=False,
)
continue_ = _deriving(
    "Search on from a run's best prompt, as a new run on the same split with its own budget.",
    from_best=True,
)


def delete(name: RunName, force: Force = False) -> None:
    """Remove a run with its cases and answers. Its deployments and children keep their copies."""
    record = _found(name)
    with Store() as store, Runs(store).claim(record):
        live = [
            each.component for each in Deployments(store).all() if each.summary()["run"] == name
        ]
        if not force:
            _confirm(record, live, Calls(store, record.id).spend().calls)
        Runs(store).delete(record)
        children = [each.name for each in Runs(store).all() if each.spec["parent"] == name]
    out.print(plain(f"Deleted {name}."))
    if live:
        out.print(plain(f"Its prompts stay live for {', '.join(live)}."))
    if children:
        out.print(plain(f"What continued from it is kept: {', '.join(children)}."))


def _found(name: str) -> RunRecord:
    with Store(read_only=True) as store:
        if name.endswith(".toml") and not Runs(store).find(name):
            raise InputError(
                f"{name} is a file, not a stored experiment. `burnish create {name}` stores it, "
                f"and `burnish optimize {name}` runs it too."
            )
        return Runs(store).get(name)


def _confirm(record: RunRecord, live: list[str], calls: int) -> None:
    if live:
        raise InputError(
            f"The run '{record.name}' is the evidence for what is live in '{live[0]}'. Use "
            f"`burnish undeploy {live[0]}` first, or --force, which leaves the prompts live."
        )
    if calls and sys.stdin.isatty():
        typer.confirm(f"Delete {record.name} and its {calls:,} paid calls?", abort=True, err=True)
