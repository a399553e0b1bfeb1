"""What a table's columns are for: the inputs, the expected output, and the task that it sets."""

import ast
import json
import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from statistics import median
from typing import Any, Literal

from burnish.core import Case, as_text
from burnish.core.prompt import is_mustache, variables_in
from burnish.core.text import count, fold, one_line, quote, quoted, series, where
from burnish.data.lists import are_label_sets
from burnish.data.table import (
    EXPECTED,
    INPUTS,
    LABELS,
    NUMBER,
    TRUTHS,
    Table,
    are_labels,
    are_short,
    check_cell,
    input_key,
    is_bookkeeping,
    is_empty,
    is_id,
    is_number,
    snake_case,
    too_deep,
)
from burnish.errors import InputError

_VARIABLE = re.compile(r"(?<!\{)\{([^\W\d][\w.]*)\}|\{\{ *([^\W\d][\w.]*) *\}\}")

_WORKED_SOLUTION = re.compile(
    rf"(?:####|^A:|\\boxed\{{|\banswer is:?|^answer:)\s*(?:{NUMBER.pattern})[}}$.\s]*\Z",
    re.MULTILINE | re.IGNORECASE,
)
_CODE = re.compile(r"0\d+")
# A list in a column of such a name has several answers, any of which will do.
_ALTERNATIVES = {"ideal", "references", "answers"}

Task = Literal["classification", "multilabel", "generation", "extraction", "number"]


def choose_columns(
    table: Table,
    inputs: Sequence[str],
    expected: str | Literal[False] | None,
    prompt: str,
    predicted: str | None,
    aside: Sequence[str] = (),
) -> tuple[list[str], str | None]:
    """The input columns and the expected one: as given, else as the file makes plain.

    Columns that are set `aside` are never inferred.
    """
    given = [("--expected", expected), ("--predicted", predicted)]
    for flag, name in [*(("--input", name) for name in inputs), *given]:
        if name and name not in table.columns:
            raise no_such_column(table, name, flag)
    chosen = list(dict.fromkeys([*inputs, *_prompt_columns(table, prompt)]))
    if expected and expected in chosen:
        raise InputError(
            f"{quote(expected)} is both an input and the expected output, so the model would be "
            "shown the answer. Take it out of the prompt and --input, or change --expected."
        )
    free = [name for name in table.columns if name not in (*chosen, expected, predicted, *aside)]
    if expected is None:
        expected = _infer_expected(table, free, needs_input=not chosen and not predicted)
    free = [name for name in free if name != expected]
    return chosen or _infer_inputs(table, free, optional=bool(predicted)), expected or None


def no_such_column(table: Table, name: str, flag: str) -> InputError:
    closest = _closest(table, name, 0.5)
    if closest and flag != "--input" and snake_case(closest) in INPUTS:
        closest = _closest(table, name, 0.75)  # `intent` is no misspelling of `text`.
    remedy = f"try {flag} {shlex.quote(closest)}" if closest else f"pass one of them to {flag}"
    return InputError(f"{table.name} has no column {quote(name)}. {_its_columns(table)}; {remedy}.")


def _closest(table: Table, name: str, cutoff: float) -> str | None:
    columns = {column.lower(): column for column in table.columns}
    matches = get_close_matches(name.lower(), columns, n=1, cutoff=cutoff)
    return columns[matches[0]] if matches else None


def _its_columns(table: Table) -> str:
    lead = "Its columns are" if len(table.columns) > 1 else "Its only column is"
    return f"{lead} {quoted(table.columns)}"


def unknown_variables(table: Table, prompt: str) -> list[str]:
    names = dict.fromkeys(single or double for single, double in _VARIABLE.findall(prompt))
    return [name for name in names if name not in table.columns]


