"""Whose prompts are in force here.

A ContextVar says so, because it survives a node that passes its own config, and cannot leak
between rollouts that run at the same time.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables.config import var_child_runnable_config

from burnish.core import Prompt
from burnish.core.prompt import READER
from burnish.programs.app.binding import Binder
from burnish.programs.app.requests import Request
from burnish.programs.app.sites import node_at
from burnish.programs.app.values import texts_in


class Scope:
    """One invocation of an app. `within` is the place of the node that invoked it, if any did."""

    def __init__(self, binder: Binder, given: Any, within: str = "") -> None:
        self.binder, self._given, self._within = binder, given, within

    def __contains__(self, text: object) -> bool:
        """Whether the text is part of the app's input."""
        return text in self._texts

    @cached_property
    def _texts(self) -> set[str]:
        return {text for _, text in texts_in(self._given)}

    def bind(self, request: Request) -> Request:
        return self.binder.bind(request, node_at(request.place, self._within), self)

    def read(self, prompt: Prompt, values: Mapping[str, Any], with_demos: bool) -> Prompt:
        return self.binder.read(prompt)

    def stand_in(self, model: BaseChatModel, requests: Sequence[Request], *, sync: bool) -> Any:
        """What answers in the model's place."""
        return model

    def in_raw_thread(self) -> "Scope | None":
        """What is left of this scope in a thread that was given no context."""
        return None


SCOPES: ContextVar[tuple[Scope, ...]] = ContextVar("burnish_scopes", default=())
"""The innermost comes first: an app that is being optimized may hold one that was applied."""


@contextmanager
def in_force(*scopes: Scope, reading: bool = True) -> Iterator[None]:
    tokens = SCOPES.set(scopes), READER.set(_read if scopes and reading else None)
    try:
        yield
    finally:
        SCOPES.reset(tokens[0])
        READER.reset(tokens[1])


def _read(prompt: Prompt, values: Mapping[str, Any], with_demos: bool) -> Prompt:
    for scope in SCOPES.get():
        prompt = scope.read(prompt, values, with_demos)
    return prompt


def place_of(config: Mapping[str, Any] | None = None) -> str:
    """The namespace of the node that is running, which a config of its own making may lack."""
    for each in (var_child_runnable_config.get(), config):
        metadata: Any = each.get("metadata") if each else None
        if metadata and (place := metadata.get("langgraph_checkpoint_ns")):
            return str(place)
    return ""
