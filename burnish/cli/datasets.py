"""`burnish datasets`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from burnish.cli.console import minute, out, plain, print_json, print_table, warn
from burnish.cli.groups import grouped
from burnish.cli.options import AsJson, Data, DataOptions
from burnish.cli.reading import cases_in, table_at
from burnish.core.paths import user_path
from burnish.data.named import PREFIX, Datasets
from burnish.data.phrases import count
from burnish.store import Store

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
    name, table = name.removeprefix(PREFIX), table_at(data, reading)
    found = cases_in(table, reading)
    outputs = [found.expected_column] if found.expected_column else []
    source = table.source or str(user_path(data).absolute())
    table = replace(table, inputs=found.input_columns, outputs=outputs, source=source)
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
        print_table(["name", "added", "rows", "columns", "from"], map(_row, listed))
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


def _row(summary: dict[str, Any]) -> list[object]:
    added = minute(summary["created"])
    return [summary["name"], added, summary["rows"], _roles(summary), summary["source"]]
