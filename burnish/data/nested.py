"""Rows that hold objects: LangSmith's `inputs` and `outputs`, and paths such as `ticket.text`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from burnish.core.text import quote, quoted
from burnish.data.columns import parsed
from burnish.data.table import Table, is_empty
from burnish.errors import InputError

_INPUTS, _OUTPUTS = "inputs", "outputs"


def opened(
    table: Table, flagged: Sequence[str], in_prompt: Sequence[str] = ()
) -> tuple[Table, dict[str, str]]:
    """The table with a column for each field of its examples, and for each path that is named.

    Also gives the column that each of those paths became.
    """
    named, columns = [*flagged, *in_prompt], dict[str, str]()
    if _INPUTS not in named and _OUTPUTS in table.columns and keys_in(table, _INPUTS):
        table = _example_fields(table, named, columns)
    for path in named:
        if path not in columns and path not in table.columns:
            source = next((p for p in columns if path.startswith(f"{p}.")), None)
            inner = columns[source] + path.removeprefix(source) if source else path
            if (values := _values_at(table, inner)) is not None:
                table, columns[path] = table.having({inner: values}), inner
            elif path in flagged:
                _refuse_unknown_field(table, inner)
    return table, columns


def _refuse_unknown_field(table: Table, path: str) -> None:
    parent, _, field = path.rpartition(".")
    values = _decoded(table, parent) if parent in table.columns else _values_at(table, parent)
    objects = [value for value in values or () if isinstance(value, dict)]
    if keys := list(dict.fromkeys(key for each in objects for key in each)):
        raise InputError(
            f"No row of {table.name} has a value for {quote(field)} in {quote(parent)}. The fields "
            f"there are {quoted(keys)}; name one, as in {parent}.{keys[0]}."
        )


def _values_at(table: Table, path: str) -> list[Any] | None:
    """Each row's value at a dotted path, or None if no row has one."""
    roots = [name for name in table.columns if path.startswith(f"{name}.")]
    if not roots:
        return None
    root = max(roots, key=len)
    values = _decoded(table, root)
    for step in path.removeprefix(f"{root}.").split("."):
        values = [_part(value, step) for value in values]
    return values if any(value is not None for value in values) else None


def refuse_answer_inside(inputs: Sequence[str], expected: str | None) -> None:
    for name in inputs if expected else ():
        if f"{expected}".startswith(f"{name}."):
            raise InputError(
                f"{quote(expected)} is part of the input {quote(name)}, so the model would be "
                f"shown the answer. Name the input's own field, as in --input {name}.FIELD."
            )


def _part(value: Any, step: str) -> Any:
    if isinstance(value, list) and step.removeprefix("-").isdecimal() and len(step) < 10:
        return value[int(step)] if -len(value) <= int(step) < len(value) else None
    return value.get(step) if isinstance(value, dict) else None


def _decoded(table: Table, column: str) -> list[Any]:
    return [parsed(row[column], table.place(at, column)) for at, row in enumerate(table.rows)]


def keys_in(table: Table, column: str) -> list[str]:
    """Those of a column of objects; none for any other."""
    if column not in table.columns:
        return []
    values = [value for value in _decoded(table, column) if not is_empty(value)]
    if not all(isinstance(value, dict) for value in values):
        return []
    return list(dict.fromkeys(str(key) for value in values for key in value))


def _example_fields(table: Table, named: Sequence[str], columns: dict[str, str]) -> Table:
    """Several outputs stay one object, since that is what the example expects."""
    table = _lifted(table, _INPUTS, columns)
    table = replace(table, inputs=list(columns.values()))
    keys = [] if _OUTPUTS in named else keys_in(table, _OUTPUTS)
    chosen = [key for key in keys if key in named and key not in table.columns]
    if len(keys) == 1 or chosen:
        table = _lifted(table, _OUTPUTS, columns)
        return replace(table, outputs=[columns[f"{_OUTPUTS}.{key}"] for key in keys])
    if keys and not any(name.startswith(f"{_OUTPUTS}.") for name in named):
        table = table.noting(
            f"The outputs have the fields {quoted(keys)}. To expect just one, pass a path such "
            f"as --expected {_OUTPUTS}.{keys[0]}."
        )
    given = not all(is_empty(row[_OUTPUTS]) for row in table.rows)
    return replace(table, outputs=[_OUTPUTS] * given)


def _lifted(table: Table, column: str, columns: dict[str, str]) -> Table:
    """Each field is a column of its own name, or of its whole path if that name is taken."""
    objects, new = _decoded(table, column), {}
    for key in keys_in(table, column):
        path = f"{column}.{key}"
        columns[path] = path if key in table.columns and key != column else key
        new[columns[path]] = [_part(each, key) for each in objects]
    return table.having(new, without=[column])
