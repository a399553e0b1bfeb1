"""`RunSpec`, the one description of a run, and all the checks on it that need no data.

Flags, an experiment file, Python arguments and the graph's input each produce one. Its sections
are the file's tables. Nothing here imports LangChain.
"""

import os
from collections.abc import Mapping
from datetime import date, datetime
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from burnish.core import Budget
from burnish.core.settings import (
    CallSettings,
    Count,
    SearchSettings,
    Seconds,
    Section,
    Settings,
    Switch,
    Text,
    about,
)
from burnish.core.text import quote
from burnish.data import Task
from burnish.errors import InputError

EVOLVING = ("ga", "de")
_ROLES = ("target", "rewriter", "judge", "match", "actor", "critic", "synthesis")
_JSON = (bool, int, float, list, dict)


class SpecError(InputError):
    """A wrong key or value. `in_file` says the same in an experiment file's terms."""

    def __init__(self, message: str, in_file: str | None = None) -> None:
        super().__init__(message)
        self.in_file = in_file or message


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _task(value: str | None) -> str | None:
    if value and value not in get_args(Task):
        raise InputError(f"There is no task {value!r}; choose one of {', '.join(get_args(Task))}.")
    return value or None


def _not_json(value: Any) -> Any:
    """Text, or an object that only Python can give."""
    if isinstance(value, _JSON):
        raise ValueError
    return value


def _model(value: Any) -> Any:
    """A name, a chat model, or the description of one that a result holds."""
    return (
        value
        if isinstance(value, dict) and isinstance(value.get("name"), str)
        else _not_json(value)
    )


def _evaluator(value: Any) -> Any:
    """A name stands for its table. An evaluator or a function stays as it is."""
    if isinstance(value, str):
        value = {"kind": "function", "function": value} if ":" in value else {"kind": value}
    if not isinstance(value, Mapping):
        return value
    kind = value.get("kind")
    return {**value, "kind": kind.lower().replace("-", "_")} if isinstance(kind, str) else value


def _by_role(given: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """`KEY`, `ROLE.KEY` and a table under `ROLE` all become tables by role."""
    found: dict[str, dict[str, Any]] = {}
    for name, value in given.items():
        role, _, key = name.rpartition(".")
        role, table = (name, value) if name in _ROLES else (role or "target", {key: value})
        if role not in _ROLES or not isinstance(table, dict) or not all(table):
            raise InputError(
                f"The parameter '{name}' is not KEY or ROLE.KEY, where the role is one of "
                f"{', '.join(_ROLES)}. Give a nested value as JSON."
            )
        found.setdefault(role, {}).update(table)
    return found


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


_STRING = WithJsonSchema({"type": "string"})
_TABLE = {"type": "object", "required": ["kind"], "properties": {"kind": {"type": "string"}}}

Word = Annotated[Text, BeforeValidator(_lower)]
Texts = Annotated[list[str] | None, 'a list of texts, such as ["a", "b"]']
Ratings = Annotated[
    list[str | bool | int | float] | None, 'a list of ratings, such as [4, 5] or ["70..100"]'
]
Moment = Annotated[str | datetime | date | None, 'a time, such as "2026-03-01" or "7d"']
Whole = Annotated[int | None, "a whole number"]
Amount = Annotated[int | float | None, "a number above zero"]
Margin = Annotated[float | None, Field(gt=0, lt=1), "a number above 0 and below 1, such as 0.05"]
Location = Annotated[Any, BeforeValidator(_path), _STRING]
ModelName = Annotated[
    Any, AfterValidator(_model), _STRING, "PROVIDER:NAME, such as openai:gpt-4.1-mini, or local"
]
Evaluators = Annotated[
    list[
        Annotated[
            Any,
            BeforeValidator(_evaluator),
            WithJsonSchema({"anyOf": [{"type": "string"}, _TABLE]}),
        ]
    ]
    | None,
    "a list of evaluators; in a file, each under a line [[evaluators]]",
]
Prices = Annotated[
    dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] | None,
    'dollars per million tokens in and out, by model, such as { "*" = [0.4, 1.6] }',
]


