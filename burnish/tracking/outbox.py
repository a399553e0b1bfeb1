"""Sending each stored rollout to a destination once, across crashes and outages."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Protocol, Self

from filelock import FileLock

from burnish.core import digest
from burnish.store import Store
from burnish.store.runs import RunRecord
from burnish.tracking.view import Entry, Key, RunView

_BATCH = 100
_BATCH_CHARACTERS = 4_000_000  # A fifth of LangSmith's limit on a request.
_KIND = "tracking"
_STALE = timedelta(hours=20)  # A service may refuse traces that began a day ago.


class Destination(Protocol):
    address: str

    @classmethod
    def open(cls, view: RunView) -> AbstractContextManager[Self]: ...

    def send(self, entries: Sequence[Entry], at: datetime) -> None:
        """Raises unless all arrived. The same arguments again must send the same traces."""

    def finish(self) -> None:
        """The run has its result, and every rollout has been sent."""

    def where(self) -> str:
        """A sentence for the user."""


class Outbox:
    """A batch is written down before it is sent, and ticked off after.

    LangSmith knows a run by its start time as well as its id, so one that may or may not have
    arrived must go again with the same times.
    """

    def __init__(self, view: RunView, destination: Destination) -> None:
        self._view, self.destination = view, destination
        self._to = digest(type(destination).__name__, destination.address)
        notes = [note for note in view.events(_KIND) if note["to"] == self._to]
        sent = {note["sent"] for note in notes if "sent" in note}
        batches = [note for note in notes if "keys" in note]
        self._unsure = [batch for batch in batches if batch["at"] not in sent]
        self._taken = {tuple(key) for batch in batches for key in batch["keys"]}
        self._waiting: list[Key] = []
        self.finished = any("finished" in note for note in notes)

    def flush(self) -> None:
        """Send all that can be sent now."""
        view = self._view
        self._waiting += [key for key in view.refresh() if key not in self._taken]
        while self._unsure:
            self._send(self._unsure.pop(0))
        ready = [key for key in self._waiting if view.experiment(key)]
        self._waiting = [key for key in self._waiting if not view.experiment(key)]
        while ready:
            size = self._batch_size(ready)
            batch = {"to": self._to, "at": datetime.now(UTC).isoformat(), "keys": ready[:size]}
            view.log(_KIND, batch)
            self._send(batch)
            ready = ready[size:]
        if view.result and not self.finished:
            self.destination.finish()
            view.log(_KIND, {"to": self._to, "finished": True})
            self.finished = True

    def _batch_size(self, ready: Sequence[Key]) -> int:
        characters = 0
        for size, key in enumerate(ready[:_BATCH], start=1):
            entry = self._view.entry(key)
            characters += len(str(entry.body)) + entry.iteration.candidate.size
            if characters > _BATCH_CHARACTERS:
                return size
        return _BATCH

    def _send(self, batch: dict[str, Any]) -> None:
        entries = [self._view.entry((candidate, case)) for candidate, case in batch["keys"]]
        at, now = datetime.fromisoformat(batch["at"]), datetime.now(UTC)
        self.destination.send(entries, at if now - at < _STALE else now)
        self._view.log(_KIND, {"to": self._to, "sent": batch["at"]})


@contextmanager
def open_outbox(home: Path, record: RunRecord, kind: type[Destination]) -> Iterator[Outbox]:
    """With its own connection and lock, since a slow sender may outlive its run."""
    with Store(home) as store, FileLock(home / "locks" / f"{record.id}-{kind.__name__}.lock"):
        view = RunView(store, record)
        with kind.open(view) as destination:
            yield Outbox(view, destination)
