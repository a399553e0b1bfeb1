"""Judges: evaluators that ask a model for a score, and read it from the reply."""

import copy
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from burnish.core import Ask, Case, Message, Rollout, Score, as_text
from burnish.core.content import readable
from burnish.core.prompt import fill
from burnish.core.text import tagged
from burnish.errors import InputError
from burnish.evals.base import (
    Evaluator,
    checked_scale,
    cited,
    one_of,
    references,
    require_expected,
)
from burnish.evals.json_values import json_in, without_objects
from burnish.evals.trajectory import trajectory_text
from burnish.prompts.library import own_prompt

Scale = tuple[float, float]

_FIGURE = (
    r"(?P<figure>-?\d+(?:\.\d+)?)(?![.,]?\d| ?(?:-|\u2013|to) ?\d|\w)"
    r"(?: ?(?:/|out of) ?(?P<top>\d+(?:\.\d+)?))?"
)
_NAMED = r"(?:score|rating|grade)(?: ?\([^()\n]*\))?[*\"']*(?: is| of)? ?[:=>]?[\s*\"\[]*"
# From the form that was asked for to the loosest that still leaves no doubt.
_FORMS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"^[ \t*#<-]*(?:(?:final|overall) )?{_NAMED}{_FIGURE}",
        rf"(?<![\"'`\u201c\u2018])(?:\b{_NAMED}|\[\[){_FIGURE}",
        rf"(?:\A|^(?=.*\Z))[ *]*{_FIGURE}[ *]*(?:\.?$|[-:\u2013\u2014] )",
        rf"(?<![\w.\"'/-])(?=[\d.]+ ?(?:/|out of) ?\d){_FIGURE}",
    )
]
# A JSON verdict's keys, less their punctuation. The first kind that it has counts.
_SCORE_KEYS = ("(overall|final|total)(score|rating|grade)", "score", "rating|grade|overall")
_PASS_KEY = "pass(ed|es)?"
_YES_OR_NO = re.compile(r"\W*(yes|no)\**(?:[.,!:\n]|\Z)", re.IGNORECASE)
_TAGS = ("input", "expected", "trajectory", "answer")

_ROLES = ("system", "user", "assistant")


@dataclass
class _BaseJudge(Evaluator):
    """What the judges share: a rubric, a scale, and the model that is asked."""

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
        self,
        template: str,
        case: Case,
        answer: str,
        expected: Sequence[Any],
        ask: Ask,
        trajectory: str | None = None,
    ) -> Score:
        inputs = [("input", case.text)] if case.text else []
        material, values = [*inputs, *(("expected", each) for each in expected)], {}
        if trajectory is not None:
            material.append(("trajectory", trajectory))
            values["trajectory"] = "the trajectory"
        rubric = fill(self.rubric, _variables(case, answer) | values)
        messages = question(template, [*material, ("answer", answer)], self.scale, rubric=rubric)
        return await judged(ask, messages, self.scale, self.model, answer)


@dataclass
class Judge(_BaseJudge):
    """A model that scores the answer by a rubric, seeing the input and any expected output.

    Or give `messages` to write the whole request yourself. `{input}`, `{expected}`, `{predicted}`
    and any column are filled in, and other braces stay as typed. With `trajectory`, it also sees
    every reply, tool call and tool result; `{trajectory}` asks for that too.
    """

    kind = "judge"
    _: KW_ONLY
    messages: Sequence[Any] | None = None
    trajectory: bool | None = None
    _asked = False

    def _check(self) -> None:
        if not self.messages and isinstance(self.rubric, list | tuple):
            self.rubric, self.messages = "", self.rubric
        if not self.messages:
            return super()._check()
        if self.rubric:
            raise InputError(f"The evaluator '{self.name}' has a rubric and messages; keep one.")
        given = [("user", self.messages)] if isinstance(self.messages, str) else self.messages
        self.messages = [_message(each, self.name) for each in given]
        if self.trajectory and not self._mentions("trajectory"):
            raise InputError(
                f"The messages of '{self.name}' never show the judge the trajectory; "
                "put {trajectory} where it should go."
            )
        if not (self._mentions("predicted") or self._mentions("trajectory")):
            raise InputError(
                f"The messages of '{self.name}' never show the judge the answer; "
                "put {predicted} where it should go."
            )
        return None

    def _mentions(self, name: str) -> bool:
        texts = [self.rubric, *(message["content"] for message in self.messages or ())]
        return any(f"{{{name}}}" in text for text in texts)

    def _needs_expected(self) -> bool:
        return self._mentions("expected")

    def prepare(self, cases: Sequence[Case]) -> Self:
        ready = copy.copy(super().prepare(cases))
        if self.trajectory is None and self._mentions("trajectory"):
            # A column of that name comes first.
            ready._asked = not any("trajectory" in {**c.extra, **c.inputs} for c in cases)
        if self.messages and not (self._mentions("predicted") or ready.reads_steps):
            raise InputError(
                f"In the messages of '{self.name}', {{trajectory}} is the column of that name, so "
                "they never show the judge the answer. Add {predicted}, or set trajectory=True."
            )
        return ready

    @property
    def reads_steps(self) -> bool:
        return self.trajectory or self._asked

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        case, expected = rollout.case, _expected(rollout.case)
        trajectory = trajectory_text(rollout) if self.reads_steps else None
        if self.messages:
            values = _variables(case, rollout.text)
            values |= {} if trajectory is None else {"trajectory": trajectory}
            filled = [
                Message(role=m["role"], content=fill(m["content"], values)) for m in self.messages
            ]
            score = await judged(ask, filled, self.scale, self.model, rollout.text)
        else:
            score = await self._by_rubric(
                "judge_answer", case, rollout.text, expected, ask, trajectory
            )
        return _with_expected(score, expected)


