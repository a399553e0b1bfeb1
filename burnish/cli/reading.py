"""Reading DATA as the flags say."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from burnish.cli.options import DataOptions
from burnish.data import Cases, Reading, Table, cases_from, read_table

_NOT_FILES = ("dataset:", "langsmith:")


def is_file(data: str) -> bool:
    return not data.startswith(_NOT_FILES)


def stem_of(data: str) -> str:
    """What a run on this data is called, unless it is given a name."""
    return Path(data).stem if is_file(data) else data.partition(":")[2]


def table_at(data: str, options: DataOptions) -> Table:
    reading = Reading(
        options.encoding, options.separator, options.header_row, options.column_names, options.sheet
    )
    return read_table(data, reading)


def cases_in(
    table: Table,
    options: DataOptions,
    *,
    prompt: str | None = None,
    predicted: str | None = None,
    earlier: Mapping[str, Any] | None = None,
) -> Cases:
    """`earlier` is a run's record of its data, whose columns serve where the file has them."""
    inputs, expected = options.inputs, options.expected
    if earlier and not inputs and set(earlier.get("inputs", ())) <= set(table.columns):
        inputs = earlier.get("inputs")
    if earlier and not expected and earlier.get("expected") in table.columns:
        expected = earlier["expected"]
    absent = expected == "none" and expected not in table.columns
    return cases_from(
        table,
        inputs=inputs,
        expected=False if absent else expected,
        prompt=prompt,
        predicted=predicted,
    )
