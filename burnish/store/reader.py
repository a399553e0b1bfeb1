"""A stored run, read for the terminal, the report, the dashboard and LangSmith."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from burnish.core import Candidate, Case, Outcome, Score, Spend
from burnish.core.content import Images, images_in
from burnish.core.prompt import prompts_to_dict
from burnish.errors import InputError
from burnish.store.database import Store
from burnish.store.events import E, RoundEnded, RowCorrected, RunStopped, WinnerChosen
from burnish.store.history import candidate_from, outcome_from
from burnish.store.images import has_references, restored
from burnish.store.runs import Calls, RunRecord, Runs

_PREFERENCES = ("faster", "shorter")
_FEWEST_SHARED_CASES = 10
# Test scores are not among these, so that nobody chooses by them.
_LISTED_FIGURES = ("train", "validation", "prompt_tokens", "cost", "latency")


@dataclass(frozen=True)
class Iteration:
    """One candidate as it is stored. `calls` is the run's spend when it was proposed.

    `summary` has an entry for each split that it was scored on, with "score", "cases" and
    "evaluators", and the means per case of "prompt_tokens", "tokens", "cost", "latency", "calls".
    """

    number: int
    candidate: Candidate
    status: str
    why: str
    calls: int
    summary: dict[str, Any]


class Mark(NamedTuple):
    """A rollout's answer and its grade. Without the calls, thousands are quick to read."""

    output: Any
    score: float
    reason: str
    parts: Mapping[str, Score]


def run_names(store: Store, status: str = "") -> list[str]:
    """Of runs and comparisons, newest first. None of their results is read."""
    sql = "SELECT id, name, status FROM runs WHERE kind IN ('optimize', 'compare') ORDER BY id DESC"
    runs = Runs(store)
    return [row["name"] for row in store.query(sql) if not status or runs.status_of(row) == status]


