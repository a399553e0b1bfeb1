"""`burnish demo`."""

from dataclasses import replace

from burnish.cli.console import err
from burnish.cli.groups import grouped
from burnish.cli.optimize import DryRun, Name
from burnish.cli.options import (
    AsJson,
    BudgetOptions,
    DataOptions,
    ModelOptions,
    ProgramOptions,
    RewriterOptions,
    ScoringOptions,
    SearchOptions,
)
from burnish.demo import PROMPT, TICKETS

_CALLS = 300


@grouped
def demo(
    models: ModelOptions,
    budget: BudgetOptions,
    name: Name = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Optimize a ticket router on bundled examples, with the embedded model and 300 calls."""
    from burnish.cli.assembly import experiment_from
    from burnish.cli.running import launch
    from burnish.runs.plan import make_plan

    err.print("Routing 200 support tickets, which are model-written and model-labelled.")
    experiment = experiment_from(
        str(TICKETS),
        DataOptions(),
        ScoringOptions(),
        ProgramOptions(prompt=PROMPT),
        replace(models, model=models.model or "local"),
        RewriterOptions(),
        replace(budget, max_calls=_CALLS) if budget.max_calls is None else budget,
        SearchOptions(),
    )
    launch(experiment, make_plan(experiment), name, "demo", dry_run=dry_run, as_json=as_json)
