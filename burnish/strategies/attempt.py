"""A rewrite, with the failures that it was made for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from burnish.core import Candidate, Case
from burnish.strategies.racing import Comparison, compare, scores
from burnish.strategies.sharing import record
from burnish.strategies.standings import Turn

_CREDIT = 0.5
_FULL_LIFT = 0.25  # On a graded score, a rise of this much counts like a wrong answer put right.


def credit(turn: Turn) -> float:
    """What a case that a rewrite was made for counts for in a race, since it flatters the rewrite.

    Where only demos have ever helped, the rewriter's successes are probably luck.
    """
    doubted = record(turn.search, "demos").gained and not record(turn.search, "rewrite").gained
    return 0.0 if doubted else _CREDIT


def lift(before: float, after: float) -> float:
    """How far a case was put right, from -1 to 1."""
    return max(-1.0, min(1.0, (after - before) / (min(1 - before, _FULL_LIFT) or _FULL_LIFT)))


def lifts(
    turn: Turn, child: Candidate, parent: Candidate, cases: Sequence[Case]
) -> dict[str, float]:
    """The child's lift on each case, by case id."""
    after, before = scores(turn.search, child, cases), scores(turn.search, parent, cases)
    return {id: lift(was, after[id]) for id, was in before.items() if id in after}


@dataclass(frozen=True)
class Attempt:
    turn: Turn
    child: Candidate
    parent: Candidate
    shown: Sequence[Case]

    @classmethod
    def of(cls, turn: Turn, child: Candidate) -> Self:
        shown = [turn.train[id] for id in child.notes["shown"]]
        return cls(turn, child, turn.search.candidates[child.parents[0]], shown)

    @property
    def result(self) -> Comparison:
        return compare(self.turn.search, self.child, self.parent, self.shown)

    @property
    def lifts(self) -> dict[str, float]:
        return lifts(self.turn, self.child, self.parent, self.shown)

    @property
    def mended(self) -> list[Case]:
        return [self.turn.train[id] for id, lift in self.lifts.items() if lift > 0]

    @property
    def success(self) -> float:
        """The share of its cases that the child put right."""
        return sum(self.lifts.values()) / len(self.shown)

    @property
    def unmatched(self) -> float:
        """The share of its cases that the child put right and the leader has not."""
        over_leader = lifts(self.turn, self.child, self.turn.leader, self.shown)
        return sum((self.lifts | over_leader).values()) / len(self.shown)
