"""Prompts that an app hands over itself, so that shipping them needs no patch."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from burnish.core import Prompt, as_text
from burnish.core.prompt import fill
from burnish.programs.app.binding import Binder
from burnish.programs.app.requests import Request, Slot
from burnish.programs.app.sites import Site
from burnish.programs.app.templates import Template
from burnish.programs.app.values import fields_of


@dataclass(frozen=True)
class Handed:
    """A `Prompt` that a node has read, or a marked context field. `marks` show it in a message."""

    prompt: Prompt
    via: Any
    marks: Sequence[str]
    inputs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, prompt: Prompt, values: Mapping[str, Any], with_demos: bool) -> Self:
        used = {name: values.get(name) for name in prompt.variables}
        # A node may pass its whole state, of which a demo keeps only what was sent.
        sent = (used if prompt.role == "user" else values) if with_demos else {}
        inputs = {name: as_text(value) for name, value in sent.items()}
        return cls(prompt, "prompt", [fill(prompt.text, used).strip()], inputs)

    @classmethod
    def field(cls, name: str, text: str) -> Self:
        template = Template.from_format(text)
        prompt = Prompt(name, template.text, template.variables)
        return cls(prompt, "context", [piece.strip() for piece in template.fixed])

    def within(self, slot: Slot) -> bool:
        return any(self.marks) and all(mark in slot.text for mark in self.marks)

    def noted_on(self, request: Request) -> Request:
        """The request, known to carry this prompt, with its demos set apart again."""
        names = (self.prompt.name, *(name for name in request.prompts if name != self.prompt.name))
        request = replace(request, prompts=names, inputs=self.inputs)
        turns, said = self.prompt.demo_turns(), request.transcript()
        at = next((at for at, turn in enumerate(said) if turn["role"] != "system"), 0)
        if not turns or request.demos or said[at : at + len(turns)] != turns:
            return request
        own = [*request.messages[:at], *request.messages[at + len(turns) :]]
        return replace(request, messages=own, demos=turns)


class ContextFields:
    """A graph's context schema, whose prompts may be marked as they are for LangGraph Studio."""

    def __init__(self, app: Any) -> None:
        self.schema: Any = getattr(app, "context_schema", None)
        self._fields = _fields(self.schema)
        self.names = {*self._fields, *getattr(self.schema, "__annotations__", ())}
        self.marked = [name for name, each in self._fields.items() if _is_prompt(each)]

    def values(self, given: Any) -> dict[str, Any]:
        """The given fields, over those defaults that are plain text."""
        texts = {n: f.default for n, f in self._fields.items() if isinstance(f.default, str)}
        return texts | dict(fields_of(given) or {})

    def with_values(self, given: Any, values: Mapping[str, Any]) -> Any:
        """A context with these fields set. The user's own object is left as it is."""
        if given is None or isinstance(given, Mapping):
            return {**(given or {}), **values}
        if isinstance(given, BaseModel):
            return given.model_copy(update=values)
        return dataclasses.replace(given, **values) if values else given

    def bound(self, given: Any, binder: Binder) -> Any:
        """The context with each new prompt in place of the text that it was measured against."""
        values, new = self.values(given), {}
        for site in binder.sites:
            if site.via != "context" or not (prompt := binder.new.get(site.name)):
                continue
            if _holds(values.get(site.name), site):
                new[site.name] = Template(prompt.text, prompt.variables).to_format()
            elif values.get(site.name) == self.values(None).get(site.name):
                binder.missed(site)  # Any other text is the caller's own choice.
        return self.with_values(given, new) if new else given

    def made(self, context: Any) -> Any:
        """LangGraph's server fills in the defaults, and an invocation in process does not."""
        if self.schema and self._fields and isinstance(context or {}, Mapping):
            with suppress(TypeError, ValueError):
                return self.schema(**context or {})
        return context or None


def _holds(value: Any, site: Site) -> bool:
    return isinstance(value, str) and Template.from_format(value) == site.template


def _fields(schema: Any) -> Mapping[str, Any]:
    if dataclasses.is_dataclass(schema):
        return {each.name: each for each in dataclasses.fields(schema)}
    return getattr(schema, "model_fields", {})


def _is_prompt(each: Any) -> bool:
    marks: Any = each.json_schema_extra if isinstance(each, FieldInfo) else each.metadata
    marks = marks.get("json_schema_extra", marks) if isinstance(marks, Mapping) else {}
    return bool(marks.get("langgraph_type") == "prompt")
