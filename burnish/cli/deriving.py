"""What `burnish duplicate` and `burnish continue` share."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from burnish.api.deriving import Changes, Derived
from burnish.cli.assembly import budget_from, settings_in, strategy_of
from burnish.cli.console import err, plain, stdout_to_stderr
from burnish.cli.display import show_plan
from burnish.cli.options import BudgetOptions, ModelOptions, RewriterOptions, StrategyOptions
from burnish.cli.review import show_review
from burnish.cli.running import launch, run_to_end
from burnish.core import Budget
from burnish.runs.recasting import Recasting
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs


def changes_from(
    source: RunRecord,
    models: ModelOptions,
    writing: RewriterOptions,
    budget: BudgetOptions,
    search: StrategyOptions,
    program: Any,
) -> Changes:
    spec = source.spec
    return Changes(
        Recasting(models.model, models.base_url, **asdict(writing)),
        budget_from(budget, spec["budget"] and Budget(**spec["budget"])),
        strategy_of(search, spec["strategy"]),
        settings_in(models, search, program),
    )


def derive(
    way: Callable[[Store, RunRecord, Changes], Derived],
    source: str,
    changes: Changes,
    name: str | None,
    *,
    start: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    with Store() as store:
        with stdout_to_stderr():
            new = way(store, Runs(store).get(source), changes)
        if dry_run:
            launch(new.experiment, new.plan, name, source, dry_run=True, as_json=as_json)
            return
        record = new.create(store, name)
        if not start:
            show_review(record, new.experiment, new.plan, as_json=as_json)
            return
        show_plan(new.experiment, new.plan)
        err.print(plain(f"{'Run':9}", "bold") + plain(record.name))
        run_to_end(store, record, new.experiment, as_json=as_json, fresh=True)
