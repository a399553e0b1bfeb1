"""An experiment from its file, with flags taking the place of what the file says."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from burnish.api.experiment_file import TABLES, ExperimentFile, place
from burnish.cli.assembly import EVOLUTION, EVOLVING, experiment_from
from burnish.cli.reading import is_file
from burnish.core.paths import is_python_name, look_for_modules_in, user_path
from burnish.errors import InputError
from burnish.evals.base import Evaluator
from burnish.evals.specs import from_spec
from burnish.prompts.files import text_or_file
from burnish.runs.experiment import Experiment
from burnish.runs.roles import answering_model

_WITHOUT_A_FLAG = {
    "app": {"recursion_limit", "timeout"},
    "individual": {"answer_format", "prompts"},
}
_KEYS_OF_FLAGS = {"input": "inputs", "price": "prices", "seed_prompt": "seeds"}


def experiment_in(file: ExperimentFile, folder: Path, groups: Sequence[Any]) -> Experiment:
    """`groups` are the flags, in the order that `experiment_from` takes them."""
    if not (source := file.data.source):
        raise InputError('The data is not named; add source = "cases.csv" under [data].')
    look_for_modules_in(folder.absolute())
    values = _as_flags(file, folder)
    reading, scoring, program, models, *rest = (_merged(each, values) for each in groups)
    evaluators = [
        _evaluator(number, spec, folder, scoring.schema, models)
        for number, spec in enumerate(file.evaluators, start=1)
        if not (scoring.evaluators or scoring.judges)
    ]
    data = _beside(folder, source) if is_file(source) else source
    parts: Sequence[Any] = (data, reading, scoring, program, models, *rest, evaluators)
    experiment = experiment_from(*parts, **_other_arguments(file, folder))
    if folder.resolve() == Path.cwd().resolve():
        return experiment
    return replace(experiment, data={**experiment.data, "folder": str(folder.resolve())})


def in_terms_of_the_file(error: InputError, path: Path) -> InputError:
    """The engine's messages name flags, so say where the file takes the first of them."""
    places = (_place_of(flag) for flag in re.findall(r"(?<![\w-])--[a-z-]*[a-z]", str(error)))
    where = next(filter(None, places), None)
    return InputError(f"{path}: {error}" + (f" In the file, {where}." if where else ""))


def _place_of(flag: str) -> str | None:
    name = flag[2:].replace("-", "_")
    keys = {_KEYS_OF_FLAGS.get(name, name), name.removeprefix("max_")}
    if name in TABLES:
        return f"{flag} is the table [{name}]"
    for table, kind in TABLES.items():
        for key in keys & kind.model_fields.keys():
            return f"{flag} is {place(table, key)}"
    return None


def _as_flags(file: ExperimentFile, folder: Path) -> dict[str, Any]:
    """The file's values, by the names of the fields that flags fill."""
    values = {"task": file.task, "prompt": _text(folder, file.prompt)}
    values |= file.data.model_dump() | file.models.model_dump() | file.search.model_dump()
    values |= {f"max_{name}": cap for name, cap in file.budget.model_dump().items()}
    others: dict[str, Any] = {
        "columns": file.data.columns and ",".join(file.data.columns),
        "freeze": [_text(folder, each) for each in file.search.freeze or ()],
        "seeds": [_text(folder, each) for each in file.search.seeds or ()],
        "prices": [f"{name}={a},{b}" for name, (a, b) in (file.budget.prices or {}).items()],
    }
    if app := file.app:
        module, _, attribute = app.target.rpartition(":")
        target = f"{_beside(folder, module)}:{attribute}" if module.endswith(".py") else app.target
        others |= {"app": target, "output": app.output, "only": app.only}
    if file.individual:
        others |= {"individual": True} | file.individual.model_dump()
    return {name: value for name, value in (values | others).items() if value is not None}


def _merged(flags: Any, values: Mapping[str, Any]) -> Any:
    blank = asdict(type(flags)())
    given = {name: value for name, value in asdict(flags).items() if value not in (blank[name], [])}
    ignored = {*given, *_displaced(given)}
    merged = {name: values[name] for name in blank if name in values and name not in ignored}
    if "prices" in given:
        merged["prices"] = [*values["prices"], *given["prices"]]
    return replace(flags, **merged)


def _displaced(given: Mapping[str, Any]) -> Sequence[str]:
    """What the file says that cannot hold beside these flags."""
    if given.get("strategy", "ga") not in EVOLVING:
        return EVOLUTION
    return ("dask", "workers") if given.keys() & {"dask", "workers"} else ()


def _other_arguments(file: ExperimentFile, folder: Path) -> dict[str, Any]:
    more: dict[str, Any] = {}
    for name, keys in _WITHOUT_A_FLAG.items():
        if table := getattr(file, name):
            more |= table.model_dump(include=keys, exclude_none=True)
    for role, text in more.get("prompts", {}).items():
        more["prompts"][role] = text_or_file(_text(folder, text))
    return more


def _evaluator(
    number: int, table: Mapping[str, Any], folder: Path, schema: Path | None, models: Any
) -> Evaluator:
    spec = dict(table)
    try:
        if isinstance(spec.get("schema"), str) and not is_python_name(spec["schema"]):
            spec["schema"] = _beside(folder, spec["schema"])
        if schema and spec.get("kind") == "structured":
            spec["schema"] = str(schema)
        if isinstance(spec.get("rubric"), str):
            spec["rubric"] = text_or_file(_text(folder, spec["rubric"]))
        if "model" in spec:
            spec["model"] = _judge(spec["model"], spec.pop("base_url", None), models)
        return from_spec(spec)
    except InputError as error:
        raise InputError(f"in [[evaluators]] number {number}: {error}") from None


def _judge(name: Any, url: Any, models: Any) -> Any:
    """It is on the run's server, unless it names its own or is from another provider."""
    if not isinstance(name, str) or not isinstance(url, str | None):
        raise InputError('Give model and base_url as text, such as model = "openai:gpt-4.1".')
    same_provider = name.partition(":")[0] == (models.model or name).partition(":")[0]
    return answering_model(name, url or (models.base_url if same_provider else None), None)


def _beside(folder: Path, path: str) -> str:
    return str(folder / user_path(path))


def _text(folder: Path, value: str | None) -> str | None:
    return f"@{_beside(folder, value[1:])}" if value and value.startswith("@") else value
