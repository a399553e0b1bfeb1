"""Running an experiment in a terminal."""

import shlex

from burnish.api.lifecycle import create, start
from burnish.api.sync import run_sync
from burnish.cli.console import err, labelled, plain, print_json, stdout_to_stderr
from burnish.cli.display import progress_bar, show_plan, show_result
from burnish.runs.experiment import Experiment
from burnish.runs.plan import Plan
from burnish.store import Store
from burnish.store.runs import RunRecord


def launch(
    experiment: Experiment,
    plan: Plan,
    name: str | None,
    stem: str,
    *,
    dry_run: bool = False,
    as_json: bool = False,
) -> None:
    """Review, create and start."""
    show_plan(experiment, plan)
    if dry_run:
        err.print("Dry run: nothing was sent or stored.")
        if as_json:
            print_json(plan.to_dict())
        return
    with Store() as store:
        record = create(store, experiment, plan, name, stem)
        run_to_end(store, record, experiment, as_json=as_json, fresh=True)


def run_to_end(
    store: Store, record: RunRecord, experiment: Experiment, *, as_json: bool, fresh: bool = False
) -> None:
    if fresh:
        err.print(labelled("Run", record.name))
    try:
        with stdout_to_stderr(), progress_bar() as bar:
            result = run_sync(start(store, record, experiment, [bar], fresh=fresh))
    except KeyboardInterrupt:
        command = f"burnish resume {shlex.quote(record.name)}"
        err.print(plain(f"Interrupted. Nothing paid for is lost: `{command}` goes on from here."))
        raise
    show_result(result, as_json=as_json)
