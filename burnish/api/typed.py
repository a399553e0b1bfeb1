"""The settings whose text, in a flag or a form, is not yet the value that the spec takes."""

from collections.abc import Callable
from json import JSONDecodeError
from typing import Any

from burnish.core.paths import parsed_json
from burnish.errors import InputError


def _price(text: str) -> tuple[str, list[float]]:
    model, _, figures = text.rpartition("=")
    try:
        sent, received = map(float, figures.split(","))
    except ValueError:
        raise InputError(
            f"--price {text} is not two numbers. Give dollars per million tokens in and out, "
            "like --price 0.4,1.6 or --price openai:my-model=0.4,1.6."
        ) from None
    return model or "*", [sent, received]


def _pair(flag: str, text: str, default: str | None = None) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals and default is None:
        example = "0.9" if flag == "--param" else "VALUE"
        raise InputError(f"{flag} {key} has no value; write it like {flag} {key}={example}.")
    if not key.strip():
        raise InputError(f"{flag} has no name before its '='; write it like {flag} NAME=VALUE.")
    return key.strip(), _json_or_text(f"{flag} {key}", value) if equals else default


def _json_or_text(flag: str, value: str) -> Any:
    try:
        return parsed_json(value, flag)
    except JSONDecodeError:
        if value.lstrip().startswith(("{", "[")):
            raise InputError(
                f"The value of {flag} is not valid JSON. Put names and text in double "
                "quotes, and the whole in single quotes."
            ) from None
        return value


def _reply(text: str) -> Any:
    if (value := _json_or_text("--on-interrupt", text)) is None:
        raise InputError("A graph cannot be resumed with null; give --on-interrupt another value.")
    return value


def _listed(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # The spec takes "none", and refuses any other word.


READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("columns", "liked", "disliked"), _listed),
    "judges": lambda rubrics: [{"kind": "judge", "rubric": rubric} for rubric in rubrics],
    "config": lambda texts: dict(_pair("--config", text) for text in texts),
    "on_interrupt": _reply,
    "stub_tools": lambda texts: dict(_pair("--stub-tool", text, "Done.") for text in texts),
    "params": lambda texts: dict(_pair("--param", text) for text in texts),
    "prices": lambda texts: dict(map(_price, texts)),
    "train_ratio": _number,
}