@dataclass
class ComparisonJudge(_BaseJudge):
    """A model that scores the answer against the expected output, in one request."""

    kind = "comparison_judge"
    rubric: str = "Is the answer as correct and as complete as the expected one?"

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        expected = _expected(rollout.case)
        score = await self._by_rubric("judge_comparison", rollout.case, rollout.text, expected, ask)
        return _with_expected(score, expected)


@dataclass
class ReferenceJudge(_BaseJudge):
    """A model that scores the answer and the expected output apart. A tie earns full marks."""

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


def question(
    template: str, material: Sequence[tuple[str, Any]], scale: Scale, **values: str
) -> list[Message]:
    """One of burnish's judging prompts. The material is tagged, and cannot close its own tag."""
    ending = own_prompt("judge_ending", low=scale[0], high=scale[1])
    text = own_prompt(template, material=tagged(material, *_TAGS), ending=ending, **values)
    return [{"role": "user", "content": text}]


async def judged(
    ask: Ask, messages: Sequence[Message], scale: Scale, model: Any, answer: str
) -> Score:
    """The judge's score for `answer`, from 0 to 1. It is asked twice at most."""
    low, high = scale
    reason = said = (await ask(messages, model=model)).text.strip()
    if (figure := read_score(said, scale, answer)) is None:
        again: list[Message] = [
            *messages,
            {"role": "assistant", "content": said or "(nothing)"},
            {"role": "user", "content": own_prompt("judge_again", low=low, high=high)},
        ]
        said = (await ask(again, model=model, salt="again")).text.strip()
        figure = read_score(said, scale, answer)
    if figure is None:
        problem = f"The judge twice gave no score from {low:g} to {high:g}"
        return Score(None, f"{problem}; it last said {cited(said, 120)}.")
    feedback = f"The judge gave {figure:g} on a scale of {low:g} to {high:g}: {cited(reason, 800)}"
    return Score((figure - low) / (high - low), feedback, {"score": figure})


def read_score(reply: str, scale: Scale, answer: str = "") -> float | None:
    """The judge's own figure if it is on the scale, and never one that it quotes from `answer`."""
    reply, answer = (unicodedata.normalize("NFKC", text).strip() for text in (reply, answer))
    prose, quoted = without_objects(reply), json_in(answer)
    objects = [each for each in json_in(reply) if isinstance(each, dict) and each not in quoted]
    verdicts = [each for each in objects if _under(each, *_SCORE_KEYS, _PASS_KEY) is not None]
    # Beside the line that was asked for, JSON is something that the judge quotes.
    if verdicts and not _FORMS[0].search(prose):
        return _json_score(verdicts[-1], scale)
    return _prose_score(prose, scale, without_objects(answer).strip())


def _under(verdict: Mapping[str, Any], *names: str) -> Any:
    plain = {re.sub(r"[\W_]", "", key.lower()): value for key, value in verdict.items()}
    return next((plain[key] for name in names for key in plain if re.fullmatch(name, key)), None)


def _json_score(verdict: Mapping[str, Any], scale: Scale) -> float | None:
    """The top-level score, or else the pass or fail."""
    low, high = scale
    ends = {"true": high, "yes": high, "false": low, "no": low}
    passed = ends.get(as_text(_under(verdict, _PASS_KEY)).lower())
    if (score := _under(verdict, *_SCORE_KEYS)) is None:
        return passed
    if not (given := re.fullmatch(_FIGURE, text := as_text(score).strip())):
        return ends.get(text.lower())
    figure = _on_scale(given, scale)
    # A pass with the lowest score is on some other scale, such as 0 to 1.
    return None if {figure, passed} == {low, high} else figure


def _on_scale(given: re.Match[str], scale: Scale) -> float | None:
    (low, high), figure = scale, float(given["figure"])
    return figure if low <= figure <= high and float(given["top"] or high) == high else None


def _prose_score(reply: str, scale: Scale, answer: str) -> float | None:
    low, high = scale
    if any(form.search(answer) and not form.fullmatch(answer) for form in _FORMS[:2]):
        reply = reply.replace(answer, "")
    found = [match for form in _FORMS for match in reversed(list(form.finditer(reply.strip())))]
    if not found:
        word = _YES_OR_NO.match(reply)
        return None if not word else high if word[1].lower() == "yes" else low
    claimed = {match["figure"] for form in _FORMS for match in form.finditer(answer)}
    named = [match for match in found if match.re in _FORMS[:2]]
    suspect = any(form.search(answer) for form in _FORMS[:2])
    best = next((m for m in named if suspect and m["figure"] not in claimed), found[0])
    return _on_scale(best, scale)


def _expected(case: Case) -> list[Any]:
    return [each for each in references(case.expected) if as_text(each).strip()]


def _variables(case: Case, answer: str) -> dict[str, Any]:
    own = {"expected": "\n".join(map(as_text, _expected(case))), "predicted": answer}
    inputs = {name: readable(value) for name, value in case.inputs.items()}
    return {"input": case.text, **case.extra, **inputs, **own}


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
