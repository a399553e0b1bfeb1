"""What a reader is told, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Reading:
    """The options that settle an ambiguous file. Whatever is left unset is worked out."""

    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None
    columns: tuple[str, ...] | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Table:
    """Rows that all have every column, and a note on anything that was skipped or changed.

    `places` holds each row's number in its source, counted in `unit`s, for messages. A hosted
    data set has a `source`, and says itself which columns are `inputs` and `outputs`. `guess` is a
    note on a header that may be data, for a user who has not shown that they know its names.
    """

    name: str
    columns: list[str]
    rows: list[dict[str, Any]]
    places: Sequence[int]
    unit: str = "row"
    notes: list[str] = field(default_factory=list)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    source: str | None = None
    guess: str = ""


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
