"""What a run may spend, and what it has spent."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from burnish.errors import InputError


class Price(NamedTuple):
    """US dollars per million tokens."""

    input: float
    output: float


@dataclass(frozen=True)
class Budget:
    """Caps on a run, over all roles together.

    The cap on calls is never passed, and the others by at most the calls in flight. `cost` is in
    US dollars. `prices` gives (input, output) dollars per million tokens by model name, for models
    whose price burnish does not know; the name "*" stands for all of them.
    """

    calls: int | None = None
    _: KW_ONLY
    tokens: int | None = None
    cost: float | None = None
    minutes: float | None = None
    prices: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, cap in self.caps.items():
            if not isinstance(cap, int | float) or not 0 < cap < math.inf:
                raise InputError(f"The cap on {name} is {cap!r}; give a number above zero.")
        for model, price in self.prices.items():
            if len(price) != 2 or not all(0 <= part < math.inf for part in price):
                raise InputError(
                    f"The price of '{model}' is {price!r}; give two numbers, the dollars per "
                    "million input tokens and per million output tokens."
                )

    @property
    def caps(self) -> dict[str, float]:
        """The caps that are set, by name."""
        caps = {name: getattr(self, name) for name in ("calls", "tokens", "cost", "minutes")}
        return {name: cap for name, cap in caps.items() if cap is not None}


@dataclass(frozen=True)
class Spend:
    """`cost` is None when any call's price is unknown."""

    calls: int = 0
    tokens: int = 0
    cost: float | None = None
    minutes: float = 0.0
