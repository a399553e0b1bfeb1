"""Turning what a user passes into the engine's own types."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.runnables import Runnable

from burnish.core import Budget, Case, Prompt
from burnish.core.settings import Settings
from burnish.data import cases_from, infer_task, read_table
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.evals.specs import default_evaluators
from burnish.programs.base import Program
from burnish.programs.single import SinglePrompt

_TASKS = {"label": "classification", "number": "number", "structured": "extraction"}


def as_cases(given: Any, program: Any = None, predicted: str | None = None) -> Sequence[Case]:
    """Cases as they are, or read from a path, a list of dicts or a DataFrame."""
    if isinstance(program, list):
        raise InputError("The prompt or app comes first, and the cases second; swap them.")
    if isinstance(given, Iterable) and not isinstance(given, str | list | dict | os.PathLike):
        given = given if hasattr(given, "columns") else list(given)
    if isinstance(given, list) and not given:
        raise InputError("There are no cases; give at least one.")
    if isinstance(given, list) and all(isinstance(case, Case) for case in given):
        return given
    prompt = program.text if isinstance(program, Prompt) else program
    prompt = prompt if isinstance(prompt, str) else None
    return cases_from(read_table(given), prompt=prompt, predicted=predicted)


def as_scorecard(
    evaluators: Any, cases: Sequence[Case], task: str | None = None, schema: Any = None
) -> tuple[Scorecard, str | None]:
    """The evaluators, or the task's usual ones; and the task, where it can be told."""
    if evaluators is None:
        task = task or ("extraction" if schema else infer_task(cases))
        return Scorecard(default_evaluators(task, schema), cases), task
    listed = evaluators if isinstance(evaluators, list | tuple) else [evaluators]
    scorecard = Scorecard(listed, cases)
    kinds = (_TASKS.get(evaluator.kind) for evaluator in scorecard.evaluators)
    task = task or next(filter(None, kinds), None)
    with suppress(InputError):
        task = task or infer_task(cases)
    return scorecard, task


def as_program(
    given: Any,
    cases: Sequence[Case],
    scorecard: Scorecard,
    task: str | None,
    *,
    freeze: str | Sequence[str] = (),
    reasoning: bool = False,
) -> Program:
    freeze = [freeze] if isinstance(freeze, str) else freeze
    if given is None or isinstance(given, str | Prompt):
        return SinglePrompt.from_text(given, cases, freeze=freeze, reasoning=reasoning)
    if reasoning:
        raise InputError("The reasoning setting is for a single prompt; leave it out here.")
    if isinstance(given, Runnable) and not hasattr(given, "as_program"):
        from burnish.programs.app import App

        return App(given, freeze=freeze)
    if freeze:
        raise InputError("freeze is for a prompt's passages or an app's nodes; leave it out here.")
    if isinstance(given, Program):
        return given
    if hasattr(given, "as_program"):
        program: Program = given.as_program(task, scorecard.describe_answer())
        return program
    hint = " Compile the graph first." if hasattr(given, "compile") else ""
    raise InputError(
        f"A {type(given).__name__} is not a program; give a prompt's text, a Runnable or a "
        f"compiled graph.{hint}"
    )


def as_settings(options: dict[str, Any]) -> Settings:
    known = Settings.__dataclass_fields__
    if unknown := options.keys() - known.keys():
        name = min(unknown)
        cap = name.removeprefix("max_")
        remedy = f"They are {', '.join(known)}."
        if cap in Budget.__dataclass_fields__:
            remedy = f"Write budget=burnish.Budget({cap}={options[name]!r})."
        raise InputError(f"There is no setting '{name}'. {remedy}")
    return Settings(**options)


def as_budget(budget: Any) -> Budget | None:
    if budget is None or isinstance(budget, Budget):
        return budget
    raise InputError(f"The budget is {budget!r}; write it like burnish.Budget(calls=600).")
