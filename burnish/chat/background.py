"""Work that runs off the reply's path: in order for one user, and side by side for several."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from burnish.rollouts.faults import brief

logger = logging.getLogger("burnish.chat")
MAX_WAITING = 1000
_WORKERS = 8


@contextmanager
def logged(what: str) -> Iterator[None]:
    """Turns a failure into a warning, because learning must never break a reply."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not %s: %s: %s", what, type(error).__name__, brief(error))


class Lanes:
    """A pool's threads start with an empty context, so the app's stream never shows their calls."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_WORKERS, thread_name_prefix="burnish-reflect")
        self._lanes: dict[str, deque[Callable[[], None]]] = {}
        self._changed = threading.Condition()

    @property
    def full(self) -> bool:
        with self._changed:
            return sum(map(len, self._lanes.values())) >= MAX_WAITING

    def submit(self, lane: str, job: Callable[[], None]) -> None:
        with self._changed:
            if lane not in self._lanes:
                self._pool.submit(self._drain, lane)
            self._lanes.setdefault(lane, deque()).append(job)

    def wait(self, timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._lanes, timeout)

    def _drain(self, lane: str) -> None:
        while job := self._next(lane):
            with logged("learn from an episode"):
                job()

    def _next(self, lane: str) -> Callable[[], None] | None:
        with self._changed:
            if self._lanes[lane]:
                return self._lanes[lane].popleft()
            del self._lanes[lane]
            self._changed.notify_all()
            return None
