"""How data is read, and what may be wrong with it. Nothing here imports LangChain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from burnish.api.data import cases_in, table_at
from burnish.api.spec import DataSection
from burnish.core.assertions import have_assertions
from burnish.core.text import quote, quoted
from burnish.data import Cases, Table, audit, infer_task
from burnish.data.columns import unified_labels
from burnish.data.groups import related_rows_warnings
from burnish.data.lists import list_warnings
from burnish.data.splits import too_few
from burnish.errors import InputError


@dataclass(frozen=True)
class Survey:
    """`doubt` says why there are no `cases`, or else why they have no `task`."""

    table: Table
    notes: Sequence[str]
    cases: Cases | None = None
    task: str | None = None
    doubt: str = ""

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Every row, with its label spelled as a run will see it."""
        if self.cases is None or (column := self.cases.expected_column) is None:
            return self.table.rows
        labels, _ = unified_labels(self.table, column)
        return [row | {column: label} for row, label in zip(self.table.rows, labels, strict=True)]

    @property
    def remarks(self) -> list[str]:
        if (cases := self.cases) is None:
            return [*self.notes, self.doubt]
        expected = quote(cases.expected_column) if cases.expected_column else "none"
        chosen = f"Input: {quoted(cases.input_columns)}. Expected: {expected}."
        task = f" Task: {self.task}." if self.task else ""
        return [chosen + task, *filter(None, [self.doubt]), *self.notes]


def survey(data: DataSection, task: str | None = None, table: Table | None = None) -> Survey:
    """Raises InputError if there is no table, or it lacks a column that was named."""
    table, doubt = table or table_at(data), ""
    try:
        cases = cases_in(table, data)
    except InputError as error:
        if {*(data.inputs or ())} - {*table.columns}:
            raise
        if data.expected not in (None, "none", *table.columns):
            raise
        return Survey(table, [*table.notes, *filter(None, [table.guess])], doubt=str(error))
    try:
        task = task or (None if have_assertions(cases) else infer_task(cases))
    except InputError as error:
        doubt = str(error)
    notes = [*cases.notes, *(list_warnings(cases, task) if task else ()), *audit(cases, task)]
    notes += [*related_rows_warnings(cases), *too_few(cases)]
    return Survey(cases.table or table, notes, cases, task, doubt)
