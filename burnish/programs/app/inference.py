"""Telling a message's fixed text from its data, where that can be done safely."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TypeVar

from burnish.programs.app.alignment import Evidence, align
from burnish.programs.app.observing import Observation
from burnish.programs.app.requests import Slot
from burnish.programs.app.sources import Sources
from burnish.programs.app.templates import Template, Values
from burnish.programs.app.values import texts_in

T = TypeVar("T")
_NO_COINCIDENCE = 12  # A value this long is in a message because it was put there.
_LONGEST_DATE = 40


@dataclass(frozen=True, eq=False)
class Sample:
    """One text that a node sent."""

    seen: Observation
    slot: Slot
    sources: Sources

    @cached_property
    def known(self) -> set[str]:
        return {text for texts in self.seen.values.values() for text in texts}

    @property
    def is_data(self) -> bool:
        text = self.slot.text
        return not text.strip() or (self.slot.role == "user" and text in self.known)

    @cached_property
    def declared(self) -> Template | None:
        """The template that LangChain was seen to fill, if this came from one."""
        fitting = [e for e in self.seen.templates if e.words and e.splits(self.slot.text)]
        return max(fitting, key=lambda each: each.size, default=None)

    @cached_property
    def written(self) -> tuple[Template, Values] | None:
        return self.sources.fitting(self.slot.text, self.known)

    @property
    def position(self) -> tuple[int, int]:
        slots = [each for each in self.seen.sighting.request.slots if each.role == self.slot.role]
        return self.seen.turn, slots.index(self.slot)

    def evidence(self, *, alone: bool, holes: bool) -> Evidence:
        """`holes` adds what the source's f-string took in, whether or not a state held it."""
        filled = self.written[1] if self.written else {}
        data = self._data(filled, alone=alone)
        values = defaultdict(list, {name: list(texts) for name, texts in self.seen.values.items()})
        for name, value in filled.items():
            if holes or value in data:
                values[name].append(value)
        return Evidence(self.slot.text, values, frozenset(data))

    def _data(self, filled: Values, *, alone: bool) -> set[str]:
        """The values that could differ on another case or day, even if they did not here."""
        if self.written and not filled:
            return set()
        columns = {text for _, text in texts_in(self.seen.case.inputs)}
        data = {text for text in (self.known if alone else columns) if len(text) >= _NO_COINCIDENCE}
        for name, value in filled.items():
            dated = str(date.today().year) in value and len(value) <= _LONGEST_DATE
            computed = alone or not any(map(str.isalpha, value))
            if self._made_of_data(value) or dated or (computed and not name.isupper()):
                data.add(value)
        if alone and not self.written:
            data |= {text for text in columns if len(text) > 2}
        return data - {self.slot.text}

    def _made_of_data(self, value: str) -> bool:
        """Whether it is mostly the state's values, as a list of them with bullets is."""
        rest = value
        for text in sorted(self.known, key=lambda text: (-len(text), text)):
            rest = rest.replace(text, "") if len(text) > 1 else rest
        return value in self.known or 2 * len(rest) < len(value)


def templates_of(samples: Sequence[Sample]) -> list[tuple[Template, Sequence[Sample]]]:
    """The templates behind one node's texts in one role. Texts that fit none are left out."""
    declared = grouped((each for each in samples if each.declared), lambda each: each.declared)
    found: list[tuple[Template | None, Sequence[Sample]]] = [(g[0].declared, g) for g in declared]
    rest = [each for each in samples if not each.declared]
    if rest and (template := _aligned(rest, holes=False)):
        found.append((template, rest))
    else:
        # The node has several prompts, or puts in something that no state holds.
        for group in grouped(rest, lambda each: each.written[0] if each.written else each.position):
            if group[0].written or _cases(group) > 1:
                found.append((_aligned(group, holes=False) or _aligned(group, holes=True), group))
    return [(template, group) for template, group in found if template and template.words]


def _aligned(samples: Sequence[Sample], *, holes: bool) -> Template | None:
    alone = _cases(samples) == 1
    return align([each.evidence(alone=alone, holes=holes) for each in samples])


def _cases(samples: Sequence[Sample]) -> int:
    return len({each.seen.case.text for each in samples})


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
