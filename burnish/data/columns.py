"""Choosing which columns go in and which should come out."""

import re
import shlex
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Literal

from burnish.core.prompt import variables_in
from burnish.data.names import EXPECTED, INPUTS, TRUTHS, is_bookkeeping, plain_name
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


def _useful(table: Table, names: list[str], at_least: int) -> list[str]:
    """The columns less empty ones, and less ids and dates where enough others remain."""
    filled = [name for name in names if not all(is_empty(row[name]) for row in table.rows)]
    useful = [name for name in filled if not is_bookkeeping(name)]
    if len(useful) >= at_least:
        return useful
    return [name for name in filled if name in useful or not _is_row_id(table, name)]


def _is_row_id(table: Table, name: str) -> bool:
    values = {str(row[name]) for row in table.rows}
    return len(values) == len(table.rows) and not plain_name(name).endswith("date")


def _infer_expected(table: Table, free: list[str], *, needs_input: bool) -> str | None:
    names = _useful(table, free, 1 + needs_input)
    for convention in (TRUTHS, EXPECTED):
        known = [name for name in free if plain_name(name) in convention]
        known = [name for name in known if name in names] or known
        if len(known) == 1 and len(free) > needs_input:
            return known[0]
        if len(known) > 1:
            raise _doubt(table, "the expected output", "--expected", known)
    others = [name for name in names if plain_name(name) not in INPUTS]
    if len(names) <= needs_input or not others:
        return None
    if len(others) == 1:
        return others[0]
    if len(names) == 2 and needs_input:
        first, second = (are_labels([row[name] or "" for row in table.rows]) for name in names)
        return names[0] if first and not second else names[1]
    raise _doubt(table, "the expected output", "--expected", others[::-1])


def _infer_inputs(table: Table, free: list[str], *, optional: bool) -> list[str]:
    names = _useful(table, free, 1)
    known = [name for name in names if plain_name(name) in INPUTS]
    if optional:
        return known
    if len(names) == 1 or (names and known == names):
        return names
    if not names:
        raise InputError(
            f"{table.name} has no column left to be the input. {_its_columns(table)}; add one, "
            "or name it with --input."
        )
    raise _doubt(table, "the input", "--input", known or names)


def _doubt(table: Table, role: str, flag: str, likely: list[str]) -> InputError:
    again = ", once for each input column" if flag == "--input" else ""
    return InputError(
        f"It is not clear which column of {table.name} is {role}. {_its_columns(table)}; "
        f"say which{again}, as in {flag} {shlex.quote(likely[0])}."
    )
