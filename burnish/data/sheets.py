"""CSV, TSV and workbooks: the files whose data is a grid of cells.

The `csv` module is not used because it has no safe answer to a stray quote: it drops the quote,
or joins the rows that follow into one cell, or refuses the file.
"""

import datetime
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from burnish.core.text import quote, quoted, where
from burnish.data.grid import Row, header_width, table_from_grid
from burnish.data.table import (
    MAX_CELLS,
    Reading,
    Table,
    check_area,
    check_file_size,
    is_conventional,
)
from burnish.errors import InputError

_SEPARATORS = "\t,;|"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 50_000
_STRIDE = 1000
_TAIL_BYTES = 100_000

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')
_UNREADABLE = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


def read_delimited(name: str, text: str, reading: Reading) -> Table:
    hint = _EXCEL_HINT.match(text)
    text = text[hint.end() :] if hint else text
    given = reading.separator or (hint and hint[1])
    separator = _named_separator(given) if given else _find_separator(name, text)
    _check_size(name, text, separator, reading)
    # A CSV file of one column is split at tabs, and its writer has quoted the commas all the same.
    is_list = name.lower().endswith(".csv") and "\t" not in text
    scanner = _Scanner(separator, quoted_for=_SEPARATORS if is_list else "")
    rows = list(scanner.rows(text))
    if scanner.never_quotes:
        scanner = _Scanner(separator, quoting=False)
        rows = list(scanner.rows(text))
    table = table_from_grid(name, rows, reading, unit="line")
    return replace(table, notes=table.notes + scanner.notes(len(table.columns)))


