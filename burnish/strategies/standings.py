"""Who leads a search, and the room that one round has to beat them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from burnish.core import Candidate, Case
from burnish.strategies.racing import Comparison, run_each
from burnish.strategies.search import Search
from burnish.strategies.vocabulary import Vocabulary

_FINAL_SHARE = 0.1
_BLOCKS = 125  # In the budget.
_LARGEST_BLOCK = 128
_CASES_LIKE_ONE_MENDED = 150  # In larger data, a mended case is taken to stand for others.
_USUAL_GAIN = 0.1  # A gain measured with more error than this is believed less than half.


def leaders(search: Search, most: int) -> list[Candidate]:
    """The latest candidates to have led, the present leader first."""
    crowned = [search.candidates[each["candidate"]] for each in search.events("lead")[-most:]]
    return [search.baseline, *crowned][::-1][:most]


def leader(search: Search) -> Candidate:
    return leaders(search, 1)[0]


def whole_budget(search: Search) -> int:
    """The rollouts that the search has had and will have."""
    return search.remaining + round(search.spent / search.calls_per_rollout)


def final_share(search: Search) -> int:
    """The rollouts kept for choosing among the finalists."""
    return min(int(_FINAL_SHARE * whole_budget(search)), 3 * len(search.validation))


def spare(search: Search) -> int:
    return search.remaining - final_share(search)


def block_size(search: Search) -> int:
    """The fewest cases that a race takes at once. `Turn.block` may be more."""
    budget = whole_budget(search)
    return 32 if budget >= 3000 else max(4, min(16, budget // 20))


@dataclass
class Turn:
    """One operator's round. `rollouts` is a guide: a race that has begun is finished."""

    search: Search
    rollouts: int

    @property
    def leader(self) -> Candidate:
        return leader(self.search)

    @cached_property
    def block(self) -> int:
        """A long search holds many races, and one bad winner can undo it, so each is surer."""
        generous = min(whole_budget(self.search) // _BLOCKS, len(self.search.validation) // 2)
        return max(block_size(self.search), min(generous, _LARGEST_BLOCK))

    @cached_property
    def train(self) -> dict[str, Case]:
        return {case.id: case for case in self.search.train}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.search.train)

    def held_out(self, blocks: int = 1) -> Sequence[Case]:
        return self.search.validation[: blocks * self.block]

    def scored(self, candidate: Candidate) -> list[Case]:
        """The train cases that a candidate has been scored on, whichever answered first."""
        return [
            self.train[id] for id in sorted(self.search.outcomes(candidate)) if id in self.train
        ]

    async def enter(self, candidate: Candidate) -> bool:
        """Add a candidate. True if it awaits a race, as it may already after a crash."""
        return await self.search.add(candidate) or self.search.status(candidate) == "pending"

    async def settle(
        self, candidate: Candidate, result: Comparison, *, won: bool, mended: float = 0.0
    ) -> bool:
        """Crown a challenger or reject it. `mended` is its net gain on the cases it was shown."""
        why = f"{result} against the leader"
        if won:
            error = result.noise / max(1, result.cases)
            believed = max(0.0, result.gain) / (1 + (error / _USUAL_GAIN) ** 2)
            gain = believed + mended / min(len(self.train), _CASES_LIKE_ONE_MENDED)
            await self.search.log(
                "lead", candidate=candidate.id, round=self.search.round, gain=gain
            )
            await run_each(self.search, [(candidate, self.held_out())])
        await self.search.decide(candidate, won, why)
        return won
