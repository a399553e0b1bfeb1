"""The commands that write, store, review, start, copy and delete an experiment."""

import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from burnish.api.removal import Stakes, remove
from burnish.cli.console import out, plain, stdout_to_stderr, warn
from burnish.cli.optimize import Planned, launch, planned, run_to_end, take_up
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
    LogOptions,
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
    SplitOptions,
    Task,
    grouped,
    with_flags,
)
from burnish.errors import InputError
from burnish.prompts.bundle import text_or_file
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

if TYPE_CHECKING:
    from burnish.api.spec import RunSpec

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

    groups = (reading, ScoringOptions(task, schema), BudgetOptions(max_calls))
    spec = with_flags(None, *groups, source=data, prompt=prompt, model=model, base_url=base_url)
    text, cases = scaffold(spec, path)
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
    log: LogOptions,
    splitting: SplitOptions,
    search: SearchOptions,
    name: NewName = None,
    as_json: AsJson = False,
) -> None:
    """Store an experiment with its own copy of the cases, to start later. Calls no model."""
    from burnish.api import lifecycle
    from burnish.cli.display import show_review

    new = planned(data, reading, log, splitting, scoring, program, models, writing, budget, search)
    with Store() as store:
        record = lifecycle.create(store, new.experiment, new.plan, name, new.stem)
    show_review(record, new.experiment, new.plan, as_json=as_json)


def review(name: RunName, as_json: AsJson = False) -> None:
    """Show a stored experiment's data checks, set-up, prompt and estimate. Calls no model."""
    from burnish.api.lifecycle import prepared_again
    from burnish.cli.display import show_review

    record = _found(name)
    with Store(read_only=True) as store, stdout_to_stderr():
        experiment, plan = prepared_again(store, record)
    show_review(record, experiment, plan, as_json=as_json)


@grouped
def start(
    name: RunName,
    calls: CallOptions,
    writing: RewriterOptions,
    budget: BudgetOptions,
    as_json: AsJson = False,
) -> None:
    """Run a stored experiment."""
    take_up(_found(name).name, calls, writing, budget, as_json=as_json)


@grouped
def duplicate(
    source: RunName, changes: ChangeOptions, name: NewName = None, as_json: AsJson = False
) -> None:
    """Store a new experiment from a run's first prompt, with its cases and evaluators."""
    from burnish.api.build import spec_of
    from burnish.api.lifecycle import duplicated
    from burnish.cli.display import show_review

    stored = _found(source)
    with Store() as store:
        with stdout_to_stderr():
            new = duplicated(store, _changed(spec_of(store, stored), changes))
        show_review(new.create(store, name), new.experiment, new.plan, as_json=as_json)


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
    from burnish.api.lifecycle import continued, sequel_of
    from burnish.cli.display import show_plan, show_review

    stored = _found(source)
    with Store() as store:
        with stdout_to_stderr():
            new = continued(store, _changed(sequel_of(store, stored), changes))
        if dry_run:
            launch(Planned(new.experiment, new.plan, source), name, dry_run=True, as_json=as_json)
        elif no_start:
            show_review(new.create(store, name), new.experiment, new.plan, as_json=as_json)
        else:
            record = new.create(store, name)
            show_plan(new.experiment, new.plan)
            run_to_end(store, record, new.experiment, as_json=as_json, fresh=True)


def delete(name: RunName, force: Force = False) -> None:
    """Remove a run with its cases and answers. Its deployments and children keep their copies."""
    record = _found(name, any_kind=True)
    with Store() as store:
        _, live, children, _ = remove(store, record, None if force else partial(_confirm, record))
    out.print(plain(f"Deleted {name}."))
    if live:
        out.print(plain(f"Its prompts stay live for {', '.join(live)}."))
    if children:
        out.print(plain(f"What continued from it is kept: {', '.join(children)}."))


def _changed(spec: "RunSpec", changes: ChangeOptions) -> "RunSpec":
    """A stored seed is its own text, whatever it begins with; only a flag's may name a file."""
    seeds = [text_or_file(seed) or "" for seed in changes.seeds or ()]
    return with_flags(spec, replace(changes, seeds=seeds))


def _found(name: str, *, any_kind: bool = False) -> RunRecord:
    with Store(read_only=True) as store:
        if name.endswith(".toml") and not Runs(store).find(name):
            raise InputError(
                f"{name} is a file, not a stored experiment. `burnish create {name}` stores it, "
                f"and `burnish optimize {name}` runs it too."
            )
        return Runs(store).get(name, any_kind=any_kind)


def _confirm(record: RunRecord, stakes: Stakes) -> None:
    calls, live, _, fault = stakes
    if fault:
        raise type(fault)(f"{fault} --force deletes the run without asking what is live.")
    if live:
        raise InputError(
            f"The run '{record.name}' is the evidence for what is live in '{live[0]}'. Use "
            f"`burnish undeploy {live[0]}` first, or --force, which leaves the prompts live."
        )
    if calls and sys.stdin.isatty():
        typer.confirm(f"Delete {record.name} and its {calls:,} paid calls?", abort=True, err=True)
