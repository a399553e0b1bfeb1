"""Classification."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from burnish.core import Ask, Case, Rollout, Score, as_text
from burnish.errors import InputError
from burnish.evals import classification
from burnish.evals.base import Evaluator, Tally, one_of, quoted, references, require_expected
from burnish.evals.label_reader import LabelReader


@dataclass
class Label(Evaluator):
    """Reads one label from the reply, and scores a run by macro-F1.

    The labels are those that the cases expect, and any more that `labels` lists.
    """

    kind = "label"
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.labels, str):
            raise InputError(f"The labels of '{self.name}' are one text; give a list of labels.")
        self.labels = tuple(map(as_text, self.labels))

    @cached_property
    def _reader(self) -> LabelReader:
        return LabelReader(self.labels)

    def prepare(self, cases: Sequence[Case]) -> Self:
        require_expected(self.name, cases)
        seen = Counter(as_text(label) for case in cases for label in references(case.expected))
        commonest_first = sorted(seen, key=lambda label: (-seen[label], label))
        return replace(self, labels=LabelReader([*self.labels, *commonest_first]).labels)

    def accepted(self, case: Case) -> list[str]:
        """The labels that are right for this case. The first is its class."""
        return [self._reader.canonical(as_text(label)) for label in references(case.expected)]

    def describe_answer(self) -> str:
        return f"The answer is exactly one of these labels: {', '.join(self.labels)}."

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        accepted = self.accepted(rollout.case)
        label, named = self._reader.read(rollout.text)
        if label in accepted:
            return Score(1.0, f"Correct: {quoted(label)}.", {"expected": label, "predicted": label})
        if label is not None:
            came = f"the reply gave {quoted(label)}"
        elif named:
            came = f"the reply names several labels ({', '.join(named[:5])}) and must give only one"
        else:
            came = f"the reply gives none of the labels: {quoted(rollout.text, 200)}"
        details = {"expected": accepted[0], "predicted": label}
        return Score(0.0, f"Expected {one_of(accepted)}, but {came}.", details)

    def failed(self, case: Case, reason: str) -> Score:
        return Score(0.0, reason, {"expected": self.accepted(case)[0], "predicted": None})

    def aggregate(self, scores: Sequence[Score]) -> float | None:
        return classification.macro_f1(_pairs(scores))

    def tally(self, scores: Sequence[Score]) -> Tally:
        return classification.macro_f1_tally(_pairs(scores))

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        pairs = _pairs(scores)
        return classification.report(pairs, unscored=len(scores) - len(pairs))


def _pairs(scores: Sequence[Score]) -> list[classification.Pair]:
    return [(s.details["expected"], s.details["predicted"]) for s in scores if s.value is not None]
