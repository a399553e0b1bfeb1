"""The flags that commands share, in groups. A flag's field has the name of its `RunSpec` key."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from burnish.api.typed import READERS

if TYPE_CHECKING:
    from burnish.api.spec import RunSpec


def option(panel: str, flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each dataclass parameter into its fields, and gather them again for the call."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        gathered = {
            name: group(**{field: values.pop(field) for field in group.__dataclass_fields__})
            for name, group in groups.items()
        }
        command(**values, **gathered)

    flat = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, own in parameters.items()
        for each in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [own]
        )
    ]
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in flat}
    return spread


_DATA = "A CSV, TSV, JSON, JSONL, YAML, Parquet or xlsx file, or dataset:NAME"
Data = Annotated[str, typer.Argument(metavar="DATA", help=f"{_DATA}.")]
DataOrFile = Annotated[
    str, typer.Argument(metavar="DATA", help=f"{_DATA}; or an experiment's TOML file.")
]
RunName = Annotated[str, typer.Argument(metavar="NAME", help="A run, as `burnish runs` lists it.")]
NewName = Annotated[str | None, typer.Option("--name", metavar="NAME", help="A name for the run.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and the estimate; stop.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]

APP_HELP = "A graph of ./langgraph.json, or MODULE:ATTR."

_reading = partial(option, "Reading the file")
_log = partial(option, "Reading a log")
_scoring = partial(option, "Cases and scoring")
_program = partial(option, "Program")
_models = partial(option, "Models")
_budget = partial(option, "Budget")
_search = partial(option, "Search")
_evolution = partial(option, "Individuals and evolution")

Model = Annotated[str | None, _models("--model", "M", "PROVIDER:NAME, or local.")]
BaseUrl = Annotated[str | None, _models("--base-url", "URL", "An OpenAI-compatible server.")]
Timeout = Annotated[float | None, _models("--timeout", "SECONDS", "For one call; 180 unless set.")]
ReplyTokens = Annotated[
    int | None, _models("--reply-tokens", "N", "The longest reply that the model may give.")
]
MaxCalls = Annotated[int | None, _budget("--max-calls", "N", "The most model calls; never passed.")]
Task = Annotated[
    str | None,
    _scoring("--task", "TASK", "classification, multilabel, generation, extraction or number."),
]
Schema = Annotated[
    Path | None, _scoring("--schema", "FILE", "A JSON Schema, or a Pydantic MODULE:NAME.")
]
PromptText = Annotated[
    str | None, _program("--prompt", "TEXT", "The prompt, or @FILE. It may use {column}.")
]
Reasoning = Annotated[
    bool | None,
    _program("--reasoning/--no-reasoning", None, "Reason first; only the answer is scored."),
]


@dataclass(frozen=True)
class DataOptions:
    inputs: Annotated[
        list[str] | None, _scoring("--input", "COLUMN", "An input column; repeat for several.")
    ] = None
    expected: Annotated[
        str | None, _scoring("--expected", "COLUMN", "The column of expected outputs, or none.")
    ] = None
    encoding: Annotated[
        str | None, _reading("--encoding", "NAME", "The file's encoding, such as shift_jis.")
    ] = None
    separator: Annotated[
        str | None, _reading("--separator", "CHAR", "What divides the columns, such as ';' or tab.")
    ] = None
    header_row: Annotated[
        int | None,
        _reading("--header-row", "N", "The line that names the columns, counting from 1."),
    ] = None
    columns: Annotated[
        str | None,
        _reading("--columns", "A,B", "Column names, in order, for a file with no header."),
    ] = None
    sheet: Annotated[str | None, _reading("--sheet", "NAME", "The workbook's sheet to read.")] = (
        None
    )


@dataclass(frozen=True)
class SplitOptions:
    group: Annotated[
        str | None, _scoring("--group", "COLUMN", "Marks related rows, which then count once.")
    ] = None
    split: Annotated[
        str | None, _scoring("--split", "COLUMN", "Your own split: train, validation or test.")
    ] = None


@dataclass(frozen=True)
class LogOptions:
    predicted: Annotated[
        str | None, _log("--predicted", "COLUMN", "The replies that were given.")
    ] = None
    rating: Annotated[
        str | None, _log("--rating", "COLUMN", "Their ratings, such as thumbs or stars.")
    ] = None
    comment: Annotated[str | None, _log("--comment", "COLUMN", "Users' comments on them.")] = None
    liked: Annotated[
        str | None, _log("--liked", "A,B", "The ratings that mean liked, if that is not clear.")
    ] = None
    disliked: Annotated[
        str | None, _log("--disliked", "A,B", "The ratings that mean disliked.")
    ] = None
    limit: Annotated[
        int | None,
        _log("--limit", "N", "The newest runs of langsmith-project:NAME; 2,000 unless set."),
    ] = None
    since: Annotated[
        str | None, _log("--since", "TIME", "Its runs from this time on, such as 2026-03-01 or 7d.")
    ] = None
    until: Annotated[str | None, _log("--until", "TIME", "Its runs from before this time.")] = None


@dataclass(frozen=True)
class ScoringOptions:
    task: Task = None
    schema: Schema = None
    evaluators: Annotated[
        list[str] | None,
        _scoring("--evaluator", "KIND", "A kind such as exact, or MODULE:FUNCTION; repeatable."),
    ] = None
    judges: Annotated[
        list[str] | None, _scoring("--judge", "QUESTION", "What a judge asks of each answer.")
    ] = None
    stated: Annotated[
        bool, _scoring("--stated", None, "Have `exact` compare a worked reply's final answer.")
    ] = False


@dataclass(frozen=True)
class AppOptions:
    """What an app is given in each rollout."""

    config: Annotated[
        list[str] | None,
        _program("--config", "KEY=VALUE", "For the app's configurable and context; repeatable."),
    ] = None
    on_interrupt: Annotated[
        str | None, _program("--on-interrupt", "JSON", "Resume every interrupt with this value.")
    ] = None
    stub_tools: Annotated[
        list[str] | None,
        _program("--stub-tool", "NAME[=RESULT]", "Answer for this tool, which never runs."),
    ] = None
    replay_tools: Annotated[
        list[str] | None,
        _program("--replay-tool", "NAME", "Run this tool only once for equal arguments."),
    ] = None


@dataclass(frozen=True)
class ProgramOptions(AppOptions):
    prompt: PromptText = None
    app: Annotated[str | None, _program("--app", "NAME", APP_HELP)] = None
    output: Annotated[
        str | None, _program("--output", "KEY", "The app's answer; by default its last message.")
    ] = None
    reasoning: Reasoning = None
    enforce: Annotated[
        bool, _program("--enforce", None, "Have the provider hold replies to the labels or schema.")
    ] = False
    individual: Annotated[
        bool, _evolution("--individual", None, "Answer with an actor, a critic and a synthesis.")
    ] = False
    actor_model: Annotated[
        str | None, _evolution("--actor-model", "M", "The actor's own model.")
    ] = None
    critic_model: Annotated[
        str | None, _evolution("--critic-model", "M", "The critic's own model.")
    ] = None
    synthesis_model: Annotated[
        str | None, _evolution("--synthesis-model", "M", "The synthesis's own model.")
    ] = None


@dataclass(frozen=True)
class CallOptions:
    base_url: BaseUrl = None
    timeout: Timeout = None
    concurrency: Annotated[
        int | None, _models("--concurrency", "N", "Calls in flight, in all roles; 8 unless set.")
    ] = None
    dask: Annotated[
        str | None, _models("--dask", "ADDRESS", "Run rollouts on this Dask cluster.")
    ] = None
    workers: Annotated[
        int | None, _models("--workers", "N", "Run rollouts in so many local processes.")
    ] = None
    params: Annotated[
        list[str] | None,
        _models(
            "--param", "[ROLE.]KEY=VALUE", "A model's parameter, such as top_p=0.9; repeatable."
        ),
    ] = None


@dataclass(frozen=True)
class ModelOptions(CallOptions):
    model: Model = None
    reply_tokens: ReplyTokens = None


@dataclass(frozen=True)
class RewriterOptions:
    """The models beside the target, which may change while a run is under way."""

    rewriter: Annotated[
        str | None, _models("--rewriter", "M", "Writes new prompts; by default the model.")
    ] = None
    rewriter_base_url: Annotated[
        str | None,
        _models("--rewriter-base-url", "URL", "The rewriter's server, if not --base-url."),
    ] = None
    match: Annotated[
        str | None, _models("--match", "M", "A strong model: is the winner as good, and cheaper?")
    ] = None
    match_base_url: Annotated[
        str | None, _models("--match-base-url", "URL", "Its server, if not --base-url.")
    ] = None
    margin: Annotated[
        float | None, _models("--margin", "M", "How much lower is as good; 0.05 unless set.")
    ] = None


@dataclass(frozen=True)
class BudgetOptions:
    max_calls: MaxCalls = None
    max_tokens: Annotated[
        int | None, _budget("--max-tokens", "N", "The most tokens, in and out.")
    ] = None
    max_cost: Annotated[
        float | None, _budget("--max-cost", "DOLLARS", "The most to spend, in US dollars.")
    ] = None
    max_minutes: Annotated[
        float | None, _budget("--max-minutes", "N", "The most running time.")
    ] = None
    prices: Annotated[
        list[str] | None,
        _budget("--price", "[MODEL=]IN,OUT", "Dollars per million tokens, where not known."),
    ] = None


@dataclass(frozen=True)
class StrategyOptions:
    """What may differ between two searches for the same program."""

    strategy: Annotated[
        str | None, _search("--strategy", "NAME", "auto (the default), reflect, demos, ga or de.")
    ] = None
    seed: Annotated[int | None, _search("--seed", "N", "Fixes the split and every draw.")] = None
    rounds: Annotated[int | None, _search("--rounds", "N", "A cap on rounds.")] = None
    train_ratio: Annotated[
        str | None, _search("--train-ratio", "R", "0.1 to 0.95, or none; 0.55 unless set.")
    ] = None
    demos: Annotated[int | None, _search("--demos", "N", "The most demos in a prompt.")] = None
    max_length: Annotated[
        int | None, _search("--max-length", "N", "The most characters in a rewrite.")
    ] = None
    max_prompt_tokens: Annotated[
        int | None,
        _search("--max-prompt-tokens", "N", "The most tokens in a shipped prompt, demos included."),
    ] = None
    population: Annotated[
        int | None, _evolution("--population", "N", "How many candidates ga or de keeps.")
    ] = None
    generations: Annotated[
        int | None, _evolution("--generations", "N", "How many generations ga or de breeds.")
    ] = None
    selection: Annotated[
        str | None, _evolution("--selection", "KIND", "roulette (the default) or tournament.")
    ] = None
    full_scoring: Annotated[
        bool, _evolution("--full-scoring", None, "Score every child on every case; no racing.")
    ] = False
    seeds: Annotated[
        list[str] | None,
        _evolution("--seed-prompt", "[NAME=]TEXT", "Add your own to the first population."),
    ] = None
    test_all: Annotated[
        bool, _evolution("--test-all", None, "Score the whole last population on the test cases.")
    ] = False


@dataclass(frozen=True)
class SearchOptions(StrategyOptions):
    freeze: Annotated[
        list[str] | None,
        _search("--freeze", "TEXT", "A passage of the prompt, or an app's prompt, to keep."),
    ] = None
    only: Annotated[
        list[str] | None, _search("--only", "NAME", "Rewrite only these prompts of an app.")
    ] = None
    compare_with: Annotated[
        str | None, _evolution("--compare-with", "M", "A strong model to ask once, beside it.")
    ] = None


@dataclass(frozen=True)
class ChangeOptions(StrategyOptions, BudgetOptions, RewriterOptions, ModelOptions):
    """What may differ between a stored experiment and a new one that is made from it."""

    reasoning: Reasoning = None


def flag_values(*groups: Any, **more: Any) -> dict[str, Any]:
    """The flags that were given, by key. An empty one, as from `"$UNSET"`, is not given."""
    values = {key: value for key, value in more.items() if value is not None}
    for group in groups:
        for field in dataclasses.fields(group):
            if (value := getattr(group, field.name)) not in (field.default, [], ""):
                key = field.name.removeprefix("max_") if field.name in _CAPS else field.name
                values[key] = READERS[key](value) if key in READERS else value
    if values.pop("stated", False):
        others = [kind for kind in values.get("evaluators", ()) if kind.lower() != "exact"]
        values["evaluators"] = [{"kind": "exact", "stated": True}, *others]
    if judges := values.pop("judges", None):
        values["evaluators"] = [*values.get("evaluators", ()), *judges]
    return values


def with_flags(spec: "RunSpec | None", *groups: Any, **more: Any) -> "RunSpec":
    """The spec, or a blank one, with the flags that were given in place of what it says."""
    from burnish.api.spec import BudgetSection, RunSpec, given

    spec, values = spec or RunSpec(), flag_values(*groups, **more)
    if caps := {key: values.pop(key) for key in BudgetSection.model_fields if key in values}:
        prices = (spec.budget.prices or {}) | caps.get("prices", {})
        values["budget"] = given(spec.budget) | caps | ({"prices": prices} if prices else {})
    return spec.changed(**values)


_CAPS = BudgetOptions.__dataclass_fields__
