"""An experiment file: a `RunSpec` written as TOML, with its paths relative to the file."""

import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from burnish.api.data import is_file
from burnish.api.spec import RunSpec, SpecError, place, section_of
from burnish.core.paths import check_depth, is_python_name, user_path
from burnish.errors import InputError
from burnish.prompts.bundle import read_text, text_or_file

FLAG = re.compile(r"(?<![\w-])--[a-z-]*[a-z]")
_KEYS_OF_FLAGS = {
    "input": "inputs",
    "param": "params",
    "price": "prices",
    "seed_prompt": "seeds",
    "stub_tool": "stub_tools",
    "replay_tool": "replay_tools",
}


def read_experiment_file(path: Path, overridden: Collection[str] = ()) -> RunSpec:
    """The file's spec, less the keys that flags override. Its `@FILE`s are not read yet."""
    try:
        tables = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_syntax_hint(str(error))}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be an experiment.") from None
    check_depth(tables, str(path))
    for key in overridden:
        section = section_of(key)
        if isinstance(table := tables.get(section) if section else tables, dict):
            table.pop(key, None)
    with in_terms_of(path):
        spec = RunSpec.checked(tables)
        if not spec.data.source:
            raise InputError('The data is not named; add source = "cases.csv" under [data].')
        return _beside(path.parent, spec.changed(evaluators=spec.evaluators or None))


def json_schema() -> dict[str, Any]:
    """The file's JSON Schema, by which an editor can check and complete it."""
    return RunSpec.model_json_schema()


@contextmanager
def in_terms_of(path: Path) -> Iterator[None]:
    """The engine's messages name flags, so say where the file takes the first of them."""
    try:
        yield
    except InputError as error:
        message = error.in_file if isinstance(error, SpecError) else str(error)
        places = map(_place_of, FLAG.findall(message))
        hint = next((f" In the file, {where}." for where in places if where), "")
        raise InputError(f"{path}: {message}{hint}") from None


def with_texts_read(spec: RunSpec) -> RunSpec:
    """Each `@FILE` replaced by the file's text. Only flags and experiment files may name one."""
    return _with_texts(spec, lambda text: text_or_file(text) or "")


def _with_texts(spec: RunSpec, change: Callable[[str], str]) -> RunSpec:
    def each(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(each, value)]
        if isinstance(value, dict):
            return {key: each(text) for key, text in value.items()}
        return change(value) if isinstance(value, str) else value

    texts = {
        "prompt": spec.prompt,
        "seeds": spec.search.seeds,
        "freeze": None if spec.app else spec.search.freeze,  # An app's are names.
        "prompts": spec.individual and spec.individual.prompts,
    }
    changes = {key: each(value) for key, value in texts.items() if value}
    return spec.changed(**changes, evaluators=_evaluators_with(spec, "rubric", change))


def _beside(folder: Path, spec: RunSpec) -> RunSpec:
    def path(name: str) -> str:
        return str(folder / user_path(name))

    def schema(name: Any) -> Any:
        return path(name) if isinstance(name, str) and not is_python_name(name) else name

    spec = _with_texts(spec, lambda text: f"@{path(text[1:])}" if text.startswith("@") else text)
    changes = {"schema": schema(spec.answer_schema)}
    changes["evaluators"] = _evaluators_with(spec, "schema", schema)
    if is_file(spec.data.source):
        changes["source"] = path(spec.data.source)
    module, _, attribute = spec.app.target.rpartition(":") if spec.app else ("", "", "")
    elsewhere = folder.resolve() != Path.cwd().resolve()
    if spec.app and not module and elsewhere and (folder / "langgraph.json").exists():
        module = "langgraph.json"
    if module.endswith((".py", ".json")):
        changes["app"] = f"{path(module)}:{attribute}"
    return spec.changed(**changes).holding(folder=str(folder.resolve()) if elsewhere else None)


def _evaluators_with(spec: RunSpec, key: str, change: Callable[[str], str]) -> list[Any] | None:
    def changed(each: Any) -> Any:
        has_it = isinstance(each, dict) and isinstance(each.get(key), str)
        return {**each, key: change(each[key])} if has_it else each

    return spec.evaluators and [*map(changed, spec.evaluators)]


def key_of(flag: str) -> str | None:
    """The spec's key for a flag, if it has one."""
    name = flag[2:].replace("-", "_")
    keys = (_KEYS_OF_FLAGS.get(name, name), name.removeprefix("max_"))
    return next((key for key in keys if section_of(key) is not None), None)


def _place_of(flag: str) -> str | None:
    if (key := key_of(flag)) in ("app", "individual"):
        return f"{flag} is the table [{key}]"
    return key and f"{flag} is {place(section_of(key) or '', key)}"


def _syntax_hint(message: str) -> str:
    if message.startswith("Invalid value"):
        return " Text goes in quotes, and a switch is true or false."
    if "\\" in message or "hex value" in message:
        return " Put text that has backslashes in 'single quotes'."
    return ""
