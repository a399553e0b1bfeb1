"""The cases that a spec's data section names. Nothing here imports LangChain."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

from burnish.api.spec import DataSection
from burnish.core import Case
from burnish.core.paths import user_path
from burnish.data import Cases, Reading, Table, cases_from, read_table
from burnish.data.logs import Log, LogColumns, log_from
from burnish.data.shapes import offers

_NOT_FILES = ("dataset:", "langsmith:", "langsmith-project:")
_OF_A_LOG = ("predicted", "rating", "comment", "liked", "disliked")


def is_file(source: Any) -> TypeGuard[str]:
    return isinstance(source, str) and not source.startswith(_NOT_FILES)


def are_cases(source: Any) -> TypeGuard[Sequence[Case]]:
    return isinstance(source, list) and all(isinstance(each, Case) for each in source)


def stem_of(source: Any) -> str:
    """What a run on this data is called, unless it is given a name."""
    if is_file(source):
        return Path(source).stem
    return source.partition(":")[2] if isinstance(source, str) else "run"


def table_at(data: DataSection) -> Table:
    columns = tuple(data.columns) if data.columns else None
    reading = Reading(data.encoding, data.separator, data.header_row, columns, data.sheet)
    reading = replace(reading, limit=data.limit, since=data.since, until=data.until)
    log = {key: getattr(data, key) for key in (*_OF_A_LOG, "group", "split")}
    expected = False if data.expected == "none" else data.expected
    return read_table(data.source, reading, **log, expected=expected)


def cases_in(
    table: Table,
    data: DataSection,
    *,
    prompt: str | None = None,
    predicted: str | None = None,
    earlier: Mapping[str, Any] | None = None,
    aside: Sequence[str] = (),
    unlabelled: bool = False,
) -> Cases:
    """`earlier` is a run's record of its data, whose columns serve where the table has them."""
    inputs, expected = data.inputs, data.expected
    if earlier and not inputs and all(offers(table, name) for name in earlier.get("inputs", ())):
        inputs = earlier.get("inputs")
    if earlier and expected is None and offers(table, earlier.get("expected") or ""):
        expected = earlier["expected"]
    if expected == "none" and expected not in table.columns:
        expected = False
    if (log := _log_columns(table, data, earlier or {})) or table.roles:
        alone = data.group == "none" and "none" not in table.columns
        log |= {"predicted": log.get("predicted", predicted), "split": data.split}
        columns = LogColumns(**log, expected=expected, group=False if alone else data.group)
        return log_from(table, columns, inputs=inputs or (), prompt=prompt or "")
    return cases_from(
        table,
        inputs=inputs,
        expected=expected,
        prompt=prompt,
        predicted=predicted,
        aside=[*aside, *filter(None, (data.group, data.split))],
        unlabelled=unlabelled,
    )


def _log_columns(table: Table, data: DataSection, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that make the data a log: its own, or else those of the earlier run if they fit."""
    if own := {key: value for key in _OF_A_LOG if (value := getattr(data, key))}:
        return own
    kept = {key: earlier[key] for key in _OF_A_LOG if key in earlier}
    fits = all(offers(table, name) for name in kept.values() if isinstance(name, str))
    return kept if fits else {}


def marks_of(data: DataSection, cases: Sequence[Case]) -> dict[str, str]:
    """The columns of groups and of the user's own split. A log may have found its own."""
    keys = ("group", "split")
    given = {key: name for key in keys if (name := getattr(data, key))}
    if not isinstance(cases, Log):
        return given
    return cases.columns.named(*keys) | (given if cases is data.source else {})


def table_to_keep(data: DataSection) -> tuple[Table, Cases]:
    """The table of a named data set, which says what its columns are for; and its cases."""
    cases = cases_in(table := table_at(data), data)
    outputs = [cases.expected_column] if cases.expected_column else []
    source = table.source or str(user_path(data.source).absolute())
    kept = replace(cases.table or table, inputs=cases.input_columns, outputs=outputs, source=source)
    return kept, cases


def origin_of(source: Any, cases: Sequence[Case]) -> dict[str, Any]:
    """Where the cases came from, as it is stored with their run."""
    origin: dict[str, Any] = {}
    if is_file(source):
        origin = {"source": str(user_path(source).absolute()), "file_digest": file_digest(source)}
    elif isinstance(source, str):
        origin = {"source": source, "file_digest": None}
    if isinstance(cases, Cases):
        origin |= {"inputs": cases.input_columns, "expected": cases.expected_column}
    if isinstance(cases, Log):
        origin |= {key: value for key in _OF_A_LOG if (value := getattr(cases.columns, key))}
    return origin


def file_digest(path: str) -> str | None:
    try:
        with user_path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
