"""Scoring every case once, with no search."""

import logging
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from burnish.core import Budget, Case, Grade, Outcome, Prompt, Spend, digest
from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.programs.base import Program
from burnish.rollouts.runner import Runner
from burnish.rollouts.trace import Trace
from burnish.runs.experiment import cases_digest
from burnish.runs.machinery import open_runner
from burnish.runs.result import Result, describe_spend
from burnish.runs.roles import Roles
from burnish.store import Store
from burnish.store.calls import Calls
from burnish.store.runs import RunRecord, Runs

logger = logging.getLogger("burnish")


@dataclass(frozen=True)
class Prediction:
    """One case's output and score, which is None where it is unscored."""

    case: Case
    output: Any
    score: float | None
    feedback: str


@dataclass(frozen=True)
class Evaluation:
    """`cases` is in the order given. `score` is None if no case could be scored."""

    score: float | None
    metrics: Mapping[str, Any] = field(repr=False)
    cases: Sequence[Prediction] = field(repr=False)
    spent: Spend

    def to_dict(self) -> dict[str, Any]:
        cases = [{"output": c.output, "score": c.score, "feedback": c.feedback} for c in self.cases]
        spent = asdict(self.spent)
        return {"score": self.score, "metrics": dict(self.metrics), "cases": cases, "spent": spent}

    def __str__(self) -> str:
        missed = [case.feedback for case in self.cases if case.score is None]
        score = "none" if self.score is None else f"{self.score:.3f}"
        lines = [f"Score: {score} on {len(self.cases) - len(missed):,} cases."]
        if missed:
            lines.append(f"{len(missed):,} cases are unscored. The first: {missed[0]}")
        return "\n".join([*lines, f"Spent: {describe_spend(self.spent)}."])


@dataclass(frozen=True)
class Assessment:
    """What to evaluate, on what.

    `rewritten` names the prompts that replace an app's own, and `source` the run that made them.
    """

    program: Program
    prompts: Mapping[str, Prompt]
    cases: Sequence[Case]
    scorecard: Scorecard
    roles: Roles
    budget: Budget | None
    settings: Settings
    rewritten: Sequence[str] = ()
    source: str | None = None

    async def run(self, store: Store, done: Callable[[Spend], None] | None = None) -> Evaluation:
        """Answers are kept if it is stopped short, so that the same command again takes them up.

        Otherwise they are dropped, since a later evaluation must ask the model afresh.
        """
        self._check()
        sent: set[str] = set()

        def keep(outcome: Outcome) -> tuple[Any, Grade]:
            sent.update(name for call in outcome.rollout.calls for name in call.prompts)
            return outcome.rollout.output, outcome.grade

        runs = Runs(store)
        await store.do(self._note_seen, runs)
        record = await store.do(self._record, runs)
        parts = (self.program, self.scorecard, self.roles, self.budget or Budget(), self.settings)
        async with (
            runs.claimed(record),
            open_runner(Calls(store, record.id), (), *parts, Spend(cost=0.0)) as runner,
        ):
            ledger = runner.meter.ledger
            if done:
                runner.on_outcome = lambda: done(ledger.spent)
            graded = await runner.summarize(partial(self._answer, runner), self.cases, keep)
            if ledger.affordable() or all(grade.value is not None for _, grade in graded):
                await store.do(runs.delete, record)
            self._note_unsent(sent)
            return self._evaluation(graded, ledger.spent)

    def _check(self) -> None:
        self.program.check(self.cases)
        written = [each for each in self.prompts.values() if each.role in ("system", "user")]
        if any(not prompt.text.strip() for prompt in written):
            raise InputError("The prompt is empty; give its text.")
        for each in self.scorecard.evaluators:
            if each.calls_per_case and each.model is None and "judge" not in self.roles.models:
                raise InputError(f"The evaluator '{each.name}' needs a model; give --model.")

    def _record(self, runs: Runs) -> RunRecord:
        content = digest(self.prompts, cases_digest(self.cases), self.roles.spec())
        with runs.store.transaction():
            name = f"evaluation-{content}"
            if (record := runs.find(name)) and not runs.is_claimed(record.id):
                return record
            return runs.create(f"{name}-{uuid.uuid4().hex}" if record else name, {}, {}, "evaluate")

    async def _answer(self, runner: Runner, trace: Trace) -> Any:
        """A case on which thinking used up burnish's own reply cap is run again with more room."""
        models, first = runner.endpoints.roles, self.roles.models.get("target")
        capped = "target" in self.roles.capped and models["target"] is first
        output = await runner.execute(self.prompts, trace)
        if not (capped and any(call.reply.starved for call in trace.calls)):
            return output
        if models["target"] is first:
            models |= self.roles.with_room_to_think()
        trace.restart()
        return await runner.execute(self.prompts, trace)

    def _note_seen(self, runs: Runs) -> None:
        record = runs.find(self.source) if self.source else None
        # The name may since have gone to another run.
        if not (record and record.result and Result(record.result).prompts == self.prompts):
            return
        splits = runs.cases(record)
        searched = {case.text for case in (*splits["train"], *splits["validation"])}
        if seen := sum(case.text in searched for case in self.cases):
            logger.warning(
                f"The search of '{record.name}' saw {seen:,} of these {len(self.cases):,} cases, "
                f"so the score may run high. Use new cases; `burnish show {record.name}` has its "
                "own test."
            )

    def _note_unsent(self, sent: set[str]) -> None:
        for name in self.rewritten:
            if name not in sent:
                logger.warning(
                    f"No case sent the prompt '{name}', so the score says nothing of it. Add cases "
                    "that reach its node; or, if the app has changed, optimize it again."
                )

    def _evaluation(self, graded: Sequence[tuple[Any, Grade]], spent: Spend) -> Evaluation:
        grades = [grade for _, grade in graded]
        predictions = [
            Prediction(case, output, grade.value, grade.feedback)
            for case, (output, grade) in zip(self.cases, graded, strict=True)
        ]
        score, metrics = self.scorecard.aggregate(grades), self.scorecard.metrics(grades)
        return Evaluation(score, metrics, predictions, spent)
