"""Telling the kind of task from the expected outputs."""

import re
from collections.abc import Sequence
from statistics import median
from typing import Any, Literal

from burnish.core import Case, as_text
from burnish.data.names import LABELS, plain_name
from burnish.data.phrases import quoted
from burnish.data.values import NUMBER, are_labels, are_short, fold, input_key, is_number
from burnish.errors import InputError

Task = Literal["classification", "generation", "extraction", "number"]

_WORKED_SOLUTION = re.compile(
    rf"(?:####|^A:|\\boxed\{{|\banswer is:?|^answer:)\s*(?:{NUMBER.pattern})[}}$.\s]*\Z",
    re.MULTILINE | re.IGNORECASE,
)
_CODE = re.compile(r"0\d+")


def infer_task(cases: Sequence[Case]) -> Task:
    """The task that the expected outputs leave no doubt about."""
    values = [case.expected for case in cases if case.expected is not None]
    if not values:
        return "generation"
    named_as_labels = plain_name(getattr(cases, "expected_column", None) or "") in LABELS
    # Copies of a row would make any short answer seem to recur like a label.
    unique = {(input_key(case), fold(case.expected)): case.expected for case in cases}
    task = _task_of([value for value in unique.values() if value is not None], named_as_labels)
    if task is None:
        examples = quoted(list(dict.fromkeys(map(as_text, values)))[:3])
        raise InputError(
            f"The kind of task is not clear from expected outputs such as {examples}. Pass "
            "--task classification, generation, extraction or number."
        )
    return task


def _task_of(values: list[Any], named_as_labels: bool) -> Task | None:
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    if any(isinstance(item, dict) for item in items):
        return "extraction" if all(isinstance(item, dict) for item in items) else None
    if not items:
        return None
    if named_as_labels and are_short(values):
        return "classification"
    if all(map(is_number, items)):
        return _numeric_task(values, items)
    if all(is_number(item) or _WORKED_SOLUTION.search(as_text(item)[-200:]) for item in items):
        return "number"
    if are_labels(values):
        return "classification"
    return "generation" if median(map(_words, items)) >= 4 else None


def _words(value: Any) -> float:
    # Chinese and Japanese put no spaces between words, which are about two characters long.
    text = as_text(value)
    return len(text.split()) + len(re.findall(r"[\u3040-\u9fff]", text)) / 2


def _numeric_task(values: list[Any], items: list[Any]) -> Task | None:
    """Digits are classes when they are codes such as 007, or a short run such as 1 to 5."""
    texts = {as_text(item).strip() for item in items}
    if any(map(_CODE.fullmatch, texts)):
        return "classification" if are_labels(values) else None
    if not are_labels(values) or not all(re.fullmatch(r"-?\d{1,9}", text) for text in texts):
        return "number"
    numbers = sorted(map(int, texts))
    is_run = numbers[-1] - numbers[0] < len(numbers) and abs(numbers[0]) <= 1
    if len(numbers) > 10:
        return None if is_run else "number"
    return "classification" if is_run else None
