"""Making a column of expected outputs consistent."""

import ast
import json
import unicodedata
from collections import Counter, defaultdict
from typing import Any

from burnish.data.limits import check_cell, too_deep
from burnish.data.names import LABELS, plain_name
from burnish.data.phrases import count, quote, series, where
from burnish.data.table import Table, is_empty
from burnish.data.values import are_labels, are_short, fold
from burnish.errors import InputError


def unified_labels(table: Table, column: str) -> tuple[list[Any], list[str]]:
    """The column's values, with each label in its commonest spelling; and a note of changes."""
    values = [row[column] for row in table.rows]
    filled = [value for value in values if not is_empty(value)]
    if not (are_short(filled) if plain_name(column) in LABELS else are_labels(filled)):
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
        return " ".join(label.split())
    # One gap turns a DataFrame's whole column of integers into floats.
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _label_key(label: Any) -> str:
    return unicodedata.normalize("NFKC", fold(_tidy(label))).removesuffix(".")


def _commonest(spellings: Counter[Any]) -> Any:
    # A tie goes by the text, so that the order of the rows does not matter.
    return max(spellings, key=lambda spelling: (spellings[spelling], repr(spelling)))


def decoded_json(table: Table, column: str, values: list[Any]) -> tuple[list[Any], list[str]]:
    """The values as objects or lists, where the column is JSON kept as text."""
    parsed, decoded, plain = list(values), [], []
    for index, (number, value) in enumerate(zip(table.places, values, strict=True)):
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            parsed[index] = _parsed(value, f"{table.name}, {table.unit} {number}: {quote(column)}")
        if parsed[index] is not value:
            decoded.append(parsed[index])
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
    return parsed, [f"Read {count(len(decoded), 'value')} of {quote(column)} as JSON."]


def _is_references(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, str) for v in value)


def _parsed(text: str, place: str) -> Any:
    """The object or list that the text spells, or else the text."""
    try:
        parsed = json.loads(text, strict=False)
    except RecursionError:
        raise too_deep(place) from None
    except ValueError:
        parsed = _python_literal(text)
    check_cell(parsed, place)
    return parsed if isinstance(parsed, dict | list) else text


def _python_literal(text: str) -> Any:
    """pandas saves a column of dicts to CSV as Python prints them, with single quotes."""
    try:
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
