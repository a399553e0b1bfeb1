"""Moving the passages that earned their place from one candidate to another, with no model call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from burnish.core import Candidate, Case, Prompt
from burnish.prompts.guard import Rejected, guard_text
from burnish.strategies.attempt import Attempt, lifts
from burnish.strategies.passages import Change, Passage, split
from burnish.strategies.standings import Turn

HELPED = 0.4  # The mean lift on its cases above which a passage has earned its place.
_GROWTH = 0.2  # The share of the length cap that one merge may add.


@dataclass(frozen=True)
class Edit:
    """Part of a donor's change to one prompt, and the cases that speak for it."""

    donor: Candidate
    name: str
    change: Change
    add: Sequence[Passage]
    remove: Sequence[Passage]
    cases: Sequence[Case] = ()


def proven_edits(attempt: Attempt) -> list[Edit]:
    """The rewrite's new passages that are about cases which it then put right."""
    about = partial(attempt.turn.vocabulary.about, cases=attempt.shown)
    return _edits(attempt.turn, attempt.parent, attempt.child, attempt.lifts, about)


def rivals_edits(turn: Turn, rival: Candidate) -> list[Edit]:
    """The passages by which an earlier candidate wins cases that the leader loses."""
    lift = lifts(turn, rival, turn.leader, turn.scored(rival))
    if not any(value > 0 for value in lift.values()):
        return []
    return _edits(turn, turn.leader, rival, lift, turn.vocabulary.near)


def _edits(
    turn: Turn,
    parent: Candidate,
    donor: Candidate,
    lift: Mapping[str, float],
    about: Callable[[str], Sequence[Case]],
) -> list[Edit]:
    return [
        Edit(donor, name, change, [passage], _displaced(turn, change, [passage], mended), mended)
        for name, change in changes(parent, donor).items()
        for passage in change.added
        if (mended := _mended(about(passage.text), lift))
    ]


def whole_edits(attempt: Attempt) -> list[Edit]:
    """All that a rewrite changed, less what it lost by the way and what plainly did not help."""
    turn, edits = attempt.turn, []
    for name, change in changes(attempt.parent, attempt.child).items():
        add, remove = change.added, change.removed
        if change.is_edit:
            about = {each: turn.vocabulary.about(each.text, attempt.shown) for each in add}
            add = [
                each for each in add if not about[each] or _mended(about[each], attempt.lifts, 0)
            ]
            remove = _displaced(turn, change, add, attempt.mended)
        edits.append(Edit(attempt.child, name, change, add, remove))
    return edits


def merged(turn: Turn, edits: Sequence[Edit]) -> tuple[Candidate, list[Edit]]:
    """The leader with the edits that the guard and the limit on growth allow, and those edits."""
    leader, prompts, made = turn.leader, dict(turn.leader.prompts), list[Edit]()
    for edit in edits:
        room = len(leader.prompts[edit.name].text) + _GROWTH * turn.search.max_length(edit.name)
        if made and len(prompts[edit.name].text) > room:
            continue
        if edited := _edited(turn, prompts[edit.name], edit):
            prompts[edit.name] = edited
            made.append(edit)
    donors = tuple(dict.fromkeys(edit.donor.id for edit in made))
    reason = f"The leader, with the passages that helped in {len(donors)} other"
    reason += " candidates." if len(donors) > 1 else " candidate."
    generation = 1 + max(each.generation for each in (leader, *(edit.donor for edit in made)))
    return Candidate(prompts, (leader.id, *donors), "merge", reason, generation), made


def _edited(turn: Turn, prompt: Prompt, edit: Edit) -> Prompt | None:
    gone = {passage.key for passage in edit.remove}
    kept = [passage for passage in split(prompt.text) if passage.key not in gone]
    add = [
        passage
        for passage in edit.add
        if not any(turn.vocabulary.covers(old.text, passage.text) for old in kept)
    ]
    text = edit.change.apply(prompt.text, add, edit.remove)
    try:
        return guard_text(text, prompt, turn.search.max_length(prompt.name))
    except Rejected:
        return None


def changes(before: Candidate, after: Candidate) -> dict[str, Change]:
    return {
        name: Change(prompt.text, after.prompts[name].text)
        for name, prompt in before.prompts.items()
        if prompt.text != after.prompts[name].text
    }


def _mended(cases: Sequence[Case], lift: Mapping[str, float], bar: float = HELPED) -> list[Case]:
    """Those of the cases that improved, if on the whole they did."""
    known = [case for case in cases if case.id in lift]
    if not known or fmean(lift[case.id] for case in known) <= bar:
        return []
    return [case for case in known if lift[case.id] > 0]


def _displaced(
    turn: Turn, change: Change, added: Sequence[Passage], mended: Sequence[Case]
) -> list[Passage]:
    """The removals that look meant: of a passage now said better, or one behind a failure."""
    return [
        old
        for old in change.removed
        if any(turn.vocabulary.covers(new.text, old.text) for new in added)
        or any(case in mended for case in turn.vocabulary.near(old.text))
    ]
