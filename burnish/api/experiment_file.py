"""An experiment written as one TOML file."""

import tomllib
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from burnish.data.phrases import quote
from burnish.errors import InputError
from burnish.prompts.files import read_text

# Each description completes the message about a value of the wrong type.
Text = Annotated[str | None, Field(description="text in quotes")]
Texts = Annotated[list[str] | None, Field(description='a list of texts, such as ["a", "b"]')]
Whole = Annotated[int | None, Field(description="a whole number, with no quotes")]
Amount = Annotated[float | None, Field(description="a number, with no quotes")]
Switch = Annotated[bool | None, Field(description="true or false, with no quotes")]
Ratio = Annotated[float | Literal["none"] | None, Field(description='0.1 to 0.95, or "none"')]
ByRole = Annotated[dict[str, str] | None, Field(description='texts by role: { actor = "..." }')]
Prices = Annotated[
    dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] | None,
    Field(description='dollars per million tokens in and out, by model: { "*" = [0.4, 1.6] }'),
]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


class DataTable(_Table):
    source: Text = None
    inputs: Texts = None
    expected: Text = None
    encoding: Text = None
    separator: Text = None
    header_row: Whole = None
    columns: Texts = None
    sheet: Text = None


class ModelsTable(_Table):
    model: Text = None
    base_url: Text = None
    rewriter: Text = None
    rewriter_base_url: Text = None
    reply_tokens: Whole = None
    timeout: Amount = None
    concurrency: Whole = None
    workers: Whole = None
    dask: Text = None


class BudgetTable(_Table):
    calls: Whole = None
    tokens: Whole = None
    cost: Amount = None
    minutes: Amount = None
    prices: Prices = None


class SearchTable(_Table):
    strategy: Text = None
    seed: Whole = None
    rounds: Whole = None
    train_ratio: Ratio = None
    demos: Whole = None
    reasoning: Switch = None
    max_length: Whole = None
    freeze: Texts = None
    population: Whole = None
    generations: Whole = None
    selection: Text = None
    full_scoring: Switch = None
    seeds: Texts = None
    test_all: Switch = None


class AppTable(_Table):
    target: str = Field(min_length=1, description='the app\'s name, such as "my_app:graph"')
    output: Text = None
    only: Texts = None
    recursion_limit: Whole = None
    timeout: Amount = None


class IndividualTable(_Table):
    actor_model: Text = None
    critic_model: Text = None
    synthesis_model: Text = None
    compare_with: Text = None
    answer_format: Text = None
    prompts: ByRole = None


class ExperimentFile(_Table):
    """What the file says, with None for whatever it leaves out."""

    name: Text = None
    task: Text = None
    prompt: Text = None
    data: DataTable = DataTable()
    models: ModelsTable = ModelsTable()
    budget: BudgetTable = BudgetTable()
    search: SearchTable = SearchTable()
    app: AppTable | None = None
    individual: IndividualTable | None = None
    evaluators: list[dict[str, Any]] = Field([], description="each under a line [[evaluators]]")


TABLES: dict[str, type[_Table]] = {"": ExperimentFile} | {
    name: kind
    for name, field in ExperimentFile.model_fields.items()
    for kind in (field.annotation, *get_args(field.annotation))
    if isinstance(kind, type) and issubclass(kind, _Table)
}


def read_experiment_file(path: Path) -> ExperimentFile:
    try:
        return ExperimentFile.model_validate(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_syntax_hint(str(error))}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be an experiment.") from None
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, which would say less.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explained(first)}") from None


def place(table: str, key: str) -> str:
    return f"{key} under [{table}]" if table else f"{key} at the top of the file"


def _syntax_hint(message: str) -> str:
    if message.startswith("Invalid value"):
        return " Text goes in quotes, and a switch is true or false."
    if "\\" in message or "hex value" in message:
        return " Put text that has backslashes in 'single quotes'."
    return ""


def _explained(error: Mapping[str, Any]) -> str:
    where: Sequence[Any] = error["loc"]
    table, key = where[:2] if len(where) > 1 and where[0] in TABLES else ("", where[0])
    if error["type"] == "extra_forbidden":
        return _unknown(table, key)
    if not table and key in TABLES:
        return f"'{key}' is a table; write its keys under a line [{key}]."
    wanted = TABLES[table].model_fields[key].description
    if error["type"] == "missing":
        return f"[{table}] needs the key '{key}'; give {wanted}."
    # A misplaced table may hold anything, keys included.
    found = "a table" if isinstance(error["input"], dict) else f"{error['input']!r:.60}"
    return f"{place(table, key)} has {found}; give {wanted}."


def _unknown(table: str, key: str) -> str:
    problem = f"{f'[{table}]' if table else 'the top level'} has no key {quote(key)}."
    known = TABLES[table].model_fields
    if homes := [name for name, kind in TABLES.items() if key in kind.model_fields]:
        return f"{problem} Write {place(homes[0], key)}."
    if key.endswith("api_key"):
        return f"{problem} Keys are read from the environment, such as OPENAI_API_KEY."
    if close := get_close_matches(key, known, n=1):
        return f"{problem} Did you mean '{close[0]}'?"
    return f"{problem} It takes {', '.join(known)}."
