"""From flags to the engine's objects. Nothing here calls a model."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from burnish.api.arguments import as_program, as_scorecard
from burnish.cli.cases import reading_from
from burnish.cli.options import (
    BudgetOptions,
    DataOptions,
    ModelOptions,
    ProgramOptions,
    RewriterOptions,
    ScoringOptions,
    SearchOptions,
)
from burnish.core import Budget
from burnish.core.settings import Settings
from burnish.data import Cases, cases_from, read_table
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.evals.specs import from_spec
from burnish.models import describe_model
from burnish.runs.experiment import Experiment
from burnish.runs.roles import answering_model, cast_roles
from burnish.strategies import strategy_from
from burnish.strategies.base import Strategy

_EVOLUTION = ("population", "generations", "selection", "full_scoring", "seeds", "test_all")
_ROLES = ("actor", "critic", "synthesis")


def text_or_file(value: str | None) -> str | None:
    """`@FILE` stands for the file's text."""
    if not value or not value.startswith("@"):
        return value
    try:
        raw = Path(value[1:]).expanduser().read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {value[1:]}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{value[1:]} is not UTF-8 text; save it as UTF-8.") from None
    if not text.strip():
        raise InputError(f"{value[1:]} is empty; put the prompt in it.")
    return text.replace("\r\n", "\n").strip()


def read_cases(
    data: str,
    options: DataOptions,
    *,
    prompt: str | None = None,
    predicted: str | None = None,
    earlier: Mapping[str, Any] | None = None,
) -> Cases:
    """`earlier` is a run's record of its data, whose columns serve where the file has them."""
    reading = reading_from(
        options.encoding, options.separator, options.header_row, options.columns, options.sheet
    )
    table = read_table(data, reading)
    inputs, expected = options.inputs, options.expected
    if earlier and not inputs and set(earlier.get("inputs", ())) <= set(table.columns):
        inputs = earlier.get("inputs")
    if earlier and not expected and earlier.get("expected") in table.columns:
        expected = earlier["expected"]
    absent = expected == "none" and expected not in table.columns
    return cases_from(
        table,
        inputs=inputs,
        expected=False if absent else expected,
        prompt=prompt,
        predicted=predicted,
    )


def file_digest(path: str) -> str | None:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def scorecard_from(
    options: ScoringOptions, cases: Cases, specs: Sequence[Mapping[str, Any]] = ()
) -> tuple[Scorecard, str | None]:
    """`specs` are the evaluators to use where the flags name none."""
    named: list[Mapping[str, Any]] = [
        {"kind": "function", "function": kind} if ":" in kind else {"kind": kind.replace("-", "_")}
        for kind in options.evaluators or ()
    ]
    schema = options.schema and str(options.schema)
    named = [{**s, "schema": schema} if s["kind"] == "structured" else s for s in named]
    named += [{"kind": "judge", "question": text_or_file(each)} for each in options.judges or ()]
    chosen = named or ([] if options.task or schema else specs)
    return as_scorecard([from_spec(spec) for spec in chosen] or None, cases, options.task, schema)


def budget_from(options: BudgetOptions, earlier: Budget | None = None) -> Budget | None:
    """The flags' caps, over those of an earlier budget."""
    caps = {
        name.removeprefix("max_"): cap
        for name, cap in asdict(options).items()
        if name.startswith("max_") and cap is not None
    }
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
    given = {
        name: value
        for group in groups
        for name, value in asdict(group).items()
        if name in Settings.__dataclass_fields__ and value is not None
    }
    if "train_ratio" in given:
        given["train_ratio"] = _ratio(given["train_ratio"])
    return replace(earlier or Settings(), **given)


def _ratio(text: Any) -> Any:
    try:
        return None if str(text).lower() == "none" else float(text)
    except ValueError:
        return text  # Settings refuses it, and says what would do.


def strategy_of(options: SearchOptions) -> Strategy:
    given = {name: value for name in _EVOLUTION if (value := getattr(options, name)) is not None}
    given = {name: value for name, value in given.items() if value is not False and value != []}
    if given and options.strategy not in ("ga", "de"):
        flag = next(iter(given)).replace("seeds", "seed_prompt").replace("_", "-")
        raise InputError(f"--{flag} is a setting of evolution; add --strategy ga or --strategy de.")
    if "seeds" in given:
        given["seeds"] = tuple(map(text_or_file, given["seeds"]))
    return strategy_from({"name": options.strategy, **given})


def subject_from(options: ProgramOptions, search: SearchOptions, target: ModelOptions) -> Any:
    """The prompt's text, an App or an Individual."""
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
        return App(options.app, output=options.output, only=only, freeze=freeze)
    if options.individual:
        from burnish.programs.individual import Individual

        own = {
            role: describe_model(answering_model(name, target.base_url, target.reply_tokens))
            for role, name in models.items()
            if name
        }
        return Individual(task=options.prompt or "", **own)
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
    specs: Sequence[Mapping[str, Any]] = (),
) -> Experiment:
    program = replace(program, prompt=text_or_file(program.prompt))
    settings, strategy = settings_from(models, program, search), strategy_of(search)
    cases = read_cases(data, reading, prompt=None if program.individual else program.prompt)
    scorecard, task = scorecard_from(scoring, cases, specs)
    passages = [] if program.app else [text_or_file(each) or "" for each in search.freeze or ()]
    subject = subject_from(program, search, models)
    made = as_program(
        subject, cases, scorecard, task, freeze=passages, reasoning=settings.reasoning
    )
    names = {"model": models.model, "base_url": models.base_url} | asdict(writing)
    roles = cast_roles(made, scorecard, settings, **names)
    source = {
        "source": str(Path(data).absolute()) if file_digest(data) else data,
        "file_digest": file_digest(data),
        "inputs": cases.input_columns,
        "expected": cases.expected_column,
    }
    limit = budget_from(budget)
    return Experiment(made, cases, scorecard, roles, limit, strategy, settings, task, source)
