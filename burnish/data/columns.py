"""Choosing which columns go in and which should come out."""

import re
import shlex
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, Literal

from burnish.core.prompt import variables_in
from burnish.data.names import EXPECTED, INPUTS, TRUTHS, is_bookkeeping, is_id, plain_name
from burnish.data.phrases import quote, quoted
from burnish.data.table import Table, is_empty
from burnish.data.values import are_labels
from burnish.errors import InputError

_VARIABLE = re.compile(r"(?<!\{)\{([^\W\d]\w*)\}")


def choose_columns(
    table: Table,
    inputs: Sequence[str],
    expected: str | Literal[False] | None,
    prompt: str,
    predicted: str | None,
) -> tuple[list[str], str | None]:
    """The input columns and the expected one: as given, else as the file makes plain."""
    given = [("--expected", expected), ("--predicted", predicted)]
    for flag, name in [*(("--input", name) for name in inputs), *given]:
        if name and name not in table.columns:
            raise _no_such_column(table, name, flag)
    chosen = list(dict.fromkeys([*inputs, *_prompt_columns(table, prompt)]))
    if expected and expected in chosen:
        raise InputError(
            f"{quote(expected)} is both an input and the expected output, so the model would be "
            "shown the answer. Take it out of the prompt and --input, or change --expected."
        )
    free = [name for name in table.columns if name not in (*chosen, expected, predicted)]
    if expected is None:
        expected = _infer_expected(table, free, needs_input=not chosen and not predicted)
    free = [name for name in free if name != expected]
    return chosen or _infer_inputs(table, free, optional=bool(predicted)), expected or None


def _closest(table: Table, name: str, cutoff: float) -> str | None:
    columns = {column.lower(): column for column in table.columns}
    matches = get_close_matches(name.lower(), columns, n=1, cutoff=cutoff)
    return columns[matches[0]] if matches else None


def _its_columns(table: Table) -> str:
    lead = "Its columns are" if len(table.columns) > 1 else "Its only column is"
    return f"{lead} {quoted(table.columns)}"


def _no_such_column(table: Table, name: str, flag: str) -> InputError:
    closest = _closest(table, name, 0.5)
    if closest and flag != "--input" and plain_name(closest) in INPUTS:
        closest = _closest(table, name, 0.75)  # `intent` is no misspelling of `text`.
    remedy = f"try {flag} {shlex.quote(closest)}" if closest else f"pass one of them to {flag}"
    return InputError(f"{table.name} has no column {quote(name)}. {_its_columns(table)}; {remedy}.")


def unknown_variables(table: Table, prompt: str) -> list[str]:
    return [name for name in dict.fromkeys(_VARIABLE.findall(prompt)) if name not in table.columns]


def _prompt_columns(table: Table, prompt: str) -> tuple[str, ...]:
    used = variables_in(prompt, table.columns)
    for name in unknown_variables(table, prompt):
        if (closest := _closest(table, name, 0.75)) and closest not in used:
            raise InputError(
                f"The prompt has {{{name}}}, but {table.name} has no column {quote(name)}. "
                f"{_its_columns(table)}; try {{{closest}}}."
            )
    return used


def _filled(table: Table, name: str) -> list[Any]:
    return [row[name] for row in table.rows if not is_empty(row[name])]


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


def _infer_expected(table: Table, free: list[str], *, needs_input: bool) -> str | None:
    names = _useful(table, free, 1 + needs_input)
    for convention in (TRUTHS, EXPECTED):
        known = [name for name in free if plain_name(name) in convention]
        if len(known := [name for name in known if name in names] or known) == 1:
            return known[0]
        if known:
            raise _doubt(table, "the expected output", "--expected", known)
    others = [name for name in names if plain_name(name) not in INPUTS]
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
    known = [name for name in names if plain_name(name) in INPUTS]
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


def _is_aside(table: Table, name: str) -> bool:
    """Whether a column only sorts or annotates the rows, as a channel or a rare remark does."""
    values = _filled(table, name)
    return 2 * len(values) < len(table.rows) or are_labels(values)


def _doubt(table: Table, role: str, flag: str, likely: list[str]) -> InputError:
    again = ", once for each input column" if flag == "--input" else ""
    return InputError(
        f"It is not clear which column of {table.name} is {role}. {_its_columns(table)}; "
        f"say which{again}, as in {flag} {shlex.quote(likely[0])}."
    )
