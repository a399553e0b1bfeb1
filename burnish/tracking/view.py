"""A stored run as a tracker reads it, and the experiment in which each rollout belongs."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from burnish.core import Case, digest
from burnish.runs.summaries import Iteration, iterations
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

SEARCH = "search"
_FINALISTS = 4
Key = tuple[str, str]
"""A rollout: the ids of its candidate and its case."""


@dataclass(frozen=True)
class Entry:
    """A stored rollout. `body` has its "output", "error", "calls" and "grade"."""

    id: uuid.UUID
    iteration: Iteration
    case: Case
    split: str
    experiment: str
    body: dict[str, Any]


class RunView:
    """`stem` begins every name; its suffix tells apart runs of one name in different stores."""

    def __init__(self, store: Store, record: RunRecord) -> None:
        self.store, self.record = store, record
        self._identity = digest(record.id, record.name, record.created, record.spec["program"])
        self.stem = f"{record.name}-{self._identity[:6]}"
        self.cases: dict[str, tuple[Case, str]] = {
            case.id: (case, split)
            for split, cases in Runs(store).cases(record).items()
            for case in cases
        }
        self.iterations: dict[str, Iteration] = {}
        self.result: dict[str, Any] | None = None
        self._winner: str | None = None
        self._finalists: set[str] = set()
        self._validated: Counter[str] = Counter()
        self._keys: set[Key] = set()
        self._row = 0

    def id(self, *parts: object) -> uuid.UUID:
        """The same in every process, so that sending a thing again cannot make a second one."""
        return uuid.uuid5(uuid.NAMESPACE_OID, "/".join(map(str, (self._identity, *parts))))

    def refresh(self) -> list[Key]:
        """Catch up with the store, and return the rollouts that are new."""
        # In this order, so that a result or a winner is never seen before the rollouts behind it.
        self.result = Runs(self.store).get(self.record.name).result
        winner = self.events("winner")
        new = list(self._new_rollouts())
        if new or self.result:
            found = iterations(self.store, self.record.id)
            self.iterations = {each.candidate.id: each for each in found}
        if winner and not self._winner:
            self._winner = winner[-1]["id"]
            self._finalists = self._most_validated()
        return new

    def events(self, kind: str) -> list[dict[str, Any]]:
        sql = "SELECT body FROM events WHERE run = ? AND kind = ? ORDER BY rowid"
        return [json.loads(row[0]) for row in self.store.query(sql, self.record.id, kind)]

    def log(self, kind: str, data: dict[str, Any]) -> None:
        sql = "INSERT INTO events VALUES (?, ?, ?)"
        self.store.query(sql, self.record.id, kind, json.dumps(data))

    def experiment(self, key: Key) -> str | None:
        """None while it depends on who the finalists will be; a trace cannot be moved later."""
        iteration, split = self.iterations[key[0]], self.cases[key[1]][1]
        if split == "train":
            return SEARCH
        if iteration.number and not self._winner:
            return None
        own = not iteration.number or split == "test" or key[0] in self._finalists
        return self._label(iteration) if own else SEARCH

    def experiments(self) -> dict[str, Iteration]:
        """The candidates that have an experiment of their own, by its name."""
        return {
            label: self.iterations[key[0]]
            for key in self._keys
            if (label := self.experiment(key)) and label != SEARCH
        }

    def entry(self, key: Key) -> Entry:
        sql = "SELECT body FROM rollouts WHERE run = ? AND candidate = ? AND case_id = ?"
        body = json.loads(self.store.query(sql, self.record.id, *key)[0][0])
        case, split = self.cases[key[1]]
        experiment = self.experiment(key) or SEARCH
        return Entry(self.id(*key), self.iterations[key[0]], case, split, experiment, body)

    def _new_rollouts(self) -> Iterator[Key]:
        sql = "SELECT rowid, candidate, case_id FROM rollouts WHERE +run = ? AND rowid > ?"
        for row, candidate, case in self.store.query(sql, self.record.id, self._row):
            self._row = max(self._row, row)
            if (candidate, case) not in self._keys:
                self._keys.add((candidate, case))
                self._validated[candidate] += self.cases[case][1] == "validation"
                yield candidate, case

    def _most_validated(self) -> set[str]:
        """The winner, and the rivals on which the final choice spent the most."""
        rivals = [each for each in self.iterations if self.iterations[each].number]
        rivals.sort(key=lambda each: (each == self._winner, self._validated[each]))
        return set(rivals[-_FINALISTS:])

    def _label(self, iteration: Iteration) -> str:
        if not iteration.number:
            return "baseline"
        won = iteration.candidate.id == self._winner
        return "winner" if won else f"finalist-{iteration.number}"