def _check_size(name: str, text: str, separator: str, reading: Reading) -> None:
    """Count the cells before making them, which is far slower."""
    lines = text.count("\n") + text.count("\r") + 1
    if lines * max(text.count(separator) + 1, len(reading.columns or ())) <= MAX_CELLS:
        return
    scanner = _Scanner(separator)
    sample = scanner.sample(text, _SAMPLE_ROWS)
    width, above = header_width(name, sample, reading)
    if width >= _SAMPLE_CELLS and not reading.columns:
        width = scanner.count_cells(text)
    if lines * width > MAX_CELLS:
        rows = scanner.count_rows(text, MAX_CELLS // width + above + 1)
        check_area(name, max(1, rows - above), width)


class _Scanner:
    """A splitter of text into cells. A quote is quoting only if it closes where a cell ends."""

    def __init__(self, separator: str, *, quoting: bool = True, quoted_for: str = "") -> None:
        self.separator, self._quoting = separator, quoting
        self._needs_quotes = re.compile(rf'["\t\r\n{quoted_for}]')
        # In a TSV file, which may have no quoting at all: cells that did and did not need theirs.
        self._quotes_needed = self._is_header_quoted = False
        self._needless_quotes: list[int] = []
        self.stray_quotes: list[int] = []
        self.backslashes: list[int] = []
        self.long_cells: list[tuple[int, list[str]]] = []
        mark, pad = re.escape(separator), "" if separator == " " else " *+"
        self._cell = re.compile(
            rf'(?:{pad}"(?P<quoted>(?:[^"]++|"")*+)"{pad}'
            rf'|{pad}"(?P<escaped>(?:[^"\\]++|\\.)*+)"{pad}'
            rf"|(?P<bare>[^{mark}\r\n]*+))(?P<end>{mark}|\r\n|\r|\n|\Z)"
        )
        # The same cell, with nothing captured.
        self._mark, self._any_cell = (
            mark,
            (
                rf'(?>{pad}(?:"(?:[^"]*+")(?:"[^"]*+")*+{pad}(?![^{mark}\r\n])'
                rf'|"(?:[^"\\]++|\\.)*+"{pad}(?![^{mark}\r\n])|[^{mark}\r\n]*+))'
            ),
        )

    def sample(self, text: str, rows: int) -> list[Row]:
        """The first rows, or the start of the first if that alone is very wide."""
        return list(islice(self.rows(text, _SAMPLE_CELLS), rows))

    def count_cells(self, text: str) -> int:
        """In the first row."""
        if '"' not in (line := text.partition("\n")[0].partition("\r")[0]):
            return line.count(self.separator) + 1
        return _repeats(self._any_cell + self._mark, text, MAX_CELLS) + 1

    def count_rows(self, text: str, most: int) -> int:
        """The rows that are not empty, or at least `most` if there are more."""
        cell, mark = self._any_cell, self._mark
        empty = rf'(?:[ \t{mark}]*+(?:""[ \t{mark}]*+)*+[\r\n])*+'
        end = r"(?:[\r\n]|\Z)"
        row = rf'(?>[^"\r\n]++{end}|(?!\Z){cell}(?:{mark}{cell})*+{end})'
        return _repeats(empty + row, text, most)

    def rows(self, text: str, most_cells: int | None = None) -> Iterator[Row]:
        line = first_line = 1
        cells: list[str] = []
        for match in islice(self._cell.finditer(text), most_cells):
            if not match[0] and not cells:
                return
            cell = self._value(match, line)
            cells.append(cell)
            if "\n" in cell or "\r" in cell:
                lines = _LINE_BREAK.split(cell)
                self.long_cells.append((line, lines))
                line += len(lines) - 1
            if match["end"] != self.separator:
                yield Row(first_line, cells)
                line += 1
                first_line, cells = line, []
        if len(cells) == most_cells:
            yield Row(first_line, cells)

    def _value(self, match: re.Match[str], line: int) -> str:
        if (text := match["quoted"]) is not None and self.separator == "\t":
            if self._needs_quotes.search(text) or line == 1:
                self._quotes_needed = True
                self._is_header_quoted |= line == 1
            elif self._quoting:
                self._needless_quotes.append(line)
            else:
                self.stray_quotes.append(line)
                return match[0].removesuffix(match["end"])
        if (text := match["quoted"]) is not None:
            return text.replace('""', '"')
        if (text := match["escaped"]) is not None:
            self.backslashes.append(line)
            return re.sub(r'\\(["\\])', r"\1", text)
        if match["bare"].startswith('"'):
            self.stray_quotes.append(line)
        return match["bare"]

    @property
    def never_quotes(self) -> bool:
        """Whether the quotes around some cells must be text, as they are at the start of others."""
        return bool(self._needless_quotes and self.stray_quotes) and not self._quotes_needed

    def notes(self, width: int) -> list[str]:
        joined = [line for line, lines in self.long_cells if self._look_like_rows(lines, width)]
        findings = {
            "Kept a stray quote as text on {}.": self.stray_quotes,
            'Removed the quotes around a cell on {}. To keep them, write """text""".': []
            if self._is_header_quoted
            else self._needless_quotes,
            'Read \\" as a quote on {}.': self.backslashes,
            "A quoted cell on {} holds lines that look like rows. If they are, remove the "
            "stray quote that opens it.": joined,
        }
        return [note.format(where("line", lines)) for note, lines in findings.items() if lines]

    def _look_like_rows(self, lines: list[str], width: int) -> bool:
        # Prose puts a space after a comma, and a row does not.
        tight = re.compile(rf"{re.escape(self.separator)}(?! )")
        return width > 1 and all(tight.search(line) for line in lines[:-1])


def _repeats(pattern: str, text: str, most: int) -> int:
    """How often it matches, end to end. Many matches to a call keep the work out of Python."""
    found = place = 0
    for stride in (_STRIDE, 1):
        several = re.compile(f"(?:{pattern}){{{stride}}}+")
        while found < most and (match := several.match(text, place)):
            found, place = found + stride, match.end()
    return found


def _named_separator(given: str) -> str:
    separator = _SEPARATOR_NAMES.get(given.lower(), given)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator takes one character, such as ';', or tab; not {given!r}.")
    return separator


def _find_separator(name: str, text: str) -> str:
    if _is_one_column(text):
        return "\t"
    fits = {separator: _fit(text, separator) for separator in _SEPARATORS}
    best = max(fits.values())
    tied = [separator for separator, fit in fits.items() if fit == best]
    # A tab is hardly ever part of the text, so it wins a tie.
    if len(tied) == 1 or (best and "\t" in tied):
        return tied[0]
    if not best:
        return "\t" if name.lower().endswith(".tsv") else ","
    raise InputError(
        f"{name} splits equally well at {quoted(tied)}. Say which divides its columns, "
        f"as in --separator '{tied[-1]}'."
    )


def _is_one_column(text: str) -> bool:
    """Whether this is a list under a heading such as `question`, whose commas are only prose."""
    heading, *lines = _LINE_BREAK.split(text[:10_000].strip())
    is_heading = is_conventional(heading) and not re.search(f"[{_SEPARATORS}]", heading)
    header_below = any(map(is_conventional, re.split(f"[{_SEPARATORS}]", ",".join(lines[:2]))))
    return is_heading and not header_below


def _fit(text: str, separator: str) -> float:
    """The share of the first rows that this separator cuts into the same number of cells."""
    scanner = _Scanner(separator)
    rows = [row.cells for row in scanner.sample(text, _SAMPLE_ROWS) if any(row.cells)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0
    width, agreeing = widths.most_common(1)[0]
    if len(rows[0]) == 1 and 2 * widths.total() < len(rows):
        return 0
    header_agrees = len(rows[0]) == width
    return (agreeing + header_agrees / 2) / (len(rows) + len(scanner.stray_quotes))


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
            _check_sheet(name, archive.read(part))


def _check_sheet(name: str, sheet: bytes) -> None:
    """The last cells come first, as they tell the height, and then any wide row settles it."""
    last_row, width, letters = 0, 1, {b"A"}
    for start in (max(0, len(sheet) - _TAIL_BYTES), 0):
        for cell in _FILLED_CELL.finditer(sheet, start):
            if cell[1] not in letters or int(cell[2]) > last_row:
                letters.add(cell[1])
                last_row, width = max(last_row, int(cell[2])), max(width, _column_number(cell[1]))
                check_area(name, last_row, width)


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
