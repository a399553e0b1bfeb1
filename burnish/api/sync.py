"""The one way from sync code into the async core."""

import asyncio
import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from burnish.store.database import own_loops

P = ParamSpec("P")
T = TypeVar("T")
_CLEAN_UP_SECONDS = 10


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop for the life of the process, since a model's client is tied to its first loop.

    It has its own thread, so it also works where a loop is running already, as in Jupyter.
    """
    loop = asyncio.new_event_loop()
    own_loops.add(loop)
    threading.Thread(target=loop.run_forever, name="burnish", daemon=True).start()
    return loop


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    over = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            over.set()

    future = asyncio.run_coroutine_threadsafe(watched(), _loop(os.getpid()))
    try:
        while not future.done():
            concurrent.futures.wait([future], timeout=0.5)  # Windows cannot interrupt a bare wait.
    except KeyboardInterrupt:
        future.cancel()
        over.wait(_CLEAN_UP_SECONDS)
        raise
    return future.result()


def synchronous(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The sync twin of `aNAME`, called `NAME`."""

    @functools.wraps(function)
    def twin(*arguments: P.args, **options: P.kwargs) -> T:
        return run_sync(function(*arguments, **options))

    twin.__name__ = twin.__qualname__ = function.__name__.removeprefix("a")
    return twin
