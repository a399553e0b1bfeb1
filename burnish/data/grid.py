"""From rows of cells, as a CSV file or a sheet holds them, to a table with named columns."""

from collections import Counter

from burnish.data.header import Row, find_header, header_guess
from burnish.data.limits import check_area
from burnish.data.phrases import count, quote, quoted, where
from burnish.data.table import Reading, Table
from burnish.errors import InputError


def table_from_grid(name: str, grid: list[Row], reading: Reading, *, unit: str) -> Table:
    rows = [row for row in grid if "".join(row.cells).strip()]
    if not rows:
        return Table(name, [], [], [])
    titles, header, body = _sections(name, rows, reading, unit)
    check_area(name, len(body), len(header.cells))
    notes = [f"Skipped the title on {_where(unit, titles)}: {_start(titles)}."] if titles else []
    if empty := len(grid) - len(rows):
        notes.append(f"Skipped {count(empty, 'empty row')}.")
    body = _only_data(header, body, unit, notes)
    _check_widths(name, header, body, unit, notes)
    columns = _name_columns(header, body, notes)
    records = _records(columns, body, _is_padded(header, body, notes))
    places = [row.number for row in body]
    guess = "" if reading.header_row or reading.columns else header_guess(header, body, unit)
    return Table(name, list(columns.values()), records, places, unit, notes, guess=guess)


def _where(unit: str, rows: list[Row]) -> str:
    return where(unit, [row.number for row in rows])


def _start(rows: list[Row]) -> str:
    return quote(" ".join(rows[0].filled))


def _sections(
    name: str, rows: list[Row], reading: Reading, unit: str
) -> tuple[list[Row], Row, list[Row]]:
    """The rows above the header, the header, and the rows below it."""
    numbers = [row.number for row in rows]
    if reading.header_row is None:
        if reading.columns:
            return [], Row(0, list(reading.columns)), rows
        index = find_header(name, rows, unit)
    elif reading.header_row in numbers:
        index = numbers.index(reading.header_row)
    else:
        raise InputError(
            f"{name} has nothing on {unit} {reading.header_row}. --header-row counts from 1, "
            f"and the first {unit} with text is {numbers[0]}."
        )
    header = Row(numbers[index], list(reading.columns or rows[index].cells))
    return rows[:index], header, rows[index + 1 :]


def _only_data(header: Row, body: list[Row], unit: str, notes: list[str]) -> list[Row]:
    """The body less the repeats of the header that joining files leaves behind."""
    names = header.filled
    repeats = [
        row
        for row in body
        if names and names[-1] in "".join(row.cells) and _without_marks(row) == names
    ]
    if repeats:
        notes.append(f"Skipped a repeat of the header on {_where(unit, repeats)}.")
    skipped = {row.number for row in repeats}
    return [row for row in body if row.number not in skipped]


def _without_marks(row: Row) -> list[str]:
    return [cell.lstrip("\ufeff") for cell in row.filled]


def _check_widths(name: str, header: Row, body: list[Row], unit: str, notes: list[str]) -> None:
    width = len(header.cells)
    named = max((i + 1 for i, cell in enumerate(header.cells) if cell.strip()), default=0)
    if long := [
        row for row in body if len(row.cells) > width and "".join(row.cells[named:]).strip()
    ]:
        raise InputError(
            f"{name}, {_where(unit, long)}: there are more cells than the "
            f"{count(named, 'column')} named ({quoted(header.filled)}), as in {_start(long)}. "
            "Put double quotes around a cell that holds the separator; or, if the file was "
            "misread, pass --separator, --header-row or --columns."
        )
    if short := [row for row in body if len(row.cells) < named]:
        notes.append(f"Cells are missing on {_where(unit, short)}; they were read as empty.")


def _name_columns(header: Row, body: list[Row], notes: list[str]) -> dict[int, str]:
    """Each column's name by position. One with neither a name nor any data is left out."""
    columns: dict[int, str] = {}
    uses: Counter[str] = Counter()
    taken = {" ".join(cell.split()) for cell in header.cells}
    for index, cell in enumerate(header.cells):
        name = given = " ".join(cell.split())
        if not given and not any("".join(row.cells[index : index + 1]).strip() for row in body):
            continue
        uses[given] += 1
        if not given or uses[given] > 1:
            name = f"{given}_{uses[given]}" if given else f"column_{index + 1}"
            while name in taken:
                name += "_"
            fault = f"repeats the name {quote(given)}" if given else "has no name"
            notes.append(f"Column {index + 1} {fault}, so it is called {quote(name)}.")
        columns[index] = name
    if unused := len(header.cells) - len(columns):
        notes.append(f"Skipped {count(unused, 'column')} with no name and no data.")
    return columns


def _is_padded(header: Row, body: list[Row], notes: list[str]) -> bool:
    """Whether spaces around cells are the file's layout, and no part of its values."""
    padded = sum(any(cell != cell.strip(" ") for cell in row.cells) for row in body)
    spaced_header = any(cell.startswith(" ") for cell in header.cells)
    is_layout = padded > (0 if spaced_header else max(2, 0.9 * len(body)))
    if is_layout:
        notes.append("Removed the spaces that pad the cells.")
    return is_layout


def _records(columns: dict[int, str], body: list[Row], trim: bool) -> list[dict[str, str]]:
    padding = " " if trim else ""
    return [
        {name: cells[i].strip(padding) if i < len(cells) else "" for i, name in columns.items()}
        for _, cells in body
    ]