class DataSection(Section):
    """Where the cases are, and how to read them."""

    source: Location = about(
        "A data file, such as CSV, JSONL or Parquet; dataset:NAME; or langsmith-project:NAME."
    )
    inputs: Texts = about("The input columns.")
    expected: Annotated[str | Literal[False] | None, 'a column\'s name, or "none"'] = about(
        'The column of expected outputs, or "none".'
    )
    encoding: Text = about("The file's encoding, such as shift_jis.")
    separator: Text = about("What divides the columns, such as ; or tab.")
    header_row: Whole = about("The line that names the columns, counting from 1.")
    columns: Texts = about("Column names, in order, for a file with no header.")
    sheet: Text = about("The workbook's sheet to read.")
    group: Text = about("The column that marks related rows, which then count once.")
    split: Text = about("The column that puts each row in train, validation or test.")
    predicted: Text = about("A log's column of the replies that were given.")
    rating: Text = about("A log's column of ratings, such as thumbs or stars.")
    comment: Text = about("A log's column of users' comments.")
    liked: Ratings = about("The ratings that mean liked, where their scale is not clear.")
    disliked: Ratings = about("The ratings that mean disliked.")
    limit: Count = about("The most runs to read from a LangSmith project, newest first.")
    since: Moment = about("Read the project's runs from this time on.")
    until: Moment = about("Read the project's runs from before this time.")


class ModelsSection(CallSettings):
    """The models, and how they are called. Keys come from the environment."""

    model: ModelName = about("The model that answers: PROVIDER:NAME, or local.")
    base_url: Text = about("An OpenAI-compatible server.")
    rewriter: ModelName = about("Writes new prompts; by default the model.")
    rewriter_base_url: Text = about("The rewriter's server, if not base_url.")
    match: ModelName = about("A strong model, which the winner is to be as good as.")
    match_base_url: Text = about("The strong model's server, if not base_url.")
    params: Annotated[
        dict[str, Any], AfterValidator(_by_role), "a table, such as { top_p = 0.9 }"
    ] = about(
        "Parameters of the models, as KEY or ROLE.KEY. The role is the target unless given.", {}
    )


class BudgetSection(Section):
    """Caps on the run, over all roles together."""

    calls: Amount = about("The most model calls; never passed.")
    tokens: Amount = about("The most tokens, in and out.")
    cost: Amount = about("The most to spend, in US dollars.")
    minutes: Amount = about("The most running time.")
    prices: Prices = about('Dollars per million tokens in and out, by model or "*".')

    def model_post_init(self, _: Any) -> None:
        self.made()  # A Budget checks its own caps, since Python makes one directly.

    def made(self) -> Budget | None:
        if not self.model_fields_set:
            return None
        caps = {name: cap for name, cap in self if name != "prices"}
        return Budget(
            **caps, prices={model: (a, b) for model, (a, b) in (self.prices or {}).items()}
        )


class EvolutionSettings(Section):
    """The settings of `ga` and `de`."""

    population: Whole = about("How many candidates ga or de keeps.")
    generations: Whole = about("How many generations ga or de breeds.")
    selection: Word = about("roulette (the default) or tournament.")
    full_scoring: Switch = about("Score every child on every case; no racing.", False)
    seeds: Annotated[list[str | dict[str, str]] | None, "a list of prompts' texts"] = about(
        "Your own prompts for the first population."
    )
    test_all: Switch = about("Score the whole last population on the test cases.", False)


class SearchSection(EvolutionSettings, SearchSettings):
    """The strategy, and what it may change."""

    strategy: Annotated[
        Any, BeforeValidator(_lower), AfterValidator(_not_json), _STRING, "a strategy's name"
    ] = about("auto, reflect, demos, ga or de.", "auto")
    freeze: Texts = about("Passages of the prompt, or an app's prompts by name, to keep.")

    @property
    def evolution(self) -> dict[str, Any]:
        """Those of evolution's settings that say something."""
        values = {key: getattr(self, key) for key in EvolutionSettings.model_fields}
        return {key: v for key, v in values.items() if not (v is None or v is False or v == [])}