def _prompt_columns(table: Table, prompt: str) -> tuple[str, ...]:
    used = variables_in(prompt, table.columns)
    for name in unknown_variables(table, prompt):
        form = "{{ %s }}" if is_mustache(prompt, [name]) else "{%s}"
        if (closest := _closest(table, name, 0.75)) and closest not in used:
            raise InputError(
                f"The prompt has {form % name}, but {table.name} has no column {quote(name)}. "
                f"{_its_columns(table)}; try {form % closest}."
            )
    return used


def _infer_expected(table: Table, free: list[str], *, needs_input: bool) -> str | None:
    names = _useful(table, free, 1 + needs_input)
    for convention in (TRUTHS, EXPECTED):
        known = [name for name in free if snake_case(name) in convention]
        if len(known := [name for name in known if name in names] or known) == 1:
            return known[0]
        if known:
            raise _doubt(table, "the expected output", "--expected", known)
    others = [name for name in names if snake_case(name) not in INPUTS]
    if len(others) == 1 and is_bookkeeping(others[0]) and not are_labels(_filled(table, others[0])):
        return None
    return _by_content(table, names, others, needs_input=needs_input) if others else None


def _by_content(
    table: Table, names: list[str], others: list[str], *, needs_input: bool
) -> str | None:
    """The expected column, from those `others` whose names say nothing."""
    labels = [name for name in others if are_labels(_filled(table, name))]
    if len(names) == 1 and needs_input:
        return labels[0] if labels else None
    if len(others) == 1:
        return others[0]
    if len(names) == 2 and needs_input:
        return (labels or names)[-1]
    raise _doubt(table, "the expected output", "--expected", labels or others[::-1])


def _infer_inputs(table: Table, free: list[str], *, optional: bool) -> list[str]:
    names = _useful(table, free, 1)
    known = [name for name in names if snake_case(name) in INPUTS]
    if optional or (known and all(name in known or _is_aside(table, name) for name in names)):
        return known
    if len(names) == 1:
        # Next to a lone column of tags, the text is more likely in `comment` or `source`.
        rivals = [name for name in free if not is_id(name) and not _is_aside(table, name)]
        if rivals and _is_aside(table, names[0]):
            raise _doubt(table, "the input", "--input", rivals)
        return names
    if not names:
        raise InputError(
            f"{table.name} has no column left to be the input. {_its_columns(table)}; add one, "
            "or name it with --input."
        )
    raise _doubt(table, "the input", "--input", known or names)


def _useful(table: Table, names: list[str], at_least: int) -> list[str]:
    """The columns less empty ones, ids and dates, so far as enough others remain."""
    filled = [name for name in names if any(not is_empty(row[name]) for row in table.rows)]
    if len(useful := [name for name in filled if not is_bookkeeping(name)]) >= at_least:
        return useful
    if len(kept := [name for name in filled if not _is_row_id(table, name)]) >= at_least:
        return kept
    return [name for name in names if name in kept or not is_bookkeeping(name)]


def _is_row_id(table: Table, name: str) -> bool:
    return is_id(name) and not are_labels(_filled(table, name))


def _is_aside(table: Table, name: str) -> bool:
    """Whether a column only sorts or annotates the rows, as a channel or a rare remark does."""
    values = _filled(table, name)
    return 2 * len(values) < len(table.rows) or are_labels(values)


def _filled(table: Table, name: str) -> list[Any]:
    return [row[name] for row in table.rows if not is_empty(row[name])]


def _doubt(table: Table, role: str, flag: str, likely: list[str]) -> InputError:
    again = ", once for each input column" if flag == "--input" else ""
    return InputError(
        f"It is not clear which column of {table.name} is {role}. {_its_columns(table)}; "
        f"say which{again}, as in {flag} {shlex.quote(likely[0])}."
    )


