"""Cases made from a table's rows, and the predictions for them written to a file."""

import csv
import errno
import io
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TextIO

from burnish.core import Case, as_text, to_json
from burnish.core.assertions import COLUMN as ASSERTIONS
from burnish.core.content import SYSTEM, is_conversation, turn_text, url_of
from burnish.core.paths import write_file
from burnish.core.prompt import is_mustache
from burnish.core.text import count, quote, quoted, series, where
from burnish.data.columns import decoded_json, unified_labels, unknown_variables
from burnish.data.conversations import LAST_TOOLS, LAST_TURN
from burnish.data.read import read_table
from burnish.data.shapes import shaped
from burnish.data.table import Reading, Table, is_bookkeeping, is_empty
from burnish.errors import InputError

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TEMPLATE_LOGIC = re.compile(r"\{%[^{}\n]*%\}|\{\{ *(?:[#^]\w|[\w.]+ *\|)[^{}\n]*\}\}")
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")


class Cases(list[Case]):
    """A list of cases that also says how they were read.

    `notes` tells of anything skipped or changed. `skipped` holds the index, among the source's
    rows, of each row that did not become a case. `table` has the columns that they were made from.
    """

    def __init__(
        self,
        cases: Iterable[Case] = (),
        *,
        input_columns: Sequence[str] = (),
        expected_column: str | None = None,
        notes: Sequence[str] = (),
        skipped: Sequence[int] = (),
        source: str | None = None,
        table: Table | None = None,
    ) -> None:
        super().__init__(cases)
        self.input_columns = list(input_columns)
        self.expected_column = expected_column
        self.notes = list(notes)
        self.skipped = list(skipped)
        self.source = source
        self.table = table


def load_cases(
    source: Any,
    *,
    inputs: str | Sequence[str] | None = None,
    expected: str | Literal[False] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header_row: int | None = None,
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
) -> Cases:
    """Read cases from a CSV, TSV, JSON, JSONL, YAML, Parquet or xlsx file, dicts or a DataFrame.

    `inputs` and `expected` name columns or dotted paths, and are inferred where the data leaves no
    doubt; `expected=False` says that there is no expected output. The other options settle an
    ambiguous file. Anything skipped or changed is told in a warning, and kept in `.notes`.
    """
    names = tuple(columns.split(",") if isinstance(columns, str) else columns or ())
    reading = Reading(encoding, separator, header_row, names or None, sheet)
    table = read_table(source, reading, expected=expected)
    if table.roles:
        from burnish.data.logs import LogColumns, log_from

        given = [inputs] if isinstance(inputs, str) else inputs or ()
        cases: Cases = log_from(table, LogColumns(expected=expected), inputs=given)
    else:
        cases = cases_from(table, inputs=inputs, expected=expected)
    if cases.notes:
        warnings.warn(f"{table.name}: {' '.join(cases.notes)}", stacklevel=2)
    return cases


def cases_from(
    table: Table,
    *,
    inputs: str | Sequence[str] | None = None,
    expected: str | Literal[False] | None = None,
    prompt: str | None = None,
    predicted: str | None = None,
    aside: Sequence[str] = (),
    unlabelled: bool = False,
) -> Cases:
    """A case for each row. A prompt's `{column}` variables name inputs too.

    Columns `aside` have another use. Rows with no expected output are kept only if `unlabelled`.
    """
    given, text = [inputs] if isinstance(inputs, str) else list(inputs or ()), prompt or ""
    table, names, column, predicted, named = shaped(table, given, expected, text, predicted, aside)
    answers, notes = _answers(table, column)
    others = [name for name in table.columns if name != column and name not in names]
    needed = column or (ASSERTIONS if ASSERTIONS in others else None)
    skipped = _unusable(table, [] if predicted else names, None if unlabelled else needed, notes)
    cases = (
        Case({name: row[name] for name in names}, answer, {name: row[name] for name in others})
        for index, (row, answer) in enumerate(zip(table.rows, answers, strict=True))
        if index not in skipped
    )
    if not (named or predicted):
        notes += _left_out([name for name in others if name not in aside])
    if table.guess and not (named or expected or predicted):
        notes.insert(0, table.guess)
    return Cases(
        cases,
        input_columns=names,
        expected_column=column,
        notes=[*table.notes, *notes, *_unfilled(table, text)],
        skipped=sorted(skipped),
        source=table.source,
        table=table,
    )


