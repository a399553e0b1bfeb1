"""`burnish demo`."""

from burnish.cli.console import err
from burnish.cli.options import (
    AsJson,
    BaseUrl,
    BudgetOptions,
    DataOptions,
    DryRun,
    MaxCalls,
    Model,
    ModelOptions,
    NewName,
    ProgramOptions,
    RewriterOptions,
    ScoringOptions,
    SearchOptions,
)
from burnish.demo import PROMPT, TICKETS


def demo(
    model: Model = "local",
    base_url: BaseUrl = None,
    max_calls: MaxCalls = 300,
    name: NewName = None,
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
        ModelOptions(model=model, base_url=base_url),
        RewriterOptions(),
        BudgetOptions(max_calls),
        SearchOptions(),
    )
    launch(experiment, make_plan(experiment), name, "demo", dry_run=dry_run, as_json=as_json)
