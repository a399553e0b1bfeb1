"""The runs in the store, each with its own copy of its cases and the calls that it paid for."""

import difflib
import json
import re
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from burnish.core import Case, Reply, Spend, to_json
from burnish.core.rollout import clean_fields
from burnish.core.text import excerpt, refuse_keys
from burnish.errors import InputError, RunError
from burnish.redaction import hide_keys, redact
from burnish.store.database import Store, now

if TYPE_CHECKING:  # Every command imports this file, and few need the events' classes.
    from burnish.store.events import Event

_SPLITS = ("train", "validation", "test")
_NAME = re.compile(r"\w[\w.@+ -]{0,99}")


@dataclass(frozen=True)
class RunRecord:
    """A run's row in the store.

    `status` is created, running, stopped or finished. `result` is set once it is finished.
    """

    id: int
    name: str
    kind: str
    status: str
    created: str
    spec: dict[str, Any]
    result: dict[str, Any] | None

    @property
    def as_scored(self) -> dict[str, Any]:
        """The spec, with any themes that the run gathered given to its evaluator."""
        gathered = (self.result or {}).get("feedback", {}).get("themes", ())
        themes = {"themes": [each["text"] for each in gathered]} if gathered else {}
        given = self.spec["evaluators"]
        return self.spec | {"evaluators": [e | themes if "themes" in e else e for e in given]}


@dataclass(frozen=True)
class Runs:
    """The runs in a store, by name."""

    store: Store

    def create(
        self,
        name: str,
        spec: Mapping[str, Any],
        cases: Mapping[str, Sequence[Case]],
        kind: str = "optimize",
    ) -> RunRecord:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name a run; use up to 100 letters, digits, dots and dashes."
            )
        for part in ("program", "start", "evaluators"):
            refuse_keys(spec.get(part), "An evaluator" if part == "evaluators" else "A prompt")
        bodies = [(split, _body_of(case)) for split in cases for case in cases[split]]
        with self.store.transaction():
            if self.find(name):
                raise InputError(
                    f"A run named '{name}' exists already. Choose another --name, or use "
                    f"`burnish resume {name}` or `burnish show {name}`."
                )
            run = self.store.query(
                "INSERT INTO runs (name, kind, status, created, spec) "
                "VALUES (?, ?, 'created', ?, ?) RETURNING id",
                *(name, kind, now(), to_json(spec)),
            )[0][0]
            self.store.many("INSERT INTO cases VALUES (?, ?, ?)", [(run, *row) for row in bodies])
        return self.get(name, any_kind=True)

    def free_name(self, stem: str) -> str:
        """The stem, or the stem with the first number that is not taken."""
        stem = re.sub(r"[^\w.-]+", "-", stem).strip(".-")[:80] or "run"
        name, number = stem, 1
        while self.find(name):
            number += 1
            name = f"{stem}-{number}"
        return name

    def find(self, name: str) -> RunRecord | None:
        rows = self.store.query("SELECT * FROM runs WHERE name = ?", name)
        return self._record(rows[0]) if rows else None

    def get(self, name: str, *, any_kind: bool = False) -> RunRecord:
        record = self.find(name)
        if record and record.kind == "compare" and not any_kind:
            raise InputError(
                f"'{name}' is a comparison, which has no prompts of its own; "
                f"`burnish show {name}` gives its verdict."
            )
        if record:
            return record
        names = [each.name for each in (*self.all(), *self.all("compare"))]
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else "`burnish runs` lists them."
        raise InputError(f"There is no run named '{name}' in {self.store.home}. {hint}")

    def all(self, kind: str = "optimize") -> list[RunRecord]:
        rows = self.store.query("SELECT * FROM runs WHERE kind = ? ORDER BY id", kind)
        return [self._record(row) for row in rows]

    def cases(self, record: RunRecord) -> dict[str, list[Case]]:
        cases: dict[str, list[Case]] = {split: [] for split in _SPLITS}
        sql = "SELECT split, body FROM cases WHERE run = ? ORDER BY rowid"
        for split, body in self.store.query(sql, record.id):
            case = Case(**(fields := json.loads(body)))
            vars(case).update(fields)  # Its id must stay, even if it was stored with a surrogate.
            cases[split].append(case)
        return cases

    def log(self, record: RunRecord, event: "Event") -> None:
        """Add an event from outside the run's own `History`, as a tracker does."""
        sql = "INSERT INTO events VALUES (?, ?, ?)"
        self.store.query(sql, record.id, event.kind, event.to_json())

    def copy_events(self, source: RunRecord, to: RunRecord, kinds: Sequence[type["Event"]]) -> None:
        sql = "INSERT INTO events SELECT ?, kind, body FROM events WHERE run = ? AND kind = ?"
        self.store.many(sql, [(to.id, source.id, each.kind) for each in kinds])

    def forget(self, record: RunRecord, kind: type["Event"]) -> None:
        self.store.query("DELETE FROM events WHERE run = ? AND kind = ?", record.id, kind.kind)

    def set_spec(self, record: RunRecord, spec: Mapping[str, Any]) -> None:
        self.store.query("UPDATE runs SET spec = ? WHERE id = ?", to_json(spec), record.id)

    def set_status(self, record: RunRecord, status: str) -> None:
        self.store.query("UPDATE runs SET status = ? WHERE id = ?", status, record.id)

    def finish(self, record: RunRecord, result: Mapping[str, Any]) -> None:
        sql = "UPDATE runs SET status = 'finished', result = ? WHERE id = ?"
        notes = [*map(redact, result.get("notes", ()))]
        self.store.query(sql, to_json({**result, "notes": notes}), record.id)

    def delete(self, record: RunRecord) -> None:
        self.store.query("DELETE FROM runs WHERE id = ?", record.id)

    @contextmanager
    def claim(self, record: RunRecord) -> Iterator[None]:
        """Be the run's only process. The system lets go of the lock if this one is killed."""
        lock = self._lock(record.id)
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            raise InputError(
                f"The run '{record.name}' is running already; wait for it, or stop it first."
            ) from None
        except OSError as error:
            raise RunError(
                f"The run's lock {lock.lock_file} cannot be made: {error.strerror}. Check that "
                "the disk has room and the folder can be written."
            ) from None
        try:
            yield
        finally:
            lock.release()

    @asynccontextmanager
    async def claimed(self, record: RunRecord) -> AsyncIterator[None]:
        """`claim`, off the event loop."""
        stack = ExitStack()
        try:
            await self.store.do(stack.enter_context, self.claim(record))
            yield
        finally:
            await self.store.do(stack.close)

    def is_claimed(self, run: int) -> bool:
        try:
            with self._lock(run).acquire(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:
            return _is_held(self._lock(run).lock_file)

    def _lock(self, run: int) -> FileLock:
        return FileLock(self.store.home / "locks" / f"{run}.lock", thread_local=False)

    def _record(self, row: sqlite3.Row) -> RunRecord:
        fields = dict(row) | {key: json.loads(row[key] or "null") for key in ("spec", "result")}
        fields["status"] = self.status_of(row)
        return RunRecord(**fields)

    def status_of(self, row: sqlite3.Row) -> str:
        killed = row["status"] == "running" and not self.is_claimed(row["id"])
        return "stopped" if killed else str(row["status"])


def _body_of(case: Case) -> str:
    if hide_keys(body := to_json(case)) != body:
        refuse_keys(case, f"The case '{excerpt(hide_keys(case.text), 60)}'")
    return body


def _is_held(lock: str) -> bool:
    """Whether a process holds a lock whose file this one may only read."""
    try:
        import fcntl

        with Path(lock).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, ImportError) as error:
        return isinstance(error, BlockingIOError)
    return False


