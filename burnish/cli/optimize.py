"""`burnish optimize`, `resume` and `demo`: running an experiment in a terminal."""

import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from burnish.cli.compare import resume_comparison
from burnish.cli.console import err, labelled, plain, print_json, stdout_to_stderr, warn
from burnish.cli.options import (
    AsJson,
    BaseUrl,
    BudgetOptions,
    CallOptions,
    DataOptions,
    DataOrFile,
    DryRun,
    LogOptions,
    MaxCalls,
    Model,
    ModelOptions,
    NewName,
    ProgramOptions,
    RewriterOptions,
    RunName,
    ScoringOptions,
    SearchOptions,
    SplitOptions,
    flag_values,
    grouped,
    with_flags,
)
from burnish.cli.themes import review_themes
from burnish.core.paths import user_path
from burnish.demo import PROMPT, TICKETS
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

if TYPE_CHECKING:
    from burnish.api.spec import RunSpec
    from burnish.runs.experiment import Experiment
    from burnish.runs.plan import Plan


_MERGED = {"prices", "params", "app", "individual", "config", "stub_tools"}


class Planned(NamedTuple):
    """A run that is not stored yet. Unless it is given a name, it is named after `stem`."""

    experiment: "Experiment"
    plan: "Plan"
    stem: str


@grouped
def optimize(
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
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Search for better prompts within a budget, and test the winner on held-out cases."""
    new = planned(data, reading, log, splitting, scoring, program, models, writing, budget, search)
    launch(new, name, dry_run=dry_run, as_json=as_json)


@grouped
def resume(
    name: RunName,
    calls: CallOptions,
    writing: RewriterOptions,
    budget: BudgetOptions,
    as_json: AsJson = False,
) -> None:
    """Finish a stopped run, paying for nothing twice. A new cap counts what is spent already."""
    take_up(name, calls, writing, budget, as_json=as_json)


def demo(
    model: Model = "local",
    base_url: BaseUrl = None,
    max_calls: MaxCalls = 300,
    name: NewName = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Optimize a ticket router on bundled examples, with the embedded model and 300 calls."""
    err.print("Routing 200 support tickets, which are model-written and model-labelled.")
    models = ModelOptions(model=model, base_url=base_url)
    new = planned(str(TICKETS), ProgramOptions(prompt=PROMPT), models, BudgetOptions(max_calls))
    launch(new._replace(stem="demo"), name, dry_run=dry_run, as_json=as_json)


def flags_spec(data: str, *groups: Any) -> "RunSpec":
    """The spec of DATA and the flags. DATA may be an experiment file, which the flags override."""
    from burnish.api.experiment_file import in_terms_of, read_experiment_file, with_texts_read

    if not (path := _experiment_file(data)):
        return with_texts_read(with_flags(None, *groups, source=data))
    overridden = flag_values(*groups).keys() - _MERGED
    spec = with_flags(read_experiment_file(path, overridden), *groups)
    with in_terms_of(path):
        return with_texts_read(spec)


def planned(data: str, *groups: Any) -> Planned:
    from burnish.api.data import stem_of
    from burnish.api.experiment_file import in_terms_of
    from burnish.api.lifecycle import prepared

    spec, path = flags_spec(data, *groups), _experiment_file(data)
    with stdout_to_stderr(), in_terms_of(path) if path else nullcontext():
        experiment, plan = prepared(spec)
    return Planned(experiment, plan, spec.name or stem_of(spec.data.source))


def _experiment_file(data: str) -> Path | None:
    from burnish.api.data import is_file

    return user_path(data) if is_file(data) and data.lower().endswith(".toml") else None


def launch(new: Planned, name: str | None, *, dry_run: bool, as_json: bool) -> None:
    """Show the plan; then, unless it is a dry run, create the run and start it."""
    from burnish.api.lifecycle import create
    from burnish.cli.display import show_plan

    show_plan(new.experiment, new.plan)
    if dry_run:
        err.print("Dry run: nothing was sent or stored.")
        if as_json:
            print_json(new.plan.to_dict())
        return
    with Store() as store:
        record = create(store, new.experiment, new.plan, name, new.stem)
        run_to_end(store, record, new.experiment, as_json=as_json, fresh=True)


def take_up(name: str, *groups: Any, as_json: bool) -> None:
    """Run a stored experiment to its end, from wherever it has got to."""
    from burnish.api.build import spec_of
    from burnish.api.data import file_digest
    from burnish.api.lifecycle import reopen, result_of
    from burnish.cli.display import show_result

    with Store() as store:
        record = Runs(store).get(name, any_kind=True)
        if record.kind == "compare":
            resume_comparison(store, record, *groups, as_json=as_json)
            return
        if record.result is not None:
            show_result(result_of(record), as_json=as_json)
            return
        with stdout_to_stderr():
            experiment = reopen(with_flags(spec_of(store, record), *groups))
        source = experiment.data.get("source", "")
        if file_digest(source) not in (None, experiment.data.get("file_digest")):
            warn(f"{source} has changed; the run goes on with its own copy of the first version.")
        for note in experiment.notes:
            warn(note)
        run_to_end(store, record, experiment, as_json=as_json)


def run_to_end(
    store: Store, record: RunRecord, experiment: "Experiment", *, as_json: bool, fresh: bool = False
) -> None:
    from burnish.api.lifecycle import start
    from burnish.api.themes import can_edit
    from burnish.cli.display import progress_bar, show_result
    from burnish.core.loops import run_sync
    from burnish.store.reader import RunView

    if fresh:
        err.print(labelled("Run", record.name))
    try:
        attended = not as_json and sys.stdin.isatty() and err.is_terminal
        if asked := attended and can_edit(RunView(store, record)):
            review_themes(store, record, experiment)
        with stdout_to_stderr(), progress_bar() as bar:
            bar.shows_themes = not asked
            result = run_sync(start(store, record, experiment, [bar], fresh=fresh))
    except KeyboardInterrupt:
        command = f"burnish resume {shlex.quote(record.name)}"
        err.print(plain(f"Interrupted. Nothing paid for is lost: `{command}` goes on from here."))
        raise
    show_result(result, as_json=as_json)
