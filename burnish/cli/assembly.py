"""From flags to the engine's objects. Nothing here calls a model."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from burnish.api.arguments import as_program, as_scorecard
from burnish.cli.options import (
    BudgetOptions,
    DataOptions,
    ModelOptions,
    ProgramOptions,
    RewriterOptions,
    ScoringOptions,
    SearchOptions,
    StrategyOptions,
)
from burnish.cli.reading import cases_in, is_file, table_at
from burnish.core import Budget
from burnish.core.paths import user_path
from burnish.core.settings import Settings
from burnish.data import Cases
from burnish.errors import InputError
from burnish.evals.base import Evaluator
from burnish.evals.scorecard import Scorecard
from burnish.evals.specs import default_kind, from_spec
from burnish.models import describe_model
from burnish.prompts.files import text_or_file
from burnish.runs.experiment import Experiment
from burnish.runs.roles import answering_model, cast_roles
from burnish.strategies import strategy_from
from burnish.strategies.base import Strategy

EVOLVING = {"ga", "de"}
EVOLUTION = ("population", "generations", "selection", "full_scoring", "seeds", "test_all")
_ROLES = ("actor", "critic", "synthesis")


def read_cases(data: str, options: DataOptions, **context: Any) -> Cases:
    return cases_in(table_at(data, options), options, **context)


def file_digest(path: str) -> str | None:
    try:
        with user_path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def named_evaluators(options: ScoringOptions) -> list[Evaluator]:
    specs: list[Mapping[str, Any]] = [
        {"kind": "function", "function": kind} if ":" in kind else {"kind": kind.replace("-", "_")}
        for kind in options.evaluators or ()
    ]
    schema = options.schema and str(options.schema)
    specs = [{**s, "schema": schema} if s["kind"] == "structured" else s for s in specs]
    specs += [{"kind": "judge", "rubric": text_or_file(each)} for each in options.judges or ()]
    return [from_spec(spec) for spec in specs]


def scorecard_from(
    options: ScoringOptions, cases: Cases, specs: Sequence[Mapping[str, Any]] = ()
) -> tuple[Scorecard, str | None]:
    """`specs` are the evaluators to use where the flags choose none."""
    schema = options.schema and str(options.schema)
    chosen = named_evaluators(options)
    if not (chosen or options.task or schema):
        chosen = [from_spec(spec) for spec in specs]
    return as_scorecard(chosen or None, cases, options.task, schema)


def budget_from(options: BudgetOptions, earlier: Budget | None = None) -> Budget | None:
    """The flags' caps, over those of an earlier budget."""
    names = ("calls", "tokens", "cost", "minutes")
    caps = {name: cap for name in names if (cap := getattr(options, f"max_{name}")) is not None}
    prices = dict(map(_price, options.prices or ()))
    if not caps and not prices:
        return earlier
    earlier = earlier or Budget()
    return replace(earlier, **caps, prices={**earlier.prices, **prices})


def _price(text: str) -> tuple[str, tuple[float, float]]:
    model, _, figures = text.rpartition("=")
    try:
        sent, received = map(float, figures.split(","))
    except ValueError:
        raise InputError(
            f"--price {text} is not two numbers. Give dollars per million tokens in and out, "
            "like --price 0.4,1.6 or --price openai:my-model=0.4,1.6."
        ) from None
    return model or "*", (sent, received)


def settings_from(*groups: Any, earlier: Settings | None = None) -> Settings:
    return replace(earlier or Settings(), **settings_in(*groups))


def settings_in(*groups: Any) -> dict[str, Any]:
    """The settings that these flags give."""
    given = {
        name: value
        for group in groups
        for name, value in asdict(group).items()
        if name in Settings.__dataclass_fields__ and value is not None
    }
    if "train_ratio" in given:
        given["train_ratio"] = _ratio(given["train_ratio"])
    if ("dask" in given) != ("workers" in given):
        given = {"dask": None, "workers": None} | given  # Either takes the other's place.
    return given


