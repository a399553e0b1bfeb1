"""Going on without the last few calls of a batch, when they are far slower than the rest."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Mapping
from statistics import median_high
from typing import Self

_FEW = 0.2
_LEAST_WAIT = 0.25
_STEPS = 5
_REMEMBERED = 9  # Batches.


class Stragglers:
    """Jobs that were left behind go on, so what they pay for is stored and used later."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Future[object]] = {}
        self._left_behind: set[Hashable] = set()
        self._times: deque[float] = deque(maxlen=_REMEMBERED)

    async def run(
        self, jobs: Mapping[Hashable, Callable[[], Awaitable[object]]], *, alike: bool = False
    ) -> None:
        """Wait for nearly all of the jobs. One whose key is still running is not started again.

        Where the jobs are `alike` in length, even a small batch may leave one behind.
        """
        self._collect()
        for key in [key for key in jobs if key not in self._running]:
            self._running[key] = asyncio.ensure_future(jobs[key]())
        tasks = {key: self._running[key] for key in jobs if key not in self._left_behind}
        if tasks:
            await self._wait(set(tasks.values()), max(alike, _FEW * len(tasks)))
        self._left_behind.update(key for key, task in tasks.items() if not task.done())
        self._collect()
        for task in tasks.values():
            if task.done():
                task.result()

    async def finish(self) -> None:
        while waiting := [task for task in self._running.values() if not task.done()]:
            await asyncio.wait(waiting)
        self._collect()

    async def _wait(self, tasks: set[asyncio.Future[object]], few: float) -> None:
        clock = asyncio.get_running_loop().time
        started = clock()
        await _all_but(few, tasks)
        # Earlier batches count too, since most of this one may have been stored or denied.
        self._times.append(clock() - started)
        patience, steps = max(_LEAST_WAIT, self._times[-1], median_high(self._times)), 0
        # In steps, so that a pause of this whole process does not pass for a slow call.
        while steps < _STEPS and (tasks := {task for task in tasks if not task.done()}):
            done, _ = await asyncio.wait(tasks, timeout=patience / _STEPS)
            steps = 0 if done else steps + 1

    def _collect(self) -> None:
        """Forget the finished jobs, and raise the error of any that failed."""
        finished = [key for key, task in self._running.items() if task.done()]
        self._left_behind.difference_update(finished)
        errors = [self._running.pop(key).exception() for key in finished]
        if error := next(filter(None, errors), None):
            raise error

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """After an error the calls in flight are let finish; after an interrupt they are not."""
        tasks = list(self._running.values())
        for task in tasks if kind and not issubclass(kind, Exception) else ():
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _all_but(few: float, tasks: set[asyncio.Future[object]]) -> None:
    enough, left = asyncio.Event(), set(tasks)

    def count(task: asyncio.Future[object]) -> None:
        left.discard(task)
        if len(left) <= few:
            enough.set()

    for task in tasks:
        task.add_done_callback(count)
    await enough.wait()
