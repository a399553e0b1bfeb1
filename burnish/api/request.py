"""An optimization asked for in plain JSON: the graph's input and context."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # Before Python 3.12, Pydantic reads no other kind.

from burnish.api.arguments import as_program, as_scorecard, as_settings
from burnish.core import Budget, Case
from burnish.data import cases_from, read_table
from burnish.errors import InputError
from burnish.evals.specs import from_spec
from burnish.programs.individual import Individual
from burnish.prompts.library import own_prompt
from burnish.runs.experiment import Experiment
from burnish.runs.roles import cast_roles
from burnish.strategies import strategy_from

_REWRITE = own_prompt("rewrite")


class Request(TypedDict, total=False):
    """Give `cases`, `model` and `budget`; or only a stored run's `name`, to resume it."""

    name: str
    prompt: str
    app: str
    individual: bool
    cases: str | list[Any]
    inputs: list[str]
    expected: str
    task: str
    evaluators: list[str | dict[str, Any]]
    model: str
    rewriter: str
    base_url: str
    budget: int | dict[str, Any]
    strategy: str | dict[str, Any]
    settings: dict[str, Any]


def _prompt(default: str, description: str, *nodes: str) -> Any:
    marks: dict[str, Any] = {"langgraph_nodes": list(nodes), "langgraph_type": "prompt"}
    return Field(default, description=description, json_schema_extra=marks)


class Context(BaseModel):
    """What stays the same from run to run. The input's keys come before these."""

    model: str = Field(default="", description="Such as openai:gpt-4.1-mini, or local.")
    rewriter: str = Field(default="", description="Writes new prompts; by default the model.")
    base_url: str = Field(default="", description="An OpenAI-compatible server.")
    prompt: str = _prompt("", "The prompt to start from; drafted if empty.", "baseline")
    rewrite_prompt: str = _prompt(_REWRITE, "What the rewriter is asked.", "propose")
    judge_prompt: str = _prompt("", "A rubric by which a judge scores each answer.", "evaluate")


def context_of(given: Any) -> Context:
    """Inside another graph, the context is that graph's, and may be of any kind."""
    context = given if isinstance(given, Context) else Context()
    for variable in ("{prompt}", "{failures}") if context.rewrite_prompt else ():
        if variable not in context.rewrite_prompt:
            raise InputError(f"The rewrite_prompt has lost {variable}; put it back.")
    return context


def checked(state: Mapping[str, Any]) -> Request:
    """The request's keys, less those that Studio's form sends empty."""
    given = {key: state.get(key) for key in Request.__annotations__}
    try:
        filled = {key: value for key, value in given.items() if value not in (None, "", [], {})}
        return TypeAdapter(Request).validate_python(filled)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"The input's '{first['loc'][0]}' cannot be used: {first['msg']}. The graph takes "
            "plain JSON; for Python objects, call burnish.optimize."
        ) from None


def experiment_of(request: Request, context: Context) -> Experiment:
    subject = _subject(request, context)
    cases = _cases(request, subject if isinstance(subject, str) else None)
    specs = [{"kind": e} if isinstance(e, str) else e for e in request.get("evaluators", ())]
    specs += [{"kind": "judge", "rubric": context.judge_prompt}] if context.judge_prompt else []
    evaluators = [from_spec(spec) for spec in specs] or None
    scorecard, task = as_scorecard(evaluators, cases, request.get("task"))
    settings = as_settings(request.get("settings", {}))
    program = as_program(subject, cases, scorecard, task, reasoning=settings.reasoning)
    names: dict[str, Any] = {
        key: request.get(key) or getattr(context, key) or None
        for key in ("model", "rewriter", "base_url")
    }
    roles = cast_roles(program, scorecard, settings, **names)
    strategy = strategy_from(request.get("strategy", "auto"))
    budget = budget_of(request)
    return Experiment(program, cases, scorecard, roles, budget, strategy, settings, task)


def budget_of(request: Request) -> Budget | None:
    given = request.get("budget")
    caps: Any = {"calls": given} if isinstance(given, int) else given
    try:
        return None if caps is None else Budget(**caps)
    except (TypeError, AttributeError):
        raise InputError(
            f"The budget is {given!r}; give a number of calls, or an object with calls, tokens, "
            "cost or minutes."
        ) from None


def _subject(request: Request, context: Context) -> Any:
    if "app" in request:
        if "prompt" in request or request.get("individual"):
            raise InputError("An app has its own prompts; leave out prompt and individual.")
        from burnish.programs.app import App

        return App(request["app"])
    prompt = request.get("prompt") or context.prompt
    return Individual(prompt) if request.get("individual") else prompt or None


def _cases(request: Request, prompt: str | None) -> list[Case]:
    given = request["cases"]
    if isinstance(given, list) and all(isinstance(each, Case) for each in given):
        return given
    inputs, expected = request.get("inputs"), request.get("expected")
    return cases_from(read_table(given), inputs=inputs, expected=expected, prompt=prompt)
