"""One example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from burnish.core.content import as_text, digest
from burnish.errors import InputError


def inputs_text(inputs: Mapping[str, Any]) -> str:
    """Inputs as one user message: a lone value as it is, several as `name: value` lines."""
    if len(inputs) == 1:
        return as_text(next(iter(inputs.values())))
    return "\n".join(f"{name}: {as_text(value)}" for name, value in inputs.items())


def as_measured(values: Mapping[str, Any], names: Sequence[str]) -> Mapping[str, Any]:
    """Those values that a run had as its inputs, in its order. A lone value needs no name."""
    if not names:
        return values
    if len(names) == len(values) == 1:
        return {names[0]: next(iter(values.values()))}
    if missing := [name for name in names if name not in values]:
        raise InputError(
            f"The input '{missing[0]}' is missing. The prompts were measured with the inputs "
            f"{', '.join(names)}; give each of them, under that name."
        )
    return {name: values[name] for name in names}


@dataclass(frozen=True)
class Case:
    """What goes into a program, what should come out, and the row's other columns."""

    inputs: Mapping[str, Any]
    expected: Any = None
    extra: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        return digest(self.inputs, self.expected, self.extra)

    @property
    def text(self) -> str:
        return inputs_text(self.inputs)
