"""Corrected expected outputs, kept beside a finished run and used by the next one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from burnish.api.build import spec_of
from burnish.api.lifecycle import Derived, continued, duplicated, result_of, sequel_of
from burnish.core import Case, as_text
from burnish.core.content import conversation_in
from burnish.core.logged import COLUMN as LOGGED
from burnish.core.logged import logged
from burnish.core.text import fold, quote, refuse_keys
from burnish.data import Table
from burnish.data.columns import parsed
from burnish.data.datasets import Datasets
from burnish.data.own_splits import COLUMN, KEY
from burnish.errors import InputError
from burnish.evals import Function, from_spec
from burnish.runs.plan import make_plan
from burnish.store import Store
from burnish.store.events import RowCorrected
from burnish.store.reader import RunView
from burnish.store.runs import RunRecord, Runs

# What a run has noted of its data, and is untrue of corrected rows.
_OF_THE_OLD_ROWS = ("digest", "file_digest", "warnings")


class PlacedCase(NamedTuple):
    """One of a run's cases, and the part of the split that it is in."""

    split: str
    case: Case


class Corrections:
    """A finished run's corrections. `expected` has each new output, by the id of the old case."""

    def __init__(self, store: Store, record: RunRecord) -> None:
        result_of(record)
        self._store, self._record, self._view = store, record, RunView(store, record)
        self.expected = dict(self._view.corrections)
        # Train comes last, since with nothing held out its cases are in validation as well.
        parts = reversed(self._view.cases.items())
        self._placed = {c.id: PlacedCase(split, c) for split, cases in parts for c in cases}

    def find(self, id: str) -> PlacedCase:
        if id not in self._placed:
            raise InputError(f"The run '{self._record.name}' has no such case.")
        return self._placed[id]

    @property
    def made(self) -> list[PlacedCase]:
        return [self._placed[id] for id in self.expected]

    @property
    def of_a_log(self) -> bool:
        return any(logged(each.case) for each in self._placed.values())

    @property
    def labels(self) -> list[str]:
        """The labels of a run that classifies."""
        evaluators = self._record.spec["evaluators"]
        return sorted(next((e["labels"] for e in evaluators if e["kind"] == "label"), ()))

    def correct(self, id: str, text: str) -> None:
        """The output that the case has already takes a correction back."""
        case = self.find(id).case
        if case.expected is None:
            raise InputError("This case has no expected output, so there is none to correct.")
        expected = self._read(text.replace("\r\n", "\n").strip(), case.expected)
        if as_text(expected) == as_text(case.expected).strip():
            return self.undo(id)
        refuse_keys(expected, "The expected output")
        for each in self._record.spec["evaluators"]:
            if each["kind"] != Function.kind:
                from_spec(each).prepare([replace(case, expected=expected)])
        return self._log(RowCorrected(id, expected))

    def undo(self, id: str) -> None:
        if id in self.expected:
            self._log(RowCorrected(id, None))

    def _log(self, event: RowCorrected) -> None:
        Runs(self._store).log(self._record, event)
        self.expected = dict(RunView(self._store, self._record).corrections)

    def _read(self, text: str, old: Any) -> Any:
        """The text as a value of the kind that the data has, so that a label stays one class."""
        if not text:
            raise InputError("The expected output is empty; give the right one.")
        outputs = [each.case.expected for each in self._placed.values()]
        if isinstance(value := parsed(text, "The expected output"), dict | list):
            return value if any(isinstance(e, dict | list) for e in outputs) else text
        if isinstance(old, dict | list) and (text[0] in "[{" or not self.labels):
            raise InputError(
                f"{quote(text)} is not valid JSON, which this row's expected output is. Keep the "
                "brackets, commas and quotes of the old one."
            )
        if self.labels:
            known = {fold(each): each for each in (*self.labels, *outputs)}
            if fold(text) not in known:
                raise InputError(f"{quote(text)} is none of the run's labels; choose one of them.")
            return known[fold(text)]
        try:
            number = json.loads(text)
        except (ValueError, RecursionError):
            return text
        return number if isinstance(number, int | float) and not isinstance(old, str) else text

    # Their use.

    def _splits(self) -> dict[str, list[Case]]:
        """Each row stays on its side, although a corrected one has a new id."""
        if not (new := self.expected):
            raise InputError(f"No row of '{self._record.name}' is corrected yet; correct one.")
        return {
            split: [_corrected(c, new[c.id]) if c.id in new else c for c in cases]
            for split, cases in self._view.cases.items()
        }

    def _rows(self) -> dict[str, list[Case]]:
        splits, whole = self._splits(), self._record.spec["settings"]["train_ratio"] is None
        return {"train": splits["train"]} if whole else splits

    def next_experiment(self, *, from_winner: bool) -> Derived:
        """The run's settings and split, on the corrected rows.

        A new split could test a prompt on rows that it has learned from.
        """
        store, source = self._store, self._record
        spec = (sequel_of if from_winner else spec_of)(store, source)
        cases = [case for part in self._rows().values() for case in part]
        new = (continued if from_winner else duplicated)(store, spec.changed(source=cases))
        data = {k: v for k, v in new.experiment.data.items() if k not in _OF_THE_OLD_ROWS}
        earlier, tested = data.get("corrected", {}), [e for e in self.made if e.split == "test"]
        data["rows"], data["corrected"] = (
            len(cases),
            {
                "run": source.name,
                "test": earlier.get("test", 0) + len(tested),
            },
        )
        experiment = replace(new.experiment, data=data)
        return replace(new, experiment=experiment, plan=make_plan(experiment, self._splits()))

    def save_as(self, name: str) -> dict[str, Any]:
        """A named data set with every column, whose rows are marked with their sides."""
        if self.of_a_log:
            raise InputError("A data set would lose a log's feedback; create the next experiment.")
        data, parts = self._record.spec["data"], self._rows()
        first, column = parts["train"][0], data.get("expected") or "expected"
        rows = [{**c.inputs, column: c.expected, **c.extra} for p in parts.values() for c in p]
        if marks := len(parts) > 1 and COLUMN not in (*first.inputs, column) and _can_mark(rows):
            for row, split in zip(rows, (s for s, p in parts.items() for _ in p), strict=True):
                row[COLUMN] = {**(row.get(COLUMN) or {}), KEY: [split]}
        columns = list(dict.fromkeys(name for row in rows for name in row))
        table = Table(
            name,
            columns,
            [dict.fromkeys(columns) | row for row in rows],
            range(1, len(rows) + 1),
            notes=[self._origin(marked=marks)],
            inputs=list(first.inputs),
            outputs=[column],
            source=f"the run '{self._record.name}', corrected",
            is_cut=bool(conversation_in(first.inputs)),
        )
        return Datasets(self._store).add(name, table)

    def _origin(self, *, marked: bool) -> str:
        name, group = self._record.name, self._record.spec["data"].get("group")
        sides = (
            "Each stays on its side of that run's split."
            if marked
            else "A new split may test that run's winner on rows that it learned from."
        )
        related = f" The column {quote(group)} marks related rows." if group else ""
        return f"These are the rows of '{name}', with corrections. {sides}{related}"


def _corrected(case: Case, expected: Any) -> Case:
    """A log's row no longer expects the reply that its user approved."""
    marked = {LOGGED: {**case.extra[LOGGED], "corrected": True}} if logged(case) else {}
    return Case(case.inputs, expected, {**case.extra, **marked})


def _can_mark(rows: Sequence[Mapping[str, Any]]) -> bool:
    return all(isinstance(row.get(COLUMN) or {}, Mapping) for row in rows)
