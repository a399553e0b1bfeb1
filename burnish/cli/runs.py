"""The commands that look at stored runs: `runs`, `show`, `iterations`, `report` and `ui`."""

import gc
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from burnish.cli.compare import show_comparison
from burnish.cli.console import err, minute, out, plain, print_json, print_prompts, print_table
from burnish.cli.options import AsJson, RunName
from burnish.core.paths import write_file
from burnish.core.prompt import prompts_from_dict
from burnish.core.text import count
from burnish.errors import InputError
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

if TYPE_CHECKING:
    from burnish.store.reader import RunView

Listed = Mapping[str, Any]  # An iteration, as `RunView.listing` gives it.

Number = Annotated[
    int | None, typer.Argument(metavar="[NUMBER]", help="Show this one whole; 0 is the first.")
]
Best = Annotated[bool, typer.Option("--best", help="Show the best on validation, whole.")]
Prefer = Annotated[
    str | None,
    typer.Option(metavar="faster|shorter", help="Choose among those that do as well as the best."),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="FILE", help="Write the chosen iteration as a prompts file."),
]
ReportFile = Annotated[
    Path | None,
    typer.Option("--out", metavar="FILE", help="The file to write; NAME.html unless set."),
]
Port = Annotated[
    int,
    typer.Option("--port", metavar="N", min=0, max=65535, help="The port; 0 takes any free one."),
]
ReadOnly = Annotated[bool, typer.Option("--read-only", help="Only read: no token, no changes.")]


def runs(as_json: AsJson = False) -> None:
    """List the runs in the store."""
    from burnish.store.reader import RunView

    with Store(read_only=True) as store:
        listed = [_summary(RunView(store, record)) for record in Runs(store).all()]
        compared = [_comparison_row(RunView(store, each)) for each in Runs(store).all("compare")]
    if as_json:
        print_json(listed)
    elif listed or compared:
        rows = [*map(_run_row, listed), *compared]
        print_table(["name", "created", "state", "test", "calls"], rows)
    else:
        out.print(plain(f"There are no runs in {store.home}. `burnish demo` makes one."))


def show(name: RunName, as_json: AsJson = False) -> None:
    """Show a run's verdict and prompts, or how far it has got."""
    from burnish.store.reader import RunView

    with Store(read_only=True) as store:
        record = Runs(store).get(name, any_kind=True)
        if record.kind == "compare" and record.result is not None:
            from burnish.runs.comparison import Comparison

            show_comparison(Comparison(store, record), as_json=as_json)
            return
        view = RunView(store, record)
        summary: dict[str, Any] = _summary(view) | {"stop_reason": view.stop_reason}
    if record.result is not None:
        from burnish.api.lifecycle import result_of
        from burnish.cli.display import show_result

        show_result(result_of(record), as_json=as_json, whole=True)
    elif as_json:
        print_json(summary)
    else:
        state = f"{name} is {record.status}, with {summary['spent']['calls']:,} calls spent."
        step = f"start {name}` runs" if record.status == "created" else f"resume {name}` finishes"
        advice = "" if record.status == "running" else f"`burnish {step} it."
        between = f"\n{why}\n" if (why := summary["stop_reason"]) else " "
        out.print(plain(f"{state}{between}{advice}".rstrip()))


def iterations(
    name: RunName,
    number: Number = None,
    best: Best = False,
    prefer: Prefer = None,
    path: Out = None,
    as_json: AsJson = False,
) -> None:
    """List every prompt that a run tried, with its scores, tokens, cost and latency."""
    from burnish.store.reader import RunView

    if number is not None and (best or prefer):
        raise InputError("Give an iteration's number or --best, not both.")
    with Store(read_only=True) as store:
        record = Runs(store).get(name)
        view = RunView(store, record)
        every = view.listing()
        one = _numbered(every, view.preferred(prefer).number if best or prefer else number)
    if path:
        _save(record, one, path)
    if as_json:
        print_json(one or every)
    elif one:
        _show_one(one)
    elif every:
        _show_all(every, name)
    else:
        out.print(plain(f"{name} has no iterations yet; it is {record.status}."))


def report(name: RunName, chosen: ReportFile = None) -> None:
    """Write a run's report as one HTML file that needs no network."""
    with Store(read_only=True) as store:
        record = Runs(store).get(name, any_kind=True)
        if record.kind == "evaluate":
            raise InputError(f"'{name}' is an evaluation; `burnish runs` lists what has a report.")
        from burnish.report.pages import comparison_page, run_page

        page = (comparison_page if record.kind == "compare" else run_page)(store, record)
    try:
        path = chosen or _default_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        where = error.filename or chosen or f"{name}.html"
        raise InputError(f"Cannot write {where}: {error.strerror}. Try another --out.") from None
    write_file(path, page)
    out.print(plain(path.absolute()))


def ui(port: Port = 7433, read_only: ReadOnly = False) -> None:
    """Create, run, read and deploy experiments in the browser, on this machine only."""
    if not all(map(find_spec, ("psutil", "python_multipart", "starlette", "uvicorn"))):
        raise InputError("The dashboard needs the ui extra: pip install '.[ui]' in a checkout.")
    from burnish.dashboard import listen, server_for

    token = None if read_only else secrets.token_urlsafe(24)
    with Store(read_only=True) as store, listen(port) as listener:
        host, port = listener.getsockname()
        err.print(plain(f"Showing the runs in {store.home}. Ctrl-C stops."))
        if token:
            err.print("Open this address. Whoever has it can spend with your keys and run code.")
        out.print(f"http://{host}:{port}/" + (f"?token={token}" if token else ""))
        gc.freeze()  # Or a large run's page spends much of its time searching the modules.
        server_for(store.home, token).run([listener])


