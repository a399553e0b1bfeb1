"""One example."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from burnish.core.content import as_text, digest


def inputs_text(inputs: Mapping[str, Any]) -> str:
    """Inputs as one user message: a lone value as it is, several as `name: value` lines."""
    if len(inputs) == 1:
        return as_text(next(iter(inputs.values())))
    return "\n".join(f"{name}: {as_text(value)}" for name, value in inputs.items())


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
