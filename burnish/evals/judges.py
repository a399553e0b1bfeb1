"""Evaluators that ask a model."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from burnish.core import Ask, Case, Message, Rollout, Score, as_text
from burnish.core.prompt import fill
from burnish.errors import InputError
from burnish.evals.base import Evaluator, checked_scale, one_of, references, require_expected
from burnish.evals.judging import Scale, judged, question

_ROLES = ("system", "user", "assistant")


@dataclass
class _Judge(Evaluator):
    rubric: str = ""
    _: KW_ONLY
    scale: Scale = (1, 5)
    model: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scale = checked_scale(self.scale, self.name)
        self._check()

    def _check(self) -> None:
        if not isinstance(self.rubric, str) or not self.rubric.strip():
            raise InputError(
                f"The evaluator '{self.name}' needs a rubric: a question, or a description of a "
                'good answer, such as "Is the answer correct and polite?" (--judge gives one).'
            )

    def _needs_expected(self) -> bool:
        return True

    def prepare(self, cases: Sequence[Case]) -> Self:
        if self._needs_expected():
            require_expected(self.name, cases)
        return self

    @property
    def calls_per_case(self) -> float:
        return 1.0

    def describe_answer(self) -> str:
        return f"A judge scores the answer by this rubric: {self.rubric}" if self.rubric else ""

    async def _by_rubric(
        self, template: str, case: Case, answer: str, expected: Sequence[Any], ask: Ask
    ) -> Score:
        inputs = [("input", case.text)] if case.text else []
        material = [*inputs, *(("expected", each) for each in expected), ("answer", answer)]
        rubric = fill(self.rubric, _variables(case, answer))
        messages = question(template, material, self.scale, rubric=rubric)
        return await judged(ask, messages, self.scale, self.model, answer)


@dataclass
class Judge(_Judge):
    """A model scores the answer by a rubric, seeing the input and any expected output.

    Or give `messages` to write the whole request yourself. `{input}`, `{expected}`, `{predicted}`
    and any column are filled in, and other braces stay as typed.
    """

    kind = "judge"
    _: KW_ONLY
    messages: Sequence[Any] | None = None

    def _check(self) -> None:
        if not self.messages and isinstance(self.rubric, list | tuple):
            self.rubric, self.messages = "", self.rubric
        if not self.messages:
            return super()._check()
        if self.rubric:
            raise InputError(f"The evaluator '{self.name}' has a rubric and messages; keep one.")
        given = [("user", self.messages)] if isinstance(self.messages, str) else self.messages
        self.messages = [_message(each, self.name) for each in given]
        if not any("{predicted}" in message["content"] for message in self.messages):
            raise InputError(
                f"The messages of '{self.name}' never show the judge the answer; "
                "put {predicted} where it should go."
            )
        return None

    def _needs_expected(self) -> bool:
        texts = [self.rubric, *(message["content"] for message in self.messages or ())]
        return any("{expected}" in text for text in texts)

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        case, expected = rollout.case, _expected(rollout.case)
        if self.messages:
            values = _variables(case, rollout.text)
            filled = [
                Message(role=m["role"], content=fill(m["content"], values)) for m in self.messages
            ]
            score = await judged(ask, filled, self.scale, self.model, rollout.text)
        else:
            score = await self._by_rubric("judge_answer", case, rollout.text, expected, ask)
        return _with_expected(score, expected)


@dataclass
class ComparisonJudge(_Judge):
    """A model scores the answer against the expected output, in one request."""

    kind = "comparison_judge"
    rubric: str = "Is the answer as correct and as complete as the expected one?"

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        expected = _expected(rollout.case)
        score = await self._by_rubric("judge_comparison", rollout.case, rollout.text, expected, ask)
        return _with_expected(score, expected)


@dataclass
class ReferenceJudge(_Judge):
    """A model scores the answer and the expected output apart. Matching it earns full marks."""

    kind = "reference_judge"
    rubric: str = "Is the answer correct, complete and clear?"

    @property
    def calls_per_case(self) -> float:
        """At most: the expected output's score is stored, and later candidates reuse it."""
        return 2.0

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        case, expected = rollout.case, _expected(rollout.case)[:1]
        bar = await self._by_rubric("judge_answer", case, as_text(expected[0]), [], ask)
        if bar.value is None:
            return Score(None, f"The expected output could not be scored. {bar.feedback}")
        own = await self._by_rubric("judge_answer", case, rollout.text, [], ask)
        if own.value is None:
            return own
        share = 1.0 if own.value >= bar.value else own.value / bar.value
        feedback = f"{own.feedback} The expected output got {bar.details['score']:g}."
        details = {**own.details, "reference": bar.details["score"]}
        return _with_expected(Score(share, feedback, details), expected)


def _expected(case: Case) -> list[Any]:
    return [each for each in references(case.expected) if as_text(each).strip()]


def _variables(case: Case, answer: str) -> dict[str, Any]:
    own = {"expected": "\n".join(map(as_text, _expected(case))), "predicted": answer}
    return {"input": case.text, **case.extra, **case.inputs, **own}


def _with_expected(score: Score, expected: Sequence[Any]) -> Score:
    if not expected or score.value is None or score.value == 1:
        return score
    return replace(score, feedback=f"{score.feedback} Expected {one_of(expected)}.")


def _message(given: Any, name: str) -> Message:
    if isinstance(given, Mapping):
        pair = given.get("role"), given.get("content")
    else:
        pair = (given.type, given.content) if hasattr(given, "content") else given
    match pair:
        case [str(role), str(content)]:
            role = {"human": "user", "ai": "assistant"}.get(role, role)
            if role in _ROLES:
                return {"role": role, "content": content}
    raise InputError(
        f"The evaluator '{name}' cannot use the message {given!r}. Give each message a role "
        f"({', '.join(_ROLES)}) and its content."
    )
