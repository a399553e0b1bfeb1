"""A run's evaluators, combined by weight."""

import copy
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from statistics import fmean
from typing import Any

from burnish.core import Ask, Case, Grade, Message, Reply, Rollout, Score, as_text
from burnish.errors import BurnishError, InputError
from burnish.evals.base import Evaluator, references
from burnish.evals.feedback import Feedback
from burnish.evals.function import Function
from burnish.evals.label import Label
from burnish.evals.multilabel import MultiLabel

Scoring = Callable[[Evaluator, Rollout, Ask], Awaitable[Score]]
"""Gets an evaluator's score, in place of calling it directly."""


class Scorecard:
    """Evaluators that are prepared for a set of cases, each under a name of its own."""

    def __init__(
        self, evaluators: Iterable[Evaluator | Callable[..., Any]], cases: Sequence[Case]
    ) -> None:
        self._cases = cases
        self.evaluators = _named_apart(_as_evaluator(each).prepare(cases) for each in evaluators)
        self._weights = [evaluator.weight for evaluator in self.evaluators]
        if not sum(self._weights):
            raise InputError("Nothing would be scored; give an evaluator with a weight above zero.")
        self.users_own = {each.name for each in self.evaluators if _is_users_own(each)}
        self._label = next((each for each in self.evaluators if isinstance(each, Label)), None)
        self.feedback = next((e for e in self.evaluators if isinstance(e, Feedback)), None)
        if sum(isinstance(each, Feedback) for each in self.evaluators) > 1:
            raise InputError("A run has one rubric; give the evaluator `feedback` only once.")

    @property
    def calls_per_case(self) -> float:
        return sum(evaluator.calls_per_case for evaluator in self.evaluators)

    @cached_property
    def reads_steps(self) -> bool:
        return any(evaluator.reads_steps for evaluator in self.evaluators)

    @cached_property
    def hosted_embeddings(self) -> list[Mapping[str, Any]]:
        return [model for each in self.evaluators if (model := each.hosted_embeddings())]

    @property
    def requests_per_case(self) -> float:
        """The calls that grading is known to take: to chat models, and for embeddings."""
        return self.calls_per_case + len(self.hosted_embeddings)

    @property
    def labels(self) -> tuple[str, ...] | None:
        return tuple(self._label.labels) if self._label else None

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(text for each in self.evaluators for text in each.warnings))

    def describe_answer(self) -> str:
        """The form of answer that can be scored, for whoever writes the prompt."""
        sentences = dict.fromkeys(each.describe_answer() for each in self.evaluators)
        return " ".join(filter(None, sentences))

    def model_answer(self, case: Case) -> str:
        """The case's expected output as a reply. A list is references, unless it is the answer."""
        for each in self.evaluators:
            if isinstance(each, MultiLabel):
                return as_text(each.wanted(case))
        whole = any(each.kind == "structured" for each in self.evaluators)
        answers = [case.expected] if whole else references(case.expected)
        return as_text(answers[0]) if answers else ""

    def describe_score(self) -> str:
        """The evaluators by name. A label's figure is named, or it would be read as accuracy."""
        return ", ".join(
            f"{each.name} (macro-F1)" if isinstance(each, Label) else each.name
            for each in self.evaluators
        )

    def spec(self) -> list[dict[str, Any]]:
        return [evaluator.spec() for evaluator in self.evaluators]

    async def grade(self, rollout: Rollout, ask: Ask, watched: Scoring | None = None) -> Grade:
        """Unscored if any evaluator that has weight is. Whatever `ask` raises passes through.

        The user's own evaluators are run by `watched`, since they may call models without `ask`.
        """
        if rollout.error is not None:
            parts = {e.name: e.failed(rollout.case, rollout.error) for e in self.evaluators}
        else:
            parts = {
                e.name: await _score(e, rollout, ask, watched if e.name in self.users_own else None)
                for e in self.evaluators
            }
        value = self._mean([part.value for part in parts.values()])
        return Grade(value, rollout.error or _feedback(parts, unscored=value is None), parts)

    def aggregate(self, grades: Sequence[Grade]) -> float | None:
        """The weighted mean of the evaluators' own aggregates, over the scored grades."""
        return self._mean(list(self.scores(grades).values()))

    def scores(self, grades: Sequence[Grade]) -> dict[str, float | None]:
        return {each.name: each.aggregate(_parts(each, grades)) for each in self.evaluators}

    def metrics(self, grades: Sequence[Grade]) -> dict[str, Any]:
        """All evaluators' metrics. Where two share a key, the later one's is `name.key`."""
        merged: dict[str, Any] = {}
        for evaluator in sorted(self.evaluators, key=lambda each: each is not self._label):
            for key, value in evaluator.metrics(_parts(evaluator, grades)).items():
                merged[f"{evaluator.name}.{key}" if key in merged else key] = value
        unscored = sum(grade.value is None for grade in grades)
        merged.setdefault("coverage", 1 - unscored / len(grades) if grades else 0.0)
        return merged | {"unscored": unscored}

    def case_weight(self, case: Case) -> float:
        """How much a case counts, 1 on average. Under macro-F1 a rare class's cases count more."""
        if self._label is None or not (size := self._class_sizes[self._label.accepted(case)[0]]):
            return 1.0
        share = self._label.weight / sum(self._weights)
        return 1 - share + share * len(self._cases) / (len(self._class_sizes) * size)

    @cached_property
    def _class_sizes(self) -> Counter[str]:
        return Counter(self._label.accepted(case)[0] for case in self._cases if self._label)

    def _mean(self, values: list[float | None]) -> float | None:
        if any(v is None and weight for v, weight in zip(values, self._weights, strict=True)):
            return None
        return fmean([value or 0.0 for value in values], self._weights)


