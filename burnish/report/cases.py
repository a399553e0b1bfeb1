"""The cases that were fixed, broken or left wrong, as many as a page can hold."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from burnish.core import Call, Message, Outcome, Prompt, as_text
from burnish.report.formats import LONGEST_TEXT
from burnish.report.story import Pair, Story

MOST_CASES = 50
_MOST_CALLS = 12
_MOST_MESSAGES = 6
_MOST_CHARACTERS = 500_000
_GROUPS: dict[str, Callable[[Pair], bool]] = {
    "Fixed": lambda pair: pair.gain > 0,
    "Broken": lambda pair: pair.gain < 0,
    "Still wrong": lambda pair: not pair.gain and (pair.after.grade.value or 0) < 1,
}


class Row(NamedTuple):
    split: str
    pair: Pair


@dataclass(frozen=True)
class Group:
    """`rows` are those shown, test cases first, and `counts` has all of them by split."""

    name: str
    counts: Counter[str]
    rows: list[Row]


def groups_of(story: Story) -> list[Group]:
    rows = [
        Row(split, pair)
        for split, pairs in story.pairs.items()
        for pair in sorted(pairs, key=lambda pair: -abs(pair.gain))
    ]
    groups = {name: [row for row in rows if fits(row.pair)] for name, fits in _GROUPS.items()}
    if not story.changed:
        groups = {"Wrong": groups["Still wrong"]}
    return [
        Group(name, Counter(row.split for row in found), list(_that_fit(found)))
        for name, found in groups.items()
    ]


def shown_calls(outcome: Outcome) -> list[tuple[int, Call]]:
    """Numbered from 1. The last is always there, since it gave the answer."""
    calls = list(enumerate(outcome.rollout.calls, start=1))
    return calls[:-1][: _MOST_CALLS - 1] + calls[-1:]


def shown_messages(call: Call) -> Sequence[Message]:
    return [*call.messages[:1], *call.messages[1:][1 - _MOST_MESSAGES :]]


def prompt_in(message: Message, prompts: Mapping[str, Prompt]) -> Prompt | None:
    """The prompt that a message is no more than, and so need not repeat."""
    fixed = (prompt for prompt in prompts.values() if not prompt.variables)
    return next((prompt for prompt in fixed if prompt.render() == message["content"]), None)


def _that_fit(rows: Sequence[Row]) -> Iterator[Row]:
    size = 0
    for row in rows[:MOST_CASES]:
        yield row
        size += sum(min(len(text), LONGEST_TEXT) for each in row.pair for text in _texts(each))
        if size > _MOST_CHARACTERS:
            return


def _texts(outcome: Outcome) -> Iterator[str]:
    yield from (outcome.rollout.case.text, outcome.rollout.text, outcome.grade.feedback)
    for _, call in shown_calls(outcome):
        yield from (message["content"] for message in shown_messages(call))
        yield from (call.reply.text, as_text(call.reply.tool_calls))
