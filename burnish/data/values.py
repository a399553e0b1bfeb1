"""Telling what a column holds, and when two values are the same."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from burnish.core import Case, as_text

NUMBER = re.compile(r"[-+\u2212]?[$€£]?[-+]?(\d[\d,]*(\.\d*)?|\.\d+)([eE][-+]?\d+|/\d+)? ?%?")
_LONGEST_LABEL = 80


def fold(value: Any) -> str:
    """A value without regard to case, spacing or how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", as_text(value)).casefold().split())


def input_key(case: Case) -> str:
    """Equal for cases that ask the same thing. Cases with no inputs are told apart by id."""
    return "\n".join(fold(case.inputs[name]) for name in sorted(case.inputs)) or case.id


def is_number(value: Any) -> bool:
    return bool(NUMBER.fullmatch(as_text(value).strip()))


def are_short(values: Sequence[Any]) -> bool:
    """Whether each value could be a label."""
    return bool(values) and all(
        isinstance(value, str | int | float) and _is_one_short_line(str(value).strip())
        for value in values
    )


def _is_one_short_line(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and "\n" not in text


def are_labels(values: Sequence[Any]) -> bool:
    """Whether the values are short, and recur as classes do."""
    return are_short(values) and 2 * len({fold(value) for value in set(values)}) <= len(values)
