"""JSON Schemas: reading one, inferring one, and seeing through its references and unions."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from burnish.core import to_json
from burnish.core.paths import imported, is_python_name, user_path
from burnish.errors import InputError
from burnish.evals.json_values import json_type

Schema = dict[str, Any]

_LONGEST_CHAIN = 50
_WRAPPERS = ("json_schema", "schema", "function", "parameters", "input_schema")


def load_schema(source: Any) -> Schema:
    """A checked schema from a dict, a JSON file, or a Pydantic model or its `module:name`."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    if isinstance(source, str | PathLike) and is_python_name(source):
        source = imported(str(source), "schema")
    if isinstance(source, str | PathLike):
        source = _read(user_path(source))
    elif hasattr(source, "model_json_schema"):
        source = source.model_json_schema()
    if not isinstance(source, Mapping):
        raise InputError("A schema is a JSON Schema object, its file's path, or a Pydantic model.")
    schema: Schema = _unwrapped(json.loads(to_json(source)))
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise InputError(
            f"The schema is not valid JSON Schema at {error.json_path}: {error.message}."
        ) from None
    return schema


def _unwrapped(schema: Schema) -> Schema:
    """The schema inside a provider's `response_format` or tool definition."""
    inner = [schema[key] for key in _WRAPPERS if isinstance(schema.get(key), dict)]
    return _unwrapped(inner[0]) if inner and "properties" not in schema else schema


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"The schema {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The schema {path} is not JSON: {error}.") from None


def violations(schema: Schema, values: Sequence[Any]) -> list[str]:
    """The first fault of each value that does not fit the schema."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # An empty registry, so that no $ref is ever fetched.
    checker = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    found = []
    for value in values:
        with suppress(Unresolvable):
            if error := next(checker.iter_errors(value), None):
                found.append(f"at {error.json_path}: {error.message[:200]}")
    return found


def infer_schema(values: Sequence[Any]) -> Schema:
    """The shape that these values share. A key that all of them have is required."""
    present = [value for value in values if value is not None]
    types = set(map(json_type, present))
    if types == {"integer", "number"}:
        types = {"number"}
    if len(types) != 1:
        return {}
    kind = types.pop()
    schema: Schema = {"type": kind if len(present) == len(values) else [kind, "null"]}
    if kind == "array":
        schema["items"] = infer_schema([item for value in present for item in value])
    if kind == "object":
        by_key: dict[str, list[Any]] = {}
        for value in present:
            for key, inner in value.items():
                by_key.setdefault(key, []).append(inner)
        schema["properties"] = {key: infer_schema(by_key[key]) for key in sorted(by_key)}
        schema["required"] = sorted(key for key in by_key if len(by_key[key]) == len(present))
    return schema


def resolved(schema: Any, root: Schema, depth: int = 0) -> Schema:
    """The schema without `$ref`, `allOf`, unions or null at its top, and with one "type".

    Besides JSON's own, the type may be "enum", "union" (of unlike types) or "any".
    """
    if depth > _LONGEST_CHAIN:
        raise InputError("The schema has a $ref that leads only back to itself; remove it.")
    own = dict(schema) if isinstance(schema, dict) else {}
    parts = [_target(own.pop("$ref"), root)] if "$ref" in own else []
    parts = [resolved(part, root, depth + 1) for part in [*parts, *own.pop("allOf", ())]]
    if options := own.pop("anyOf", None) or own.pop("oneOf", None):
        parts.append(_either([resolved(option, root, depth + 1) for option in options]))
    merged: Schema = {"type": "any"}
    for part in [*parts, _typed(own)]:
        merged = _both(merged, part)
    return merged


def _typed(schema: Schema) -> Schema:
    if "enum" in schema or "const" in schema:
        only_null = schema.get("enum", [schema.get("const")]) == [None]
        return schema | {"type": "null" if only_null else "enum"}
    implied = "object" if "properties" in schema else "array" if "items" in schema else "any"
    stated = schema.get("type", implied)
    types = stated if isinstance(stated, list) else [stated]
    return schema | _either([{"type": each} for each in types])


def _either(options: list[Schema]) -> Schema:
    options = [option for option in options if option["type"] != "null"] or options
    types = {option["type"] for option in options}
    if all(option == options[0] for option in options):
        return options[0]
    if types == {"integer", "number"} or types == {"enum", "string"}:
        return {"type": "number" if "number" in types else "string"}
    return {"type": types.pop() if len(types) == 1 and not types & {"object", "array"} else "union"}


def _both(first: Schema, second: Schema) -> Schema:
    keep_type = second["type"] == "any" or first["type"] == "enum"
    return {
        **first,
        **second,
        "type": first["type"] if keep_type else second["type"],
        "properties": first.get("properties", {}) | second.get("properties", {}),
        "required": [*first.get("required", ()), *second.get("required", ())],
    }


def _target(reference: str, root: Schema) -> Any:
    start, *steps = unquote(reference).split("/")
    found: Any = root if start == "#" else None
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
    except (LookupError, TypeError, ValueError):
        found = None
    if found is None:
        raise InputError(
            f"The schema's $ref '{reference}' points to nothing inside it. burnish fetches no "
            "other schemas; copy the definition into $defs, and refer to it as #/$defs/NAME."
        )
    return found
