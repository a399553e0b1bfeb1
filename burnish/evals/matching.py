"""Comparing a JSON value with the expected one, field by field, without calling any model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

from burnish.core import as_text
from burnish.evals.base import quoted
from burnish.evals.fields import Field
from burnish.evals.json_values import canonical, json_type
from burnish.evals.number import close_enough
from burnish.evals.text import contains

LONGEST_JUDGED = 50


@dataclass(eq=False)
class Match:
    """One field's result: its own `value`, or its parts' weighted sum over `out_of`.

    Where `question` holds an (expected, given) pair, the value is only a guess by which to pair
    items, until a judge's score replaces it. `unmet` is what was expected and has no counterpart.
    """

    field: Field
    own: float = 0.0
    note: str = ""
    parts: Sequence[tuple[float, "Match"]] = ()
    out_of: float = 0.0
    missing: bool = False
    flag: str = ""
    question: tuple[Any, Any] | None = None
    unmet: Any = None

    @property
    def value(self) -> float:
        if not self.out_of:
            return self.own
        return min(1.0, sum(weight * part.value for weight, part in self.parts) / self.out_of)

    def walk(self) -> Iterator["Match"]:
        yield self
        for _, part in self.parts:
            yield from part.walk()

    def by_field(self) -> Iterator[tuple[str, float]]:
        """Each field's path and value. Those inside a part that never came score 0."""
        for match in self.walk():
            if match.field.path and not match.field.path.endswith("[]"):
                yield match.field.path, match.value
            yield from ((path, 0.0) for path in _paths_in(match.field, match.unmet))


@dataclass(frozen=True)
class Matcher:
    """`similarity` scores two strings. With `exactly`, every field is compared by equality."""

    similarity: Callable[[str, str], float]
    exactly: bool = False

    def match(self, field: Field, expected: Any, given: Any) -> Match:
        field = field.fitted_to(expected)
        if field.type == json_type(expected) == json_type(given) == "object":
            return self._objects(field, expected, given)
        if field.type == json_type(expected) == json_type(given) == "array":
            return self._arrays(field, expected, given)
        if canonical(expected) == canonical(given):
            return Match(field, 1.0)
        if expected is None or given is None:
            return Match(field, 0.0, _difference(expected, given), unmet=expected)
        if field.method == "judge" and not self.exactly:
            return _for_judge(field, expected, given)
        value = self._scalars(field, expected, given)
        return Match(field, value, _difference(expected, given), unmet=expected)

    def _scalars(self, field: Field, expected: Any, given: Any) -> float:
        types = {json_type(expected), json_type(given)}
        method = "exact" if self.exactly else field.method
        if types == {"string"} and method == "similarity":
            return self.similarity(expected, given)
        if types == {"string"} and method == "contains":
            return float(contains(given, expected))
        if types <= {"integer", "number"} and method == "tolerance":
            return float(close_enough(given, expected, field.override.tolerance))
        return 0.0

    def _objects(self, field: Field, expected: dict[str, Any], given: dict[str, Any]) -> Match:
        parts = []
        for key, member in field.members(expected, given).items():
            wanted, got = expected.get(key), given.get(key)
            required = key in field.schema["required"]
            if required and key not in given:
                note = f"required but missing; expected {_shown(wanted)}"
                absent = Match(member, 0.0, note, missing=True, unmet=wanted)
                parts.append((member.override.weight, absent))
            # Fields that both leave out earn nothing, or `{}` would do well on sparse data.
            elif key in expected if required else not (_empty(wanted) and _empty(got)):
                parts.append((member.override.weight, self.match(member, wanted, got)))
        closed = field.schema.get("additionalProperties") is False
        stray = closed and given.keys() - field.properties.keys()
        flag = "keys that the schema does not allow" if stray else ""
        note = f"{flag}: {', '.join(sorted(stray))}" if stray else ""
        return Match(field, 1.0, note, parts, sum(weight for weight, _ in parts), flag=flag)

    def _arrays(self, field: Field, expected: list[Any], given: list[Any]) -> Match:
        expected, given = sorted(expected, key=canonical), sorted(given, key=canonical)
        judged = field.method == "array_judge" and not self.exactly
        if judged and max(len(expected), len(given)) <= LONGEST_JUDGED:
            if canonical(expected) == canonical(given):
                return Match(field, 1.0)
            if expected and given:
                return _for_judge(field, expected, given)
        matcher = replace(self, exactly=True) if field.method == "array_exact" else self
        pairs, lacking, surplus = matcher._paired(field.item, expected, given)
        notes = [f"lacks {quoted(lacking)}"] * bool(lacking)
        notes += [f"should not have {quoted(surplus)}"] * bool(surplus)
        too_long = judged and max(len(expected), len(given)) > LONGEST_JUDGED
        flag = f"over {LONGEST_JUDGED} items, so scored by similarity and not by the judge"
        parts, out_of = [(1.0, pair) for pair in pairs], (len(expected) + len(given)) / 2
        note = " and ".join(notes)
        return Match(field, 1.0, note, parts, out_of, flag=flag if too_long else "", unmet=lacking)

    def _paired(
        self, item: Field, expected: list[Any], given: list[Any]
    ) -> tuple[list[Match], list[Any], list[Any]]:
        """The best pairing, and what is left over on each side."""
        same, expected, given = _identical_apart(expected, given)
        pairs = [self.match(item, value, value) for value in same]
        if not expected or not given:
            return pairs, expected, given
        from scipy.optimize import linear_sum_assignment

        worth = [[self._worth(self.match(item, e, g)) for g in given] for e in expected]
        rows, columns = linear_sum_assignment(worth, maximize=True)
        chosen = {int(r): int(c) for r, c in zip(rows, columns, strict=True) if worth[r][c]}
        pairs += [self.match(item, expected[row], given[column]) for row, column in chosen.items()]
        lacking = [value for row, value in enumerate(expected) if row not in chosen]
        surplus = [value for column, value in enumerate(given) if column not in chosen.values()]
        return pairs, lacking, surplus

    def _worth(self, match: Match) -> float:
        return float(match.value == 1) if self.exactly else match.value