def _as_evaluator(given: Any) -> Evaluator:
    if isinstance(given, type) and issubclass(given, Evaluator):
        raise InputError(f"{given.__name__} is a class; write {given.__name__}() to use it.")
    return given if isinstance(given, Evaluator) else Function(given)


def _is_users_own(evaluator: Evaluator) -> bool:
    return isinstance(evaluator, Function) or not type(evaluator).__module__.startswith("burnish.")


def _named_apart(evaluators: Iterable[Evaluator]) -> list[Evaluator]:
    named: dict[str, Evaluator] = {}
    for evaluator in map(copy.copy, evaluators):
        stem, number = evaluator.name or evaluator.kind, 1
        evaluator.name = stem
        while evaluator.name in named:
            number += 1
            evaluator.name = f"{stem}_{number}"
        named[evaluator.name] = evaluator
    return list(named.values())


async def _score(evaluator: Evaluator, rollout: Rollout, ask: Ask, by: Scoring | None) -> Score:
    """An evaluator's own fault leaves the case unscored; a model's is the engine's to judge."""
    from_model: list[Exception] = []

    async def watched(messages: Sequence[Message], **options: Any) -> Reply:
        try:
            return await ask(messages, **options)
        except Exception as error:
            from_model.append(error)
            raise

    try:
        return await (partial(by, evaluator) if by else evaluator.score)(rollout, watched)
    except Exception as error:
        if isinstance(error, BurnishError) or error in from_model:
            raise
        reason = f"{type(error).__name__}: {error}"
        return Score(None, f"The evaluator '{evaluator.name}' failed with {reason}")


def _parts(evaluator: Evaluator, grades: Sequence[Grade]) -> list[Score]:
    return [Score(None) if g.value is None else g.parts[evaluator.name] for g in grades]


def _feedback(parts: dict[str, Score], *, unscored: bool) -> str:
    shown = {name: part for name, part in parts.items() if part.value is None or not unscored}
    if len(parts) == 1 or unscored:
        return " ".join(part.feedback for part in shown.values())
    return "\n".join(f"{name}: {part.feedback}" for name, part in shown.items() if part.feedback)
