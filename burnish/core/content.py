"""Values as JSON, as text and as content hashes."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

# These would steer a terminal, hide or reorder what is shown, or could not be written as UTF-8.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, type):
        schema = getattr(value, "model_json_schema", None)
        return schema() if schema else value.__qualname__
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


def to_json(value: Any, *, indent: int | None = None) -> str:
    """JSON for any value; dataclasses and Pydantic models become objects."""
    return json.dumps(value, default=_plain, indent=indent)


def as_text(value: Any) -> str:
    """A value as a model or a person should read it."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, default=_plain, ensure_ascii=False)


def excerpt(text: str, length: int) -> str:
    """The start of a text, on one line."""
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[:length]}..."


def visible(text: str) -> str:
    """Text with its control characters spelled out, apart from tabs and line breaks."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def digest(*values: Any) -> str:
    """A short id that depends on content alone, so it is the same in every process."""
    text = json.dumps(values, default=_plain, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()
