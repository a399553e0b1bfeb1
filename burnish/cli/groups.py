"""Lets several commands share a group of options, which Typer cannot do by itself."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer


def option(panel: str, flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each dataclass parameter into its fields, and gather them again for the call."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        gathered = {
            name: group(**{field: values.pop(field) for field in group.__dataclass_fields__})
            for name, group in groups.items()
        }
        command(**values, **gathered)

    flat = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, own in parameters.items()
        for each in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [own]
        )
    ]
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in flat}
    return spread
