"""Telling a model what JSON to write."""

import json

from burnish.core import as_text
from burnish.evals.fields import Field
from burnish.evals.schemas import violations

_SAYABLE = {"type", "title", "description", "default", "enum", "items", "properties", "required"}


def describe_shape(root: Field) -> str:
    """In words where they say it all, since a small model that is shown a schema copies it back."""
    kinds = {key: _kind(field) for key, field in root.properties.items()}
    is_open = isinstance(root.schema.get("additionalProperties"), dict)
    if "properties" not in root.root or not kinds or is_open or None in kinds.values():
        schema = {key: value for key, value in root.root.items() if key != "$schema"}
        return f"The answer is JSON that fits this JSON Schema: {as_text(schema)}"
    keys = ", ".join(f'"{key}" ({_about(root, key, kind or "")})' for key, kind in kinds.items())
    has_optional = kinds.keys() - set(root.schema["required"])
    optional = " Leave out optional keys that do not apply." if has_optional else ""
    return f"The answer is one JSON object with these keys: {keys}.{optional}"


def _kind(field: Field, *, is_item: bool = False) -> str | None:
    if field.schema.keys() - _SAYABLE:
        return None
    if field.type == "enum" and "enum" in field.schema:
        return " or ".join(json.dumps(each, ensure_ascii=False) for each in field.schema["enum"])
    if field.type == "array" and not is_item and (item := _kind(field.item, is_item=True)):
        return f"array of {item}"
    return field.type if field.type in ("string", "integer", "number", "boolean") else None


def _about(root: Field, key: str, kind: str) -> str:
    required = key in root.schema["required"]
    nullable = required and not violations(root.root | {"required": []}, [{key: None}])
    kind += " or null" if nullable and not kind.endswith("null") else ""
    description = root.properties[key].schema.get("description")
    return "; ".join(filter(None, [kind, "" if required else "optional", description]))