def unified_labels(table: Table, column: str) -> tuple[list[Any], list[str]]:
    """The column's values, with each label in its commonest spelling; and a note of changes."""
    values = [row[column] for row in table.rows]
    filled = [value for value in values if not is_empty(value)]
    if not (are_short(filled) if snake_case(column) in LABELS else are_labels(filled)):
        return values, []
    uses = Counter(filled)
    spellings: defaultdict[str, Counter[Any]] = defaultdict(Counter)
    for value in uses:
        spellings[_label_key(value)][_tidy(value)] += uses[value]
    usual = {value: _commonest(spellings[_label_key(value)]) for value in uses}
    changes = [f"{quote(old)} as {quote(new)}" for old, new in usual.items() if old != new]
    note = f"Gave each label one spelling: read {series(changes)}."
    return [usual.get(value, value) for value in values], [note] if changes else []


def _tidy(label: Any) -> Any:
    if isinstance(label, str):
        return one_line(label)
    # One gap turns a DataFrame's whole column of integers into floats.
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _label_key(label: Any) -> str:
    return unicodedata.normalize("NFKC", fold(_tidy(label))).removesuffix(".")


def _commonest(spellings: Counter[Any]) -> Any:
    # A tie goes by the text, so that the order of the rows does not matter.
    return max(spellings, key=lambda spelling: (spellings[spelling], repr(spelling)))


def decoded_json(table: Table, column: str, values: list[Any]) -> tuple[list[Any], list[str]]:
    """The values as objects or lists, where the column is JSON kept as text."""
    read, decoded, plain = list(values), [], []
    for index, (number, value) in enumerate(zip(table.places, values, strict=True)):
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            read[index] = parsed(value, table.place(index, column))
        if read[index] is not value:
            decoded.append(read[index])
        elif isinstance(value, str) and value.strip():
            plain.append(number)
    # Some rows may have several references where others have one.
    are_references = bool(decoded) and all(map(_is_references, decoded))
    if len(decoded) <= len(plain) and not are_references:
        return values, []
    if plain and not are_references:
        raise InputError(
            f"{table.name}, {where(table.unit, plain)}: {quote(column)} is not valid JSON, "
            "though it is in the other rows. Mend or remove what is there."
        )
    return read, [f"Read {count(len(decoded), 'value')} of {quote(column)} as JSON."]


def _is_references(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, str) for v in value)


def parsed(cell: Any, place: str) -> Any:
    """The object or list that a cell's text spells, or else the cell."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("{", "["))):
        return cell
    try:
        value = json.loads(cell, strict=False)
    except RecursionError:
        raise too_deep(place) from None
    except ValueError:
        value = _python_literal(cell)
    check_cell(value, place)
    return value if isinstance(value, dict | list) else cell


def _python_literal(text: str) -> Any:
    """pandas saves a column of dicts to CSV as Python prints them, with single quotes."""
    try:
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def infer_task(cases: Sequence[Case]) -> Task:
    """The task that the expected outputs leave no doubt about."""
    values = [case.expected for case in cases if case.expected is not None]
    if not values:
        return "generation"
    name = snake_case(getattr(cases, "expected_column", None) or "")
    # Copies of a row would make any short answer seem to recur like a label.
    unique = {(input_key(case), fold(case.expected)): case.expected for case in cases}
    task = _task_of([value for value in unique.values() if value is not None], name)
    if task is None:
        examples = quoted(list(dict.fromkeys(map(as_text, values)))[:3])
        raise InputError(
            f"The kind of task is not clear from expected outputs such as {examples}. Pass "
            "--task classification, multilabel, generation, extraction or number."
        )
    return task


def _task_of(values: list[Any], column: str) -> Task | None:
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    if any(isinstance(item, dict) for item in items):
        return "extraction" if all(isinstance(item, dict) for item in items) else None
    if not items:
        return None
    if column in _ALTERNATIVES:
        values = items
    elif are_label_sets(values):
        return "multilabel"
    if column in LABELS and are_short(values):
        return "classification"
    if all(map(is_number, items)):
        return _numeric_task(values, items)
    if all(is_number(item) or _WORKED_SOLUTION.search(as_text(item)[-200:]) for item in items):
        return "number"
    if are_labels(values):
        return "classification"
    return "generation" if median(map(_word_count, items)) >= 4 else None


def _word_count(value: Any) -> float:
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
