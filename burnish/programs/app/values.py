"""The texts inside an app's input or state, each under the key that holds it."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

_DEPTH = 4
_ITEMS = 50
_JOINS = ("\n", "\n\n", ", ", " ")


def fields_of(value: Any) -> Mapping[str, Any] | None:
    """The fields of a dict, a dataclass or a Pydantic model."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def texts_in(value: Any, key: str = "input", depth: int = _DEPTH) -> Iterator[tuple[str, str]]:
    """(key, text) for each way in which a part of the value is likely to be put in a prompt."""
    if (text := _text(value)) is not None:
        yield "message" if key == "messages" else key, text
    elif depth and (fields := fields_of(value)) is not None:
        for name, part in fields.items():
            yield from texts_in(part, str(name), depth - 1)
        if isinstance(value, dict) and depth < _DEPTH:
            yield from ((key, text) for text in _printed(value))
    elif depth and isinstance(value, list | tuple):
        for item in value[-_ITEMS:]:
            yield from texts_in(item, key, depth - 1)
        items = [text for item in value if (text := _text(item)) is not None]
        if len(items) == len(value):
            yield from ((key, join.join(items)) for join in _JOINS)
        yield from ((key, text) for text in _printed(value))


def _text(value: Any) -> str | None:
    if isinstance(value, BaseMessage):
        return str(value.text)
    if isinstance(value, Document):
        return value.page_content
    return str(value) if isinstance(value, str | int | float) else None


def _printed(value: Any) -> list[str]:
    with suppress(TypeError, ValueError):
        return [json.dumps(value), json.dumps(value, indent=2), str(value)]
    return []
