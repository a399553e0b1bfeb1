"""Taking a finished message apart again, into a template's fixed text and its values."""

import re
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from string import Formatter
from typing import Self

_MOST_SPLITS = 64
_MOST_STEPS = 5000
_WORD = re.compile(r"[^\W\d_]+")

Values = Mapping[str, str]


@dataclass(frozen=True)
class Template:
    """Text in which only the names in `variables` are placeholders, as in a `Prompt`."""

    text: str
    variables: tuple[str, ...] = ()

    @classmethod
    def from_format(cls, source: str) -> Self:
        """From `str.format`'s notation. Text with no field in it is taken as it is."""
        try:
            parsed = list(Formatter().parse(source))
        except ValueError:
            return cls(source)
        names = [name for _, name, _, _ in parsed if name is not None]
        if not names or not all(re.fullmatch(r"[^\W\d][\w.\[\]]*", name) for name in names):
            return cls(source)
        text = "".join(fixed + (f"{{{name}}}" if name else "") for fixed, name, _, _ in parsed)
        return cls(text, tuple(dict.fromkeys(names)))

    def to_format(self) -> str:
        if not self.variables:
            return self.text
        return "".join(
            f"{{{piece}}}" if place % 2 else piece.replace("{", "{{").replace("}", "}}")
            for place, piece in enumerate(self.pieces)
        )

    @cached_property
    def pieces(self) -> list[str]:
        """Fixed text and variables' names in turn, beginning and ending with fixed text."""
        names = "|".join(map(re.escape, self.variables))
        return re.split(rf"\{{({names})\}}", self.text) if names else [self.text]

    @property
    def fixed(self) -> list[str]:
        return self.pieces[::2]

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.fixed))

    @cached_property
    def words(self) -> int:
        # Scripts that are written without spaces have long runs of letters.
        return sum(1 + len(run) // 12 for run in _WORD.findall(" ".join(self.fixed)))

    def splits(self, text: str, known: Container[str] = ()) -> list[Values]:
        """The values that would give this text. Of several sets, those with most `known` values."""
        if not self.variables:
            return [{}] if text == self.text else []
        if not (text.startswith(self.pieces[0]) and text.endswith(self.pieces[-1])):
            return []
        found = list(islice(self._splits(text), _MOST_SPLITS))
        if len(found) < 2:
            return found
        fits = [sum(value in known for value in values.values()) for values in found]
        return [values for values, fit in zip(found, fits, strict=True) if fit == max(fits)]

    def _splits(self, text: str) -> Iterator[Values]:
        waiting: list[tuple[int, int, Values]] = [(1, len(self.pieces[0]), {})]
        for _ in range(_MOST_STEPS):
            if not waiting:
                return
            place, start, values = waiting.pop()
            if place == len(self.pieces):
                yield values
                continue
            name, after = self.pieces[place : place + 2]
            for end in reversed(_ends(text, start, after, last=place + 2 == len(self.pieces))):
                if values.get(name, value := text[start:end]) == value:
                    waiting.append((place + 2, end + len(after), {**values, name: value}))

    def loose_spans(self, values: Collection[str]) -> tuple[str, ...]:
        """Pairs of variables with so little between them that a message may not show the border.

        Kept together by every rewrite, they give the same message wherever the border is put.
        """
        spans = []
        for place in range(2, len(self.pieces) - 1, 2):
            before, between, after = self.pieces[place - 1 : place + 2]
            if not _WORD.search(between) or any(between in value for value in values):
                spans.append(f"{{{before}}}{between}{{{after}}}")
        return tuple(dict.fromkeys(spans))


def _ends(text: str, start: int, after: str, *, last: bool) -> list[int]:
    """Where a value that begins at `start` could end, given the fixed text that follows it."""
    if last:
        return [end] if (end := len(text) - len(after)) >= start else []
    ends: list[int] = []
    while len(ends) < _MOST_SPLITS and (end := text.find(after, start)) >= 0:
        ends.append(end)
        start = end + 1
    return ends
