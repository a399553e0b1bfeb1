"""A prompt as a list of passages, so that part of a rewrite can be kept without the rest."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from burnish.core.text import one_line

# A passage is a fenced block, a JSON value on lines of its own, or else a sentence or a line.
_PASSAGE = re.compile(
    r"""(?P<gap>\s*)(?P<text>
        (?P<fence>`{3,})[^\n]*\n.*?\n[ \t]*(?P=fence)
      | [{\[][ \t]*\n.*?\n[}\]]
      | \S[^\n]*?(?:(?<=[^\W\d][^\W\d][.!?])(?=[ \t]+[A-Z])|(?<=\u3002)|(?=[ \t\r]*(?:\n|\Z)))
    )""",
    re.DOTALL | re.VERBOSE,
)
_LIST_MARK = re.compile(r"^(?:[-*\u2022]|\d+[.)])\s+")


@dataclass(frozen=True)
class Passage:
    """A sentence, line or block of a prompt. `gap` is the white space before its text."""

    gap: str
    text: str

    @cached_property
    def key(self) -> str:
        """The same for a passage that was only renumbered or spaced differently."""
        return one_line(_LIST_MARK.sub("", self.text))

    @property
    def introduces(self) -> bool:
        """Whether it is a heading for the passages after it."""
        return self.text.startswith("#") or self.text.rstrip("*").endswith(":")


class Change:
    """What a rewrite added to a text and removed from it. A passage that only moved is neither."""

    def __init__(self, before: str, after: str) -> None:
        self._before, self._after = _movable(before), _movable(after)
        old, new = ({passage.key for passage in side} for side in (self._before, self._after))
        self.added = [passage for passage in self._after if passage.key not in old]
        self.removed = [passage for passage in self._before if passage.key not in new]

    def apply(self, text: str, add: Collection[Passage], remove: Collection[Passage]) -> str:
        """Another text with part of this change made to it.

        Each passage goes where the rewrite put it: after the nearest one that both texts have.
        """
        gone = {passage.key for passage in remove}
        passages = [passage for passage in _movable(text) if passage.key not in gone]
        wanted, position = self._with_headings(add), 0
        for passage in self._after:
            keys = [present.key for present in passages]
            if passage.key in keys:
                position = keys.index(passage.key) + 1
            elif passage in wanted:
                passages.insert(position, passage)
                position += 1
        edited = "".join(passage.gap + passage.text for passage in passages).strip()
        return text.replace(text.strip(), edited, 1)

    def _with_headings(self, add: Collection[Passage]) -> set[Passage]:
        """The passages, and any new heading that one of them stands under."""
        wanted, heading = set(add), None
        for passage in self._after:
            if passage.introduces:
                heading = passage if passage in self.added else None
            elif passage in wanted and heading:
                wanted.add(heading)
        return wanted


def split(text: str) -> list[Passage]:
    return [Passage(match["gap"], match["text"]) for match in _PASSAGE.finditer(text)]


def _movable(text: str) -> list[Passage]:
    """The first passage gets a line break too, in case another is put before it."""
    return split("\n" + text.strip())


def without(passages: Sequence[Passage], gone: set[int], old: set[str]) -> str:
    """The other passages. One that follows a lost passage starts its line or paragraph instead."""
    kept: list[Passage] = []
    gap = None
    for number, passage in enumerate([*passages, Passage("\n\n", "")]):
        if number in gone:
            gap = _wider(gap or "", passage.gap)
            continue
        if gap is not None:
            ends_section = passage.gap.count("\n") > 1 or passage.introduces
            if kept and kept[-1].introduces and kept[-1].key not in old and ends_section:
                gap = kept.pop().gap
            passage, gap = Passage(_wider(passage.gap, gap), passage.text), None
        kept.append(passage)
    return "".join(passage.gap + passage.text for passage in kept).strip()


def _wider(*gaps: str) -> str:
    return max(gaps, key=lambda gap: gap.count("\n"))
