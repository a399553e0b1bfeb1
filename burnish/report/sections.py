"""What each section of a run's page says: the verdict, the prompts and the parts of a case."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from burnish.core import Call, Case, Demo, Message, Outcome, Prompt, digest
from burnish.core.content import DATA_URL, conversation_in, images_in, turn_text
from burnish.core.text import count, excerpt
from burnish.report.formats import score, signed
from burnish.report.story import Story
from burnish.runs.result import describe_match

PieceKind = Literal["same", "removed", "added"]

_WORD = re.compile(r" ?\w+| ?[^\w\s]|\s")
_LEAST_LIKENESS = 0.5  # Below this a passage is new, and the words that it shares are chance.
_MOST_COMPARISONS = 4_000_000
_CONTEXT = 60
_MOST_DIFF_CHARACTERS = 1_000_000

_MOST_CALLS = 12
_MOST_MESSAGES = 6
_MOST_TURNS = 12
_MOST_IMAGE_CHARACTERS = 16_000_000


# The verdict: a run's outcome in plain words.


@dataclass(frozen=True)
class Verdict:
    """The top of the page: what came of the run, any command to type next, and why it stopped."""

    headline: str
    explanation: str
    command: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Interval:
    """A gain and its interval, on an axis that always holds zero and any margin below it."""

    low: float
    gain: float
    high: float
    margin: float = 0.0

    def place(self, value: float) -> float:
        """From 0 at the axis's left end to 1 at its right."""
        start, end = min(self.low, -self.margin), max(self.high, 0.0)
        room = 0.15 * (end - start) or 0.1
        return (value - start + room) / (end - start + 2 * room)


def interval_of(test: Mapping[str, Any]) -> Interval:
    low, high = test["gain_interval"]
    return Interval(low, test["best"] - test["baseline"], high)


def match_interval(match: Mapping[str, Any]) -> Interval:
    low, high = match["gain_interval"]
    return Interval(low, match["b"] - match["a"], high, match["margin"])


def match_of(match: Mapping[str, Any]) -> Verdict:
    return Verdict(*describe_match(match))


def verdict_of(story: Story) -> Verdict:
    result, name = story.record.result, shlex.quote(story.record.name)
    if result is None:
        return _unfinished(story, name)
    if not result["test"]:
        unproved = (
            "The search could see the train and validation cases, so their scores may flatter."
        )
        return Verdict("There is no held-out proof either way.", unproved)
    test, several = result["test"], len(result["bundle"]["prompts"]) > 1
    metric = "The score" if story.metric == "Score" else story.metric
    if not story.changed:
        figure = f"{metric} is {score(test['baseline'])} on {_held_out(test)}."
        stays = "The starting prompts stay." if several else "The starting prompt stays."
        return Verdict(stays, f"No candidate did better on validation. {figure}")
    return _tested(metric, test, "prompts are" if several else "prompt is", name)


def _tested(metric: str, test: Mapping[str, Any], subject: str, name: str) -> Verdict:
    found, before, after = interval_of(test), score(test["baseline"]), score(test["best"])
    way = "rose" if found.gain > 0 else "fell"
    level = math.isclose(test["baseline"], test["best"])
    moved = f"stayed at {after}" if level else f"{way} from {before} to {after}"
    figures = (
        f"{metric} {moved} on {_held_out(test)}. The 95% interval for the gain, "
        f"{signed(found.low)} to {signed(found.high)},"
    )
    if found.low > 0:
        command = f"burnish export {name}"
        return Verdict(f"The new {subject} better.", f"{figures} lies above zero.", command)
    if found.high < 0:
        return Verdict(f"The new {subject} worse.", f"{figures} lies below zero.")
    luck = f"{figures} includes zero, so any difference may be luck."
    return Verdict("The gain is not proved." if found.gain > 0 else "The test shows no gain.", luck)


def _held_out(test: Mapping[str, Any]) -> str:
    return f"{count(test['cases'], 'test case')} that the search never saw"


def _unfinished(story: Story, name: str) -> Verdict:
    last, status = story.last_round, story.record.status
    standing = "No round of the search has ended."
    if last:
        standing = (
            f"After {count(last.number, 'round')} the leader scores {score(last.score)} "
            f"on {count(last.cases, 'validation case')}. Only the final test is proof."
        )
    if status == "running":
        return Verdict("No verdict yet: the run is going.", standing)
    reason = story.stop_reason or ""
    if status == "created" and not reason:
        return Verdict("The run has not started.", "Nothing is spent.", f"burnish start {name}")
    if status == "created":
        again = "Put that right, and start it again."
        return Verdict("The run could not start.", again, f"burnish start {name}", reason)
    kept = f"{standing} All that was paid for is stored. Resume the run to go on from here."
    return Verdict("The run stopped before its verdict.", kept, f"burnish resume {name}", reason)


# The prompts: what changed, word by word.


class Piece(NamedTuple):
    """A stretch of a diff."""

    kind: PieceKind
    text: str


