"""Writing predictions to a file that is safe to open in a spreadsheet."""

import csv
import errno
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from burnish.core import as_text, to_json
from burnish.errors import InputError

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")


def write_predictions(path: str | os.PathLike[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows as CSV, TSV, JSONL or JSON, by the path's extension."""
    path, records = Path(path), list(rows)
    check_destination(path)
    suffix, partial = path.suffix.lower(), path.with_name(f".{path.name}.partial")
    # Excel reads UTF-8 as such only after a byte-order mark.
    encoding = "utf-8" if "json" in suffix else "utf-8-sig"
    with _explained(path):
        with partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            _write(file, records, suffix)
        partial.replace(path)


def check_destination(path: Path) -> None:
    """Find a path that cannot be written before anything is spent, and change no file."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path.name} must end in .csv, .tsv, .jsonl or .json.")
    with _explained(path):
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Pick another path."
        ) from None


def _write(file: TextIO, rows: list[Mapping[str, Any]], suffix: str) -> None:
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
