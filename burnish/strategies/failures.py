"""Finding cases that the leader gets wrong, at the price of few that it gets right."""

from collections import Counter

from burnish.core import Case
from burnish.strategies.racing import run_each, scores
from burnish.strategies.standings import Turn, leaders, whole_budget

PERFECT = 0.999
_UNKNOWN = 0.4  # Between an ancestor's failure and its success, so unseen cases are tried second.
_PER_TRY = 0.3
_ANCESTORS = 8
_ROUNDS_REMEMBERED = 12
_ENOUGH_TO_CALL_PERFECT = (100, 1000)  # A tenth of the budget, within these bounds.


async def find_failures(turn: Turn, wanted: int) -> list[Case]:
    """Failures of the leader: the worst first, and those that rewrites have not mended last."""
    search, tries = turn.search, _tries(turn)
    suspects = _suspects(turn, tries)
    unrun = [case for case in suspects if case.id not in search.outcomes(turn.leader)]
    room = max(wanted, turn.rollouts // 2)
    for enough in (wanted, wanted // 2):
        if (have := len(open_failures(turn))) >= enough:
            break
        batch = unrun[: min(room, max(2 * (wanted - have), turn.block))]
        await run_each(search, [(turn.leader, batch)])
        unrun, room = unrun[len(batch) :], room - len(batch)
        if room < turn.block and open_failures(turn):
            break  # So few more cases are not worth another wait.
    found = open_failures(turn)
    values = scores(search, turn.leader, found)
    search.rng("failures").shuffle(found)
    return sorted(found, key=lambda case: values[case.id] + _PER_TRY * tries[case.id])[:wanted]


def _failures(turn: Turn) -> list[Case]:
    values = scores(turn.search, turn.leader, turn.scored(turn.leader))
    return [turn.train[id] for id, value in values.items() if value < PERFECT]


def open_failures(turn: Turn) -> list[Case]:
    """The leader's known failures, less those that rewrite after rewrite has not mended."""
    tries = _tries(turn)
    most = max(4, min(12, whole_budget(turn.search) // len(turn.train)))
    return [case for case in _failures(turn) if tries[case.id] < most]


def searched_enough(turn: Turn) -> bool:
    """Whether the leader has run on so many train cases that more would show little new."""
    least, most = _ENOUGH_TO_CALL_PERFECT
    enough = max(least, min(most, whole_budget(turn.search) // 10))
    return len(turn.scored(turn.leader)) >= min(len(turn.train), enough)


def flawless(turn: Turn) -> bool:
    outcomes = turn.search.outcomes(turn.leader).values()
    return all((each.grade.value or 0) >= PERFECT for each in outcomes)


def _tries(turn: Turn) -> Counter[str]:
    recent = turn.search.events("shown")[-_ROUNDS_REMEMBERED:]
    return Counter(id for event in recent for id in event["cases"])


def _suspects(turn: Turn, tries: Counter[str]) -> list[Case]:
    """Train cases, ordered by how the nearest ancestor that met each one did on it."""
    search, rng = turn.search, turn.search.rng("suspects")
    sample = rng.sample(search.train, min(len(search.train), max(500, 4 * turn.rollouts)))
    expected = dict.fromkeys((case.id for case in sample), _UNKNOWN)
    for age, ancestor in reversed(list(enumerate(leaders(search, _ANCESTORS)))):
        for id, value in scores(search, ancestor, turn.scored(ancestor)).items():
            expected[id] = value * (1 - age / 100)  # The oldest success is the least sure.
    return [
        turn.train[id]
        for id in sorted(expected, key=lambda id: expected[id] + _PER_TRY * tries[id])
    ]