@dataclass(frozen=True)
class PromptDiff:
    """The difference between two versions of one prompt."""

    old: Prompt
    new: Prompt

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return word_diff(self.old.text, self.new.text)

    def excerpts(self, among: int) -> Iterator[Piece]:
        """The pieces, with unchanged passages cut short, for a page with so many such diffs."""
        room = _MOST_DIFF_CHARACTERS // among
        for kind, text in self.pieces:
            if kind == "same" and len(text) > 3 * _CONTEXT:
                text = f"{text[:_CONTEXT]} \u2026 {text[-_CONTEXT:]}"
            yield Piece(kind, text[:room])
            if (room := room - len(text)) < 0:
                yield Piece("same", "\n[the rest is left out]")
                return

    @property
    def demos(self) -> list[tuple[PieceKind, Demo]]:
        """The new demos in their order, then those that were dropped."""
        old, new = ({digest(demo) for demo in each.demos} for each in (self.old, self.new))
        rows: list[tuple[PieceKind, Demo]] = [
            ("same" if digest(demo) in old else "added", demo) for demo in self.new.demos
        ]
        return rows + [("removed", demo) for demo in self.old.demos if digest(demo) not in new]

    @property
    def tally(self) -> dict[tuple[PieceKind, str], int]:
        """How many words and demos were added and removed, where any were."""
        counts: dict[tuple[PieceKind, str], int] = {}
        for way in ("added", "removed"):
            counts[way, "word"] = sum(len(p.text.split()) for p in self.pieces if p.kind == way)
            counts[way, "demo"] = sum(kind == way for kind, _ in self.demos)
        return {key: number for key, number in counts.items() if number}


def prompt_diffs(old: Mapping[str, Prompt], new: Mapping[str, Prompt]) -> list[PromptDiff]:
    return [PromptDiff(old[name], prompt) for name, prompt in new.items()]


def written_out(prompt: Prompt) -> str:
    """All of a prompt as one text: its words, its format, then its demos turn by turn."""
    turns = (f"{turn['role'].capitalize()}:\n{turn['content']}" for turn in prompt.demo_turns())
    return "\n\n".join(filter(None, [prompt.text, prompt.format, *turns]))


@lru_cache(maxsize=1024)  # A live page draws the same diffs again and again.
def word_diff(old: str, new: str) -> tuple[Piece, ...]:
    """Without the added pieces it spells the old text, and without the removed ones the new."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    pieces: list[Piece] = []
    for tag, was, now in _blocks(SequenceMatcher(None, before, after), before, after):
        pieces += [Piece("same", was)] if tag == "equal" else _reworded(was, now)
    return tuple(piece for piece in pieces if piece.text)


def _reworded(old: str, new: str) -> Iterator[Piece]:
    before, after = _WORD.findall(old), _WORD.findall(new)
    hurry = len(before) * len(after) > _MOST_COMPARISONS
    blocks = list(_blocks(SequenceMatcher(None, before, after, autojunk=hurry), before, after))
    shared = sum(len(was) for tag, was, _ in blocks if tag == "equal")
    if shared < _LEAST_LIKENESS * min(len(old), len(new)):
        blocks = [("replace", old, new)]
    for tag, was, now in blocks:
        if tag == "equal":
            yield Piece("same", was)
        else:
            yield from (Piece("removed", was), Piece("added", now))


def _blocks(
    matcher: SequenceMatcher[str], before: list[str], after: list[str]
) -> Iterator[tuple[str, str, str]]:
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        yield tag, "".join(before[start:end]), "".join(after[new_start:new_end])


# A case, as much of it as a page can hold.


class Gallery:
    """The images of one page, as many as it can hold."""

    def __init__(self) -> None:
        self._room = _MOST_IMAGE_CHARACTERS

    def of(self, value: Any) -> Iterator[tuple[str, str, str]]:
        """Each image's mark, and its data URL or else why it is not shown."""
        for mark, url in images_in(value).items():
            if not DATA_URL.fullmatch(url):
                yield mark, "", f"is at {excerpt(url, 200)}"  # A report loads nothing.
            elif len(url) > self._room:
                yield mark, "", "is left out, to keep this page small"
            else:
                self._room -= len(url)
                yield mark, url, ""


def gist(case: Case) -> str:
    """Conversations often begin alike, so one is known by its last turn."""
    name = conversation_in(case.inputs)
    return (turn_text(case.inputs[name][-1]) if name else case.text)[:200]


def shown_turns(turns: Sequence[Any]) -> Sequence[Any]:
    return turns[-_MOST_TURNS:]


def shown_calls(outcome: Outcome, uncut: bool = False) -> list[tuple[int, Call]]:
    """Numbered from 1. The last is always there, since it gave the answer."""
    calls = list(enumerate(outcome.rollout.calls, start=1))
    return calls if uncut else calls[:-1][: _MOST_CALLS - 1] + calls[-1:]


def shown_messages(call: Call) -> Sequence[Message]:
    return [*call.messages[:1], *call.messages[1:][1 - _MOST_MESSAGES :]]


def prompt_in(message: Message, prompts: Mapping[str, Prompt]) -> Prompt | None:
    """The prompt that a message is no more than, and so need not repeat."""
    fixed = (prompt for prompt in prompts.values() if not prompt.variables)
    return next((prompt for prompt in fixed if prompt.render() == message["content"]), None)
