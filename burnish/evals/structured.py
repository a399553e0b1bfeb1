"""Extraction: JSON scored field by field."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any, Self

from burnish.core import Ask, Case, Rollout, Score, as_text, to_json
from burnish.errors import InputError
from burnish.evals.base import Evaluator, quoted
from burnish.evals.fields import METHODS, Field, read_overrides
from burnish.evals.json_values import json_in, json_type
from burnish.evals.judging import judged, question
from burnish.evals.matching import Match, Matcher
from burnish.evals.schemas import infer_schema, load_schema, violations
from burnish.evals.shapes import describe_shape
from burnish.evals.similarity import Meaning, embeddings_spec

_SCALE = (1, 5)
_NOTES_SHOWN = 12


@dataclass
class Structured(Evaluator):
    """Finds JSON in the reply and compares each field with the expected one, by its type.

    `schema` is a JSON Schema, its file or a Pydantic model; without one it is inferred from the
    expected outputs. `fields` overrides, by dotted path, a field's `method`, `weight`, `include`,
    `tolerance` and `judge_instructions`. `strings` is the method for all other strings.
    """

    kind = "structured"
    schema: Any = None
    _: KW_ONLY
    fields: Mapping[str, Any] = field(default_factory=dict)
    strings: str = "similarity"
    embeddings: Any = "local"
    floor: float | None = None
    model: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.strings not in METHODS["string"]:
            choices = ", ".join(METHODS["string"])
            raise InputError(f"Strings cannot be compared by {self.strings!r}; choose {choices}.")
        if not isinstance(self.fields, Mapping):
            raise InputError(f"The fields of '{self.name}' must map dotted paths to settings.")
        self._overrides = read_overrides(self.fields)
        self._warnings: list[str] = []
        if self.schema is not None:
            self.schema = load_schema(self.schema)
            self._root.check()
            if self.schema and self._root.type == "any":
                raise InputError(
                    f"The schema of '{self.name}' states no type and no properties. Write it as "
                    '{"type": "object", "properties": {...}}, or leave it out to have it inferred.'
                )

    @cached_property
    def _root(self) -> Field:
        return Field("", self.schema, self.schema, self._overrides, self.strings)

    @cached_property
    def _meaning(self) -> Meaning:
        try:
            return Meaning(self.embeddings, self.floor)
        except InputError as error:
            raise InputError(f'{error} To do without embeddings, set strings="exact".') from None

    def prepare(self, cases: Sequence[Case]) -> Self:
        ready = replace(self, schema=self.schema or infer_schema(list(map(_parsed, cases))))
        root = ready._root
        compared = list(root.compared())
        if root.properties and len(compared) == 1:
            raise InputError(f"The evaluator '{self.name}' leaves every field out; include one.")
        ready._warnings = ready._misfits(cases)
        if any(each.method == "similarity" for each in compared):
            ready._warnings += ready._meaning.warnings
        return ready

    def _misfits(self, cases: Sequence[Case]) -> list[str]:
        """A warning about expected outputs that break the schema."""
        expected = [each for case in cases for each in self._references(case)]
        if not (found := violations(self.schema, expected)):
            return []
        count = f"{len(found)} of {len(expected)}"
        return [f"{count} expected outputs do not fit the schema; the first, {found[0]}."]

    def _references(self, case: Case) -> list[Any]:
        """A list is several references only where it cannot be the answer itself."""
        expected, root = _parsed(case), self._root
        if not isinstance(expected, list) or not expected:
            return [expected]
        if root.type == "array" and root.item.type not in ("array", "any", "union"):
            return expected if all(isinstance(each, list) for each in expected) else [expected]
        return expected if root.type == "object" else [expected]

    @property
    def warnings(self) -> list[str]:
        return self._warnings

    @property
    def calls_per_case(self) -> float:
        return sum(each.method in ("judge", "array_judge") for each in self._root.compared())

    def describe_answer(self) -> str:
        return describe_shape(self._root)

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        expected = self._references(rollout.case)
        if rollout.output is None or not (found := json_in(rollout.output)):
            came = f"the reply has no valid JSON: {quoted(rollout.text, 200)}"
            score = self.failed(rollout.case, f"Expected {quoted(expected[0], 600)}, but {came}.")
            return replace(score, details={**score.details, "invalid_json": True})
        given = max(reversed(found), key=self._fit)
        scores = [await self._against(each, given, ask) for each in expected]
        unscored = [score for score in scores if score.value is None]
        return unscored[0] if unscored else max(scores, key=lambda score: score.value or 0)

    def _fit(self, value: Any) -> tuple[bool, int]:
        """How much a piece of JSON looks like the answer, where a reply holds several."""
        known = len(self._root.properties.keys() & value.keys()) if isinstance(value, dict) else 0
        if isinstance(value, list) and self._root.type == "array":
            known = any(json_type(item) == self._root.item.type for item in value)
        return json_type(value) == self._root.type, known

    async def _against(self, expected: Any, given: Any, ask: Ask) -> Score:
        match = await self._matched(expected, given)
        for each in match.walk():
            if each.question:
                verdict = await self._judged(each.field, *each.question, ask)
                if verdict.value is None:
                    return verdict
                each.own, each.note = verdict.value, f"{each.note}. {verdict.feedback}"
        return _summary(match)

    async def _matched(self, expected: Any, given: Any) -> Match:
        """A first pass only notes the strings that it meets, so one request embeds them all."""
        texts: dict[str, None] = {}

        def note(first: str, second: str) -> float:
            texts.update({first: None, second: None})
            return 0.0

        match = await asyncio.to_thread(Matcher(note).match, self._root, expected, given)
        if not texts:
            return match
        between = partial(self._meaning.between, vectors=await self._meaning.vectors(texts))
        return await asyncio.to_thread(Matcher(between).match, self._root, expected, given)

    async def _judged(self, field: Field, expected: Any, given: Any, ask: Ask) -> Score:
        material = [("expected", expected), ("answer", given)]
        instructions = field.override.judge_instructions
        messages = question(
            "judge_field", material, _SCALE, field=field.name, instructions=instructions
        )
        return await judged(ask, messages, _SCALE, self.model, as_text(given))

    def failed(self, case: Case, reason: str) -> Score:
        lost = Matcher(lambda first, second: 0.0).match(self._root, self._references(case)[0], {})
        return Score(0.0, reason, {"fields": _summary(lost).details["fields"]})

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        return field_metrics(scores)

    def spec(self) -> dict[str, Any]:
        overrides = json.loads(to_json(self.fields))
        return super().spec() | {"fields": overrides} | embeddings_spec(self.embeddings)


def field_metrics(scores: Sequence[Score]) -> dict[str, Any]:
    """Mean scores by field, and how many cases had each kind of fault."""
    details = [score.details for score in scores if score.value is not None]
    return {
        "fields": _means([pair for each in details for pair in each["fields"].items()]),
        "invalid_json": sum(bool(each.get("invalid_json")) for each in details),
        "missing_required": sum(bool(each.get("missing")) for each in details),
        "wrong_values": sum(bool(each.get("wrong")) for each in details),
        "flags": dict(Counter(flag for each in details for flag in each.get("flags", ()))),
    }


def _parsed(case: Case) -> Any:
    found = json_in(case.expected if isinstance(case.expected, str) else to_json(case.expected))
    if len(found) != 1 or not isinstance(found[0], dict | list):
        raise InputError(
            f"Extraction needs a JSON object or array as each expected output, and the case "
            f"{quoted(case.text, 60)} has {quoted(case.expected, 100)}. Correct it, or name the "
            "right column with --expected (expected= in Python)."
        )
    return found[0]


def _means(pairs: Sequence[tuple[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for name, value in pairs:
        values[name].append(value)
    return {name: fmean(values[name]) for name in sorted(values)}


def _summary(whole: Match) -> Score:
    matches = list(whole.walk())
    faults = [match for match in matches if match.note and (match.value < 1 or match.flag)]
    notes = [f"{match.field.name}: {match.note}" for match in faults]
    if len(notes) > _NOTES_SHOWN:
        notes[_NOTES_SHOWN:] = [f"and {len(notes) - _NOTES_SHOWN} more"]
    stray_keys = [m for m in faults if m.flag and m.field.type == "object"]
    details = {
        "fields": _means(list(whole.by_field())),
        "missing": sorted({match.field.name for match in faults if match.missing}),
        "wrong": sorted({m.field.name for m in faults if not m.missing and m not in stray_keys}),
        "flags": sorted({f"{match.field.name}: {match.flag}" for match in matches if match.flag}),
    }
    return Score(whole.value, "; ".join(notes) or "Every field is right.", details)
