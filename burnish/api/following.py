"""Keeping up with a component's deployments, without making an event loop wait."""

import logging
import os
import threading
import time
import weakref
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from burnish.core.loops import in_event_loop
from burnish.errors import BurnishError
from burnish.prompts.bundle import Bundle
from burnish.store import Store, default_home
from burnish.store.deployments import Deployment, Deployments

logger = logging.getLogger("burnish")

_POLL_SECONDS = 0.5
_reading = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A server that forks its workers must not copy a thread's open database into them.
    os.register_at_fork(
        before=_reading.acquire, after_in_parent=_reading.release, after_in_child=_reading.release
    )


class Follower:
    """If `forgiving`, a store that has never been readable counts as empty."""

    def __init__(self, component: str, home: str | os.PathLike[str] | None, *, forgiving: bool):
        self._component, self._given_home, self._forgiving = component, home, forgiving
        self._last: Deployment | None = None
        self._bundle: Bundle | None = None
        self._failing = False
        self._watcher: threading.Thread | None = None
        if not in_event_loop():
            self._follow()

    @cached_property
    def home(self) -> Path:
        given = self._given_home
        return Path(given).expanduser().absolute() if given else default_home()

    def current(self) -> Bundle | None:
        """Read afresh, except in an event loop, which gets the watcher's last reading."""
        if not in_event_loop():
            self.read()
        elif not (self._watcher and self._watcher.is_alive()):
            self._follow()  # Made inside the loop, or forked since.
        return self._bundle

    def read(self) -> None:
        """A store that can no longer be read leaves the last prompts in service."""
        with _reading:
            try:
                self._load()
            except BurnishError as error:
                if self._last is None and not self._forgiving:
                    raise
                if not self._failing:
                    logger.warning("'%s' keeps the prompts that it has. %s", self._component, error)
                self._failing = True

    def _load(self) -> None:
        with Store(self.home, read_only=True) as store:
            last = Deployments(store).latest(self._component)
        if last != self._last:
            source = f"The deployment '{self._component}'"
            self._bundle = Bundle.from_dict(last.bundle, source) if last and last.bundle else None
        self._last, self._failing = last, False

    def _follow(self) -> None:
        self.read()
        self._watcher = threading.Thread(target=_poll, args=[weakref.ref(self)], daemon=True)
        self._watcher.start()


def _poll(reference: "weakref.ref[Follower]") -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        if (follower := reference()) is None:
            return
        with suppress(BurnishError):
            follower.read()
        del follower