def _ratio(text: Any) -> Any:
    try:
        return None if str(text).lower() == "none" else float(text)
    except ValueError:
        return text  # Settings refuses it, and says what would do.


def strategy_of(options: StrategyOptions, earlier: Mapping[str, Any] | None = None) -> Strategy:
    """`earlier` is the spec of a strategy whose name and settings hold where no flag is given."""
    earlier = earlier or {"name": "auto"}
    name = options.strategy or earlier["name"]
    given = {key: value for key in EVOLUTION if (value := getattr(options, key)) is not None}
    given = {key: value for key, value in given.items() if value is not False and value != []}
    if given and name not in EVOLVING:
        flag = next(iter(given)).replace("seeds", "seed_prompt").replace("_", "-")
        raise InputError(f"--{flag} is a setting of evolution; add --strategy ga or --strategy de.")
    if "seeds" in given:
        given["seeds"] = tuple(map(text_or_file, given["seeds"]))
    alike = name == earlier["name"] or {name, earlier["name"]} == EVOLVING
    return strategy_from({**(earlier if alike else {}), "name": name, **given})


def subject_from(
    options: ProgramOptions, search: SearchOptions, target: ModelOptions, **more: Any
) -> Any:
    """The prompt's text, or an App or an Individual with `more` as its other arguments."""
    models = {role: getattr(options, f"{role}_model") for role in _ROLES}
    models["compare_with"] = search.compare_with
    if options.app and (options.individual or options.prompt):
        raise InputError("An app has its own prompts; leave out --prompt and --individual.")
    if not options.app and (options.output or search.only):
        raise InputError("--output and --only are for an app; add --app MODULE:ATTR.")
    if not options.individual and any(models.values()):
        raise InputError("--compare-with and the roles' models need --individual; add it.")
    if options.app:
        from burnish.programs.app import App

        only, freeze = search.only or (), search.freeze or ()
        return App(options.app, output=options.output, only=only, freeze=freeze, **more)
    if options.individual:
        from burnish.programs.individual import Individual

        own: dict[str, Any] = {
            role: describe_model(answering_model(name, target.base_url, target.reply_tokens))
            for role, name in models.items()
            if name
        }
        return Individual(task=options.prompt or "", **own, **more)
    return options.prompt


def experiment_from(
    data: str,
    reading: DataOptions,
    scoring: ScoringOptions,
    program: ProgramOptions,
    models: ModelOptions,
    writing: RewriterOptions,
    budget: BudgetOptions,
    search: SearchOptions,
    evaluators: Sequence[Evaluator] = (),
    **more: Any,
) -> Experiment:
    """`evaluators` and `more` are what an experiment file can say and flags cannot."""
    if scoring.task:
        default_kind(scoring.task)  # A misspelt task is refused even where evaluators are named.
    program = replace(program, prompt=text_or_file(program.prompt))
    settings, strategy = settings_from(models, program, search), strategy_of(search)
    cases = read_cases(data, reading, prompt=None if program.individual else program.prompt)
    if evaluators:
        scorecard, task = as_scorecard(evaluators, cases, scoring.task)
    else:
        scorecard, task = scorecard_from(scoring, cases)
    passages = [] if program.app else [text_or_file(each) or "" for each in search.freeze or ()]
    subject = subject_from(program, search, models, **more)
    made = as_program(
        subject, cases, scorecard, task, freeze=passages, reasoning=settings.reasoning
    )
    names = {"model": models.model, "base_url": models.base_url} | asdict(writing)
    roles = cast_roles(made, scorecard, settings, **names)
    source = {
        "source": str(user_path(data).absolute()) if is_file(data) else data,
        "file_digest": file_digest(data),
        "inputs": cases.input_columns,
        "expected": cases.expected_column,
    }
    limit = budget_from(budget)
    return Experiment(made, cases, scorecard, roles, limit, strategy, settings, task, source)
