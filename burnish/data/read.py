"""From any source of data to a table. JSON and Python's own objects are read here."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from burnish.core.paths import decoded, user_path
from burnish.core.text import mended, quote, quoted, where
from burnish.data import parquet, promptfoo
from burnish.data.datasets import PREFIX, read_named
from burnish.data.sheets import read_delimited, read_workbook
from burnish.data.table import (
    MAX_CELLS,
    MAX_FILE_BYTES,
    Reading,
    Table,
    check_area,
    check_cells,
    check_file_size,
    too_deep,
)
from burnish.data.turns import are_messages
from burnish.errors import InputError

_DELIMITED, _JSON, _WORKBOOK = "a CSV or TSV file", "a JSON file", "a workbook"
_YAML, _PROJECT = "a YAML file", "a LangSmith project"
# The fields of `Reading` that each kind of source uses. Any other that is set gets a note.
_OPTIONS_USED = {
    _DELIMITED: {"encoding", "separator", "header_row", "columns"},
    _JSON: {"encoding"},
    _YAML: {"encoding"},
    _WORKBOOK: {"sheet", "header_row", "columns"},
    _PROJECT: {"limit", "since", "until"},
}

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_FENCE = re.compile(r"```\w*(?=[\r\n])")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_table(source: Any, reading: Reading = Reading(), **log: Any) -> Table:  # noqa: B008
    """Read a file of any supported kind, a data set, a list of dicts or a DataFrame.

    `log` has a log's flags, by which a tracing project's feedback is chosen.
    """
    table, kind = _read(source, reading, log)
    if not table.rows:
        raise InputError(f"{table.name} has no rows of data. Add one row for each example.")
    check_cells(table)
    ignored = [
        f"--{option.replace('_', '-')} has no effect on {kind}."
        for option, value in asdict(reading).items()
        if value is not None and option not in _OPTIONS_USED.get(kind, ())
    ]
    return replace(table, notes=ignored + table.notes)


def _read(source: Any, reading: Reading, log: Mapping[str, Any]) -> tuple[Table, str]:
    """The table, and the kind of source that it came from."""
    if not isinstance(source, str | os.PathLike):
        return replace(_read_objects(source), folder=str(Path.cwd())), "a list or a DataFrame"
    if str(source).startswith("langsmith:"):
        from burnish.data.langsmith import read_dataset

        return read_dataset(str(source)), "a LangSmith data set"
    if str(source).startswith("langsmith-project:"):
        from burnish.data.langsmith_project import read_project

        return read_project(str(source), reading, log), _PROJECT
    if str(source).startswith(PREFIX):
        return read_named(str(source)), "a named data set"
    table, kind = _read_file(path := user_path(source), reading)
    return replace(table, folder=str(path.absolute().parent)), kind


def _read_file(path: Path, reading: Reading) -> tuple[Table, str]:
    if path.suffix.lower() == ".toml":
        raise InputError(
            f"{path.name} is an experiment file, which `burnish optimize` and `burnish create` "
            "take. Here, name the data itself."
        )
    content = _read_bytes(path)
    if content.startswith(_WORKBOOK_MARKS):
        return read_workbook(path.name, content, reading), _WORKBOOK
    if content.startswith(parquet.MARK) and (content.endswith(parquet.MARK) or b"\0" in content):
        return parquet.read_parquet(path.name, content), "a Parquet file"
    notes: list[str] = []
    remedy = "save it as UTF-8, or name its encoding with --encoding"
    text = decoded(content, path.name, reading.encoding, remedy=remedy, note=notes.append)
    text = _unfenced(text, notes)
    if path.suffix.lower() in (".yaml", ".yml"):
        table, kind = _read_yaml(path.name, text), _YAML
    elif path.suffix.lower() in _JSON_SUFFIXES or _JSON_START.match(text):
        table, kind = _read_json(path.name, text), _JSON
    else:
        table, kind = read_delimited(path.name, text, reading), _DELIMITED
    return replace(table, notes=notes + table.notes), kind


def _read_bytes(path: Path) -> bytes:
    try:
        check_file_size(path.name, path.stat().st_size)
        with path.open("rb") as file:
            # A pipe has no size to check beforehand.
            content = file.read(-1 if path.is_file() else MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check its name and folder.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Name a data file.") from None
    check_file_size(path.name, len(content))
    return content


def _unfenced(text: str, notes: list[str]) -> str:
    """Text copied from a chat, less its code fence. Lines keep their numbers."""
    opening = _FENCE.match(text)
    if not opening or not text.rstrip().endswith("\n```"):
        return text
    notes.append("Skipped the code fence around the data.")
    return text[opening.end() :].rstrip().removesuffix("```")


def _read_yaml(name: str, text: str) -> Table:
    from burnish.data.yaml_rows import parsed_yaml

    notes: list[str] = []
    document = parsed_yaml(name, text)
    items = _items(name, document, notes)
    items = [document] if items is None else items
    return _table(name, items, range(1, len(items) + 1), "item", notes)


def _read_json(name: str, text: str) -> Table:
    """A list of objects, or one object after another, whatever the file's extension says."""
    notes: list[str] = []
    found = list(_within_limit(name, text, _values(name, text, notes)))
    is_document = len(found) == 1 and (
        isinstance(found[0][1], list) or not name.lower().endswith((".jsonl", ".ndjson"))
    )
    if is_document and (items := _items(name, found[0][1], notes)) is not None:
        return _table(name, items, range(1, len(items) + 1), "item", notes)
    return _table(name, [value for _, value in found], [line for line, _ in found], "line", notes)


