"""CSV and TSV text as rows of cells.

The `csv` module is not used because it has no safe answer to a stray quote: it drops the quote,
or joins the rows that follow into one cell, or refuses the file.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from burnish.data.grid import table_from_grid
from burnish.data.header import Row
from burnish.data.names import is_conventional
from burnish.data.phrases import quoted, where
from burnish.data.table import Reading, Table
from burnish.errors import InputError

_SEPARATORS = "\t,;|"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_SAMPLE_ROWS = 200


def read_delimited(name: str, text: str, reading: Reading) -> Table:
    hint = _EXCEL_HINT.match(text)
    text = text[hint.end() :] if hint else text
    given = reading.separator or (hint and hint[1])
    separator = _named_separator(given) if given else _find_separator(name, text)
    scanner = _Scanner(separator)
    table = table_from_grid(name, list(scanner.rows(text)), reading, unit="line")
    return replace(table, notes=table.notes + scanner.notes(len(table.columns)))


class _Scanner:
    """Splits text into cells. A quote counts as quoting only if it closes where a cell ends."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.stray_quotes: list[int] = []
        self.backslashes: list[int] = []
        self.long_cells: list[tuple[int, list[str]]] = []
        mark, pad = re.escape(separator), "" if separator == " " else " *+"
        self._cell = re.compile(
            rf'(?:{pad}"(?P<quoted>(?:[^"]++|"")*+)"{pad}'
            rf'|{pad}"(?P<escaped>(?:[^"\\]++|\\.)*+)"{pad}'
            rf"|(?P<bare>[^{mark}\r\n]*+))(?P<end>{mark}|\r\n|\r|\n|\Z)"
        )

    def rows(self, text: str) -> Iterator[Row]:
        line = first_line = 1
        cells: list[str] = []
        for match in self._cell.finditer(text):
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

    def _value(self, match: re.Match[str], line: int) -> str:
        if (text := match["quoted"]) is not None:
            return text.replace('""', '"')
        if (text := match["escaped"]) is not None:
            self.backslashes.append(line)
            return re.sub(r'\\(["\\])', r"\1", text)
        if match["bare"].startswith('"'):
            self.stray_quotes.append(line)
        return match["bare"]

    def notes(self, width: int) -> list[str]:
        joined = [line for line, lines in self.long_cells if self._look_like_rows(lines, width)]
        findings = {
            "Kept a stray quote as text on {}.": self.stray_quotes,
            'Read \\" as a quote on {}.': self.backslashes,
            "A quoted cell on {} holds lines that look like rows. If they are, remove the "
            "stray quote that opens it.": joined,
        }
        return [note.format(where("line", lines)) for note, lines in findings.items() if lines]

    def _look_like_rows(self, lines: list[str], width: int) -> bool:
        # Prose puts a space after a comma, and a row does not.
        tight = re.compile(rf"{re.escape(self.separator)}(?! )")
        return width > 1 and all(tight.search(line) for line in lines[:-1])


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
    rows = [row.cells for row in islice(scanner.rows(text), _SAMPLE_ROWS) if any(row.cells)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0
    width, agreeing = widths.most_common(1)[0]
    if len(rows[0]) == 1 and 2 * widths.total() < len(rows):
        return 0
    header_agrees = len(rows[0]) == width
    return (agreeing + header_agrees / 2) / (len(rows) + len(scanner.stray_quotes))
