"""Spreadsheets. Cells become text, so a sheet gives the same cases as its CSV export."""

import datetime
import io
import re
import zipfile
import zlib
from dataclasses import replace
from functools import reduce
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from burnish.data.grid import table_from_grid
from burnish.data.header import Row
from burnish.data.limits import check_area, check_file_size
from burnish.data.names import is_conventional
from burnish.data.phrases import quote, quoted
from burnish.data.table import Reading, Table
from burnish.errors import InputError

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')
_UNREADABLE = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


def read_workbook(name: str, content: bytes, reading: Reading) -> Table:
    try:
        if content.startswith(b"PK"):
            _check_archive(name, zipfile.ZipFile(io.BytesIO(content)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet, notes = _choose_sheet(name, book, reading.sheet)
        grid = _grid(name, sheet, notes)
    except _UNREADABLE as error:
        raise InputError(
            f"{name} cannot be opened as a workbook ({error}). Save it again as xlsx or CSV, "
            "with no password."
        ) from None
    table = table_from_grid(name, grid, reading, unit="row")
    return replace(table, notes=notes + table.notes)


def _check_archive(name: str, archive: zipfile.ZipFile) -> None:
    """Calamine allocates a sheet's whole rectangle, so one far-off cell could abort Python."""
    check_file_size(f"{name}, unpacked,", sum(part.file_size for part in archive.infolist()))
    for part in archive.namelist():
        if part.startswith("xl/worksheets/") and part.endswith(".xml"):
            last_row, letters = 0, {b"A"}
            for cell in _FILLED_CELL.finditer(archive.read(part)):
                last_row = max(last_row, int(cell[2]))
                letters.add(cell[1])
            check_area(name, last_row, max(map(_column_number, letters)))


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _choose_sheet(
    name: str, book: CalamineWorkbook, wanted: str | None
) -> tuple[CalamineSheet, list[str]]:
    if wanted is not None:
        if wanted not in book.sheet_names:
            raise InputError(
                f"{name} has no sheet {quote(wanted)}. Pass --sheet with one of "
                f"{quoted(book.sheet_names)}."
            )
        return book.get_sheet_by_name(wanted), []
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = [sheet for sheet in map(book.get_sheet_by_name, visible) if sheet.height]
    if len(sheets) < 2:
        return sheets[0] if sheets else book.get_sheet_by_index(0), []
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
    likely = [sheet for sheet in tables if _has_known_header(sheet)] or tables
    names = quoted(sheet.name for sheet in sheets)
    if len(likely) != 1:
        raise InputError(f"{name} has data on the sheets {names}. Choose one with --sheet.")
    return likely[0], [
        f"Read {quote(likely[0].name)} of the sheets {names}; --sheet picks another."
    ]


def _has_known_header(sheet: CalamineSheet) -> bool:
    return any(is_conventional(str(cell)) for row in sheet.to_python(nrows=5) for cell in row)


def _grid(name: str, sheet: CalamineSheet, notes: list[str]) -> list[Row]:
    check_area(name, sheet.height, sheet.width)
    top, left = sheet.start or (0, 0)
    cells = [[_text(value) for value in row] for row in sheet.to_python()]
    merged = [(a, b) for a, b in sheet.merged_cell_ranges or [] if b[0] > a[0] and a[1] == b[1]]
    for (first, column), (last, _) in merged:
        if first >= top and 0 <= column - left < sheet.width:
            for row in cells[first - top + 1 : last - top + 1]:
                row[column - left] = cells[first - top][column - left]
    if merged:
        notes.append("Cells merged down a column gave their value to each of their rows.")
    return [Row(number, row) for number, row in enumerate(cells, top + 1)]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # A spreadsheet shows 15 digits, which hides the binary noise in 0.1 + 0.2.
        return str(int(value)) if value.is_integer() and abs(value) < 1e18 else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)
