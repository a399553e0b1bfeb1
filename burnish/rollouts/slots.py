"""The limit on calls in flight, which backs off under rate limits and recovers."""

import asyncio
import time
from collections import deque

_BACK_OFF = 0.7
_BACK_OFF_EVERY = 1.0  # Seconds; one burst of refusals is one signal.


class Slots:
    """A first-come semaphore whose size falls by a factor and grows again by steps."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.limit = float(size)
        self._busy = 0
        self._admitting = False
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._backed_off = -_BACK_OFF_EVERY

    async def __aenter__(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._busy -= 1
        self._admit()

    def back_off(self) -> None:
        if time.monotonic() - self._backed_off >= _BACK_OFF_EVERY:
            self._backed_off = time.monotonic()
            self.limit = max(1.0, self.limit * _BACK_OFF)

    def recover(self) -> None:
        self.limit = min(self.size, self.limit + 1 / self.limit)
        self._admit()

    def _admit(self) -> None:
        """One at each turn of the loop: calls that start together go on queueing for the CPU."""
        while self._waiting and self._busy < int(self.limit) and not self._admitting:
            if not (turn := self._waiting.popleft()).done():
                self._busy += 1
                turn.set_result(None)
                self._admitting = True
                turn.get_loop().call_soon(self._admit_next)

    def _admit_next(self) -> None:
        self._admitting = False
        self._admit()
