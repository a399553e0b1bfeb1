"""The table that every reader gives: its limits, and what its names and values suggest."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Self

from burnish.core import Case, as_text
from burnish.core.content import marked, url_of
from burnish.core.text import count, fold, quote
from burnish.errors import InputError

MAX_FILE_BYTES = 200_000_000
MAX_CELL_CHARACTERS = 2_000_000
MAX_CELLS = 20_000_000
MAX_DEPTH = 64
MAX_IMAGE_BYTES = 20_000_000

# The usual names of columns, as `snake_case` spells them.
INPUTS = {
    "text", "input", "inputs", "question", "query", "prompt", "message", "messages", "utterance",
    "sentence", "request", "content", "document", "passage", "context", "body", "subject", "title",
    "review", "ticket", "problem", "instruction", "premise", "hypothesis", "article", "email",
    "tweet", "choices", "options",
}  # fmt: skip
# These outrank the other names for an expected output: next to `expected`, `answer` is a model's.
TRUTHS = {
    "expected", "expected_output", "expected_answer", "expected_label", "ground_truth", "gold",
    "gold_label", "gold_answer", "true_label", "correct_answer", "reference", "references",
    "reference_answer", "ideal", "target",
}  # fmt: skip
LABELS = {
    "label", "labels", "intent", "category", "class", "sentiment", "topic", "tag", "true_label",
    "gold_label",
}  # fmt: skip
EXPECTED = TRUTHS | LABELS | {
    "answer", "answers", "output", "outputs", "response", "completion", "summary",
}  # fmt: skip
_IDS = re.compile(r"(.*_)?(id|uuid|index|idx)|unnamed_\d+|row|no|")
_BOOKKEEPING = re.compile(
    r"(.*_)?(date|timestamp)|.*_at|column_\d+|split|source|annotator|metadata|store_items"
    r"|(note|remark|comment)s?"
)

NUMBER = re.compile(r"[-+\u2212]?[$€£]?[-+]?(\d[\d,]*(\.\d*)?|\.\d+)([eE][-+]?\d+|/\d+)? ?%?")
_LONGEST_LABEL = 80


@dataclass(frozen=True)
class Reading:
    """The options that settle an ambiguous file. Whatever is left unset is worked out."""

    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None
    columns: tuple[str, ...] | None = None
    sheet: str | None = None
    limit: int | None = None
    since: str | date | None = None
    until: str | date | None = None


@dataclass(frozen=True)
class Table:
    """Rows that all have every column, and a note on anything that was skipped or changed.

    `places` holds each row's number in its source, counted in `unit`s, for messages. A hosted
    data set has a `source`, and says itself which columns are `inputs` and `outputs`. `guess` is a
    note on a header that may be data, for a user who has not shown that they know its names.

    Paths of images start from `folder`. Conversations that have lost their answers are `is_cut`,
    and `system` is the system message that they all had. The answers in a table that `is_log` are
    the replies that were given, and need not be right. A traced one knows the `roles` of its
    columns, by the names of the flags that would give them.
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
    folder: str | None = None
    is_cut: bool = False
    system: str = ""
    is_log: bool = False
    roles: dict[str, str] = field(default_factory=dict)

    def place(self, index: int, column: str) -> str:
        """A cell, as a message names it."""
        return f"{self.name}, {self.unit} {self.places[index]}: {quote(column)}"

    def having(self, columns: Mapping[str, Sequence[Any]], without: Sequence[str] = ()) -> Self:
        """A copy in which these columns are added or replaced, and others are left out."""
        if not columns and not without:
            return self
        names = [name for name in self.columns if name in columns or name not in without]
        names += [name for name in columns if name not in self.columns]
        check_area(self.name, len(self.rows), len(names))
        rows = [
            {name: columns[name][at] if name in columns else row[name] for name in names}
            for at, row in enumerate(self.rows)
        ]
        return replace(self, columns=names, rows=rows)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=[*self.notes, *(n for n in notes if n not in self.notes)])


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{name} holds more than the limit of {MAX_FILE_BYTES // 10**6} MB. "
            "Use a sample of it: a few thousand rows are plenty."
        )


def check_area(name: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} spans at least {count(rows, 'row')} and {count(columns, 'column')}, over the "
            f"limit of {MAX_CELLS:,} cells. Keep only the rows and columns that you need."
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
    if isinstance(value, str) and url_of(value) and len(value) < MAX_IMAGE_BYTES * 4 // 3 + 100:
        return 1  # An image has a limit of its own.
    if not isinstance(value, dict | list | tuple):
        return len(value) if isinstance(value, str) else 1
    if depth >= MAX_DEPTH:
        raise too_deep(place)
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    return sum(_size(part, place, depth + 1) for part in parts)


def too_deep(place: str) -> InputError:
    return InputError(
        f"{place} is nested deeper than the limit of {MAX_DEPTH} levels. Flatten that value."
    )


def snake_case(name: str) -> str:
    """`Ground Truth`, `groundTruth` and `ground-truth` are all `ground_truth`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_id(name: str) -> bool:
    return bool(_IDS.fullmatch(snake_case(name)))


def is_bookkeeping(name: str) -> bool:
    """Whether a column so named describes the row (an id, a date) and is no part of the task."""
    return is_id(name) or bool(_BOOKKEEPING.fullmatch(snake_case(name)))


def is_conventional(name: str) -> bool:
    key = snake_case(name[:40])
    return key in INPUTS or key in EXPECTED or key == "id"


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_number(value: Any) -> bool:
    return bool(NUMBER.fullmatch(as_text(value).strip()))


def are_labels(values: Sequence[Any]) -> bool:
    """Whether the values are short, and recur as classes do."""
    return are_short(values) and 2 * len({fold(value) for value in set(values)}) <= len(values)


def are_short(values: Sequence[Any]) -> bool:
    """Whether each value could be a label."""
    return bool(values) and all(
        isinstance(value, str | int | float) and _is_one_short_line(str(value).strip())
        for value in values
    )


def _is_one_short_line(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and "\n" not in text


def input_key(case: Case) -> str:
    """Equal for cases that ask the same thing. Cases with no inputs are told apart by id."""
    return "\n".join(fold(marked(case.inputs[name])) for name in sorted(case.inputs)) or case.id