class AppSection(Section):
    """A LangChain or LangGraph app, whose own prompts are improved."""

    target: Annotated[str, 'the app\'s name, such as "my_app:graph"'] = Field(
        min_length=1, description="A graph of langgraph.json by its name, or MODULE:ATTR."
    )
    output: Text = about("The key of the app's answer; by default its last message.")
    only: Texts = about("Rewrite only these prompts.")
    config: Annotated[dict[str, Any] | None, 'a table, such as { user_id = "ann" }'] = about(
        "Goes to the graph's configurable, its factory and its context."
    )
    on_interrupt: Annotated[Any, "any value"] = about("Every interrupt is resumed with this value.")
    stub_tools: Annotated[
        dict[str, Any] | None, 'results by tool, such as { send_mail = "Sent." }'
    ] = about("Tools that do not run, and what each gives instead.")
    replay_tools: Texts = about("Tools that run only once for equal arguments.")
    recursion_limit: Count = about("The most steps in one rollout.")
    timeout: Seconds = about("Seconds for one rollout, besides its model calls.")


class IndividualSection(Section):
    """An actor, a critic and a synthesis, for which `prompt` describes the task."""

    actor_model: Text = about("The actor's own model.")
    critic_model: Text = about("The critic's own model.")
    synthesis_model: Text = about("The synthesis's own model.")
    compare_with: Text = about("A strong model to ask once, beside the winner.")
    answer_format: Text = about("Follows the synthesis's prompt, and is never evolved.")
    prompts: Annotated[dict[str, str] | None, 'texts by role, such as { actor = "..." }'] = about(
        "Starting prompts, by role."
    )


class RunSpec(Section):
    """A burnish experiment."""

    name: Text = about("A name for the run.")
    task: Annotated[Word, AfterValidator(_task), WithJsonSchema({"enum": [*get_args(Task)]})] = (
        about("The kind of task; by default it is told from the expected outputs.")
    )
    answer_schema: Location = about(
        "A JSON Schema's file, or a Pydantic MODULE:NAME.", alias="schema"
    )
    enforce: Switch = about("Have the provider hold replies to the labels or the schema.", False)
    prompt: Text = about("The prompt to start from, or @FILE. Without one, burnish drafts it.")
    margin: Margin = about("A score that is lower by less than this is as good.")
    data: DataSection = DataSection()
    models: ModelsSection = ModelsSection()
    budget: BudgetSection = BudgetSection()
    search: SearchSection = SearchSection()
    app: AppSection | None = None
    individual: IndividualSection | None = None
    evaluators: Evaluators = about("What scores an answer; by default the task's usual evaluator.")

    # These have no key, and are set by `holding`.
    program: SkipJsonSchema[Any] = None  # A Python object to run, in place of `prompt` or `app`.
    stored: SkipJsonSchema[Any] = None  # The stored run that gives whatever is not said here.
    folder: SkipJsonSchema[Any] = None  # Where its modules are, if not in the working folder.

    @classmethod
    def checked(cls, tables: Mapping[str, Any], *, strict: bool = True) -> Self:
        """A spec from tables such as a file has. Raises SpecError for the first thing wrong.

        Unless `strict`, a value is converted where nothing is lost, as from a tuple or NumPy.
        """
        if unknown := [key for key in tables if key in _HELD]:
            raise _unknown("", unknown[0])
        try:
            return cls.model_validate(tables, strict=strict)
        except ValidationError as error:
            # A misspelt key also shows up as a missing one, which would say less.
            first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            raise _explained(first) from None

    def holding(self, **objects: Any) -> Self:
        return self.model_copy(update=objects)

    def changed(self, **values: Any) -> Self:
        """A copy with these values, each named by its key alone. None puts back the default.

        `app` is the app's name, `individual` a switch, and `budget` the whole of a new budget.
        """
        tables = given(self)
        for key, value in (values := _spread(values)).items():
            if key in _SECTIONS:
                _set_section(tables, key, value)
        for key, value in values.items():
            if key not in _SECTIONS:
                _set_key(tables, key, value)
        held = {key: getattr(self, key) for key in _HELD}
        return self.checked(tables, strict=False).holding(**held)

    def check(self) -> None:
        """Refuse what cannot hold together. Only a whole spec is asked: a flag may mend a file."""
        strategy = getattr(self.search.strategy, "name", self.search.strategy)
        if self.search.evolution and strategy not in EVOLVING:
            key = next(iter(self.search.evolution)).replace("seeds", "seed_prompt")
            raise InputError(
                f"--{key.replace('_', '-')} is a setting of evolution; "
                "add --strategy ga or --strategy de."
            )
        if self.models.dask and self.models.workers:
            raise InputError("Give either --dask, to use a cluster, or --workers, to start one.")
        if self.app and (self.individual or self.prompt):
            raise InputError("An app has its own prompts; leave out --prompt and --individual.")

    @property
    def settings(self) -> Settings:
        values = dict(self.models) | dict(self.search)
        return Settings(**{key: values[key] for key in Settings.model_fields})


