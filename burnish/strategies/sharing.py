"""Sharing the budget among operators by what each has gained per call."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from burnish.core import Candidate
from burnish.strategies.search import Search
from burnish.strategies.standings import Turn, spare, whole_budget

PATIENCE = 12  # This many rounds in a row with no gain end a search.
_ROUNDS = 6  # Few and wide, so that many calls are in flight.
_LARGEST_ROUND = 240
_SMALLEST_ROUND = 12
_TRIAL = 24
_TRIAL_SHARE = 0.05
_HOPE = 0.01  # The gain hoped of a first trial. It is shared out over the turns that follow.
_MORE_THAN_LUCK = 0.015
_FADE = 0.5
_LATELY = 2  # Turns.
_REMEMBERED = 4 * PATIENCE


class Operator(ABC):
    """One way to make challengers for the leader."""

    name: ClassVar[str]

    @abstractmethod
    def usable(self, turn: Turn) -> bool: ...

    def urgent(self, turn: Turn) -> bool:
        """Whether it should have the next round, whatever it has gained."""
        return False

    @abstractmethod
    async def propose(self, turn: Turn) -> None: ...

    @abstractmethod
    async def evaluate(self, turn: Turn, candidates: Sequence[Candidate]) -> None: ...


@dataclass(frozen=True)
class Record:
    """The gain and the cost in rollouts of an operator's recent turns, the latest first."""

    turns: Sequence[tuple[float, float]]

    @property
    def gained(self) -> bool:
        return sum(gain for gain, _ in self.turns) >= _MORE_THAN_LUCK

    @property
    def gaining(self) -> bool:
        return Record(self.turns[:_LATELY]).gained

    @property
    def cost(self) -> float:
        return sum(cost for _, cost in self.turns)

    @property
    def promise(self) -> float:
        """The gain per rollout to expect of another turn. An untried operator comes first."""
        if not self.turns:
            return float("inf")
        gains, costs = (
            sum(value * _FADE**age for age, value in enumerate(column))
            for column in zip(*self.turns, strict=True)
        )
        return float(gains / costs + _HOPE / (_TRIAL * len(self.turns)))


def record(search: Search, name: str) -> Record:
    turns = search.events("turn")[-_REMEMBERED:]
    gains = Counter[int]()
    for lead in search.events("lead")[-4 * _REMEMBERED :]:
        gains[lead["round"]] += lead["gain"]
    ends = [turn["spent"] for turn in turns[1:]] + [search.spent]
    # A turn that ends in rejected rewrites takes few calls, but they are the slow and dear ones.
    results = [
        (gains[turn["round"]], max(_TRIAL, (end - turn["spent"]) / search.calls_per_rollout))
        for turn, end in zip(turns, ends, strict=False)
        if turn["operator"] == name
    ]
    return Record(results[::-1])


def next_turn(search: Search, operators: Sequence[Operator]) -> tuple[Operator, int] | None:
    """The operator with the most promise and its rollouts. Until it gains, each trial doubles."""
    full = Turn(search, _round_size(search))
    records = {operator.name: record(search, operator.name) for operator in operators}
    usable = [operator for operator in operators if operator.usable(full)]
    if any(each.gaining for each in records.values()):
        usable = [each for each in usable if not _written_off(search, records[each.name])]
    if not usable:
        return None
    best = max(usable, key=lambda each: (each.urgent(full), records[each.name].promise))
    proven = records[best.name].gained or best.urgent(full)
    on_trial = len(usable) > 1 and not proven and not _hurried(search)
    trial = _TRIAL * 2 ** len(records[best.name].turns)
    return best, min(full.rollouts, trial) if on_trial else full.rollouts


def usual_round(search: Search) -> int:
    rounds = min(_ROUNDS, search.settings.rounds or _ROUNDS)
    size = min(whole_budget(search) // rounds, max(_LARGEST_ROUND, 4 * search.concurrency))
    return max(size, _SMALLEST_ROUND)


def _round_size(search: Search) -> int:
    """The last round takes all that is left."""
    size, left = usual_round(search), spare(search)
    return size if left > 1.4 * size else max(1, left)


def _written_off(search: Search, record: Record) -> bool:
    fair_chance = min(_TRIAL_SHARE * whole_budget(search), _LARGEST_ROUND)
    return not record.gained and len(record.turns) >= 2 and record.cost >= fair_chance


def _hurried(search: Search) -> bool:
    """With so few rounds allowed, none can be spared for a trial."""
    return (search.settings.rounds or _ROUNDS) <= 3
