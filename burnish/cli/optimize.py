"""`burnish optimize` and `burnish resume`."""

from dataclasses import asdict, replace

from burnish.cli.console import stdout_to_stderr, warn
from burnish.cli.groups import grouped
from burnish.cli.options import (
    AsJson,
    BudgetOptions,
    CallOptions,
    DataOptions,
    DataOrFile,
    DryRun,
    ModelOptions,
    NewName,
    ProgramOptions,
    RewriterOptions,
    RunName,
    ScoringOptions,
    SearchOptions,
)


@grouped
def optimize(
    data: DataOrFile,
    program: ProgramOptions,
    models: ModelOptions,
    writing: RewriterOptions,
    budget: BudgetOptions,
    scoring: ScoringOptions,
    reading: DataOptions,
    search: SearchOptions,
    name: NewName = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Search for better prompts within a budget, and test the winner on held-out cases."""
    from burnish.cli.planning import planned
    from burnish.cli.running import launch

    groups = (reading, scoring, program, models, writing, budget, search)
    launch(*planned(data, groups, name), dry_run=dry_run, as_json=as_json)


@grouped
def resume(
    name: RunName,
    calls: CallOptions,
    writing: RewriterOptions,
    budget: BudgetOptions,
    as_json: AsJson = False,
) -> None:
    """Finish a stopped run, paying for nothing twice. A new cap counts what is spent already."""
    take_up(name, calls, writing, budget, as_json)


def take_up(
    name: str, calls: CallOptions, writing: RewriterOptions, budget: BudgetOptions, as_json: bool
) -> None:
    """Run a stored experiment to its end, from wherever it has got to."""
    from burnish.api.lifecycle import reopen
    from burnish.cli.assembly import budget_from, file_digest, settings_from
    from burnish.cli.display import show_result
    from burnish.cli.running import run_to_end
    from burnish.runs.result import result_of
    from burnish.runs.roles import with_rewriter
    from burnish.store import Store
    from burnish.store.runs import Runs

    with Store() as store:
        record = Runs(store).get(name)
        if record.result is not None:
            show_result(result_of(record), as_json=as_json)
            return
        with stdout_to_stderr():
            stored = reopen(store, record, base_url=calls.base_url)
        experiment = replace(
            stored,
            budget=budget_from(budget, stored.budget),
            settings=settings_from(calls, earlier=stored.settings),
            roles=with_rewriter(stored.roles, **asdict(writing)),
        )
        source = stored.data.get("source", "")
        if file_digest(source) not in (None, stored.data.get("file_digest")):
            warn(f"{source} has changed; the run goes on with its own copy of the first version.")
        run_to_end(store, record, experiment, as_json=as_json)