def _left_out(others: list[str]) -> Iterator[str]:
    made = (LAST_TURN, LAST_TOOLS, ASSERTIONS)
    if unused := [name for name in others if not is_bookkeeping(name) and name not in made]:
        yield f"The input leaves out {quoted(unused)}; --input chooses the columns."


def _unfilled(table: Table, prompt: str) -> Iterator[str]:
    if unknown := unknown_variables(table, prompt):
        tokens = series(
            f"{{{{ {n} }}}}" if is_mustache(prompt, [n]) else f"{{{n}}}" for n in unknown
        )
        yield f"No column fills the prompt's {tokens}, so that is sent as typed."
    if logic := _TEMPLATE_LOGIC.findall(prompt):
        yield f"Only plain variables are filled in, so {quoted(logic, 3)} is sent as typed."


def _answers(table: Table, column: str | None) -> tuple[list[Any], list[str]]:
    if column is None:
        return [None] * len(table.rows), []
    values = [row[column] for row in table.rows]
    if table.is_log:
        return values, []
    values, notes = decoded_json(table, column, values)
    return (values, notes) if notes else unified_labels(table, column)


def _unusable(table: Table, inputs: list[str], expected: str | None, notes: list[str]) -> set[int]:
    """The rows with no input at all, or no expected output."""
    skipped: set[int] = set()
    for names in filter(None, [inputs, [expected] if expected else []]):
        empty = [i for i, row in enumerate(table.rows) if all(is_empty(row[n]) for n in names)]
        if names is inputs and table.is_cut:
            names = [name for name in names if name != SYSTEM]
            empty = [i for i, row in enumerate(table.rows) if all(_is_mute(row[n]) for n in names)]
        if empty := [index for index in empty if index not in skipped]:
            places = where(table.unit, [table.places[index] for index in empty])
            notes.append(f"Skipped {count(len(empty), 'row')} with no {quoted(names)}: {places}.")
            skipped.update(empty)
    if len(skipped) == len(table.rows):
        raise InputError(
            f"No row of {table.name} has both an input and a value for {quote(expected)}. Fill "
            "them in, or choose other columns with --input and --expected."
            if expected
            else f"No row of {table.name} has a value for {quoted(inputs)}. Change --input."
        )
    return skipped


def _is_mute(cell: Any) -> bool:
    return not (any(turn_text(turn).strip() for turn in cell) if is_conversation(cell) else cell)


def write_predictions(path: str | os.PathLike[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows as CSV, TSV, JSONL or JSON, by the path's extension."""
    path = Path(path)
    records = [{name: _as_given(value) for name, value in row.items()} for row in rows]
    check_destination(path)
    suffix, text = path.suffix.lower(), io.StringIO(newline="")
    _write(text, records, suffix)
    # Excel reads UTF-8 as such only after a byte-order mark.
    write_file(path, ("" if "json" in suffix else "\ufeff") + text.getvalue())


def _as_given(value: Any) -> Any:
    """An image that was read from a path or a URL is that again."""
    return value.get("path", url_of(value)) if isinstance(value, dict) and url_of(value) else value


def check_destination(path: Path) -> None:
    """Find a path that cannot be written before anything is spent, and change no file."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path.name} must end in .csv, .tsv, .jsonl or .json.")
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        elif not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Pick another path."
        ) from None


def _write(file: TextIO, rows: Sequence[Mapping[str, Any]], suffix: str) -> None:
    if suffix == ".json":
        file.write(to_json(rows, indent=2) + "\n")
    elif suffix == ".jsonl":
        file.writelines(as_text(row) + "\n" for row in rows)
    else:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
        writer.writerow(map(_as_cell, columns))
        writer.writerows([_as_cell(row.get(name)) for name in columns] for row in rows)


def _as_cell(value: Any) -> str:
    text = as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text