@dataclass(frozen=True, slots=True)
class Answer:
    """A reply, and any plain JSON with which its caller can rebuild the model's own message."""

    reply: Reply
    payload: Any = None

    def __post_init__(self) -> None:
        clean_fields(self, "payload")


@dataclass(frozen=True)
class Calls:
    """The model calls of one run: what each was charged, and its answer once it has one."""

    store: Store
    run: int

    def reserve(
        self, key: str, role: str, model: str, tokens: int, cost: float | None, seconds: float
    ) -> int:
        """The tokens and cost are estimates, which stand if no answer ever comes."""
        rows = self.store.query(
            "INSERT INTO calls (run, key, role, model, tokens, cost, seconds) "
            "VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id",
            *(self.run, key, role, model, tokens, cost, seconds),
        )
        return int(rows[0][0])

    def settle(self, call: int, answer: Answer, seconds: float) -> None:
        reply = answer.reply
        self.store.query(
            "UPDATE calls SET answer = ?, tokens = ?, cost = ?, seconds = ? WHERE id = ?",
            *(to_json(answer), reply.input_tokens + reply.output_tokens, reply.cost, seconds, call),
        )

    def charge(self, call: int, tokens: int, cost: float | None) -> None:
        """What a call used that gave no answer, in place of its estimate."""
        self.store.query("UPDATE calls SET tokens = ?, cost = ? WHERE id = ?", tokens, cost, call)

    def refund(self, call: int) -> None:
        self.store.query("DELETE FROM calls WHERE id = ?", call)

    def answered_keys(self) -> set[str]:
        sql = "SELECT key FROM calls WHERE run = ? AND answer IS NOT NULL"
        return {row[0] for row in self.store.query(sql, self.run)}

    def answer(self, key: str) -> Answer:
        sql = "SELECT answer FROM calls WHERE run = ? AND key = ? AND answer IS NOT NULL"
        stored = json.loads(self.store.query(sql, self.run, key)[0][0])
        return Answer(Reply(**stored["reply"]), stored["payload"])

    def inherit(self, parent: int) -> None:
        """Take over another run's answers without being charged for them."""
        self.store.query(
            "INSERT INTO calls (run, key, role, model, charged, seconds, answer) "
            "SELECT ?, key, role, model, 0, 0, answer FROM calls "
            "WHERE run = ? AND answer IS NOT NULL AND role != 'rewriter'",
            *(self.run, parent),
        )

    def spend(self, role: str | None = None) -> Spend:
        calls, tokens, cost, unpriced, seconds = self.store.query(
            "SELECT count(*), total(tokens), total(cost), count(tokens) - count(cost), "
            "coalesce(max(seconds), 0) FROM calls "
            "WHERE run = ? AND charged AND role = coalesce(?, role)",
            *(self.run, role),
        )[0]
        return Spend(calls, int(tokens), None if unpriced else cost, seconds / 60)

    def by_role(self) -> dict[str, int]:
        sql = "SELECT role, count(*) FROM calls WHERE run = ? AND charged GROUP BY role"
        return {row[0]: row[1] for row in self.store.query(sql, self.run)}
