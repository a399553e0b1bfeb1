"""A run as the report tells it: before and after, and how the best prompts came about."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from burnish.core import Case
from burnish.runs.judge_audit import describe_audit
from burnish.runs.result import RunningCost
from burnish.store.events import (
    Blamed,
    CasesDoubted,
    GenerationSettled,
    JudgeAudited,
    ReferencesScored,
    RewriteRejected,
    ThemesChosen,
)
from burnish.store.reader import Iteration, RunView

MOST_ITERATIONS = 200
_MOST_TELLING_FIRST = ("test", "validation", "train")


class Story(RunView):
    """A view of a run, with what several sections of its page work out from it."""

    def reuse(self, earlier: "Story") -> None:
        """Take the cases and marks that an earlier story has read of the same finished run."""
        self._marks = earlier._marks
        vars(self).update({n: vars(earlier)[n] for n in ("cases", "splits") if n in vars(earlier)})

    @property
    def changed(self) -> bool:
        return self.best is not self.baseline

    @property
    def best_name(self) -> str:
        return "Winner" if self.winner else "Leader"

    def name_of(self, iteration: Iteration) -> str:
        if iteration is self.baseline:
            return "Start"
        return self.best_name if iteration is self.best else f"Iteration {iteration.number}"

    @property
    def metric(self) -> str:
        kinds = [each["kind"] for each in self.record.spec["evaluators"] if each.get("weight")]
        return {("label",): "Macro-F1", ("number",): "Accuracy"}.get(tuple(kinds), "Score")

    @property
    def models(self) -> list[tuple[str, str, Any]]:
        """Role, name and any recorded parameters, of the models called or else of those set."""
        given = self.record.spec["models"]
        sent = self.record.result["bundle"]["models"] if self.record.result else {}
        given = {role: sent.get(role, each) for role, each in given.items()}
        parameters = {(role, each["name"]): each.get("parameters") for role, each in given.items()}
        models = self.models_called or list(parameters)
        return [(role, name, parameters.get((role, name))) for role, name in models]

    @property
    def usage(self) -> RunningCost | None:
        return RunningCost.of(self.record.result or {})

    @cached_property
    def themes(self) -> ThemesChosen | None:
        return self.latest(ThemesChosen)

    @property
    def audit(self) -> str:
        return describe_audit(audit) if (audit := self.latest(JudgeAudited)) else ""

    # The search.

    @cached_property
    def blamed(self) -> Counter[str]:
        """How often each prompt was picked for a rewrite. A resumed round logs its picks twice."""
        picks = {(each.round, each.salt): each.prompt for each in self.events(Blamed)}
        return Counter(picks.values())

    @cached_property
    def rejections(self) -> list[RewriteRejected]:
        return self.events(RewriteRejected)

    @cached_property
    def generations(self) -> list[GenerationSettled]:
        return self.events(GenerationSettled)

    @cached_property
    def references(self) -> Sequence[Mapping[str, Any]]:
        return scored.scores if (scored := self.latest(ReferencesScored)) else []

    # Lineage.

    @cached_property
    def ancestors(self) -> set[int]:
        """The numbers of the best iteration and of all that it came from."""
        found = {self.best.number} if self.best else set()
        for each in reversed(self.iterations):
            if each.number in found:
                found.update(parent.number for parent in self.parents_of(each))
        return found

    @cached_property
    def main_line(self) -> list[Iteration]:
        """The best iteration's descent through each first parent, oldest first."""
        line = [self.best] if self.best else []
        while line and (parents := self.parents_of(line[-1])):
            line.append(parents[0])
        return line[::-1]

    @cached_property
    def shown(self) -> list[Iteration]:
        """A long run keeps the best's ancestors first, then accepted ones, then the latest."""

        def interest(each: Iteration) -> tuple[bool, bool, bool, int]:
            end = each is self.baseline or each is self.best
            return end, each.number in self.ancestors, each.status == "accepted", each.number

        kept = sorted(self.iterations, key=interest)[-MOST_ITERATIONS:]
        return sorted(kept, key=lambda each: each.number)

    # Cases.

    @cached_property
    def splits(self) -> dict[str, list[Case]]:
        """Each case once. A split with none is left out."""
        found: dict[str, list[Case]] = {split: [] for split in _MOST_TELLING_FIRST}
        seen: set[str] = set()
        # With no split the train cases are the validation cases too; count them as train.
        for split in ("test", "train", "validation"):
            for case in self.cases[split]:
                if case.id not in seen:
                    seen.add(case.id)
                    found[split].append(case)
        return {split: cases for split, cases in found.items() if cases}

    @cached_property
    def doubted(self) -> set[str]:
        return {id for each in self.events(CasesDoubted) for id in each.cases}

    @property
    def label_evaluators(self) -> list[dict[str, Any]]:
        evaluators = self.record.spec["evaluators"]
        return [each for each in evaluators if each["kind"] in ("label", "multilabel")]
