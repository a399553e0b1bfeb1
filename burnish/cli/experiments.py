"""The commands that write, store, review, start, copy and delete an experiment."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from burnish.cli.console import out, plain, warn
from burnish.cli.groups import grouped
from burnish.cli.optimize import take_up
from burnish.cli.options import (
    AsJson,
    BaseUrl,
    BudgetOptions,
    CallOptions,
    ChangeOptions,
    Data,
    DataOptions,
    DataOrFile,
    DryRun,
    MaxCalls,
    Model,
    ModelOptions,
    NewName,
    ProgramOptions,
    PromptText,
    RewriterOptions,
    RunName,
    Schema,
    ScoringOptions,
    SearchOptions,
    Task,
)
from burnish.errors import InputError
from burnish.store import Store
from burnish.store.calls import Calls
from burnish.store.deployments import Deployments
from burnish.store.runs import RunRecord, Runs

Out = Annotated[Path, typer.Option("--out", metavar="FILE", help="The experiment file to write.")]
NoStart = Annotated[bool, typer.Option("--no-start", help="Only store it, to start later.")]
Force = Annotated[bool, typer.Option("--force", help="Do not ask, and delete a deployed run too.")]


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
        warn(note)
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
    name: NewName = None,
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


@grouped
def duplicate(
    source: RunName, changes: ChangeOptions, name: NewName = None, as_json: AsJson = False
) -> None:
    """Store a new experiment from a run's first prompt, with its cases and evaluators."""
    from burnish.api.deriving import duplicated
    from burnish.cli.deriving import derived, store_only

    store_only(derived(duplicated, _found(source), changes), name, as_json=as_json)


@grouped
def continue_(
    source: RunName,
    changes: ChangeOptions,
    name: NewName = None,
    no_start: NoStart = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Search on from a run's best prompt, as a new run on the same split with its own budget."""
    from burnish.api.deriving import continued
    from burnish.cli.deriving import derived, store_and_run, store_only
    from burnish.cli.running import launch

    new = derived(continued, _found(source), changes)
    if dry_run:
        launch(new.experiment, new.plan, name, source, dry_run=True, as_json=as_json)
    elif no_start:
        store_only(new, name, as_json=as_json)
    else:
        store_and_run(new, name, as_json=as_json)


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
