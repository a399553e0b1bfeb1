"""Finding the row that names the columns."""

from collections import Counter
from typing import NamedTuple

from burnish.data.names import is_bookkeeping, is_conventional
from burnish.data.phrases import quote, quoted
from burnish.data.values import fold, is_number
from burnish.errors import InputError

_MOST_TITLE_ROWS = 20
_SAMPLE_ROWS = 1000


class Row(NamedTuple):
    """Cells, and the line or row of the file where they start."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def last_number(self) -> int:
        return self.number + sum(cell.count("\n") for cell in self.cells)


def find_header(name: str, rows: list[Row], unit: str) -> int:
    """The header's index among rows that are not empty."""
    sample = rows[:_SAMPLE_ROWS]
    index = _past_titles(sample)
    header = sample[index]
    if reason := _sign_of_data(header, sample[index + 1 :]):
        raise InputError(
            f"{name} seems to have no header: on {unit} {header.number}, {reason}. Name its "
            "columns in order, as in --columns text,label; or, to say where the header is, "
            f"pass --header-row {header.number}."
        )
    return index


def header_guess(header: Row, below: list[Row], unit: str) -> str:
    """A note, unless a usual name, or a column of numbers or JSON, shows that this is a header."""
    names = header.filled
    is_usual = any(is_conventional(name) or is_bookkeeping(name) for name in names)
    if _known_names(header) > 1 or (is_usual and all(map(_is_name, names))):
        return ""
    columns = zip(header.cells, *(row.cells for row in below[:_SAMPLE_ROWS]), strict=False)
    if any(not _is_typed(name) and all(map(_is_typed, values)) for name, *values in columns):
        return ""
    return (
        f"Took {unit} {header.number} for the header: {quoted(names)}. If that is data, name the "
        "columns in order, as in --columns text,label."
    )


def _is_typed(cell: str) -> bool:
    return is_number(cell) or cell.startswith(("{", "["))


def _past_titles(rows: list[Row]) -> int:
    width = Counter(len(row.filled) for row in reversed(rows)).most_common(1)[0][0]
    top = rows[:_MOST_TITLE_ROWS]
    first = next((i for i, row in enumerate(top) if _is_wide(row, width)), 0)
    if _known_names(top[first]) > 1 or _known_names(top[first]) == len(top[first].filled):
        return first
    if _recurring(top[first], rows[first + 1 :]):
        return first
    # A title with a comma in it, or `Exported by:,Sam`, is as wide as a header.
    for index in range(first + 1, min(len(top), len(rows) - 1)):
        if _outranks(top[index], top[index - 1], top[first], width, rows[index + 1 :]):
            return index
    return first


def _is_wide(row: Row, width: int) -> bool:
    is_comment = row.cells[0].startswith("# ")
    return not is_comment and len(row.filled) >= max(min(2, width), width / 2)


def _outranks(row: Row, previous: Row, first: Row, width: int, below: list[Row]) -> bool:
    """Whether a later row is the header, and the first wide one only a title."""
    if len(row.filled) < width or _recurring(row, below):
        return False
    if _known_names(row) > max(1, _known_names(first)):
        return True
    if not all(map(_is_name, row.filled)):
        return False
    is_prose = any(cell.startswith(" ") for cell in first.cells) and row.filled == row.cells
    set_apart = row.number > previous.last_number + 1 or len(previous.filled) < width
    first_is_title = len(first.filled) < width or not all(map(_is_name, first.filled))
    return (is_prose and previous is first) or (set_apart and first_is_title)


def _known_names(row: Row) -> int:
    return sum(map(is_conventional, row.filled))


def _is_name(cell: str) -> bool:
    return len(cell.split()) <= 3 and not cell[0].isdigit() and cell[-1] not in ":.?!"


def _recurring(header: Row, below: list[Row]) -> str | None:
    """A cell that is also a value in its own column, as a label would be."""
    names = [fold(cell) for cell in header.cells]
    for row in below:
        values = [fold(cell.lstrip("\ufeff")) for cell in row.cells]
        if values != names:
            for cell, name, value in zip(header.cells, names, values, strict=False):
                if name and name == value:
                    return cell
    return None


def _sign_of_data(header: Row, below: list[Row]) -> str | None:
    known = _known_names(header)
    if known > 1:
        return None
    if cell := _recurring(header, below):
        return f"{quote(cell)} is also a value further down"
    for cell in [] if known else header.filled:
        if is_number(cell) or cell.startswith("{") or len(cell.split()) > 4 or cell[-1] in "?!":
            return f"{quote(cell)} looks like data"
    return None
