"""`evaluate`."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from burnish.api.arguments import as_budget, as_cases, as_program, as_scorecard, as_settings
from burnish.api.optimize import logger
from burnish.api.sync import synchronous
from burnish.core import Budget, Case
from burnish.core.case import as_measured
from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.programs.base import Program
from burnish.programs.predicted import Predicted
from burnish.prompts.bundle import Bundle
from burnish.runs.evaluation import Assessment, Evaluation
from burnish.runs.result import Result, restored_program
from burnish.runs.roles import cast_roles
from burnish.store import Store


async def aevaluate(
    program: Any,
    cases: Any,
    evaluators: Any = None,
    *,
    model: Any = None,
    budget: Budget | None = None,
    predicted: str | None = None,
    **settings: Any,
) -> Evaluation:
    """Score a program on every case, and search nothing.

    `program` is anything that `optimize` takes, or a `Result`, whose winner then runs on the model
    that it was measured with. To score a column of outputs, pass None and name it in `predicted`.
    """

    def assemble() -> Assessment:
        if (program is None) == (predicted is None):
            raise InputError("Give either a program to run, or the column of predicted outputs.")
        loaded = as_cases(cases, program, predicted)
        for note in getattr(loaded, "notes", ()) if loaded is not cases else ():
            logger.warning(note)
        scorecard, task = as_scorecard(evaluators, loaded)
        subject = Predicted(predicted) if predicted else program
        chosen, limit = as_settings(settings), as_budget(budget)
        return assessment_of(subject, loaded, scorecard, task, chosen, limit, model=model)

    assessment = await asyncio.to_thread(assemble)
    with await asyncio.to_thread(Store) as store:
        return await assessment.run(store)


evaluate = synchronous(aevaluate)


def assessment_of(
    subject: Any,
    cases: Sequence[Case],
    scorecard: Scorecard,
    task: str | None,
    settings: Settings,
    budget: Budget | None,
    *,
    model: Any = None,
    base_url: str | None = None,
) -> Assessment:
    live, rewritten, source = None, [], None
    own_models = isinstance(subject, Program) and not subject.needs_model
    if own_models and (model or base_url) and not scorecard.calls_per_case:
        logger.warning("The model and base URL are for judges alone here, and there is none.")
    if isinstance(subject, Result):
        live, model = subject._program, subject._model if model is None else model
        subject = subject.bundle
    if isinstance(subject, Bundle):
        program, prompts, source = restored_program(subject, live), subject.prompts, subject.run
        rewritten = list(subject.diffs()) if program.kind == "app" else []
        cases = [_with_inputs(case, program.inputs) for case in cases]
        model = (
            subject.models.get("target", subject.models.get("judge")) if model is None else model
        )
    else:
        program = as_program(subject, cases, scorecard, task, reasoning=settings.reasoning)
        prompts = program.prompts
    roles = cast_roles(program, scorecard, settings, model=model, base_url=base_url)
    used = {role: each for role, each in roles.models.items() if role != "rewriter"}
    roles = replace(roles, models=used)
    parts = (program, prompts, cases, scorecard, roles, budget, settings)
    return Assessment(*parts, rewritten, source)


def _with_inputs(case: Case, names: Sequence[str]) -> Case:
    """The case with the inputs that the run had, whatever this data calls inputs."""
    row = {**case.inputs, **case.extra}
    inputs = as_measured(row if names and row.keys() >= set(names) else case.inputs, names)
    return Case(inputs, case.expected, {name: row[name] for name in row if name not in inputs})
