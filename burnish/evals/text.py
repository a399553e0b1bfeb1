"""Evaluators that compare text as it is written."""

import json
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from burnish.core import Ask, Case, Rollout, Score, as_text
from burnish.evals.base import Evaluator, one_of, quoted, references, require_expected


def comparable(value: Any, *, ignore_case: bool) -> str:
    """Text without the differences that nobody can see."""
    text = unicodedata.normalize("NFC", as_text(value)).replace("\r\n", "\n").strip()
    return text.casefold() if ignore_case else text


def contains(text: Any, part: Any, *, ignore_case: bool = True) -> bool:
    """Whether the part is in the text, however either is wrapped. Only nothing contains nothing."""
    whole, sought = (" ".join(comparable(v, ignore_case=ignore_case).split()) for v in (text, part))
    return sought in whole if sought else not whole


@dataclass(kw_only=True)
class Exact(Evaluator):
    """The reply is the expected output, apart from white space around it."""

    kind = "exact"
    ignore_case: bool = False

    def prepare(self, cases: Sequence[Case]) -> Self:
        if all(case.expected is None for case in cases):
            require_expected(self.name, cases)
        return self

    def describe_answer(self) -> str:
        return "The reply must be the answer alone, exactly as expected, with nothing around it."

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        expected = rollout.case.expected
        if any(self._same(rollout.text, value) for value in [expected, *references(expected)]):
            return Score(1.0, "Correct.")
        wanted = one_of(references(expected) or [expected])
        return Score(0.0, f"Expected exactly {wanted}, but the reply was {quoted(rollout.text)}.")

    def _same(self, reply: str, expected: Any) -> bool:
        given, wanted = (comparable(v, ignore_case=self.ignore_case) for v in (reply, expected))
        if isinstance(expected, dict | list):
            with suppress(ValueError, RecursionError):
                return bool(json.loads(given) == json.loads(wanted))
        return given == wanted


@dataclass
class Contains(Evaluator):
    """The reply contains the expected output, or `text` if that is given."""

    kind = "contains"
    text: str | None = None
    _: KW_ONLY
    ignore_case: bool = True

    def prepare(self, cases: Sequence[Case]) -> Self:
        if self.text is None:
            require_expected(self.name, cases)
        return self

    def describe_answer(self) -> str:
        sought = "the expected answer" if self.text is None else quoted(self.text)
        return f"The reply must contain {sought}, word for word."

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        sought = references(rollout.case.expected if self.text is None else self.text)
        if any(contains(rollout.text, part, ignore_case=self.ignore_case) for part in sought):
            return Score(1.0, "Correct.")
        came = quoted(rollout.text)
        return Score(0.0, f"Expected the reply to contain {one_of(sought)}, but it was {came}.")
