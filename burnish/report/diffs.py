"""What changed between two sets of prompts, word by word."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Literal, NamedTuple

from burnish.core import Demo, Prompt, digest

_WORD = re.compile(r" ?\w+| ?[^\w\s]|\s")
_LEAST_LIKENESS = 0.5  # Below this a passage is new, and the words that it shares are chance.
_MOST_COMPARISONS = 4_000_000
_CONTEXT = 60
_MOST_CHARACTERS = 1_000_000

Kind = Literal["same", "removed", "added"]


class Piece(NamedTuple):
    kind: Kind
    text: str


@dataclass(frozen=True)
class Change:
    old: Prompt
    new: Prompt

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return word_diff(self.old.text, self.new.text)

    def excerpts(self, among: int) -> Iterator[Piece]:
        """The pieces, with unchanged passages cut short, for a page with so many such diffs."""
        room = _MOST_CHARACTERS // among
        for kind, text in self.pieces:
            if kind == "same" and len(text) > 3 * _CONTEXT:
                text = f"{text[:_CONTEXT]} \u2026 {text[-_CONTEXT:]}"
            yield Piece(kind, text[:room])
            if (room := room - len(text)) < 0:
                yield Piece("same", "\n[the rest is left out]")
                return

    @property
    def demos(self) -> list[tuple[Kind, Demo]]:
        """The new demos in their order, then those that were dropped."""
        old, new = ({digest(demo) for demo in each.demos} for each in (self.old, self.new))
        rows: list[tuple[Kind, Demo]] = [
            ("same" if digest(demo) in old else "added", demo) for demo in self.new.demos
        ]
        return rows + [("removed", demo) for demo in self.old.demos if digest(demo) not in new]

    @property
    def tally(self) -> dict[tuple[Kind, str], int]:
        """How many words and demos were added and removed, where any were."""
        counts: dict[tuple[Kind, str], int] = {}
        for way in ("added", "removed"):
            counts[way, "word"] = sum(len(p.text.split()) for p in self.pieces if p.kind == way)
            counts[way, "demo"] = sum(kind == way for kind, _ in self.demos)
        return {key: count for key, count in counts.items() if count}


def changes(old: Mapping[str, Prompt], new: Mapping[str, Prompt]) -> list[Change]:
    return [Change(old[name], prompt) for name, prompt in new.items()]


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
    matcher: "SequenceMatcher[str]", before: list[str], after: list[str]
) -> Iterator[tuple[str, str, str]]:
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        yield tag, "".join(before[start:end]), "".join(after[new_start:new_end])
