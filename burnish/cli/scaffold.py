"""The commented experiment file that `burnish init` writes."""

import json
import os
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from burnish.api.data import cases_in, is_file, stem_of, table_at
from burnish.api.spec import RunSpec, given
from burnish.core.assertions import have_assertions
from burnish.core.paths import is_python_name, user_path, write_file
from burnish.core.text import count, mended, one_line, quoted
from burnish.data import Cases, infer_task
from burnish.errors import InputError
from burnish.evals import default_kind
from burnish.evals.base import references
from burnish.evals.schema import load_schema
from burnish.prompts.bundle import text_or_file


def scaffold(spec: RunSpec, path: Path) -> tuple[str, Cases]:
    """The text of an experiment file at `path`, and the cases that it describes."""
    data, prompt, schema = spec.data, spec.prompt, spec.answer_schema
    cases = cases_in(table_at(data), data, prompt=text_or_file(prompt))
    if cases.table and cases.table.is_log:
        raise InputError(
            f'`burnish init` takes no log; write source = "{data.source}" under [data].'
        )
    asserted = have_assertions(cases) and not (spec.task or schema)
    task = spec.task or ("extraction" if schema else "" if asserted else infer_task(cases))
    kind = "assertions" if asserted else default_kind(task) if cases.expected_column else "judge"
    if schema:
        load_schema(schema)
    if prompt and prompt.startswith("@"):
        prompt = f"@{_relative(prompt[1:], path)}"
    text = _template().render(
        file=shlex.quote(one_line(path.name)),
        name=stem_of(data.source),
        task=task or None,
        prompt=prompt,
        source=_relative(data.source, path) if is_file(data.source) else data.source,
        reading={k: v for k, v in given(data).items() if k not in ("source", "inputs", "expected")},
        kind=kind,
        schema=schema and (schema if is_python_name(schema) else _relative(schema, path)),
        model=spec.models.model,
        base_url=spec.models.base_url,
        calls=spec.budget.calls,
        **_about(cases),
    )
    return text, cases


def write_new(path: Path, text: str) -> None:
    if path.suffix.lower() != ".toml":
        raise InputError(f"An experiment file's name ends in .toml; try --out {path}.toml.")
    write_file(path, mended(text), overwrite=False)


def _about(cases: Cases) -> dict[str, Any]:
    answers = [each for case in cases for each in references(case.expected)]
    labels = sorted({str(each) for each in answers})
    keys = (key for each in answers if isinstance(each, dict) for key in each)
    return {
        "size": count(len(cases), "case"),
        "inputs": cases.input_columns,
        "expected": cases.expected_column or (None if have_assertions(cases) else "none"),
        "labels": f"{count(len(labels), 'label')}: {quoted(labels, 4)}",
        "field": next(keys, "name"),
    }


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
