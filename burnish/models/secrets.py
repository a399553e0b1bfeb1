"""Keeping keys out of everything that is stored or shown."""

import os
import re
from collections.abc import Mapping
from typing import Any

from pydantic import SecretStr

_SECRET_NAME = re.compile(
    r"(^|[_-])(api[_-]?key|key|token|secret|password|authorization|credentials?|headers)$", re.I
)
_KEY_SHAPED = re.compile(r"\bsk-[\w*-]{8,}|(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^/\s]+(?=@)")
_SHORTEST_KEY = 8
NO_KEY = "not-needed"
_known: set[str] = set()


def remember_keys(model: Any) -> None:
    """Note a model's keys, so that `redact` finds them if a server repeats one in an error."""
    for value in vars(model).values():
        if isinstance(value, SecretStr):
            _known.add(value.get_secret_value())


def has_own_key(model: Any) -> bool:
    """Whether it was handed a key, rather than finding one in the environment."""
    keys = {v.get_secret_value() for v in vars(model).values() if isinstance(v, SecretStr)}
    return bool(keys - {"", NO_KEY, *(value.strip() for value in os.environ.values())})


def redact(text: str) -> str:
    keys = _known | {
        value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)
    }
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= _SHORTEST_KEY:
            text = text.replace(key, "[hidden]")
    return _KEY_SHAPED.sub("[hidden]", text)


def public_url(url: str) -> str:
    """The address without its user, password and query."""
    return re.sub(r"^(\w+://)?[^/]*@", r"\1", url).partition("?")[0]


def without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: without_secrets(value) if isinstance(value, Mapping) else value
        for name, value in values.items()
        if value is not None
        and not isinstance(value, SecretStr)
        and not _SECRET_NAME.search(str(name))
    }
