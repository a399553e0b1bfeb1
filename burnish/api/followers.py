"""Keeping a component's live prompts up to date inside an app."""

import logging
import os
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from burnish.core.loops import in_event_loop
from burnish.errors import BurnishError, InputError, RunError
from burnish.prompts.bundle import Bundle
from burnish.store import default_home
from burnish.store.documents import Deployment, Deployments
from burnish.store.registry import open_at, registry_address

if TYPE_CHECKING:
    from burnish.store.postgres import PostgresAddress

logger = logging.getLogger("burnish")

Home = str | os.PathLike[str] | None
_POLL_SECONDS = 0.5
_BRIEF_SECONDS = 0.2
_reading = threading.Lock()
_watchers: "dict[PostgresAddress, RegistryWatcher]" = {}


def follow(component: str, home: Home, *, forgiving: bool) -> "StoreFollower | RegistryFollower":
    """If `forgiving`, a component that has never been readable counts as not deployed."""
    if address := registry_address():
        watcher = _watchers.setdefault(address, RegistryWatcher(address))
        return RegistryFollower(component, watcher, forgiving=forgiving)
    return StoreFollower(component, home, forgiving=forgiving)


@dataclass
class LivePrompts:
    """What was last read of a component. A failure leaves the last prompts in service."""

    component: str
    deployment: Deployment | None = None
    bundle: Bundle | None = None
    known: bool = False
    failure: BurnishError | None = None

    def take(self, latest: Deployment | None) -> None:
        if latest != self.deployment:
            document, source = latest and latest.bundle, f"The deployment '{self.component}'"
            self.bundle = Bundle.from_dict(document, source) if document else None
        self.deployment, self.known, self.failure = latest, True, None

    def keep(self, failure: BurnishError) -> None:
        if not self.failure:
            logger.warning("'%s' keeps the prompts that it has. %s", self.component, failure)
        self.failure = failure


class StoreFollower:
    """Follows a component in the SQLite store, which is near enough to read at each call."""

    def __init__(self, component: str, home: Home, *, forgiving: bool) -> None:
        self._live, self._given_home, self._forgiving = LivePrompts(component), home, forgiving
        self._thread: threading.Thread | None = None
        if not in_event_loop():
            self._follow()

    @cached_property
    def where(self) -> Path:
        given = self._given_home
        return Path(given).expanduser().absolute() if given else default_home()

    def current(self) -> Bundle | None:
        """Read afresh, except in an event loop, which gets the thread's last reading."""
        if not in_event_loop():
            self.read()
        elif not (self._thread and self._thread.is_alive()):
            self._follow()  # Made inside the loop, or forked since.
        return self._live.bundle

    def read(self) -> None:
        with _reading:
            try:
                with open_at(self.where, read_only=True) as deployments:
                    self._live.take(deployments.latest(self._live.component))
            except BurnishError as error:
                if self._live.deployment is None and not self._forgiving:
                    raise
                self._live.keep(error)

    def _follow(self) -> None:
        self.read()
        self._thread = threading.Thread(target=_poll, args=[weakref.ref(self)], daemon=True)
        self._thread.start()


def _poll(reference: "weakref.ref[StoreFollower]") -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        if (follower := reference()) is None:
            return
        with suppress(BurnishError):
            follower.read()
        del follower


class RegistryFollower:
    """Follows a component in Postgres. After its start, no call waits for the database."""

    def __init__(self, component: str, watcher: "RegistryWatcher", *, forgiving: bool) -> None:
        self.where, self._watcher, self._forgiving = watcher.address.where, watcher, forgiving
        self._live = watcher.add(self, component)
        self._started = False
        if not in_event_loop():
            self.current()

    def current(self) -> Bundle | None:
        live = self._live
        if not self._started:
            if self._watcher.idle or not (live.known and in_event_loop()):
                self._watcher.catch_up(live, needed=not self._forgiving)
            self._started = True
        failure = live.failure or self._watcher.outage
        if failure and not live.known and not self._forgiving:
            raise type(failure)(failure)
        return live.bundle


class RegistryWatcher:
    """Polls a database for all of a process's components, with one thread and one connection."""

    def __init__(self, address: "PostgresAddress") -> None:
        self.address = address
        self.outage: RunError | None = None
        self.idle = False  # It has skipped a poll for want of followers, so readings may be old.
        self._components: dict[str, LivePrompts] = {}
        self._followers: weakref.WeakSet[RegistryFollower] = weakref.WeakSet()
        self._slow = False  # Someone has waited in vain since the last answer.
        self._forget_thread()

    def add(self, follower: RegistryFollower, component: str) -> LivePrompts:
        with self._lock:
            self._followers.add(follower)
            live = self._components.setdefault(component, LivePrompts(component))
            if not self._thread:
                self._start()
        self._wanted.set()
        return live

    def catch_up(self, live: LivePrompts, *, needed: bool) -> None:
        """Wait for a fresh reading: briefly if there is an older one, and not at all if that has
        been tried in vain, unless the app cannot start without it."""
        if self._slow and (live.known or not needed):
            return
        done, patience = threading.Event(), self.address.patience
        with self._lock:
            self._waiting.append(done)
        self._wanted.set()
        if not done.wait(_BRIEF_SECONDS if live.known else patience):
            self._slow = True
            if not live.known:
                self._fail(f"The registry {self.address.where} gave no answer in {patience} s.")

    def forked(self) -> None:
        """The thread starts now, or a worker's first call might get prompts that are hours old."""
        self._forget_thread()
        self._start()

    def _forget_thread(self) -> None:
        self._thread: threading.Thread | None = None
        self._lock, self._wanted = threading.Lock(), threading.Event()
        self._waiting: list[threading.Event] = []

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._watch, name="burnish-registry", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        with open_at(self.address, read_only=True) as deployments:
            while True:
                if self._wanted.wait(_POLL_SECONDS) or self._followers:
                    self._wanted.clear()
                    self._read_all(deployments)
                else:
                    self.idle = True

    def _read_all(self, deployments: Deployments) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, []
            components = list(self._components.values())
        try:
            for live in components:
                self._read(deployments, live)
        except Exception as error:  # Whatever it is, the thread must outlive it.
            self._fail(error)
        else:
            if self.outage:
                logger.info("The registry %s answers again.", self.address.where)
            self.outage, self._slow = None, False
        self.idle = False
        for done in waiting:
            done.set()

    def _read(self, deployments: Deployments, live: LivePrompts) -> None:
        try:
            latest = deployments.latest(live.component)
            if live.deployment and not latest:  # Even an undeploy leaves a history.
                raise InputError(f"Its history is gone from {deployments.where}; deploy it again.")
            live.take(latest)
        except InputError as error:
            live.keep(error)

    def _fail(self, cause: object) -> None:
        with self._lock:
            first, self.outage = not self.outage, RunError(cause)
        if first:
            logger.warning("Deployed components keep the prompts that they have. %s", cause)


def _in_the_child() -> None:
    _reading.release()
    for watcher in _watchers.values():
        watcher.forked()


if hasattr(os, "register_at_fork"):
    # A server that forks its workers must not copy a thread's open SQLite file into them.
    os.register_at_fork(
        before=_reading.acquire, after_in_parent=_reading.release, after_in_child=_in_the_child
    )
