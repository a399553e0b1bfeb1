"""`burnish cases`."""

from typing import Any

from burnish.cli.console import err, out, plain, print_json, print_table
from burnish.cli.groups import grouped
from burnish.cli.options import AsJson, Data, DataOptions
from burnish.cli.reading import cases_in, table_at
from burnish.core import as_text
from burnish.data import Cases, Table, audit, infer_task
from burnish.data.expected import unified_labels
from burnish.data.phrases import count, quote, quoted
from burnish.errors import InputError

_ROWS_SHOWN = 10
_COLUMNS_SHOWN = 8
_CHARACTERS_SHOWN = 120


@grouped
def cases(data: Data, reading: DataOptions, as_json: AsJson = False) -> None:
    """Show how a file is read, and what may be wrong with it. Calls no model."""
    table = table_at(data, reading)
    try:
        found = cases_in(table, reading)
    except InputError as doubt:
        unknown = set(reading.inputs or ()) - set(table.columns)
        if unknown or reading.expected not in (None, "none", *table.columns):
            raise
        rows, remarks = table.rows, [*table.notes, *filter(None, [table.guess]), str(doubt)]
    else:
        rows, remarks = _rows(table, found), _remarks(found)
    if as_json:
        print_json(rows)
    else:
        _show(table, rows)
    for remark in remarks:
        (err if as_json else out).print(plain(remark))


def _rows(table: Table, found: Cases) -> list[dict[str, Any]]:
    """Every row, with its label spelled as a run will see it."""
    if (column := found.expected_column) is None:
        return table.rows
    labels, _ = unified_labels(table, column)
    return [row | {column: label} for row, label in zip(table.rows, labels, strict=True)]


def _remarks(found: Cases) -> list[str]:
    expected = quote(found.expected_column) if found.expected_column else "none"
    chosen = f"Input: {quoted(found.input_columns)}. Expected: {expected}."
    try:
        task = infer_task(found)
    except InputError as doubt:
        return [chosen, str(doubt), *found.notes, *audit(found, None)]
    return [f"{chosen} Task: {task}.", *found.notes, *audit(found, task)]


def _show(table: Table, rows: list[dict[str, Any]]) -> None:
    names = table.columns[:_COLUMNS_SHOWN]
    shown = zip(table.places, rows[:_ROWS_SHOWN], strict=False)
    lines = [[place, *(_excerpt(row[name]) for name in names)] for place, row in shown]
    print_table([table.unit, *names], lines)
    size = f"{count(len(rows), 'row')} and {count(len(table.columns), 'column')}"
    partly = len(rows) > _ROWS_SHOWN or names != table.columns
    out.print(plain(f"{table.name} has {size}{'; --json prints them all' * partly}."))


def _excerpt(value: Any) -> str:
    text = as_text(value)
    return text if len(text) <= _CHARACTERS_SHOWN else text[: _CHARACTERS_SHOWN - 3] + "..."
