"""The commands about data: `cases` and `datasets`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from burnish.cli.console import err, minute, out, plain, print_json, print_table, warn
from burnish.cli.options import (
    AsJson,
    Data,
    DataOptions,
    LogOptions,
    SplitOptions,
    flag_values,
    grouped,
    with_flags,
)
from burnish.core.assertions import have_assertions
from burnish.core.content import readable
from burnish.core.logged import COLUMN as LOGGED
from burnish.core.paths import user_path
from burnish.core.text import count, excerpt, quote, quoted
from burnish.data import Cases, Table, audit, infer_task
from burnish.data.columns import unified_labels
from burnish.data.datasets import PREFIX, Datasets
from burnish.data.groups import group_in, grouping_notes, related_rows_warnings
from burnish.data.lists import list_warnings
from burnish.data.logs import Log
from burnish.data.own_splits import marking_notes
from burnish.data.splits import too_few
from burnish.errors import InputError
from burnish.store import Store

_ROWS_SHOWN = 10
_COLUMNS_SHOWN = 8
_CHARACTERS_SHOWN = 120
_ROLES = {"predicted": "Reply", "rating": "Rating", "comment": "Comment", "expected": "Correction"}


@grouped
def cases(
    data: Data,
    reading: DataOptions,
    log: LogOptions,
    splitting: SplitOptions,
    as_json: AsJson = False,
) -> None:
    """Show how a file is read, and what may be wrong with it. Calls no model."""
    from burnish.api.data import cases_in, table_at

    section = with_flags(None, reading, log, splitting, source=data).data
    table = table_at(section)
    try:
        found = cases_in(table, section)
    except InputError as doubt:
        unknown = set(reading.inputs or ()) - set(table.columns)
        if unknown or flag_values(log) or reading.expected not in (None, "none", *table.columns):
            raise
        rows, remarks = table.rows, [*table.notes, *filter(None, [table.guess]), str(doubt)]
    else:
        table = found.table or table
        if isinstance(found, Log):
            table = _as_read(table, found)
        rows, remarks = _rows(table, found), _remarks(found, section.group, section.split)
    if as_json:
        print_json(rows)
    else:
        _show(table, rows)
    for remark in remarks:
        (err if as_json else out).print(plain(remark))


def _as_read(table: Table, log: Log) -> Table:
    """The rows of a log that are kept, with their feedback as a run will see it."""
    group, rows = log.columns.group, []
    for case in log:
        record = case.extra[LOGGED]
        read = {key: record[key] for key in ("reply", "liked", "comment")}
        read |= {"expected": case.expected} | ({"group": group_in(case, group)} if group else {})
        own = {f"burnish_{key}" if key in case.inputs else key: read[key] for key in read}
        rows.append({**case.inputs, **own})
    skipped = {*log.skipped}
    places = [place for index, place in enumerate(table.places) if index not in skipped]
    return replace(table, columns=[*rows[0]], rows=rows, places=places)


def _rows(table: Table, found: Cases) -> list[dict[str, Any]]:
    """Every row, with its label spelled as a run will see it."""
    if (column := found.expected_column) is None or isinstance(found, Log):
        return table.rows
    labels, _ = unified_labels(table, column)
    return [row | {column: label} for row, label in zip(table.rows, labels, strict=True)]


def _remarks(found: Cases, group: str | None, split: str | None) -> list[str]:
    def checks(task: str | None) -> list[str]:
        aside = [split] if split else []
        related = grouping_notes(found, group) if group else related_rows_warnings(found, aside)
        return [*audit(found, task), *related, *marking_notes(found, split, group), *too_few(found)]

    if isinstance(found, Log):
        group, split = found.columns.group or None, found.columns.split
        roles = (f"{_ROLES[role]}: {quote(name)}." for role, name in found.columns.named().items())
        chosen = " ".join([f"Input: {quoted(found.input_columns)}.", *roles])
        return [chosen, *found.notes, *checks(None)]
    expected = quote(found.expected_column) if found.expected_column else "none"
    chosen = f"Input: {quoted(found.input_columns)}. Expected: {expected}."
    if have_assertions(found):
        return [chosen, *found.notes, *checks(None)]
    try:
        task = infer_task(found)
    except InputError as doubt:
        return [chosen, str(doubt), *found.notes, *checks(None)]
    return [
        f"{chosen} Task: {task}.",
        *found.notes,
        *list_warnings(found, task),
        *checks(task),
    ]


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
    from burnish.api.data import cases_in, table_at

    section = with_flags(None, reading, source=data).data
    name, table = name.removeprefix(PREFIX), table_at(section)
    found = cases_in(table, section)
    outputs = [found.expected_column] if found.expected_column else []
    source = table.source or str(user_path(data).absolute())
    table = replace(
        found.table or table, inputs=found.input_columns, outputs=outputs, source=source
    )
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
