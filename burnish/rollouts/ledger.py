"""The arithmetic of the budget."""

import math
import time
from dataclasses import dataclass

from burnish.core import Budget, Spend

_MARGIN = 1.3  # The winner's calls may be dearer than the recent ones.
_MEMORY = 0.05
_UNBOUNDED = 10**9


@dataclass(frozen=True, slots=True)
class Charge:
    """What one call takes. An estimate until the answer has come, and for good if none does."""

    tokens: int
    cost: float | None


class Ledger:
    """What has been spent, and what may still be, with `held` calls kept back for the test."""

    def __init__(self, budget: Budget, spent: Spend) -> None:
        self.budget, self._caps = budget, budget.caps
        self.calls, self.tokens = spent.calls, spent.tokens
        self.cost, self.priced = spent.cost or 0.0, spent.cost is not None
        self.held = 0
        self._answered = spent.calls
        self._started = time.monotonic() - spent.minutes * 60
        calls = max(1, spent.calls)
        self._usual = {"tokens": self.tokens / calls, "cost": self.cost / calls}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def spent(self) -> Spend:
        cost = round(self.cost, 12) if self.priced else None
        return Spend(self.calls, self.tokens, cost, self.seconds / 60)

    @property
    def fraction(self) -> float:
        """How much of the nearest cap is used."""
        spent = self.spent
        return max((getattr(spent, name) or 0) / cap for name, cap in self._caps.items())

    def affordable(self) -> int:
        """How many more calls every cap allows; exact for the cap on calls, else an estimate."""
        return max(0, min(self._room().values(), default=_UNBOUNDED))

    def nearest_cap(self) -> str:
        room = self._room()
        return min(room, key=room.__getitem__)

    def cap_against(self, charge: Charge) -> str | None:
        """The cap that denies a call, if any. One dear call may not eat into the test's share."""
        room = self._room(charge if self.held else None)
        return next((name for name, calls in room.items() if calls < 1), None)

    def _room(self, after: Charge | None = None) -> dict[str, int]:
        minutes, more = self.seconds / 60, after or Charge(0, None)
        used = {"tokens": self.tokens + more.tokens, "cost": self.cost + (more.cost or 0.0)}
        used["minutes"] = minutes
        usual = self._usual | {"minutes": minutes / self._answered if self._answered else 0.0}
        room = {}
        for name, cap in self._caps.items():
            if name == "calls":
                room[name] = int(cap) - self.calls - self.held
            elif usual[name] and cap > used[name]:
                calls = math.ceil((cap - used[name]) / usual[name] - self.held * _MARGIN)
                room[name] = calls + (after is not None and name != "minutes")
            else:
                room[name] = _UNBOUNDED if cap > used[name] else 0
        return room

    def add(self, charge: Charge, times: int = 1) -> None:
        """Count a call, or with -1 take it back."""
        self.calls += times
        self.tokens += times * charge.tokens
        self.cost += times * (charge.cost or 0.0)
        self.priced &= charge.cost is not None

    def settle(self, estimate: Charge, actual: Charge, *, typical: bool) -> None:
        """A `typical` call is of the kind that the test sends."""
        self.add(estimate, -1)
        self.add(actual)
        self._answered += 1
        amounts = {"tokens": actual.tokens, "cost": actual.cost or 0.0} if typical else {}
        for name, amount in amounts.items():
            usual = self._usual[name] or amount
            self._usual[name] = usual + _MEMORY * (amount - usual)
