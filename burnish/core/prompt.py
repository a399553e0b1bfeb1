"""A prompt, and the one place where it becomes messages."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, Literal, Self, TypedDict

from burnish.core.case import inputs_text
from burnish.core.content import as_text
from burnish.errors import InputError


class Message(TypedDict):
    """A chat message. Its role is system, user, assistant or tool."""

    role: str
    content: str


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Replace each `{name}` in one pass. Other braces, and braces inside values, stay as typed."""
    if not values:
        return text
    names = "|".join(map(re.escape, values))
    return re.sub(rf"\{{({names})\}}", lambda match: as_text(values[match[1]]), text)


def variables_in(text: str, names: Iterable[str]) -> tuple[str, ...]:
    """Those of the names that the text uses as `{name}`."""
    return tuple(name for name in names if f"{{{name}}}" in text)


@dataclass(frozen=True)
class Demo:
    """A worked example, sent as a user turn and the assistant's answer."""

    inputs: Mapping[str, Any]
    output: str


@dataclass(frozen=True)
class Prompt:
    """A named text that burnish may rewrite.

    Only the names in `variables` are placeholders, so JSON in a prompt needs no escaping.
    `frozen` passages survive every rewrite, and `format` follows the text and is never rewritten.
    `role` says where the text goes: the system message, the user message, a tool's description,
    or guidance sent beside a message that is left alone.
    """

    name: str
    text: str
    variables: tuple[str, ...] = ()
    _: KW_ONLY
    demos: tuple[Demo, ...] = ()
    frozen: tuple[str, ...] = ()
    format: str = ""
    role: Literal["system", "user", "tool", "guidance"] = "system"

    def render(self, values: Mapping[str, Any] | None = None) -> str:
        """The text with its variables filled in, then the format."""
        return self._bound(values or {}, with_demos=False)._render(values or {})

    def _bound(self, values: Mapping[str, Any], *, with_demos: bool) -> "Prompt":
        read = READER.get()
        return read(self, values, with_demos) if read else self

    def _render(self, values: Mapping[str, Any]) -> str:
        if missing := [name for name in self.variables if name not in values]:
            raise InputError(
                f"The prompt '{self.name}' needs a value for {', '.join(map(repr, missing))}; "
                f"pass a dict with the keys {', '.join(map(repr, self.variables))}."
            )
        text = fill(self.text, {name: values[name] for name in self.variables})
        return "\n\n".join(part for part in (text, self.format) if part)

    def demo_turns(self) -> list[Message]:
        turns: list[Message] = []
        for demo in self.demos:
            turns.append({"role": "user", "content": self._user_turn(demo.inputs)})
            turns.append({"role": "assistant", "content": demo.output})
        return turns

    def messages(self, inputs: Mapping[str, Any]) -> list[Message]:
        """All that is sent for one case."""
        return self._bound(inputs, with_demos=True)._messages(inputs)

    def _messages(self, inputs: Mapping[str, Any]) -> list[Message]:
        turns: list[Message] = [
            *self.demo_turns(),
            {"role": "user", "content": self._user_turn(inputs)},
        ]
        system = "" if self.role == "user" else self._render(inputs)
        return [{"role": "system", "content": system}, *turns] if system else turns

    def _user_turn(self, inputs: Mapping[str, Any]) -> str:
        return self._render(inputs) if self.role == "user" else inputs_text(inputs)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, less the name, which is the key that it is stored under."""
        return {
            "text": self.text,
            "demos": [asdict(demo) for demo in self.demos],
            "variables": list(self.variables),
            "frozen": list(self.frozen),
            "format": self.format,
            "role": self.role,
        }

    @classmethod
    def from_dict(cls, name: str, data: Mapping[str, Any]) -> Self:
        return cls(
            name=name,
            text=data["text"],
            variables=tuple(data.get("variables", ())),
            demos=tuple(Demo(**demo) for demo in data.get("demos", ())),
            frozen=tuple(data.get("frozen", ())),
            format=data.get("format", ""),
            role=data.get("role", "system"),
        )


Reader = Callable[[Prompt, Mapping[str, Any], bool], Prompt]
READER: ContextVar[Reader | None] = ContextVar("burnish_reader", default=None)
"""Inside an app's rollout or an `apply`, gives the prompt to use in place of one that is read."""


def prompts_to_dict(prompts: Mapping[str, Prompt]) -> dict[str, Any]:
    return {name: prompt.to_dict() for name, prompt in prompts.items()}


def prompts_from_dict(data: Mapping[str, Any]) -> dict[str, Prompt]:
    return {name: Prompt.from_dict(name, prompt) for name, prompt in data.items()}
