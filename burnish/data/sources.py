"""From a path, a list of dicts or a DataFrame to a table."""

import codecs
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from burnish.core.paths import user_path
from burnish.data.delimited import read_delimited
from burnish.data.limits import MAX_FILE_BYTES, check_cells, check_file_size
from burnish.data.named import PREFIX, read_named
from burnish.data.records import read_json, read_objects
from burnish.data.table import Reading, Table
from burnish.data.workbook import read_workbook
from burnish.errors import InputError

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_FENCE = re.compile(r"```\w*(?=[\r\n])")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_table(source: Any, reading: Reading = Reading()) -> Table:  # noqa: B008
    """Read a CSV, TSV, JSON, JSONL or xlsx file, a list of dicts or a DataFrame."""
    if isinstance(source, str | os.PathLike) and str(source).startswith("langsmith:"):
        from burnish.data.langsmith import read_dataset

        table = read_dataset(str(source))
    elif isinstance(source, str | os.PathLike) and str(source).startswith(PREFIX):
        table = read_named(str(source))
    elif isinstance(source, str | os.PathLike):
        table = _read_file(user_path(source), reading)
    else:
        table = read_objects(source)
    if not table.rows:
        raise InputError(f"{table.name} has no rows of data. Add one row for each example.")
    check_cells(table)
    return table


def _read_file(path: Path, reading: Reading) -> Table:
    if path.suffix.lower() == ".toml":
        raise InputError(
            f"{path.name} is an experiment file, which `burnish optimize` and `burnish create` "
            "take. Here, name the data itself."
        )
    content = _read_bytes(path)
    if content.startswith(_WORKBOOK_MARKS):
        return read_workbook(path.name, content, reading)
    text, notes = _decode(path.name, content, reading.encoding)
    text = _unfenced(text, notes)
    if path.suffix.lower() in _JSON_SUFFIXES or _JSON_START.match(text):
        table = read_json(path.name, text)
    else:
        table = read_delimited(path.name, text, reading)
    return replace(table, notes=notes + table.notes)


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


def _decode(name: str, content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    marked = (codec for codec, marks in _BYTE_ORDER_MARKS.items() if content.startswith(marks))
    codec = encoding or next(marked, "utf-8")
    notes = []
    try:
        text = content.decode(codec)
    except LookupError:
        raise InputError(
            f"There is no encoding '{codec}'. Try --encoding utf-8, cp1252 or shift_jis."
        ) from None
    except UnicodeDecodeError as error:
        if encoding or codec != "utf-8":
            raise _undecodable(name, codec, error) from None
        text = _as_windows_text(name, error)
        notes.append(
            "The file is not UTF-8, so it was read as Windows-1252. If letters look wrong, "
            "name its encoding with --encoding."
        )
    if 20 * text.count("\0") > len(text):
        raise InputError(
            f"{name} is full of NUL bytes, so it is not {codec} text. Save it as CSV, JSONL or "
            "xlsx; or, if it is UTF-16, pass --encoding utf-16-le."
        )
    return text.lstrip("\ufeff"), notes


def _unfenced(text: str, notes: list[str]) -> str:
    """Text copied from a chat, less its code fence. Lines keep their numbers."""
    opening = _FENCE.match(text)
    if not opening or not text.rstrip().endswith("\n```"):
        return text
    notes.append("Skipped the code fence around the data.")
    return text[opening.end() :].rstrip().removesuffix("```")


def _as_windows_text(name: str, error: UnicodeDecodeError) -> str:
    content = error.object
    # Accents that are valid UTF-8 would be garbled by reading the whole file another way.
    as_utf8 = content.decode("utf-8", "replace")
    if len(re.findall(r"[^\x00-\x7f]", as_utf8)) >= 2 * as_utf8.count("\ufffd"):
        raise _undecodable(name, "utf-8", error)
    try:
        return content.decode("cp1252")
    except UnicodeDecodeError as second:
        raise _undecodable(name, "UTF-8 or Windows-1252", second) from None


def _undecodable(name: str, codec: str, error: UnicodeDecodeError) -> InputError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return InputError(
        f"{name}, line {line}: the byte 0x{error.object[error.start]:02x} is not {codec} text. "
        "Save the file as UTF-8, or name its encoding with --encoding."
    )
