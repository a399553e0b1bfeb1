"""Making a column of expected outputs consistent."""

import json
from collections import Counter, defaultdict
from typing import Any

from burnish.data.limits import check_cell, too_deep
from burnish.data.names import LABELS, plain_name
from burnish.data.phrases import quote, series, where
from burnish.data.table import Table, is_empty
from burnish.data.values import are_labels, are_short, fold
from burnish.errors import InputError


def unified_labels(table: Table, column: str) -> tuple[list[Any], list[str]]:
    """The column's values, with each label in its commonest spelling; and a note of changes."""
    values = [row[column] for row in table.rows]
    filled = [value for value in values if not is_empty(value)]
    if not (are_short(filled) if plain_name(column) in LABELS else are_labels(filled)):
        return values, []
    spellings: defaultdict[str, Counter[Any]] = defaultdict(Counter)
    for value, uses in Counter(filled).items():
        spellings[fold(value)][" ".join(value.split()) if isinstance(value, str) else value] += uses
    usual = {value: _commonest(spellings[fold(value)]) for value in dict.fromkeys(filled)}
    changes = [f"{quote(old)} as {quote(new)}" for old, new in usual.items() if old != new]
    note = f"Labels that differ only in case or spaces are one label: read {series(changes)}."
    return [usual.get(value, value) for value in values], [note] if changes else []


def _commonest(spellings: Counter[Any]) -> Any:
    # A tie goes by the text, so that the order of the rows does not matter.
    return max(spellings, key=lambda spelling: (spellings[spelling], repr(spelling)))


def decoded_json(table: Table, column: str, values: list[Any]) -> tuple[list[Any], list[str]]:
    """The values as objects or lists, where the column is JSON kept as text."""
    places = [f"{table.name}, {table.unit} {place}: {quote(column)}" for place in table.places]
    parsed = [_parsed(value, place) for value, place in zip(values, places, strict=True)]
    broken = [
        place
        for place, value in zip(table.places, parsed, strict=True)
        if not is_empty(value) and not isinstance(value, dict | list)
    ]
    decoded = sum(new is not old for new, old in zip(parsed, values, strict=True))
    if decoded <= 4 * len(broken):
        return values, []
    if broken:
        raise InputError(
            f"{table.name}, {where(table.unit, broken)}: {quote(column)} is not valid JSON, "
            "though it is in the other rows. Mend or remove what is there."
        )
    return parsed, [f"Read the text in {quote(column)} as JSON."]


def _parsed(value: Any, place: str) -> Any:
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        parsed = json.loads(value, strict=False)
    except RecursionError:
        raise too_deep(place) from None
    except ValueError:
        return value
    check_cell(parsed, place)
    return parsed
