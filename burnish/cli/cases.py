"""`burnish cases`, and the options that every command which reads a data file shares."""

from functools import partial
from typing import Annotated, Any

import typer

from burnish.cli.console import err, out, plain, print_json, print_table
from burnish.cli.groups import option
from burnish.core import as_text
from burnish.data import Cases, Reading, Table, audit, cases_from, infer_task, read_table
from burnish.data.expected import unified_labels
from burnish.data.phrases import count, quote, quoted
from burnish.errors import InputError

_ROWS_SHOWN = 10
_COLUMNS_SHOWN = 8
_CHARACTERS_SHOWN = 120

_option = partial(option, "Reading the file")

DATA_HELP = "A CSV, TSV, JSON, JSONL or xlsx file, or dataset:NAME"
Data = Annotated[str, typer.Argument(metavar="DATA", help=f"{DATA_HELP}.")]
Encoding = Annotated[
    str | None, _option("--encoding", "NAME", "The file's encoding, such as shift_jis.")
]
Separator = Annotated[
    str | None, _option("--separator", "CHAR", "What divides the columns, such as ';' or tab.")
]
HeaderRow = Annotated[
    int | None, _option("--header-row", "N", "The line that names the columns, counting from 1.")
]
Columns = Annotated[
    str | None, _option("--columns", "A,B", "Column names, in order, for a file with no header.")
]
Sheet = Annotated[str | None, _option("--sheet", "NAME", "The workbook's sheet to read.")]


def reading_from(
    encoding: str | None,
    separator: str | None,
    header_row: int | None,
    columns: str | None,
    sheet: str | None,
) -> Reading:
    names = tuple(name.strip() for name in columns.split(",")) if columns else None
    return Reading(encoding, separator, header_row, names, sheet)


def cases(
    data: Data,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="COLUMN", help="An input column; repeat for several."),
    ] = None,
    expected: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of expected outputs.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every row as JSON.")] = False,
    encoding: Encoding = None,
    separator: Separator = None,
    header_row: HeaderRow = None,
    columns: Columns = None,
    sheet: Sheet = None,
) -> None:
    """Show how a file is read, and what may be wrong with it. Calls no model."""
    table = read_table(data, reading_from(encoding, separator, header_row, columns, sheet))
    try:
        found = cases_from(table, inputs=inputs, expected=expected)
    except InputError as doubt:
        if any(name and name not in table.columns for name in [*(inputs or []), expected]):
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
