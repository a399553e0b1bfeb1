"""`burnish report` and `burnish ui`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from burnish.cli import console
from burnish.cli.options import RunName
from burnish.errors import InputError
from burnish.store import Store
from burnish.store.runs import Runs

Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="FILE", help="The file to write; NAME.html unless set."),
]
Port = Annotated[
    int,
    typer.Option("--port", metavar="N", min=0, max=65535, help="The port; 0 takes any free one."),
]


def report(name: RunName, out: Out = None) -> None:
    """Write a run's report as one HTML file that needs no network."""
    with Store(read_only=True) as store:
        record = Runs(store).get(name)
        if record.kind != "optimize":
            raise InputError(f"'{name}' is an evaluation; `burnish runs` lists what has a report.")
        from burnish.report.pages import run_page

        page = run_page(store, record)
    try:
        path = out or _default_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        where = error.filename or out or f"{name}.html"
        raise InputError(f"Cannot write {where}: {error.strerror}. Try another --out.") from None
    console.out.print(console.plain(path.absolute()))


def _default_path(name: str) -> Path:
    from burnish.report.pages import SIGNATURE

    path = Path(f"{name}.html")
    if path.is_file() and SIGNATURE.encode() not in path.read_bytes():
        raise InputError(f"{path} exists and is not a burnish report; name a file with --out.")
    return path


def ui(port: Port = 7433) -> None:
    """Browse every run in the store, live, on this machine only."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise InputError("The dashboard needs the ui extra: pip install '.[ui]' in a checkout.")
    from burnish.report.dashboard import listen, server_for

    with Store(read_only=True) as store, listen(port) as listener:
        host, port = listener.getsockname()
        console.err.print(console.plain(f"Showing the runs in {store.home}. Ctrl-C stops."))
        console.out.print(f"http://{host}:{port}/")
        server_for(store.home).run([listener])
