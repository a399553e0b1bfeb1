"""Finding by trial which passage put a case right, where shared words do not tell."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from burnish.core import Case
from burnish.prompts.guard import Rejected, guard_text
from burnish.strategies.attempt import Attempt, credit, lift
from burnish.strategies.merging import HELPED, Edit, changes
from burnish.strategies.passages import Change, Passage
from burnish.strategies.racing import scores, together
from burnish.strategies.standings import Turn, spare

_SPLITS = 3  # So a long rewrite is cut into eighths at most.
_ROLLOUTS_A_CASE = 5


async def tried_edits(turn: Turn, attempts: Sequence[Attempt], known: Sequence[Edit]) -> list[Edit]:
    """Edits for the mended cases that `known` does not account for.

    A few such cases are luck, so nothing is spent on them unless they are most of all.
    """
    explained = {(edit.donor.id, case.id) for edit in known for case in edit.cases}
    left = [(each, _unexplained(each, explained)) for each in attempts]
    if sum(len(cases) for _, cases in left) <= 2 * len(explained) or not credit(turn):
        return []
    room, jobs = spare(turn.search) - turn.block, []
    for attempt, cases in left:
        name = attempt.child.notes["blamed"]
        change = changes(attempt.parent, attempt.child).get(name)
        if cases and change and len(change.added) > 1 and room >= _ROLLOUTS_A_CASE * len(cases):
            room -= _ROLLOUTS_A_CASE * len(cases)
            jobs.append(_Trial(attempt, name, change).split(change.added, cases, _SPLITS))
    return [edit for edits in await together(*jobs) for edit in edits]


def _unexplained(attempt: Attempt, explained: Collection[tuple[str, str]]) -> list[Case]:
    return [
        attempt.turn.train[id]
        for id, value in attempt.lifts.items()
        if value > HELPED and (attempt.child.id, id) not in explained
    ]


@dataclass(frozen=True)
class _Trial:
    attempt: Attempt
    name: str
    change: Change

    async def split(
        self, passages: Sequence[Passage], cases: Sequence[Case], splits: int
    ) -> list[Edit]:
        """Each half is added to the parent alone, and followed for the cases that it mends."""
        middle = len(passages) // 2
        halves = passages[:middle], passages[middle:]
        first, second = await together(*(self._mended(half, cases) for half in halves))
        # A case that both halves mend is one that any change of wording may flip.
        own = ([c for c in first if c not in second], [c for c in second if c not in first])
        found = await together(*map(partial(self._follow, splits - 1), halves, own))
        return [edit for edits in found for edit in edits]

    async def _follow(
        self, splits: int, passages: Sequence[Passage], mended: Sequence[Case]
    ) -> list[Edit]:
        if not mended:
            return []
        if len(passages) > 1 and splits:
            return await self.split(passages, mended, splits)
        return [Edit(self.attempt.child, self.name, self.change, passages, (), mended)]

    async def _mended(self, passages: Sequence[Passage], cases: Sequence[Case]) -> list[Case]:
        search, parent = self.attempt.turn.search, self.attempt.parent
        prompt = parent.prompts[self.name]
        text = self.change.apply(prompt.text, passages, ())
        try:
            edited = guard_text(text, prompt, search.max_length(self.name))
        except Rejected:
            return []
        before = scores(search, parent, cases)
        after = await search.try_out(parent.replacing(edited), cases)
        return [
            case
            for case in cases
            if case.id in after and lift(before[case.id], after[case.id]) > HELPED
        ]
