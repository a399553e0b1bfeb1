"""How data is read, and what may be wrong with it. Nothing here imports LangChain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from burnish.api.data import cases_in, marks_of, table_at
from burnish.api.spec import DataSection
from burnish.core.assertions import have_assertions
from burnish.core.logged import COLUMN as LOGGED
from burnish.core.text import quote, quoted
from burnish.data import Cases, Table, audit, infer_task
from burnish.data.columns import unified_labels
from burnish.data.groups import group_in, grouping_notes, related_rows_warnings
from burnish.data.lists import list_warnings
from burnish.data.logs import Log
from burnish.data.own_splits import marking_notes
from burnish.data.splits import too_few
from burnish.errors import InputError

_ROLES = {"predicted": "Reply", "rating": "Rating", "comment": "Comment", "expected": "Correction"}


@dataclass(frozen=True)
class DataSurvey:
    """`doubt` says why there are no `cases`, or else why they have no `task`."""

    table: Table
    notes: Sequence[str]
    cases: Cases | None = None
    task: str | None = None
    doubt: str = ""

    @cached_property
    def as_read(self) -> Table:
        """The table, with its labels or its feedback as a run will see them."""
        if isinstance(self.cases, Log):
            return _log_as_read(self.table, self.cases)
        if self.cases is None or (column := self.cases.expected_column) is None:
            return self.table
        return self.table.having({column: unified_labels(self.table, column)[0]})

    @property
    def remarks(self) -> list[str]:
        if (cases := self.cases) is None:
            return [*self.notes, self.doubt]
        if isinstance(cases, Log):
            roles = (f"{_ROLES[role]}: {quote(n)}." for role, n in cases.columns.named().items())
            return [" ".join([f"Input: {quoted(cases.input_columns)}.", *roles]), *self.notes]
        expected = quote(cases.expected_column) if cases.expected_column else "none"
        chosen = f"Input: {quoted(cases.input_columns)}. Expected: {expected}."
        task = f" Task: {self.task}." if self.task else ""
        return [chosen + task, *filter(None, [self.doubt]), *self.notes]


def survey(data: DataSection, task: str | None = None, table: Table | None = None) -> DataSurvey:
    """Raises InputError if there is no table, or it lacks a column that was named."""
    table, doubt = table or table_at(data), ""
    try:
        cases = cases_in(table, data)
    except InputError as error:
        is_log = table.roles or data.predicted or data.rating or data.comment
        unknown = {*(data.inputs or ())} - {*table.columns}
        if is_log or unknown or data.expected not in (None, "none", *table.columns):
            raise
        return DataSurvey(table, [*table.notes, *filter(None, [table.guess])], doubt=str(error))
    try:
        own_way = isinstance(cases, Log) or have_assertions(cases)
        task = task or (None if own_way else infer_task(cases))
    except InputError as error:
        doubt = str(error)
    notes = [*cases.notes, *(list_warnings(cases, task) if task else ()), *audit(cases, task)]
    group, split = map(marks_of(data, cases).get, ("group", "split"))
    aside = [split] if split else []
    notes += grouping_notes(cases, group) if group else related_rows_warnings(cases, aside)
    notes += [*marking_notes(cases, split, group), *too_few(cases)]
    return DataSurvey(cases.table or table, notes, cases, task, doubt)


def _log_as_read(table: Table, log: Log) -> Table:
    """The rows of a log that are kept."""
    group, rows = log.columns.group, []
    for case in log:
        record = case.extra[LOGGED]
        read = {key: record[key] for key in ("reply", "liked", "comment")}
        read |= {"expected": case.expected} | ({"group": group_in(case, group)} if group else {})
        own = {f"burnish_{key}" if key in case.inputs else key: read[key] for key in read}
        rows.append({**case.inputs, **own})
    skipped = {*log.skipped}
    places = [place for index, place in enumerate(table.places) if index not in skipped]
    return replace(table, columns=[*rows[0]], rows=rows, places=places)
