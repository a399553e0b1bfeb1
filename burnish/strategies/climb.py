"""A strategy made of operators that take turns to challenge one leader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from burnish.core import Candidate, Case
from burnish.strategies.base import Selection, Strategy
from burnish.strategies.failures import PERFECT, searched_enough
from burnish.strategies.racing import compare, halve, race
from burnish.strategies.search import Search
from burnish.strategies.sharing import PATIENCE, Operator, next_turn
from burnish.strategies.standings import Turn, block_size, final_share, leader, spare

_FINALISTS = 4
_UPSET = 0.8  # The leader has beaten its ancestors once, so they must be this sure to unseat it.
_CLEAR = 0.95


@dataclass(frozen=True)
class Climb(Strategy):
    """Untried operators get their first turns in the order of `operators`."""

    operators: ClassVar[Sequence[Operator]]

    def baseline_cases(self, search: Search) -> Sequence[Case]:
        return search.validation[: block_size(search)]

    async def propose(self, search: Search) -> None:
        if not self._turn(search) and (chosen := next_turn(search, self.operators)):
            operator, rollouts = chosen
            plan = {"operator": operator.name, "rollouts": rollouts, "spent": search.spent}
            await search.log("turn", round=search.round, **plan)
        if current := self._turn(search):
            await current[0].propose(current[1])

    async def evaluate(self, search: Search, candidates: Sequence[Candidate]) -> None:
        if current := self._turn(search):
            await current[0].evaluate(current[1], candidates)
        for candidate in search.having("pending"):
            led = candidate.id == leader(search).id
            await search.decide(candidate, led, "" if led else "another went forward")

    async def select(self, search: Search) -> Selection:
        return Selection(leader(search), self._reason_to_stop(search))

    async def choose(self, search: Search) -> Candidate:
        best, cases = leader(search), search.validation
        accepted = [each for each in search.having("accepted") if each is not search.baseline]
        finalists = {each.id: each for each in (best, *accepted[::-1]) if each in accepted}
        rollouts = min(search.remaining, 2 * final_share(search)) - block_size(search)
        ranking = await halve(search, list(finalists.values())[:_FINALISTS], cases, rollouts)
        if ranking and _unseats(search, ranking[0], best):
            best = ranking[0]
        return best if await beats_baseline(search, best) else search.baseline

    def _turn(self, search: Search) -> tuple[Operator, Turn] | None:
        for plan in search.events("turn")[-1:]:
            if plan["round"] == search.round:
                operator = next(each for each in self.operators if each.name == plan["operator"])
                return operator, Turn(search, plan["rollouts"])
        return None

    def _reason_to_stop(self, search: Search) -> str | None:
        turn = Turn(search, 0)
        values = (each.grade.value or 0 for each in search.outcomes(turn.leader).values())
        if searched_enough(turn) and all(value >= PERFECT for value in values):
            return "the best prompts got every case right that they were tried on"
        if spare(search) < turn.block:
            return "the budget was spent"
        gained = [lead["round"] for lead in search.events("lead")[-PATIENCE:] if lead["gain"] > 0]
        if search.round - max(gained, default=0) >= PATIENCE:
            return f"{PATIENCE} rounds in a row brought no gain"
        return None if next_turn(search, self.operators) else "nothing was left to try"


def _unseats(search: Search, finalist: Candidate, leader: Candidate) -> bool:
    result = compare(search, finalist, leader, search.validation)
    tied = result.cases >= len(search.validation) and result.net >= 0
    return result.chance > _UPSET or (tied and finalist.size < leader.size)


async def beats_baseline(search: Search, best: Candidate) -> bool:
    """On validation, or clearly on train where validation cannot tell them apart."""
    if best.id == search.baseline.id:
        return True
    baseline, block = search.baseline, 2 * block_size(search)
    result = compare(search, best, baseline, search.validation)
    if result.chance <= _CLEAR:
        cases = search.validation[: max(block, 4 * final_share(search))]
        result = await race(search, best, baseline, cases, block, settled=(1 - _CLEAR, _CLEAR))
    return result.ahead or (not result.net and compare(search, best, baseline, search.train).ahead)
