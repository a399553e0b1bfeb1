"""A run's candidates, rollouts and events: held in memory and written through to the store."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from burnish.core import Call, Candidate, Case, Grade, Outcome, Reply, Rollout, Score, to_json
from burnish.core.content import images_in
from burnish.core.prompt import prompts_from_dict, prompts_to_dict
from burnish.core.rollout import Step
from burnish.core.text import refuse_keys
from burnish.redaction import redact
from burnish.store.database import Store
from burnish.store.events import E, Event
from burnish.store.images import restored, without_copies

Status = Literal["pending", "accepted", "rejected"]


class History:
    """What a run has tried and seen so far, for the search to read and add to.

    Making one reads the store, so async code makes it with `store.do`.
    """

    def __init__(self, store: Store, run: int, cases: Iterable[Case]) -> None:
        self.store, self.run = store, run
        self.candidates: dict[str, Candidate] = {}
        self.statuses: dict[str, Status] = {}
        self.changed: set[str] = set()  # Candidates whose stored summary may be out of date.
        self._having: dict[Status, dict[str, Candidate]] = defaultdict(dict)
        self._outcomes: dict[str, dict[str, Outcome]] = defaultdict(dict)
        self._bodies: dict[str, list[str]] = defaultdict(list)  # Events as JSON, by kind.
        self._events: dict[type[Event], list[Any]] = defaultdict(list)
        by_id = {case.id: case for case in cases}
        self.images = images_in([case.inputs for case in by_id.values()])
        self._load(by_id)

    def _load(self, cases: Mapping[str, Case]) -> None:
        def rows(table: str) -> list[Any]:
            return self.store.query(f"SELECT * FROM {table} WHERE run = ? ORDER BY rowid", self.run)

        for row in rows("candidates"):
            self._place(candidate_from(restored(row["body"], self.images)), row["status"])
        for row in rows("rollouts"):
            body = restored(row["body"], self.images) | {"steps": None}
            outcome = outcome_from(body, cases[row["case_id"]])
            self._outcomes[row["candidate"]][row["case_id"]] = outcome
        for row in rows("events"):
            self._bodies[row["kind"]].append(row["body"])
        self.changed.update(self.candidates)

    def _place(self, candidate: Candidate, status: Status) -> None:
        self.candidates.setdefault(candidate.id, candidate)
        if candidate.id in self.statuses:
            del self._having[self.statuses[candidate.id]][candidate.id]
        self.statuses[candidate.id] = status
        self._having[status][candidate.id] = self.candidates[candidate.id]

    def having(self, status: Status) -> list[Candidate]:
        return list(self._having[status].values())

    def outcomes(self, candidate: Candidate) -> Mapping[str, Outcome]:
        return self._outcomes[candidate.id]

    def events(self, kind: type[E]) -> Sequence[E]:
        """Oldest first."""
        read = self._events[kind]
        read += map(kind.from_json, self._bodies[kind.kind][len(read) :])
        return read

    def latest(self, kind: type[E]) -> E | None:
        return found[-1] if (found := self.events(kind)) else None

    async def add(self, candidate: Candidate, *, calls: int, status: Status = "pending") -> bool:
        if candidate.id in self.candidates:
            return False
        refuse_keys(candidate.prompts, "A prompt")
        self._place(candidate, status)
        body = without_copies(_candidate_body(candidate), self.images)
        await self._write(
            "INSERT INTO candidates (run, id, body, calls, status) VALUES (?, ?, ?, ?, ?)",
            *(self.run, candidate.id, body, calls, status),
        )
        return True

    async def decide(self, candidate: Candidate, status: Status, why: str) -> None:
        self._place(candidate, status)
        sql = "UPDATE candidates SET status = ?, why = ? WHERE run = ? AND id = ?"
        await self._write(sql, status, redact(why), self.run, candidate.id)

    async def summarize(self, candidate: Candidate, summary: Mapping[str, Any]) -> None:
        self.changed.discard(candidate.id)
        sql = "UPDATE candidates SET summary = ? WHERE run = ? AND id = ?"
        await self._write(sql, to_json(summary), self.run, candidate.id)

    async def record(
        self, candidate: Candidate, outcome: Outcome, steps: Sequence[Step] = ()
    ) -> None:
        """`steps` are plain JSON. They go to the store alone, where a tracker reads them."""
        rollout = outcome.rollout
        self._outcomes[candidate.id][rollout.case.id] = outcome
        self.changed.add(candidate.id)
        body = {"output": rollout.output, "error": rollout.error, "calls": rollout.calls}
        body |= {"steps": _packed(json.loads(to_json(steps)))} if steps else {}
        stored = without_copies(body | {"grade": outcome.grade}, self.images)
        await self._write(
            "INSERT OR REPLACE INTO rollouts VALUES (?, ?, ?, ?)",
            *(self.run, candidate.id, rollout.case.id, stored),
        )

    async def log(self, event: Event) -> None:
        body = event.to_json()
        self._bodies[event.kind].append(body)  # By way of JSON, so the same after a resume.
        await self._write("INSERT INTO events VALUES (?, ?, ?)", self.run, event.kind, body)

    async def _write(self, sql: str, *values: Any) -> None:
        await self.store.do_briefly(self.store.query, sql, *values)


def _candidate_body(candidate: Candidate) -> dict[str, Any]:
    return {
        "prompts": prompts_to_dict(candidate.prompts),
        "parents": candidate.parents,
        "operator": candidate.operator,
        "reason": candidate.reason,
        "generation": candidate.generation,
        "notes": candidate.notes,
    }


def candidate_from(body: dict[str, Any]) -> Candidate:
    rest = {key: body[key] for key in ("operator", "reason", "generation", "notes")}
    return Candidate(prompts_from_dict(body["prompts"]), tuple(body["parents"]), **rest)


def outcome_from(body: dict[str, Any], case: Case) -> Outcome:
    calls = [Call(**call | {"reply": Reply(**call["reply"])}) for call in body["calls"]]
    for message in (message for call in calls for message in call.messages):
        message["content"] = sys.intern(message["content"])  # A prompt recurs in every rollout.
    parts = {name: Score(**score) for name, score in body["grade"]["parts"].items()}
    steps = [Step(**step) for step in _unpacked(body["steps"])] if body.get("steps") else ()
    rollout = Rollout(case, body["output"], calls, body["error"], steps)
    return Outcome(rollout, Grade(**body["grade"] | {"parts": parts}))


def _packed(whole: Any) -> list[Any]:
    """Each distinct value once, since every node of a graph is given much the same state.

    A list or a dict holds the places of its parts, which come before it. The whole is last.
    """
    places: dict[str, int] = {}

    def place_of(value: Any) -> int:
        return places.setdefault(json.dumps(_with_parts(value, place_of)), len(places))

    place_of(whole)
    return [json.loads(text) for text in places]


def _unpacked(packed: Sequence[Any]) -> Any:
    values: list[Any] = []
    for each in packed:
        values.append(_with_parts(each, values.__getitem__))
    return values[-1]


def _with_parts(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: change(part) for key, part in value.items()}
    return [*map(change, value)] if isinstance(value, list) else value