def _within_limit(
    name: str, text: str, values: Iterable[tuple[int, Any]]
) -> Iterator[tuple[int, Any]]:
    """Count what can be counted without parsing, which is far slower."""
    if text.count('":') > MAX_CELLS and text.count('":') - text.count('\\":') > MAX_CELLS:
        raise InputError(
            f"{name} has more fields than the limit of {MAX_CELLS:,} cells. Keep only the rows "
            "and columns that you need."
        )
    rows = text.count("}\n{") + text.count("}\r\n{") + 1
    columns: set[str] = set()
    for line, value in values:
        if isinstance(value, dict):
            columns.update(value)
            check_area(name, rows, len(columns))
        yield line, value


def _values(name: str, text: str, notes: list[str]) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line where it starts."""
    decoder = json.JSONDecoder(
        strict=False, object_pairs_hook=_without_repeats, parse_constant=lambda _: None
    )
    line, start, end = 1, 0, 0
    halved: list[int] = []
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        value, end = _json_value(decoder, text, start, name, line)
        if _SURROGATE_ESCAPE.search(text, start, end):
            value = _whole(value, f"{name}, line {line}: the JSON", line, halved)
        yield line, value
    notes += _note_on_halves("line", halved)


def _whole(value: Any, what: str, place: int, halved: list[int]) -> Any:
    """The value with no lone surrogate. If it had one, its `place` is added to `halved`."""
    try:
        whole = mended(value)
    except RecursionError:
        raise too_deep(what) from None
    halved += [place] * (whole is not value)
    return whole


def _note_on_halves(unit: str, places: list[int]) -> list[str]:
    note = f"Half of a character on {where(unit, places)} was replaced by U+FFFD."
    return [note] if places else []


def _json_value(
    decoder: json.JSONDecoder, text: str, start: int, name: str, line: int
) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
    except RecursionError:
        raise too_deep(f"{name}, line {line}: the JSON") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line}: the value that starts here is not valid JSON "
            f"({error.msg}: line {error.lineno}, column {error.colno}). Mend or remove it."
        ) from None
    except ValueError as error:
        raise InputError(f"{name}, line {line}: {error}. Mend or remove that value.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if value is not fields[key] and value != fields[key]:
                raise ValueError(f"an object has two values for the key {quote(key)}")
    return fields


def _items(name: str, document: Any, notes: list[str]) -> list[Any] | None:
    """The rows inside one JSON document, or None if it is a single row itself."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    if (tests := promptfoo.tests_in(document, name, notes)) is not None:
        return tests
    lists = [key for key, value in document.items() if _holds_objects(value)]
    if len(lists) > 1:
        raise InputError(f"{name} has rows under {quoted(lists)}. Save one list as its own file.")
    if lists:
        notes.append(f"Read the rows under the key {quote(lists[0])}, and nothing beside it.")
        return list(document[lists[0]])
    return _transposed(name, document)


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _transposed(name: str, document: dict[str, Any]) -> list[Any] | None:
    """Rows from an object of whole columns, which is what pandas writes unless told otherwise."""
    if set(document) - {"index"} == {"columns", "data"}:
        if all(isinstance(document[part], list) for part in ("columns", "data")):
            check_area(name, len(document["data"]), len(document["columns"]))
        with suppress(TypeError, ValueError):
            return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    columns = list(document.values())
    if all(isinstance(column, list) for column in columns) and len(set(map(len, columns))) == 1:
        check_area(name, len(columns[0]), len(columns))
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    if not columns or not all(isinstance(column, dict) for column in columns):
        return None
    keys = dict.fromkeys(key for column in columns for key in column)
    if all(key.isdigit() for key in keys):
        return [{title: column.get(key) for title, column in document.items()} for key in keys]
    return [{"id": key, **row} for key, row in document.items()]


def _read_objects(source: Any) -> Table:
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        name, items = "The DataFrame", _frame_rows(source)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        name, items = "The list", list(source)
    else:
        raise InputError(
            f"Cases cannot be read from a {type(source).__name__}. Pass a file's path, a list of "
            "dicts or a DataFrame."
        )
    halved: list[int] = []
    items = [_whole(item, f"{name}, row {n}", n, halved) for n, item in enumerate(items, 1)]
    return _table(name, items, range(1, len(items) + 1), "row", _note_on_halves("row", halved))


def _frame_rows(frame: Any) -> list[Any]:
    if repeated := [name for name, uses in Counter(frame.columns).items() if uses > 1]:
        raise InputError(f"The DataFrame has two columns named {quoted(repeated)}. Rename one.")
    if hasattr(frame, "to_dicts"):
        return list(frame.to_dicts())
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def _table(
    name: str, items: list[Any], places: Sequence[int], unit: str, notes: list[str]
) -> Table:
    items = [{"messages": item} if are_messages(item) else item for item in items]
    for place, item in zip(places, items, strict=True):
        if not isinstance(item, Mapping):
            raise InputError(
                f"{name}, {unit} {place}: this is a {type(item).__name__}, but each row must be "
                'an object with named fields, such as {"text": "...", "label": "..."}.'
            )
    uses = Counter(key for item in items for key in item)
    check_area(name, len(items), len(uses))
    for key in [key for key in uses if uses[key] < len(items)][:5]:
        lacking = [place for place, item in zip(places, items, strict=True) if key not in item]
        notes.append(f"{quote(key)} is missing on {where(unit, lacking)}; it was read as empty.")
    rows = [{str(key): _plain(item.get(key)) for key in uses} for item in items]
    return Table(name, [str(key) for key in uses], rows, places, unit, notes)


def _plain(value: Any) -> Any:
    """NumPy's and Pydantic's values as Python's own, and NaN as the gap that it stands for."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "model_dump"):
        value = value.model_dump(mode="json")
    elif isinstance(value, list) and any(hasattr(each, "model_dump") for each in value):
        value = [*map(_plain, value)]
    return None if isinstance(value, float) and math.isnan(value) else value
