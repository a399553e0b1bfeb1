"""The threads and event loops on which an app's nodes run during rollouts."""

import asyncio
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from burnish.programs.app.patch import Method, wrap_once
from burnish.programs.app.scopes import SCOPES, in_force

T = TypeVar("T")
_borrowers: Counter[asyncio.AbstractEventLoop] = Counter()
_executors: dict[asyncio.AbstractEventLoop, Any] = {}


class _Threads(ThreadPoolExecutor):
    """As many threads as there are jobs. They are daemons, so a node that hangs stops no exit."""

    def __init__(self) -> None:
        super().__init__(1)
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self.loops: list[asyncio.AbstractEventLoop] = []

    def submit(self, fn: Method, /, *arguments: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, partial(_followed(fn), *arguments, **options)))
        if not self._idle.acquire(blocking=False):
            with in_force():
                threading.Thread(target=self._work, name="burnish-node", daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            _settle(*self._jobs.get())
            self._idle.release()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """A loop that closes shuts its executor down, and this one is shared."""


def _settle(future: Future[Any], job: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)


@cache
def _threads(process: int) -> _Threads:
    return _Threads()


@contextmanager
def room_for_sync_nodes() -> Iterator[None]:
    """Lend the running loop more threads than its few, for as long as any rollout runs on it.

    LangGraph puts sync nodes on the loop's default executor, and ChatOpenAI needs the same one to
    read an answer. Nodes that filled it while waiting for their answers would wait for ever.
    """
    loop = asyncio.get_running_loop()
    if loop not in _executors:
        _executors[loop] = getattr(loop, "_default_executor", None)
        loop.set_default_executor(_threads(os.getpid()))
    _borrowers[loop] += 1
    try:
        yield
    finally:
        _borrowers[loop] -= 1
        if not _borrowers[loop]:
            del _borrowers[loop]
            own = _executors.pop(loop)
            loop.set_default_executor(own or ThreadPoolExecutor(thread_name_prefix="asyncio"))


async def on_a_loop_of_its_own(work: Coroutine[Any, Any, T]) -> T:
    """For an app that blocks its loop. Loops are kept, since a client is tied to its first."""
    threads = _threads(os.getpid())
    if threads.loops:
        loop = threads.loops.pop()
    else:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(threads)
        with in_force():
            threading.Thread(target=loop.run_forever, name="burnish-app", daemon=True).start()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return await asyncio.wrap_future(future)
    finally:
        if not future.cancelled():  # Or it may be stuck for good.
            threads.loops.append(loop)


def waits_for_threads(thread: int) -> bool:
    if (frame := sys._current_frames().get(thread)) is None:
        return False
    return frame.f_code.co_filename == threading.__file__ and frame.f_code.co_name != "run"


def follow_raw_threads() -> None:
    """A plain thread gets no context. Note who started it, so that its calls are still counted."""
    wrap_once(ThreadPoolExecutor, "submit", _submit)
    wrap_once(threading.Thread, "start", _start)


def _submit(original: Method) -> Method:
    def submit(self: ThreadPoolExecutor, fn: Method, /, *arguments: Any, **options: Any) -> Any:
        if (followed := _followed(fn)) is fn:
            return original(self, fn, *arguments, **options)
        with in_force():  # The job is the rollout's, but the pool's thread is not.
            return original(self, followed, *arguments, **options)

    return submit


def _start(original: Method) -> Method:
    def start(self: threading.Thread) -> None:
        if SCOPES.get():
            vars(self)["run"] = _followed(self.run)
        original(self)

    return start


def _followed(job: Method) -> Method:
    scopes = [left for scope in SCOPES.get() if (left := scope.in_raw_thread())]

    def followed(*arguments: Any, **options: Any) -> Any:
        with in_force(*scopes, reading=False):
            return job(*arguments, **options)

    return followed if scopes else job
