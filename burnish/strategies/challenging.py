"""Racing rewrites whole, for what no single passage explains: general advice, or a fresh start."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from burnish.core import Candidate, Case
from burnish.strategies.attempt import Attempt, credit
from burnish.strategies.failures import PERFECT
from burnish.strategies.merging import changes, merged, whole_edits
from burnish.strategies.racing import Comparison, compare, race, run_each, scores, together
from burnish.strategies.standings import Turn, block_size, spare

_CHALLENGERS = 3
_SURE = 0.7
_SETTLED = (0.35, 0.8)
_PROMISING = 0.3  # The share of its failures that a rewrite put right; one in four is often luck.
_PROMISING_AFTER_A_GRAFT = 0.5
_MUCH_LEFT_OUT = 200  # Characters.
_MAY_LOSE = 0.25


class _Heat(NamedTuple):
    attempt: Attempt
    runner: Candidate
    result: Comparison
    mended: float


def whole_only(turn: Turn) -> bool:
    """Whether the latest rewrites could not be taken apart, so that each needs its own race."""
    recent = turn.search.events("graft")[-2:]
    return bool(recent) and not any(each["won"] for each in recent)


async def challenge(turn: Turn, attempts: Sequence[Attempt], *, grafted: bool) -> None:
    heats = await together(*(_heat(turn, each) for each in _hopefuls(turn, attempts, grafted)))
    # Where whole rewrites are the only way up, many small steps gain more than a few sure ones.
    crowned, sure = False, 0.5 if credit(turn) and whole_only(turn) else _SURE
    for attempt, runner, result, mended in sorted(heats, key=lambda heat: -heat.result.chance):
        if runner.id == turn.leader.id:
            continue
        if result.chance <= sure:
            await turn.settle(runner, result, won=False)
        elif not crowned:
            crowned = await turn.settle(runner, result, won=True, mended=mended)
        else:
            await turn.search.decide(runner, True, f"{result} against the last leader")
            await _join(turn, attempt, result)


def _hopefuls(turn: Turn, attempts: Sequence[Attempt], grafted: bool) -> list[Attempt]:
    ranked = sorted(attempts, key=lambda each: -each.unmatched)
    bar = _PROMISING_AFTER_A_GRAFT if grafted else _PROMISING
    room = min(
        _CHALLENGERS,
        turn.rollouts // (2 * block_size(turn.search)),
        spare(turn.search) // turn.block,
    )
    if hopefuls := [each for each in ranked if each.unmatched > bar][:room]:
        return hopefuls
    if not grafted:
        return [each for each in ranked[:1] if each.unmatched > 0]
    # What a good rewrite says beyond its own failures can only be judged on other cases.
    rich = [each for each in attempts if each.success > _PROMISING and _much_left_out(turn, each)]
    return rich[: spare(turn.search) >= turn.block]


def _much_left_out(turn: Turn, attempt: Attempt) -> bool:
    new = (each for change in changes(turn.leader, attempt.child).values() for each in change.added)
    return sum(len(passage.text) for passage in new) >= _MUCH_LEFT_OUT


async def _heat(turn: Turn, attempt: Attempt) -> _Heat:
    search, leader = turn.search, turn.leader
    runner = await _patched(turn, attempt) or attempt.child
    await run_each(search, [(leader, attempt.shown)])
    mended = compare(search, runner, leader, attempt.shown).net
    cases = [*_others(turn, attempt.shown), *turn.held_out()]
    head_start = credit(turn) * mended
    result = await race(
        search, runner, leader, cases, turn.block, head_start=head_start, settled=_SETTLED
    )
    return _Heat(attempt, runner, result, mended)


async def _patched(turn: Turn, attempt: Attempt) -> Candidate | None:
    """The rewrite's change made to the leader, if that does about as well as the rewrite itself."""
    patched, made = merged(turn, whole_edits(attempt))
    afresh = any(not edit.change.is_edit for edit in made) and attempt.parent.id == turn.leader.id
    if not made or afresh or not await turn.enter(patched):
        return None
    await run_each(turn.search, [(patched, attempt.shown)])
    result = compare(turn.search, patched, attempt.child, attempt.shown)
    if result.net >= -_MAY_LOSE * attempt.result.net:
        return patched
    await turn.search.decide(patched, False, f"{result} against the rewrite that it came from")
    return None


async def _join(turn: Turn, attempt: Attempt, evidence: Comparison) -> None:
    """Add a second winner's change to the first's, if it won on more than its own failures."""
    joined, made = merged(turn, whole_edits(attempt))
    if made and evidence.net > 0 and await turn.enter(joined):
        cases, head_start = turn.held_out(), credit(turn) * (evidence.net + evidence.head_start)
        result = await race(
            turn.search, joined, turn.leader, cases, turn.block, head_start=head_start
        )
        await turn.settle(joined, result, won=result.ahead)


def _others(turn: Turn, shown: Sequence[Case]) -> list[Case]:
    """A block of train cases that a rewrite was not made for, on which the leader has run.

    Those were picked as likely failures, where harm cannot show, so the leader's successes are
    given their true share.
    """
    known = [case for case in turn.scored(turn.leader) if case not in shown]
    turn.search.rng("others").shuffle(known)
    values = scores(turn.search, turn.leader, known)
    known.sort(key=lambda case: values[case.id] < PERFECT)
    held_out = scores(turn.search, turn.leader, turn.held_out(2)).values()
    successes = round(turn.block * fmean([value >= PERFECT for value in held_out] or [0.5]))
    return known[:successes] + known[successes:][::-1][: turn.block - successes]
