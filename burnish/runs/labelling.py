"""Labelling a comparison's disagreements: in random order, and blind to the side."""

import random
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from burnish.core import Case, as_text, digest
from burnish.core.text import count, quote
from burnish.data import read_table, write_predictions
from burnish.errors import InputError
from burnish.runs.comparison import SKIPPED, ComparedRows
from burnish.store import Store
from burnish.store.events import RowLabelled
from burnish.store.runs import RunRecord, Runs

BATCH = 10
_CHOICES = ("1", "2", "equal")
_ID, _BETTER = "id", "better"


class BlindRow(NamedTuple):
    """A row with its two answers. `sides` says whose each is, and is never shown."""

    row: int
    id: str
    case: Case
    answers: list[str]
    sides: list[str]

    def better(self, choice: str) -> str:
        return self.sides[int(choice) - 1] if choice.isdigit() else choice


class GainSoFar(NamedTuple):
    """B's gain and its interval, after so many labels."""

    labels: int
    gain: float | None
    interval: tuple[float, float]


class Labelling:
    """The rows that wait for a label. Each label is stored as it is given.

    `since` is how many labels there were when this sitting began, if that was earlier than now.
    """

    def __init__(self, store: Store, record: RunRecord, since: int | None = None) -> None:
        self._store, self._record = store, record
        self._command = f"burnish label {shlex.quote(record.name)}"
        self.rows = rows = ComparedRows(store, record)
        # To take back the labels of a verdict that has been seen would be a second try at it.
        self._settled = len(rows.labels) if len(rows.given) >= rows.planned else 0
        if since is not None:
            self._settled = min(self._settled, max(since, rows.labels_at_the_look))
        # Not the seed alone, or every comparison would put its sides in the same places.
        secret = digest(record.name, record.spec["identity"], record.spec["seed"])
        rng, self._questions = random.Random(secret), list[BlindRow]()
        for row in rng.sample(rows.answered.waiting, len(rows.answered.waiting)):
            answers = dict(zip("ab", rows.answered.differing[str(row)], strict=True))
            # An id begins with a letter, so that no spreadsheet takes it for a number.
            id, sides = f"r{digest(secret, row)[:12]}", rng.sample("ab", 2)
            shown = [answers[side] for side in sides]
            self._questions.append(BlindRow(row, id, rows.cases[row], shown, sides))

    def next(self) -> BlindRow | None:
        return next((each for each in self._questions if each.row not in self.rows.labels), None)

    def give(self, question: BlindRow, choice: str) -> None:
        """`choice` is 1, 2, equal or skipped."""
        self._log(RowLabelled(question.row, question.better(choice)))

    @property
    def can_undo(self) -> bool:
        return len(self.rows.labels) > self._settled

    def undo(self) -> bool:
        """Whether there was a label to take back."""
        if possible := self.can_undo:
            self._log(RowLabelled(next(reversed(self.rows.labels)), ""))
        return possible

    def so_far(self) -> GainSoFar:
        """Of whole batches of labels, since its move after one would tell whose answer that was."""
        rows = self.rows
        given = rows.given[: len(rows.given) // BATCH * BATCH]
        return GainSoFar(len(given), *rows.measured(given))

    def _log(self, label: RowLabelled) -> None:
        Runs(self._store).log(self._record, label)
        self.rows.add(label)

    # Files.

    def write_sheet(self, path: Path) -> int:
        """The waiting and the skipped rows, with a column to fill in. Gives their number."""
        rows = [
            {_ID: each.id, "input": each.case.text}
            | {"answer_1": each.answers[0], "answer_2": each.answers[1], _BETTER: ""}
            for each in self._questions
            if self.rows.labels.get(each.row, SKIPPED) == SKIPPED
        ]
        if not rows:
            raise InputError(f"No row of '{self._record.name}' waits for a label.")
        write_predictions(path, rows)
        return len(rows)

    def read_sheet(self, path: Path) -> int:
        """Takes all of a sheet's labels or none. Gives how many were new or changed."""
        table = read_table(path)
        columns = {name.strip().lower(): name for name in table.columns}
        if missing := {_ID, _BETTER} - columns.keys():
            raise InputError(
                f"{table.name} has no column {quote(min(missing))}. Fill in the file that "
                f"`{self._command} --out FILE` writes, and keep its headings."
            )
        known, read = {each.id: each for each in self._questions}, dict[int, str]()
        for place, cells in zip(table.places, table.rows, strict=True):
            if choice := _cell(cells[columns[_BETTER]]).removesuffix(".0"):
                where = f"{table.name}, {table.unit} {place}"
                asked = self._asked(known, _cell(cells[columns[_ID]]), choice, where)
                if read.setdefault(asked.row, asked.better(choice)) != asked.better(choice):
                    raise InputError(f"{where}: an earlier row labels this id otherwise; keep one.")
        # In the random order, since the sheet may have been sorted.
        rows = (each.row for each in self._questions if each.row in read)
        new = [row for row in rows if read[row] != self.rows.labels.get(row)]
        with self._store.transaction():
            for row in new:
                self._log(RowLabelled(row, read[row]))
        return len(new)

    def _asked(self, known: Mapping[str, BlindRow], id: str, choice: str, where: str) -> BlindRow:
        if choice not in _CHOICES:
            raise InputError(f"{where}: {quote(choice)} is no label; write 1, 2, equal or nothing.")
        if id not in known:
            raise InputError(
                f"{where}: the id {quote(id)} is not of the comparison '{self._record.name}'. "
                "Name the comparison that wrote this file, and leave its ids as they are."
            )
        return known[id]

    def write_cases(self, path: Path) -> int:
        """The rows on which one answer was chosen, with that as the expected output."""
        spec, labels = self._record.spec, self.rows.labels
        column, group = spec["referee"]["data"].get("expected") or "expected", spec["group"]
        rows = [
            dict(each.case.inputs)
            | ({group: each.case.extra[group]} if group in each.case.extra else {})
            | {column: each.answers[each.sides.index(labels[each.row])]}
            for each in sorted(self._questions)
            if labels.get(each.row) in each.sides
        ]
        if not rows:
            raise InputError(
                f"Of {count(len(self.rows.given), 'label')}, none chose an answer, so there are no "
                f"cases to write. `{self._command}` offers the rows."
            )
        write_predictions(path, rows)
        return len(rows)


def _cell(value: Any) -> str:
    return as_text(value).strip().lower()