def _paths_in(field: Field, value: Any) -> Iterator[str]:
    """The inner fields on which this value would have been compared."""
    field = field.fitted_to(value)
    if field.type == "object" and isinstance(value, dict):
        for key, member in field.members(value).items():
            if key in field.schema["required"] or not _empty(value.get(key)):
                yield member.path
                yield from _paths_in(member, value.get(key))
    elif field.type == "array" and field.method != "array_judge" and isinstance(value, list):
        for item in value:
            yield from _paths_in(field.item, item)


def _identical_apart(
    expected: list[Any], given: list[Any]
) -> tuple[list[Any], list[Any], list[Any]]:
    waiting = defaultdict(list)
    for value in given:
        waiting[canonical(value)].append(value)
    same, rest = [], []
    for value in expected:
        if twins := waiting[canonical(value)]:
            same.append(twins.pop())
        else:
            rest.append(value)
    return same, rest, [value for values in waiting.values() for value in values]


def _for_judge(field: Field, expected: Any, given: Any) -> Match:
    guess = SequenceMatcher(None, as_text(expected)[:200], as_text(given)[:200]).ratio()
    # Above zero, so that the judge sees even a pair with no letter in common.
    return Match(field, max(guess, 0.01), _difference(expected, given), question=(expected, given))


def _empty(value: Any) -> bool:
    return value is None or value in ("", [], {})


def _shown(value: Any) -> str:
    if value is None:
        return "nothing"
    return quoted(value, 150) if isinstance(value, str | dict | list) else as_text(value)


def _difference(expected: Any, given: Any) -> str:
    return f"expected {_shown(expected)}, got {_shown(given)}"
