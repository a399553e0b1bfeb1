"""Moving the passages that earned their place from one candidate to another, with no model call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from burnish.core import Candidate, Case, Prompt
from burnish.prompts.guard import Rejected, guard_text
from burnish.strategies.failures import failures
from burnish.strategies.passages import Change, Passage, split
from burnish.strategies.racing import scores
from burnish.strategies.standings import Turn

_FULL_LIFT = 0.25  # On a graded score, a rise of this much counts like a wrong answer put right.
_HELPED = 0.4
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


def lifts(
    turn: Turn, child: Candidate, parent: Candidate, cases: Sequence[Case]
) -> dict[str, float]:
    """How far the child put each case right, from -1 to 1, by case id."""
    after, before = scores(turn.search, child, cases), scores(turn.search, parent, cases)
    return {
        id: max(-1.0, min(1.0, (after[id] - was) / (min(1 - was, _FULL_LIFT) or _FULL_LIFT)))
        for id, was in before.items()
        if id in after
    }


def proven_edits(
    turn: Turn, child: Candidate, parent: Candidate, shown: Sequence[Case]
) -> list[Edit]:
    """The child's new passages that are about cases which it then put right."""
    lift, edits = lifts(turn, child, parent, shown), []
    for name, change in _changes(parent, child).items():
        for passage in change.added:
            cases = turn.vocabulary.about(passage.text, shown)
            if mended := _mended(cases, lift):
                remove = _displaced(turn, change, [passage], mended)
                edits.append(Edit(child, name, change, [passage], remove, mended))
    return edits


def rivals_edits(turn: Turn, rival: Candidate) -> list[Edit]:
    """The passages by which an earlier candidate wins cases that the leader loses."""
    lift, edits = lifts(turn, rival, turn.leader, failures(turn)), []
    if not any(value > 0 for value in lift.values()):
        return []
    for name, change in _changes(turn.leader, rival).items():
        for passage in change.added:
            if mended := _mended(turn.vocabulary.near(passage.text), lift):
                remove = _displaced(turn, change, [passage], mended)
                edits.append(Edit(rival, name, change, [passage], remove, mended))
    return edits


def whole_edits(
    turn: Turn, child: Candidate, parent: Candidate, shown: Sequence[Case]
) -> list[Edit]:
    """All that the child changed, less what it lost by the way and what plainly did not help."""
    lift, edits = lifts(turn, child, parent, shown), []
    mended = [case for case in shown if lift.get(case.id, 0) > 0]
    for name, change in _changes(parent, child).items():
        if not change.is_edit:
            edits.append(Edit(child, name, change, change.added, change.removed))
            continue
        about = {passage: turn.vocabulary.about(passage.text, shown) for passage in change.added}
        add = [each for each, cases in about.items() if not cases or _mended(cases, lift, 0.0)]
        edits.append(Edit(child, name, change, add, _displaced(turn, change, add, mended)))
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
    kept = [passage for passage in split(prompt.text) if passage not in edit.remove]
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


def _changes(before: Candidate, after: Candidate) -> dict[str, Change]:
    return {
        name: Change(prompt.text, after.prompts[name].text)
        for name, prompt in before.prompts.items()
        if prompt.text != after.prompts[name].text
    }


def _mended(cases: Sequence[Case], lift: Mapping[str, float], bar: float = _HELPED) -> list[Case]:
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