def _summary(view: "RunView") -> dict[str, Any]:
    record, result = view.record, view.record.result or {}
    return {
        "name": record.name,
        "status": record.status,
        "created": record.created,
        "verdict": result.get("verdict"),
        "test": result.get("test"),
        "spent": asdict(view.spent),
    }


def _run_row(run: dict[str, Any]) -> list[object]:
    test = run["test"] and f"{run['test']['baseline']:.2f} -> {run['test']['best']:.2f}"
    created = minute(run["created"])
    return [run["name"], created, run["verdict"] or run["status"], test, run["spent"]["calls"]]


def _comparison_row(view: "RunView") -> list[object]:
    record, result = view.record, view.record.result or {}
    gain = "" if result.get("gain") is None else f"B {result['gain']:+.3f}"
    state = result.get("verdict", record.status)
    return [record.name, minute(record.created), state, gain, view.spent.calls]


def _save(record: RunRecord, iteration: Listed | None, path: Path) -> None:
    from burnish.api.lifecycle import result_of

    if iteration is None:
        raise InputError("--out writes one iteration; give its number, or --best.")
    bundle = result_of(record).bundle
    if not iteration["best"]:  # The verdict is about the winner alone.
        prompts = prompts_from_dict(iteration["prompts"])
        bundle = replace(bundle, prompts=prompts, verdict="untested")
    bundle.save(path)
    err.print(plain(f"Wrote {path}. The verdict of these prompts is {bundle.verdict}."))


def _numbered(every: Sequence[Listed], number: int | None) -> Listed | None:
    if number is not None and not 0 <= number < len(every):
        raise InputError(
            f"There is no iteration {number}; the run has {len(every)}, numbered from 0."
        )
    return None if number is None else every[number]


def _show_all(every: Sequence[Listed], name: str) -> None:
    evaluators = list(dict.fromkeys(key for each in every for key in _parts(each)))
    evaluators = evaluators if len(evaluators) > 1 else []
    headings = ["", "made by", "train", "validation", *evaluators, "tokens", "cost", "latency"]
    _print_columns([headings, *(_iteration_row(each, evaluators) for each in every)])
    out.print(
        plain(
            "* is the best. Scores are on the number of cases in brackets; prompt tokens, cost and "
            f"latency are for one case. `burnish iterations {name} NUMBER` shows a prompt.",
            "dim",
        ),
        soft_wrap=False,
    )


def _print_columns(rows: Sequence[Sequence[str]]) -> None:
    """Not a Rich table, which on a narrow screen would break the figures across lines."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        out.print(plain(line.rstrip(), "" if number else "bold"))


def _iteration_row(iteration: Listed, evaluators: Sequence[str]) -> list[str]:
    parts = _parts(iteration)
    return [
        f"{iteration['number']}{'*' * iteration['best']}",
        _origin(iteration),
        *(_score(iteration[split]) for split in ("train", "validation")),
        *(_figure("{:.2f}", parts.get(name)) for name in evaluators),
        *_usage(iteration),
    ]


def _show_one(iteration: Listed) -> None:
    why = f" ({iteration['why']})" if iteration["why"] else ""
    heading = plain(f"Iteration {iteration['number']}:", "bold")
    out.print(heading, plain(f"{_origin(iteration)}; {iteration['status']}{why}."))
    for split in ("train", "validation"):
        if (scored := iteration[split]) and scored["cases"]:
            parts = (f"{key} {_figure('{:.3f}', n)}" for key, n in scored["evaluators"].items())
            figure = f"{_figure('{:.3f}', scored['score'])} on {count(scored['cases'], 'case')}"
            out.print(plain(f"{split.capitalize()}: {figure} ({', '.join(parts)})."))
    tokens, cost, latency = _usage(iteration)
    out.print(plain(f"For one case: prompt tokens {tokens}, cost {cost}, latency {latency}."))
    print_prompts(iteration["prompts"])


def _origin(iteration: Listed) -> str:
    parents = "+".join(map(str, iteration["parents"]))
    return f"{iteration['operator']} from {parents}" if parents else iteration["operator"]


def _parts(iteration: Listed) -> Mapping[str, float | None]:
    """Each evaluator's score on validation."""
    parts: Mapping[str, float | None] = (iteration["validation"] or {}).get("evaluators", {})
    return parts


def _score(scored: Listed | None) -> str:
    if not scored or scored["score"] is None:
        return "-"
    return f"{scored['score']:.2f} ({scored['cases']})"


def _usage(iteration: Listed) -> list[str]:
    forms = {"prompt_tokens": "{:,.0f}", "cost": "${:.6f}", "latency": "{:.2f} s"}
    return [_figure(form, iteration[name]) for name, form in forms.items()]


def _figure(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)


def _default_path(name: str) -> Path:
    from burnish.report.pages import SIGNATURE

    path = Path(f"{name}.html")
    if path.is_file() and SIGNATURE.encode() not in path.read_bytes():
        raise InputError(f"{path} exists and is not a burnish report; name a file with --out.")
    return path
