"""The arithmetic of the budget."""

import math
import time

from burnish.core import Budget, Reply, Spend

_MARGIN = 1.3  # The winner's calls may be dearer than the recent ones.
_MEMORY = 0.05
_UNBOUNDED = 10**9


class Ledger:
    """What has been spent, and what may still be, with `held` calls kept back for the test."""

    def __init__(self, budget: Budget, spent: Spend) -> None:
        self.budget = budget
        self.calls, self.tokens = spent.calls, spent.tokens
        self.cost, self.priced = spent.cost or 0.0, spent.cost is not None
        self.held = 0
        self._started = time.monotonic() - spent.minutes * 60
        answered = max(1, spent.calls)
        self._usual = {"tokens": self.tokens / answered, "cost": self.cost / answered}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def spent(self) -> Spend:
        return Spend(self.calls, self.tokens, self.cost if self.priced else None, self.seconds / 60)

    @property
    def fraction(self) -> float:
        """How much of the nearest cap is used."""
        spent = self.spent
        return max((getattr(spent, name) or 0) / cap for name, cap in self.budget.caps.items())

    def affordable(self) -> int:
        """How many more calls every cap allows; exact for the cap on calls, else an estimate."""
        return max(0, min(self._room().values(), default=_UNBOUNDED))

    def nearest_cap(self) -> str:
        room = self._room()
        return min(room, key=room.__getitem__)

    def _room(self) -> dict[str, int]:
        minutes = self.seconds / 60
        used = {"tokens": self.tokens, "cost": self.cost, "minutes": minutes}
        usual = self._usual | {"minutes": minutes / self.calls if self.tokens else 0.0}
        room = {}
        for name, cap in self.budget.caps.items():
            if name == "calls":
                room[name] = int(cap) - self.calls - self.held
            elif usual[name] and cap > used[name]:
                room[name] = math.ceil((cap - used[name]) / usual[name] - self.held * _MARGIN)
            else:
                room[name] = _UNBOUNDED if cap > used[name] else 0
        return room

    def add(self, reply: Reply, *, typical: bool) -> None:
        """Count a reply's tokens and cost. A `typical` one is of the kind that the test sends."""
        amounts = {"tokens": reply.input_tokens + reply.output_tokens, "cost": reply.cost or 0.0}
        self.tokens += int(amounts["tokens"])
        self.cost += amounts["cost"]
        self.priced &= reply.cost is not None
        for name, amount in amounts.items() if typical else ():
            usual = self._usual[name] or amount
            self._usual[name] = usual + _MEMORY * (amount - usual)
