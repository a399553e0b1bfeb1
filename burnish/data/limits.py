"""Sizes far above ordinary use, past which data is refused rather than left to fill memory."""

from typing import Any

from burnish.data.phrases import quote
from burnish.data.table import Table
from burnish.errors import InputError

MAX_FILE_BYTES = 200_000_000
MAX_CELL_CHARACTERS = 2_000_000
MAX_CELLS = 20_000_000
MAX_DEPTH = 64


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{name} holds more than the limit of {MAX_FILE_BYTES // 10**6} MB. "
            "Use a sample of it: a few thousand rows are plenty."
        )


def check_area(name: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} spans {rows:,} rows and {columns:,} columns, over the limit of "
            f"{MAX_CELLS:,} cells. Keep only the rows and columns that you need."
        )


def too_deep(place: str) -> InputError:
    return InputError(
        f"{place} is nested deeper than the limit of {MAX_DEPTH} levels. Flatten that value."
    )


def check_cells(table: Table) -> None:
    for number, row in zip(table.places, table.rows, strict=True):
        for column, value in row.items():
            if not isinstance(value, str) or len(value) > MAX_CELL_CHARACTERS:
                check_cell(value, f"{table.name}, {table.unit} {number}: {quote(column)}")


def check_cell(value: Any, place: str) -> None:
    if _size(value, place, 0) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"{place} is longer than the limit of {MAX_CELL_CHARACTERS:,} characters for one "
            "cell. Shorten it, or remove that row."
        )


def _size(value: Any, place: str, depth: int) -> int:
    if not isinstance(value, dict | list | tuple):
        return len(value) if isinstance(value, str) else 1
    if depth >= MAX_DEPTH:
        raise too_deep(place)
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    return sum(_size(part, place, depth + 1) for part in parts)
