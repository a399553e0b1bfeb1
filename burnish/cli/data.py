"""The commands about data: `cases` and `datasets`."""

from typing import Annotated, Any

import typer

from burnish.cli.console import err, minute, out, plain, print_json, print_table, warn
from burnish.cli.options import (
    AsJson,
    Data,
    DataOptions,
    LogOptions,
    SplitOptions,
    grouped,
    with_flags,
)
from burnish.core.content import readable
from burnish.core.text import count, excerpt
from burnish.data import Table
from burnish.data.datasets import PREFIX, Datasets
from burnish.store import Store

_ROWS_SHOWN = 10
_COLUMNS_SHOWN = 8
_CHARACTERS_SHOWN = 120


@grouped
def cases(
    data: Data,
    reading: DataOptions,
    log: LogOptions,
    splitting: SplitOptions,
    as_json: AsJson = False,
) -> None:
    """Show how a file is read, and what may be wrong with it. Calls no model."""
    from burnish.api.survey import survey

    seen = survey(with_flags(None, reading, log, splitting, source=data).data)
    table, rows, remarks = seen.as_read, seen.as_read.rows, seen.remarks
    if as_json:
        print_json(rows)
    else:
        _show(table, rows)
    for remark in remarks:
        (err if as_json else out).print(plain(remark))


def _show(table: Table, rows: list[dict[str, Any]]) -> None:
    names = table.columns[:_COLUMNS_SHOWN]
    shown = zip(table.places, rows[:_ROWS_SHOWN], strict=False)
    lines = [
        [place, *(excerpt(readable(row[name]), _CHARACTERS_SHOWN) for name in names)]
        for place, row in shown
    ]
    print_table([table.unit, *names], lines)
    size = f"{count(len(rows), 'row')} and {count(len(table.columns), 'column')}"
    partly = len(rows) > _ROWS_SHOWN or names != table.columns
    out.print(plain(f"{table.name} has {size}{'; --json prints them all' * partly}."))


datasets = typer.Typer(
    help="Keep data under a name, to use as dataset:NAME wherever DATA goes.", no_args_is_help=True
)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The data set's name.")]
Replace = Annotated[bool, typer.Option("--replace", help="Overwrite a data set of that name.")]


@datasets.command()
@grouped
def add(
    name: Name,
    data: Data,
    reading: DataOptions,
    overwrite: Replace = False,
    as_json: AsJson = False,
) -> None:
    """Copy a file's rows into the store, with the choice of input and expected columns."""
    from burnish.api.data import table_to_keep

    name = name.removeprefix(PREFIX)
    table, found = table_to_keep(with_flags(None, reading, source=data).data)
    with Store() as store:
        summary = Datasets(store).add(name, table, overwrite=overwrite)
    for note in found.notes:
        warn(note)
    if as_json:
        print_json(summary)
    else:
        out.print(plain(f"{PREFIX}{name} has {count(summary['rows'], 'row')}: {_roles(summary)}."))


@datasets.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the named data sets."""
    with Store(read_only=True) as store:
        listed = Datasets(store).all()
    if as_json:
        print_json(listed)
    elif listed:
        print_table(["name", "added", "rows", "columns", "from"], map(_dataset_row, listed))
    else:
        advice = "`burnish datasets add NAME DATA` adds one."
        out.print(plain(f"There are no data sets in {store.home}. {advice}"))


@datasets.command()
def delete(name: Name) -> None:
    """Remove a data set. Experiments keep their own copies of it."""
    name = name.removeprefix(PREFIX)
    with Store(read_only=True) as store:
        Datasets(store).summary(name)  # A wrong name must not leave a new, empty store behind.
    with Store() as store:
        Datasets(store).delete(name)
    out.print(plain(f"Deleted {PREFIX}{name}."))


def _roles(summary: dict[str, Any]) -> str:
    return f"{', '.join(summary['inputs'])} -> {summary['expected'] or 'no expected output'}"


def _dataset_row(summary: dict[str, Any]) -> list[object]:
    added = minute(summary["created"])
    return [summary["name"], added, summary["rows"], _roles(summary), summary["source"]]
