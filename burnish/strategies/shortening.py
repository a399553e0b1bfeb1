"""The shorten operator: the same scores from fewer characters."""

from collections.abc import Sequence
from dataclasses import replace

from burnish.core import Candidate, Case, Prompt
from burnish.strategies.passages import Change
from burnish.strategies.racing import race
from burnish.strategies.rewriter import shorten
from burnish.strategies.sharing import Operator
from burnish.strategies.standings import Turn

_GROWN = 1200  # Characters beyond the starting prompt's before shortening is worth a round.
_CROWDED = 0.8  # Past this share of the length cap, rewrites begin to be rejected.
_WORTH_A_RACE = 0.9
_REST = 3  # Rounds.


class Shortening(Operator):
    name = "shorten"

    def usable(self, turn: Turn) -> bool:
        recent = turn.search.events("turn")[-_REST:]
        rested = all(each["operator"] != self.name for each in recent)
        return rested and (self.urgent(turn) or _growth(turn, _most_grown(turn)) > _GROWN)

    def urgent(self, turn: Turn) -> bool:
        prompt = _most_grown(turn)
        cap = turn.search.max_length(prompt.name)
        return _growth(turn, prompt) > 0 and len(prompt.text) > _CROWDED * cap

    async def propose(self, turn: Turn) -> None:
        leader, prompt = turn.leader, _most_grown(turn)
        if not (shorter := await shorten(turn.search, prompt, "shorten")):
            return
        if len(shorter.text) > _WORTH_A_RACE * len(prompt.text):
            await turn.search.log("rejected", why="hardly shorter", detail="hardly shorter")
            return
        reason = (
            f"'{prompt.name}' cut from {len(prompt.text):,} to {len(shorter.text):,} characters."
        )
        child = Candidate(leader.replacing(shorter), (leader.id,), self.name, reason)
        await turn.search.add(replace(child, generation=leader.generation + 1))

    async def evaluate(self, turn: Turn, candidates: Sequence[Candidate]) -> None:
        for child in candidates:
            cases = [*_at_risk(turn, child)[: turn.block], *turn.held_out(2)]
            result = await race(turn.search, child, turn.leader, cases, turn.block)
            await turn.settle(child, result, won=result.cases > 0 and result.net >= 0)


def _growth(turn: Turn, prompt: Prompt) -> int:
    return len(prompt.text) - len(turn.search.baseline.prompts[prompt.name].text)


def _most_grown(turn: Turn) -> Prompt:
    return max(turn.leader.prompts.values(), key=lambda prompt: _growth(turn, prompt))


def _at_risk(turn: Turn, child: Candidate) -> list[Case]:
    """Two cases for each passage that went, since a loss shows there first."""
    cases = {
        case.id: case
        for name, prompt in turn.leader.prompts.items()
        for passage in Change(prompt.text, child.prompts[name].text).removed
        for case in turn.vocabulary.near(passage.text)[:2]
    }
    return turn.search.rng("at risk").sample(list(cases.values()), len(cases))
