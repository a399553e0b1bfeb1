"""Finding the template behind several messages, from the values that went into each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from burnish.programs.app.templates import Template

_MOST_STEPS = 200_000
_Places = tuple[int, ...]
_Step = tuple[str, tuple[str, ...] | None]  # Fixed text, or a variable and its value in each text.


@dataclass(frozen=True)
class Evidence:
    """A message, and the values that may be in it: by name, the most natural name first.

    A value that is the same in every message is taken for fixed text unless it is in `data`.
    """

    text: str
    values: Mapping[str, Sequence[str]]
    data: frozenset[str]

    @cached_property
    def _present(self) -> dict[str, list[str]]:
        return {
            name: sorted({each for each in texts if each in self.text}, key=len, reverse=True)
            for name, texts in self.values.items()
        }

    def value_at(self, name: str, place: int) -> str | None:
        found = (each for each in self._present.get(name, ()) if self.text.startswith(each, place))
        return next(found, None)

    def stands_alone(self, value: str, place: int) -> bool:
        """Whether it is neither the start nor the end of a longer word."""
        edges = (place, place + len(value))
        return not any(at and re.fullmatch(r"(?a)\w\w", self.text[at - 1 : at + 1]) for at in edges)


def align(messages: Sequence[Evidence]) -> Template | None:
    """Read all the messages in step: they must agree on each character that no value explains."""
    names = [name for name in messages[0].values if all(e._present.get(name) for e in messages)]
    ends = tuple(len(each.text) for each in messages)
    came: dict[_Places, tuple[_Places, _Step] | None] = {}
    waiting: list[tuple[_Places, tuple[_Places, _Step] | None]] = [((0,) * len(messages), None)]
    while waiting and len(came) < _MOST_STEPS:
        places, way = waiting.pop()
        if places in came:
            continue
        came[places] = way
        if places == ends:
            return _checked(_template(list(_steps(came, ends))[::-1]), messages)
        waiting += [(to, (places, step)) for to, step in _moves(messages, places, names)]
    return None


def _moves(
    messages: Sequence[Evidence], places: _Places, names: Sequence[str]
) -> list[tuple[_Places, _Step]]:
    """The ways on from here, the likeliest last."""
    here = list(zip(messages, places, strict=True))
    moves: list[tuple[_Places, _Step]] = []
    for name in reversed(names):
        values = tuple(v for each, at in here if (v := each.value_at(name, at)) is not None)
        if len(values) == len(here) and (len(set(values)) > 1 or _is_data(values[0], here)):
            after = tuple(at + len(value) for at, value in zip(places, values, strict=True))
            moves.append((after, (name, values)))
    moves.sort(key=lambda move: sum(move[0]))
    characters = {each.text[at : at + 1] for each, at in here}
    if len(characters) == 1 and (character := characters.pop()):
        moves.insert(0, (tuple(at + 1 for at in places), (character, None)))
    return moves


def _is_data(value: str, here: Sequence[tuple[Evidence, int]]) -> bool:
    return bool(value) and all(value in e.data and e.stands_alone(value, at) for e, at in here)


def _steps(came: Mapping[_Places, tuple[_Places, _Step] | None], end: _Places) -> Iterator[_Step]:
    while way := came[end]:
        end, step = way
        yield step


def _template(steps: Sequence[_Step]) -> Template:
    fixed = "".join(text for text, values in steps if values is None)
    pieces, names = [], dict[tuple[str, ...], str]()
    for text, values in steps:
        if values is not None and values not in names:
            base = re.sub(r"[{}]", "", text)
            tries = (base if number == 1 else f"{base}_{number}" for number in count(1))
            names[values] = next(
                name for name in tries if name not in names.values() and f"{{{name}}}" not in fixed
            )
        pieces.append(text if values is None else f"{{{names[values]}}}")
    return Template("".join(pieces), tuple(names.values()))


def _checked(template: Template, messages: Sequence[Evidence]) -> Template | None:
    return template if all(template.splits(each.text) for each in messages) else None
