"""The rewrite operator: several rewrites at once, of which only what helped is kept."""

from collections.abc import Sequence
from itertools import cycle, islice
from statistics import fmean

from burnish.core import Candidate, Case, Outcome
from burnish.strategies.failures import PERFECT, find_failures, open_failures, searched_enough
from burnish.strategies.merging import Edit, lifts, merged, proven_edits, rivals_edits, whole_edits
from burnish.strategies.racing import Comparison, compare, race, scores, together
from burnish.strategies.rewriter import rewrite
from burnish.strategies.sharing import Operator
from burnish.strategies.standings import Turn, leaders, spare

_FAILURES_EACH = 4
_ROLLOUTS_EACH = 18  # To find a rewrite's failures, screen it, and pay its share of a race.
_RIVALS = 32
_CHALLENGERS = 3
_CREDIT = 0.5  # The cases that a rewrite was made for flatter it, so they count for less.
_SURE = 0.7


class Rewriting(Operator):
    name = "rewrite"

    def usable(self, turn: Turn) -> bool:
        return bool(open_failures(turn)) or not searched_enough(turn)

    async def propose(self, turn: Turn) -> None:
        siblings = max(1 + (turn.rollouts >= _ROLLOUTS_EACH), turn.rollouts // _ROLLOUTS_EACH)
        if _grafts_have_failed(turn):
            siblings = min(siblings, _CHALLENGERS + 1)  # More could not be raced.
        found = await find_failures(turn, siblings * _FAILURES_EACH)
        groups = turn.vocabulary.grouped(found, _FAILURES_EACH)
        groups = list(islice(cycle(groups), min(siblings, 2 * len(groups))))
        shown = [case.id for group in groups for case in group]
        await turn.search.log("shown", cases=shown)
        await together(*(_rewrite(turn, group, number) for number, group in enumerate(groups)))

    async def evaluate(self, turn: Turn, candidates: Sequence[Candidate]) -> None:
        search = turn.search
        children = [each for each in candidates if "shown" in each.notes]
        await together(*(search.run(child, _shown(turn, child)) for child in children))
        children.sort(key=lambda child: (-_unmatched(turn, child), child.size, child.id))
        grafted = await _graft(turn, children)
        await search.log("graft", won=grafted)
        await _challenge(turn, children, grafted=grafted)
        for child in children:
            if search.status(child) == "pending":
                result = compare(search, child, _parent(turn, child), _shown(turn, child))
                await search.decide(child, False, f"{result} that it was shown; not raced whole")


def _grafts_have_failed(turn: Turn) -> bool:
    recent = turn.search.events("graft")[-2:]
    return bool(recent) and not any(each["won"] for each in recent)


async def _rewrite(turn: Turn, cases: Sequence[Case], number: int) -> None:
    search, parent = turn.search, turn.leader
    failures = [search.outcomes(parent)[case.id] for case in cases]
    name = _blamed(turn, failures, number)
    if not (answer := await rewrite(search, parent.prompts[name], failures, str(number))):
        return
    prompt, shown = answer
    reason = f"'{name}' rewritten for {len(shown)} failure{'s' * (len(shown) != 1)}."
    notes = {"shown": [each.rollout.case.id for each in shown]}
    prompts = parent.replacing(prompt)
    child = Candidate(prompts, (parent.id,), "rewrite", reason, parent.generation + 1, notes)
    if await search.add(child):
        # Screened at once, so that a slow sibling holds up nothing but itself.
        await search.run(child, _shown(turn, child))


def _blamed(turn: Turn, failures: Sequence[Outcome], number: int) -> str:
    used = {name for each in failures for call in each.rollout.calls for name in call.prompts}
    names = [name for name in turn.leader.prompts if name in used] or list(turn.leader.prompts)
    return names[(turn.search.round + number) % len(names)]


async def _graft(turn: Turn, children: Sequence[Candidate]) -> bool:
    """Race the leader against itself plus every passage that has put a case right."""
    search, leader = turn.search, turn.leader
    edits = [
        edit
        for child in children
        for edit in proven_edits(turn, child, _parent(turn, child), _shown(turn, child))
    ]
    edits += [edit for rival in _rivals(turn) for edit in rivals_edits(turn, rival)]
    graft, made = merged(turn, sorted(edits, key=lambda edit: -len(edit.cases)))
    if not made or not await _entered(turn, graft):
        return False
    donors = {edit.donor.id for edit in made}
    targets = _improved(turn, children, donors) + [case for edit in made for case in edit.cases]
    cases = [*_neighbours(turn, made, targets)[: turn.block // 2], *turn.held_out(2)]
    block = turn.block + turn.block // 2
    first = cases[:block]
    await together(search.run(graft, [*targets, *first]), search.run(leader, first))
    mended = compare(search, graft, leader, targets).net
    kept = sum(lifts(turn, graft, leader, targets).values()) >= len({c.id for c in targets}) / 2
    result = compare(search, graft, leader, first, _CREDIT * mended)
    if kept:
        result = await race(
            search, graft, leader, cases, block, head_start=_CREDIT * mended, settled=(0.05, _SURE)
        )
    return await turn.settle(graft, result, won=kept and result.ahead, mended=mended)


async def _challenge(turn: Turn, children: Sequence[Candidate], *, grafted: bool) -> None:
    """Race the children whose gains the leader still lacks: general advice, or a fresh start."""
    share = {child.id: _unmatched(turn, child) / len(child.notes["shown"]) for child in children}
    ranked = sorted(children, key=lambda child: -share[child.id])
    room = min(_CHALLENGERS, turn.rollouts // (2 * turn.block), spare(turn.search) // turn.block)
    hopeful = [child for child in ranked if share[child.id] > (0.5 if grafted else 0.3)][:room]
    if not grafted:
        hopeful = hopeful or [child for child in ranked[:1] if share[child.id] > 0]
    heats = await together(*(_heat(turn, child) for child in hopeful))
    crowned = False
    for child, runner, result in sorted(heats, key=lambda heat: -heat[2].chance):
        mended = result.head_start / _CREDIT
        if result.chance <= _SURE:
            await turn.settle(runner, result, won=False)
        elif not crowned:
            crowned = await turn.settle(runner, result, won=True, mended=mended)
        else:
            await turn.search.decide(runner, True, f"{result} against the last leader")
            await _join(turn, child, result)


async def _heat(turn: Turn, child: Candidate) -> tuple[Candidate, Candidate, Comparison]:
    """Race the child's change made to the leader, or the child itself if that does better."""
    search, leader, shown = turn.search, turn.leader, _shown(turn, child)
    runner = child
    patched, made = merged(turn, whole_edits(turn, child, _parent(turn, child), shown))
    fresh_start = any(not edit.change.is_edit for edit in made) and leader.id in child.parents
    if made and not fresh_start and await search.add(patched):
        await search.run(patched, shown)
        result = compare(search, patched, child, shown)
        if result.net >= -0.25 * compare(search, child, _parent(turn, child), shown).net:
            runner = patched
        else:
            await search.decide(patched, False, f"{result} against the rewrite that it came from")
    await search.run(leader, shown)
    head_start = _CREDIT * compare(search, runner, leader, shown).net
    cases = [*_others(turn, shown, turn.block), *turn.held_out()]
    result = await race(search, runner, leader, cases, turn.block, head_start=head_start)
    return child, runner, result


async def _join(turn: Turn, child: Candidate, evidence: Comparison) -> None:
    """Add a second winner's change to the first's."""
    shown = _shown(turn, child)
    joined, made = merged(turn, whole_edits(turn, child, _parent(turn, child), shown))
    if made and await turn.search.add(joined):
        cases, head_start = turn.held_out(), _CREDIT * (evidence.net + evidence.head_start)
        result = await race(
            turn.search, joined, turn.leader, cases, turn.block, head_start=head_start
        )
        await turn.settle(joined, result, won=result.ahead)


async def _entered(turn: Turn, candidate: Candidate) -> bool:
    """Whether it is waiting to be raced: it may be one of the children, or left by a crash."""
    return await turn.search.add(candidate) or turn.search.status(candidate) == "pending"


def _shown(turn: Turn, child: Candidate) -> list[Case]:
    return [turn.train[id] for id in child.notes["shown"]]


def _parent(turn: Turn, child: Candidate) -> Candidate:
    return turn.search.candidates[child.parents[0]]


def _unmatched(turn: Turn, child: Candidate) -> float:
    """How many of its cases the child put right and the leader has not."""
    shown = _shown(turn, child)
    lift = lifts(turn, child, _parent(turn, child), shown) | lifts(turn, child, turn.leader, shown)
    return sum(lift.values())


def _improved(turn: Turn, children: Sequence[Candidate], donors: set[str]) -> list[Case]:
    return [
        turn.train[id]
        for child in children
        if child.id in donors
        for id, lift in lifts(turn, child, _parent(turn, child), _shown(turn, child)).items()
        if lift > 0
    ]


def _rivals(turn: Turn) -> list[Candidate]:
    """Recent candidates and past leaders, which may win cases that the leader loses."""
    search = turn.search
    recent = [search.candidates[id] for id in islice(reversed(search.candidates), _RIVALS)]
    rivals = {each.id: each for each in (*recent, *leaders(search, 4))}
    return [rival for rival in rivals.values() if search.status(rival) != "pending"]


def _neighbours(turn: Turn, edits: Sequence[Edit], targets: Sequence[Case]) -> list[Case]:
    """For each new passage, another case that it is about: there it generalizes or does harm."""
    taken, chosen = {case.id for case in targets}, []
    for passage in (passage for edit in edits for passage in edit.add):
        if near := [case for case in turn.vocabulary.near(passage.text) if case.id not in taken]:
            chosen.append(turn.search.rng(passage.text).choice(near))
            taken.add(chosen[-1].id)
    return chosen


def _others(turn: Turn, shown: Sequence[Case], count: int) -> list[Case]:
    """Train cases that a child was not made for, and on which the leader's score is free.

    Those were picked as likely failures, where harm cannot show, so the leader's successes are
    given their true share.
    """
    known = [case for case in turn.scored(turn.leader) if case not in shown]
    turn.search.rng("others").shuffle(known)
    values = scores(turn.search, turn.leader, known)
    known.sort(key=lambda case: values[case.id] < PERFECT)
    held_out = scores(turn.search, turn.leader, turn.held_out(2)).values()
    successes = round(count * fmean([value >= PERFECT for value in held_out] or [0.5]))
    return known[:successes] + known[successes:][::-1][: count - successes]
