"""The default strategy: every operator, each given budget by what it gains."""

from collections.abc import Sequence
from dataclasses import dataclass

from burnish.core import Candidate
from burnish.strategies.climb import Climb
from burnish.strategies.demos import can_use_demos, improve_demos
from burnish.strategies.racing import compare, race
from burnish.strategies.rewriting import Rewriting
from burnish.strategies.sharing import Operator
from burnish.strategies.shortening import Shortening
from burnish.strategies.standings import Turn

_CREDIT = 0.5  # The challenger was picked for its train scores, so they flatter it.
_SURE_OF_A_SWAP = 0.6
_SURE_OF_A_FIRST_SET = 0.93  # Demos make every call dearer for good.


class ChoosingDemos(Operator):
    name = "demos"

    def usable(self, turn: Turn) -> bool:
        return can_use_demos(turn.search)

    async def propose(self, turn: Turn) -> None:
        """Sets of demos are made as they are raced, each from what the last one got wrong."""

    async def evaluate(self, turn: Turn, candidates: Sequence[Candidate]) -> None:
        search, leader = turn.search, turn.leader
        rollouts = max(turn.rollouts // 2, turn.rollouts - turn.block)
        challenger = await improve_demos(search, leader, rollouts)
        if challenger is None or challenger.id == leader.id:
            return
        demos = [demo.inputs for prompt in challenger.prompts.values() for demo in prompt.demos]
        unseen = [case for case in turn.scored(challenger) if case.inputs not in demos]
        head_start = _CREDIT * compare(search, challenger, leader, unseen).net
        had_demos = any(prompt.demos for prompt in leader.prompts.values())
        sure = _SURE_OF_A_SWAP if had_demos else _SURE_OF_A_FIRST_SET
        result = await race(
            *(search, challenger, leader, turn.held_out(2), turn.block),
            head_start=head_start,
            settled=(sure - 0.3, max(sure, 0.8)),
        )
        await turn.settle(challenger, result, won=result.chance > sure)


@dataclass(frozen=True)
class Auto(Climb):
    name = "auto"
    operators = (ChoosingDemos(), Rewriting(), Shortening())
