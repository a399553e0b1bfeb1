"""Scoring every case once, with no search."""

import logging
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from burnish.core import Budget, Case, Outcome, Prompt, Spend, digest
from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.programs.base import Program
from burnish.rollouts.runner import Runner
from burnish.rollouts.trace import Trace
from burnish.runs.experiment import cases_digest
from burnish.runs.machinery import open_runner
from burnish.runs.result import describe_spend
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
    """What to evaluate, on what. `rewritten` names the prompts that replace an app's own."""

    program: Program
    prompts: Mapping[str, Prompt]
    cases: Sequence[Case]
    scorecard: Scorecard
    roles: Roles
    budget: Budget | None
    settings: Settings
    rewritten: Sequence[str] = ()

    async def run(self, store: Store, done: Callable[[Spend], None] | None = None) -> Evaluation:
        """Answers are kept if it is stopped short, so that the same command again takes them up.

        Otherwise they are dropped, since a later evaluation must ask the model afresh.
        """
        self._check()
        runs = Runs(store)
        record = await store.do(self._record, runs)
        parts = (self.program, self.scorecard, self.roles, self.budget or Budget(), self.settings)
        async with (
            runs.claimed(record),
            open_runner(Calls(store, record.id), (), *parts, Spend(cost=0.0)) as runner,
        ):
            ledger = runner.meter.ledger
            if done:
                runner.on_outcome = lambda: done(ledger.spent)
            outcomes = await runner.run_work(partial(self._answer, runner), self.cases)
            if ledger.affordable() or all(each.grade.value is not None for each in outcomes):
                await store.do(runs.delete, record)
            self._note_unsent(outcomes)
            return self._evaluation(outcomes, ledger.spent)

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

    def _note_unsent(self, outcomes: Sequence[Outcome]) -> None:
        sent = {name for each in outcomes for call in each.rollout.calls for name in call.prompts}
        for name in self.rewritten:
            if name not in sent:
                logger.warning(
                    f"No case sent the prompt '{name}', so the score says nothing of it. Add cases "
                    "that reach its node; or, if the app has changed, optimize it again."
                )

    def _evaluation(self, outcomes: Sequence[Outcome], spent: Spend) -> Evaluation:
        grades = [outcome.grade for outcome in outcomes]
        predictions = [
            Prediction(each.rollout.case, each.rollout.output, grade.value, grade.feedback)
            for each, grade in zip(outcomes, grades, strict=True)
        ]
        score, metrics = self.scorecard.aggregate(grades), self.scorecard.metrics(grades)
        return Evaluation(score, metrics, predictions, spent)
