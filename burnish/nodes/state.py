"""The optimize graph's state: ids and counters. Everything else is in the store."""

from collections.abc import Awaitable, Callable
from typing import Any, TypedDict

from burnish.runs.run import Run


class State(TypedDict, total=False):
    name: str
    round: int
    best: str
    score: float | None
    calls: int
    stop: str | None
    result: dict[str, Any]


Step = Callable[[Run], Awaitable[State]]
