"""The commented experiment file that `burnish init` writes."""

import json
import os
import shlex
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from burnish.cli.options import DataOptions
from burnish.cli.reading import cases_in, is_file, stem_of, table_at
from burnish.core.paths import is_python_name, user_path
from burnish.data import Cases, infer_task
from burnish.data.phrases import count, quoted
from burnish.errors import InputError
from burnish.evals.base import references
from burnish.evals.schemas import load_schema
from burnish.evals.specs import default_kind
from burnish.prompts.files import text_or_file


def scaffold(
    data: str,
    path: Path,
    reading: DataOptions,
    *,
    task: str | None,
    schema: Path | None,
    prompt: str | None,
    **filled_in: Any,
) -> tuple[str, Cases]:
    """The text of an experiment file at `path`, and the cases that it describes."""
    cases = cases_in(table_at(data, reading), reading, prompt=text_or_file(prompt))
    task = task or ("extraction" if schema else infer_task(cases))
    kind = default_kind(task)
    if schema:
        load_schema(str(schema))
    if prompt and prompt.startswith("@"):
        prompt = f"@{_relative(prompt[1:], path)}"
    text = _template().render(
        file=shlex.quote(" ".join(path.name.split())),
        name=stem_of(data),
        task=task,
        prompt=prompt,
        source=_relative(data, path) if is_file(data) else data,
        reading=_reading(reading),
        kind=kind if cases.expected_column else "judge",
        schema=schema and (str(schema) if is_python_name(schema) else _relative(schema, path)),
        **_about(cases),
        **filled_in,
    )
    return text, cases


def write_new(path: Path, text: str) -> None:
    if path.suffix.lower() != ".toml":
        raise InputError(f"An experiment file's name ends in .toml; try --out {path}.toml.")
    try:
        content = text.encode(errors="replace")
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise InputError(f"{path} exists, and is left as it is; choose another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def _about(cases: Cases) -> dict[str, Any]:
    answers = [each for case in cases for each in references(case.expected)]
    labels = sorted({str(each) for each in answers})
    keys = (key for each in answers if isinstance(each, dict) for key in each)
    return {
        "size": count(len(cases), "case"),
        "inputs": cases.input_columns,
        "expected": cases.expected_column or "none",
        "labels": f"{count(len(labels), 'label')}: {quoted(labels, 4)}",
        "field": next(keys, "name"),
    }


def _reading(options: DataOptions) -> dict[str, Any]:
    given = asdict(options) | {"inputs": None, "expected": None}
    given["columns"] = options.column_names
    return {key: value for key, value in given.items() if value is not None}


def _relative(target: str | Path, file: Path) -> str:
    """From the file's folder, unless the user gave a whole path to somewhere outside it."""
    given, folder = user_path(target), file.parent.resolve()
    if given.is_absolute() and not given.resolve().is_relative_to(folder):
        return given.as_posix()
    return Path(os.path.relpath(given.parent.resolve() / given.name, folder)).as_posix()


def _toml(value: Any) -> str:
    """JSON's strings, numbers and arrays are TOML's too, but for one control code."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _line(key: str, value: Any, example: Any) -> str:
    return f"# {key} = {_toml(example)}" if value is None else f"{key} = {_toml(value)}"


def _template() -> Any:
    jinja = Environment(trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    jinja.filters["toml"], jinja.globals["line"] = _toml, _line
    return jinja.from_string(files("burnish.cli").joinpath("experiment.toml.jinja").read_text())