class RunView:
    """A stored run, finished or not, of which each part is read only when it is asked for.

    Its events and properties do not change once read. To follow a run, make a new view.
    """

    def __init__(self, store: Store, record: RunRecord) -> None:
        self._store, self.record = store, record
        self._marks: dict[str, dict[str, Mark]] = {}

    # Events.

    def events(self, kind: type[E]) -> list[E]:
        """Oldest first."""
        return self._events(kind, "ASC")

    def latest(self, kind: type[E]) -> E | None:
        return next(iter(self._events(kind, "DESC LIMIT 1")), None)

    def _events(self, kind: type[E], order: str) -> list[E]:
        sql = "SELECT body FROM events WHERE run = ? AND kind = ? AND rowid <= ? ORDER BY rowid"
        rows = self._rows(f"{sql} {order}", kind.kind, self._last_event)
        return [kind.from_json(body) for (body,) in rows]

    @cached_property
    def _last_event(self) -> int:
        """The row at which this view's events end."""
        return int(self._rows("SELECT max(rowid) FROM events WHERE run = ?")[0][0] or 0)

    # Candidates.

    @cached_property
    def iterations(self) -> list[Iteration]:
        """The baseline is number 0."""
        # Events first, so that in a run that is going they name no candidate that was not read.
        _ = self._last_event
        rows = self._rows(
            "SELECT body, status, why, calls, summary FROM candidates WHERE run = ? ORDER BY rowid"
        )
        return [
            Iteration(n, candidate_from(self._body(body)), status, why, calls, json.loads(summary))
            for n, (body, status, why, calls, summary) in enumerate(rows)
        ]

    @cached_property
    def by_id(self) -> dict[str, Iteration]:
        return {each.candidate.id: each for each in self.iterations}

    @property
    def baseline(self) -> Iteration | None:
        return self.iterations[0] if self.iterations else None

    @cached_property
    def winner(self) -> str | None:
        """The id of the candidate that goes to the test, once it is chosen."""
        return chosen.id if (chosen := self.latest(WinnerChosen)) else None

    @cached_property
    def last_round(self) -> RoundEnded | None:
        return self.latest(RoundEnded)

    @cached_property
    def best(self) -> Iteration | None:
        """The winner, or until there is one the leader. It is None before any candidate."""
        leader = self.winner or (self.last_round.best if self.last_round else "")
        return self.by_id.get(leader, self.baseline)

    def parents_of(self, iteration: Iteration) -> list[Iteration]:
        return [self.by_id[id] for id in iteration.candidate.parents if id in self.by_id]

    def listing(self) -> list[dict[str, Any]]:
        """Every iteration as plain JSON, as `burnish iterations --json` prints it."""
        return [
            {
                "number": each.number,
                "id": each.candidate.id,
                "best": each is self.best,
                "status": each.status,
                "why": each.why,
                "operator": each.candidate.operator,
                "parents": [parent.number for parent in self.parents_of(each)],
                "prompts": prompts_to_dict(each.candidate.prompts),
                "characters": each.candidate.size,
                **{name: each.summary.get(name) for name in _LISTED_FIGURES},
            }
            for each in self.iterations
        ]

    def preferred(self, prefer: str | None) -> Iteration:
        """The best iteration, or the faster or shorter of those that did as well as it."""
        if prefer not in (None, *_PREFERENCES):
            choices = " or ".join(_PREFERENCES)
            raise InputError(f"There is no preference {prefer!r}; choose {choices}.")
        if (best := self.best) is None:
            name = self.record.name
            raise InputError(
                f"The run '{name}' has no iterations yet; `burnish start {name}` runs it."
            )
        if prefer is None:
            return best

        def cost(each: Iteration) -> Any:
            return each.summary.get("latency") if prefer == "faster" else each.candidate.size

        scores = self._validation_scores()
        bar = scores.get(best.candidate.id, {})
        equals = [each for id, each in self.by_id.items() if _does_as_well(scores.get(id, {}), bar)]
        measured = [each for each in (best, *equals) if cost(each) is not None]
        return min(measured, key=cost, default=best)

    # Cases and rollouts.

    @cached_property
    def cases(self) -> dict[str, list[Case]]:
        """By split."""
        return Runs(self._store).cases(self.record)

    @cached_property
    def corrections(self) -> dict[str, Any]:
        """The expected outputs that the next run is to have instead, by the id of the case."""
        latest = {each.case: each.expected for each in self.events(RowCorrected)}
        return {id: expected for id, expected in latest.items() if expected is not None}

    def outcomes(self, iteration: Iteration) -> dict[str, Outcome]:
        """By the id of the case."""
        cases = {case.id: case for split in self.cases.values() for case in split}
        sql = "SELECT case_id, body FROM rollouts WHERE run = ? AND candidate = ?"
        return {
            case: outcome_from(self._body(body), cases[case])
            for case, body in self._rows(sql, iteration.candidate.id)
        }

    def marks(self, iteration: Iteration) -> dict[str, Mark]:
        """By the id of the case."""
        # Not json_extract, which refuses a whole rollout for one NaN in it.
        sql = "SELECT case_id, body FROM rollouts WHERE run = ? AND candidate = ?"
        if (id := iteration.candidate.id) not in self._marks:
            self._marks[id] = {case: _mark(self._body(body)) for case, body in self._rows(sql, id)}
        return self._marks[id]

    def outcome(self, iteration: Iteration, case: Case) -> Outcome:
        sql = "SELECT body FROM rollouts WHERE run = ? AND candidate = ? AND case_id = ?"
        [(body,)] = self._rows(sql, iteration.candidate.id, case.id)
        return outcome_from(self._body(body), case)

    def _body(self, stored: str) -> Any:
        """The cases are read only where an image of theirs is needed."""
        return restored(stored, self._images if has_references(stored) else {})

    @cached_property
    def _images(self) -> Images:
        return images_in([case.inputs for split in self.cases.values() for case in split])

    def rollouts_since(self, row: int) -> list[tuple[int, str, str]]:
        """The row, and the ids of the candidate and the case, of each rollout after a row."""
        # The plus keeps SQLite off the run's index, with which it would pass every older row.
        sql = "SELECT rowid, candidate, case_id FROM rollouts WHERE +run = ? AND rowid > ?"
        return [tuple(each) for each in self._rows(sql, row)]

    def _validation_scores(self) -> dict[str, dict[str, float]]:
        """By candidate, and then by case."""
        held_out = {case.id for case in self.cases["validation"]}
        return {
            id: {case: mark.score for case, mark in self.marks(each).items() if case in held_out}
            for id, each in self.by_id.items()
        }

    # Spend and progress.

    @cached_property
    def spent(self) -> Spend:
        if spent := (self.record.result or {}).get("spent"):
            return Spend(**spent)
        return Calls(self._store, self.record.id).spend()

    @cached_property
    def calls_by_role(self) -> dict[str, int]:
        return Calls(self._store, self.record.id).by_role()

    @cached_property
    def models_called(self) -> list[tuple[str, str]]:
        """Each one's role and name."""
        sql = "SELECT DISTINCT role, model FROM calls WHERE run = ? ORDER BY role DESC, model"
        return [tuple(each) for each in self._rows(sql)]

    @cached_property
    def stop_reason(self) -> str | None:
        """Why a run that is neither going nor finished stopped, or could not start."""
        status = self.record.status
        if status in ("running", "finished"):
            return None
        if stopped := self.latest(RunStopped):
            return stopped.reason
        if status == "created":
            return None
        if self._rows("SELECT 1 FROM runs WHERE id = ? AND status = 'running'"):
            return "Its process ended with no warning. It was killed, or its machine went down."
        return "No reason was recorded."

    def progress_mark(self) -> tuple[Any, ...]:
        """A value that is cheap to read, and different whenever the run's page would be."""
        [counts] = self._rows(
            "SELECT (SELECT count(*) FROM calls WHERE run = ?1), "
            "(SELECT count(*) FROM rollouts WHERE run = ?1), "
            "(SELECT count(*) FROM events WHERE run = ?1), "
            "(SELECT total(length(status || why || summary)) FROM candidates WHERE run = ?1)"
        )
        record = self.record
        return (record.id, record.created, record.status, record.spec, self.stop_reason, *counts)

    def _rows(self, sql: str, *values: Any) -> list[Any]:
        """The statement's first parameter is the run."""
        return self._store.query(sql, self.record.id, *values)


def _mark(body: Mapping[str, Any]) -> Mark:
    grade, parts = body["grade"], {}
    for name, fields in grade["parts"].items():
        # It was searched for keys when it was made, which would take most of the time here.
        parts[name] = score = object.__new__(Score)
        for field, value in fields.items():
            object.__setattr__(score, field, value)
    return Mark(body["output"], grade["value"] or 0.0, grade["feedback"], parts)


def _does_as_well(own: Mapping[str, float], bar: Mapping[str, float]) -> bool:
    """No worse on the cases that both were scored on, which must be enough to tell."""
    shared = own.keys() & bar.keys()
    if len(shared) < max(1, len(bar) / 2, min(len(bar), _FEWEST_SHARED_CASES)):
        return False
    return sum(own[case] - bar[case] for case in shared) > -1e-9
