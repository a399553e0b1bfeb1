"""Racing the leader against itself plus every passage that has put a case right."""

from collections.abc import Sequence
from itertools import islice
from statistics import fmean

from burnish.core import Candidate, Case
from burnish.strategies.attempt import Attempt, credit, lifts
from burnish.strategies.bisecting import tried_edits
from burnish.strategies.merging import HELPED, Edit, merged, proven_edits, rivals_edits
from burnish.strategies.racing import compare, race, run_each
from burnish.strategies.standings import Turn, leaders

_RIVALS = 32
_PAST_LEADERS = 4
# Each passage comes with evidence of its own, so the race looks only for harm.
_SETTLED = (0.05, 0.7)


async def graft(turn: Turn, attempts: Sequence[Attempt]) -> bool:
    """Whether a graft was made and took the lead."""
    edits = [edit for attempt in attempts for edit in proven_edits(attempt)]
    edits += await tried_edits(turn, attempts, edits)
    edits += [edit for rival in _rivals(turn) for edit in rivals_edits(turn, rival)]
    candidate, made = merged(turn, sorted(edits, key=lambda edit: -len(edit.cases)))
    if not made or not await turn.enter(candidate):
        return False
    donors = {edit.donor.id for edit in made}
    mended = [case for each in attempts if each.child.id in donors for case in each.mended]
    targets = {case.id: case for case in (*mended, *(c for edit in made for c in edit.cases))}
    return await _prove(turn, candidate, list(targets.values()), _neighbours(turn, made, mended))


async def _prove(
    turn: Turn, candidate: Candidate, targets: Sequence[Case], neighbours: Sequence[Case]
) -> bool:
    """It must mend its targets again, now without the rest of the rewrites, and harm no others."""
    search, leader, half = turn.search, turn.leader, turn.block // 2
    cases = [*[case for case in neighbours if case not in targets][:half], *turn.held_out(2)]
    first = cases[: turn.block + half]
    await run_each(search, [(candidate, [*targets, *first]), (leader, first)])
    again = compare(search, candidate, leader, targets)
    if fmean(lifts(turn, candidate, leader, targets).values() or [0]) < HELPED:
        await search.decide(candidate, False, f"{again} that its passages had mended")
        return False
    head_start = credit(turn) * again.net
    result = await race(
        search, candidate, leader, cases, len(first), head_start=head_start, settled=_SETTLED
    )
    return await turn.settle(candidate, result, won=result.ahead, mended=again.net)


def _rivals(turn: Turn) -> list[Candidate]:
    """Recent candidates and past leaders, which may win cases that the leader loses."""
    search = turn.search
    recent = islice(reversed(search.history.candidates.values()), _RIVALS)
    rivals = {each.id: each for each in (*recent, *leaders(search, _PAST_LEADERS))}
    return [rivals[id] for id in sorted(rivals) if search.status(rivals[id]) != "pending"]


def _neighbours(turn: Turn, edits: Sequence[Edit], mended: Sequence[Case]) -> list[Case]:
    """For each new passage, another case that it is about: there it generalizes or does harm."""
    taken, chosen = {case.id for case in mended}, []
    for passage in (passage for edit in edits for passage in edit.add):
        if near := [case for case in turn.vocabulary.near(passage.text) if case.id not in taken]:
            chosen.append(turn.search.rng(passage.text).choice(near))
            taken.add(chosen[-1].id)
    return chosen