_HELD = ("program", "stored", "folder")
_SECTIONS: dict[str, type[Section]] = {
    name: kind
    for name, field in RunSpec.model_fields.items()
    for kind in (field.annotation, *get_args(field.annotation))
    if isinstance(kind, type) and issubclass(kind, Section)
}
_NEEDS = {
    "app": "--output and --only are for an app, as are --config, --on-interrupt, --stub-tool and "
    "--replay-tool; add --app NAME or --app MODULE:ATTR.",
    "individual": "--compare-with and the roles' models need --individual; add it.",
}


@cache
def keys_of(kind: type[Section]) -> dict[str, FieldInfo]:
    fields = kind.model_fields.items()
    return {field.alias or name: field for name, field in fields if name not in _HELD}


def given(section: Section) -> dict[str, Any]:
    """The keys that were set, as tables. Unlike `model_dump`, it leaves objects as they are."""
    values = {
        field.alias or name: getattr(section, name)
        for name, field in type(section).model_fields.items()
        if name in section.model_fields_set and name not in _HELD
    }
    return {key: given(v) if isinstance(v, Section) else v for key, v in values.items()}


def section_of(key: str) -> str | None:
    """The first section that has this key, "" for the top level, or None."""
    sections = {"": RunSpec} | _SECTIONS
    return next((name for name, kind in sections.items() if key in keys_of(kind)), None)


def spec_field(key: str) -> FieldInfo:
    """The field of this key, in the first section that has it."""
    return keys_of(_SECTIONS.get(section_of(key) or "", RunSpec))[key]


