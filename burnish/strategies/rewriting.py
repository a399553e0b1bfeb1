"""The rewrite operator: several rewrites at once, of which only what helped is kept."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice

from burnish.core import Candidate, Case
from burnish.strategies.attempt import Attempt
from burnish.strategies.blame import blame, concerning
from burnish.strategies.challenging import challenge, whole_only
from burnish.strategies.failures import find_failures, flawless, open_failures, searched_enough
from burnish.strategies.grafting import graft
from burnish.strategies.racing import run_each
from burnish.strategies.rewriter import rewrite
from burnish.strategies.sharing import Operator
from burnish.strategies.standings import Turn

_FAILURES_EACH = 4
_RACED_WHOLE = 2
_ROLLOUTS_EACH = 18  # To find a rewrite's failures, screen it, and pay its share of a race.


class Rewriting(Operator):
    name = "rewrite"

    def usable(self, turn: Turn) -> bool:
        return bool(open_failures(turn)) or not searched_enough(turn)

    def urgent(self, turn: Turn) -> bool:
        """Until a failure is found, no operator has anything to gain."""
        return flawless(turn)

    async def propose(self, turn: Turn) -> None:
        search, siblings = turn.search, _siblings(turn)
        found = await find_failures(turn, siblings * _FAILURES_EACH)
        groups = turn.vocabulary.grouped(found, _FAILURES_EACH)
        groups = list(islice(cycle(groups), min(siblings, 2 * len(groups))))
        await search.log("shown", cases=[case.id for group in groups for case in group])
        await search.stragglers.run(
            {
                (search.round, number): partial(_attempt, turn, group, number)
                for number, group in enumerate(groups)
            }
        )

    async def evaluate(self, turn: Turn, candidates: Sequence[Candidate]) -> None:
        search = turn.search
        attempts = [Attempt.of(turn, each) for each in candidates]
        await run_each(search, [(each.child, each.shown) for each in attempts])
        attempts.sort(key=lambda each: (-each.success, each.child.size, each.child.id))
        grafted = await graft(turn, attempts)
        await search.log("graft", won=grafted)
        await challenge(turn, attempts, grafted=grafted)
        for each in attempts:
            if search.status(each.child) == "pending":
                why = f"{each.result} that it was shown; not raced whole"
                await search.decide(each.child, False, why)


def _siblings(turn: Turn) -> int:
    affordable = max(1 + (turn.rollouts >= _ROLLOUTS_EACH), turn.rollouts // _ROLLOUTS_EACH)
    return min(affordable, _RACED_WHOLE) if whole_only(turn) else affordable


async def _attempt(turn: Turn, cases: Sequence[Case], number: int) -> None:
    search, parent = turn.search, turn.leader
    failures = [search.outcomes(parent)[case.id] for case in cases]
    name = await blame(search, parent, failures, str(number))
    failures = list(concerning(name, failures))
    if not (answer := await rewrite(search, parent.prompts[name], failures, str(number))):
        return
    prompt, shown = answer
    reason = f"'{name}' rewritten for {len(shown)} failure{'s' * (len(shown) != 1)}."
    notes = {"shown": [each.rollout.case.id for each in shown], "blamed": name}
    prompts = parent.replacing(prompt)
    child = Candidate(prompts, (parent.id,), "rewrite", reason, parent.generation + 1, notes)
    if await search.add(child):
        # Screened at once, while slower siblings are still being written.
        await run_each(search, [(child, Attempt.of(turn, child).shown)])
