"""What `burnish duplicate` and `burnish continue` share."""

from collections.abc import Callable

from burnish.api.deriving import Changes, Derived
from burnish.cli.assembly import budget_from, settings_in, strategy_of
from burnish.cli.console import stdout_to_stderr
from burnish.cli.display import show_plan
from burnish.cli.options import ChangeOptions
from burnish.cli.review import show_review
from burnish.cli.running import run_to_end
from burnish.core import Budget
from burnish.runs.recasting import Recasting
from burnish.store import Store
from burnish.store.runs import RunRecord


def derived(
    way: Callable[[Store, RunRecord, Changes], Derived], source: RunRecord, flags: ChangeOptions
) -> Derived:
    spec = source.spec
    changes = Changes(
        Recasting(flags.model, flags.base_url, flags.rewriter, flags.rewriter_base_url),
        budget_from(flags, spec["budget"] and Budget(**spec["budget"])),
        strategy_of(flags, spec["strategy"]),
        settings_in(flags),
    )
    with Store() as store, stdout_to_stderr():
        return way(store, source, changes)


def store_only(new: Derived, name: str | None, *, as_json: bool) -> None:
    with Store() as store:
        record = new.create(store, name)
    show_review(record, new.experiment, new.plan, as_json=as_json)


def store_and_run(new: Derived, name: str | None, *, as_json: bool) -> None:
    with Store() as store:
        record = new.create(store, name)
        show_plan(new.experiment, new.plan)
        run_to_end(store, record, new.experiment, as_json=as_json, fresh=True)