def as_settings(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Keys for `changed`, from a door that takes the program, the cases and the name otherwise."""
    for key in settings:
        if (section := section_of(key)) in _NEEDS:
            raise InputError(f"There is no setting '{key}'. Give it to burnish.{section.title()}.")
        if key in ("name", "prompt", "source", "evaluators", *_SECTIONS):
            raise InputError(f"There is no setting '{key}'; leave it out of the settings.")
    return settings


def place(section: str, key: str) -> str:
    return f"{key} under [{section}]" if section else f"{key} at the top of the file"


def _spread(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values, after a None for each older one that cannot hold beside them."""
    values, displaced = dict(values), list[str]()
    if "strategy" in values and _lower(values["strategy"]) not in EVOLVING:
        displaced += EvolutionSettings.model_fields
    if isinstance(strategy := values.get("strategy"), Mapping):
        own = {key: value for key, value in strategy.items() if key != "name"}
        values = own | values | {"strategy": strategy.get("name")}
    if values.keys() & {"dask", "workers"}:
        displaced += ["dask", "workers"]
    for key in values.keys() & {"evaluators", "freeze", "inputs", "seeds"}:
        if (
            isinstance(values[key], str | Mapping)
            or callable(values[key])
            or hasattr(values[key], "kind")
        ):
            values[key] = [values[key]]  # One may stand for a list of one.
    for key in values.keys() & {"liked", "disliked"}:
        if isinstance(values[key], str | int | float):
            values[key] = [values[key]]
    return dict.fromkeys(displaced) | values


def _set_section(tables: dict[str, Any], name: str, value: Any) -> None:
    if name == "app" and value:
        value = {**tables.get(name, {}), "target": value}
    elif name == "individual" and value is not None:
        value = tables.get(name, {}) if _is_on(name, value) else None
    elif name == "budget" and isinstance(value, Budget):
        value = {**value.caps, "prices": {m: [*map(float, p)] for m, p in value.prices.items()}}
    tables.pop(name, None)
    if value is not None:
        tables[name] = value


def _is_on(key: str, value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise SpecError(f"The setting {key} is {value!r:.60}; give true or false.") from None


def _set_key(tables: dict[str, Any], key: str, value: Any) -> None:
    section = section_of(key)
    if (cap := key.removeprefix("max_")) in keys_of(BudgetSection):
        raise InputError(
            f"There is no setting '{key}'. Write budget=burnish.Budget({cap}={value!r})."
        )
    if section is None:
        known = [key for kind in (RunSpec, *_SECTIONS.values()) for key in keys_of(kind)]
        close = get_close_matches(key, known, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else "The manual's reference lists them."
        raise InputError(f"There is no setting '{key}'. {hint}")
    if section in _NEEDS and section not in tables:
        if value is not None:
            raise InputError(_NEEDS[section])
        return
    table = tables.setdefault(section, {}) if section else tables
    old = table.pop(key, None)
    if key == "params" and old and isinstance(value, dict):  # Each takes the place of its own.
        value = {
            f"{role}.{name}": each[name] for role, each in old.items() for name in each
        } | value
    if key in ("config", "stub_tools") and old and isinstance(value, dict):
        value = old | value
    if value is not None or key == "train_ratio":
        table[key] = value


def _explained(error: Mapping[str, Any]) -> SpecError:
    if isinstance(own := error.get("ctx", {}).get("error"), InputError):
        return SpecError(str(own))
    where = error["loc"]
    section, key = where[:2] if len(where) > 1 and where[0] in _SECTIONS else ("", where[0])
    if error["type"] == "extra_forbidden":
        return _unknown(section, key)
    # A misplaced table may hold anything, keys included.
    found = "a table" if isinstance(error["input"], dict) else f"{error['input']!r:.60}"
    if not section and key in _SECTIONS:
        return SpecError(
            f"The {key} is {found}; {_HOW.get(key, 'give its keys one by one')}.",
            f"'{key}' is a table; write its keys under a line [{key}].",
        )
    field = keys_of(_SECTIONS.get(section, RunSpec))[key]
    wanted = [each for each in field.metadata if isinstance(each, str)][-1]
    if error["type"] == "missing":
        return SpecError(f"[{section}] needs the key '{key}'; give {wanted}.")
    # A value that a flag could give as well is worded alike in a file.
    if error["type"].startswith(("greater_", "less_")) or key == "train_ratio":
        return SpecError(f"The setting {key} is {found}; give {wanted}.")
    return SpecError(
        f"The setting '{key}' cannot be used: it is {found}; give {wanted}.",
        f"{place(section, key)} has {found}; give {wanted}.",
    )


_HOW = {
    "budget": "cap a number of calls, tokens, dollars of cost or minutes, as in "
    "burnish.Budget(calls=600)"
}


def _unknown(section: str, key: str) -> SpecError:
    known = keys_of(_SECTIONS.get(section, RunSpec))
    if (home := section_of(key)) is not None:
        hint = f"Write {place(home, key)}."
    elif key.endswith("api_key"):
        hint = "Keys are read from the environment, such as OPENAI_API_KEY."
    elif close := get_close_matches(key, known, n=1):
        hint = f"Did you mean '{close[0]}'?"
    else:
        hint = f"It takes {', '.join(known)}."
    in_file = f"{f'[{section}]' if section else 'the top level'} has no key {quote(key)}. {hint}"
    how = _HOW.get(section)
    return SpecError(f"The {section} has no key {quote(key)}; {how}." if how else in_file, in_file)
