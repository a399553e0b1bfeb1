"""`burnish runs` and `burnish show`."""

from dataclasses import asdict
from typing import Any

from burnish.cli.console import minute, out, plain, print_json, print_table
from burnish.cli.options import AsJson, RunName
from burnish.store import Store
from burnish.store.calls import Calls
from burnish.store.runs import RunRecord, Runs


def runs(as_json: AsJson = False) -> None:
    """List the runs in the store."""
    with Store(read_only=True) as store:
        listed = [_summary(store, record) for record in Runs(store).all()]
    if as_json:
        print_json(listed)
    elif listed:
        print_table(["name", "created", "state", "test", "calls"], map(_row, listed))
    else:
        out.print(plain(f"There are no runs in {store.home}. `burnish demo` makes one."))


def show(name: RunName, as_json: AsJson = False) -> None:
    """Show a run's verdict and prompts, or how far it has got."""
    with Store(read_only=True) as store:
        record = Runs(store).get(name)
        summary = _summary(store, record)
    if record.result is not None:
        from burnish.cli.display import show_result
        from burnish.runs.result import result_of

        show_result(result_of(record), as_json=as_json, whole=True)
    elif as_json:
        print_json(summary)
    else:
        state = f"{name} is {record.status}, with {summary['spent']['calls']:,} calls spent."
        step = f"start {name}` runs" if record.status == "created" else f"resume {name}` finishes"
        advice = "" if record.status == "running" else f" `burnish {step} it."
        out.print(plain(state + advice))


def _summary(store: Store, record: RunRecord) -> dict[str, Any]:
    result = record.result or {}
    return {
        "name": record.name,
        "status": record.status,
        "created": record.created,
        "verdict": result.get("verdict"),
        "test": result.get("test"),
        "spent": result.get("spent") or asdict(Calls(store, record.id).spend()),
    }


def _row(run: dict[str, Any]) -> list[object]:
    test = run["test"] and f"{run['test']['baseline']:.2f} -> {run['test']['best']:.2f}"
    created = minute(run["created"])
    return [run["name"], created, run["verdict"] or run["status"], test, run["spent"]["calls"]]
