"""The wrappers on `BaseChatModel` by which a prompt reaches an app that was never edited.

Outside a rollout or an `apply` each one only reads a ContextVar and calls the original.
"""

import threading
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from burnish.programs.app.requests import Request
from burnish.programs.app.scopes import SCOPES, place_of

Method = Callable[..., Any]
_installing = threading.Lock()
_installed: set[tuple[type, str]] = set()


def wrap_once(kind: type, name: str, wrapper: Callable[[Method], Method]) -> None:
    if (kind, name) in _installed:
        return
    with _installing:
        if (kind, name) not in _installed and (original := getattr(kind, name, None)):
            setattr(kind, name, wraps(original)(wrapper(original)))
        _installed.add((kind, name))


def patch_chat_models() -> None:
    """`invoke` and `batch` end in `generate`; these are all the other ways to a provider."""
    wrap_once(BaseChatModel, "generate", _generate)
    wrap_once(BaseChatModel, "agenerate", _agenerate)
    wrap_once(BaseChatModel, "stream", lambda original: _stream(original, sync=True))
    wrap_once(BaseChatModel, "astream", lambda original: _stream(original, sync=False))
    wrap_once(BaseChatModel, "_chat_model_stream_v3", lambda each: _events(each, sync=True))
    wrap_once(BaseChatModel, "_achat_model_stream_v3", lambda each: _events(each, sync=False))


def _generate(original: Method) -> Method:
    def generate(self: BaseChatModel, messages: Any, *rest: Any, **options: Any) -> Any:
        if SCOPES.get() and messages:
            self, messages, options = _routed(self, messages, options, options, sync=True)
        return original(self, messages, *rest, **options)

    return generate


def _agenerate(original: Method) -> Method:
    async def agenerate(self: BaseChatModel, messages: Any, *rest: Any, **options: Any) -> Any:
        if SCOPES.get() and messages:
            self, messages, options = _routed(self, messages, options, options, sync=False)
        return await original(self, messages, *rest, **options)

    return agenerate


def _events(original: Method, *, sync: bool) -> Method:
    def events(self: BaseChatModel, input: Any, config: Any = None, **options: Any) -> Any:
        if SCOPES.get():
            messages = self._convert_input(input).to_messages()
            self, (input,), options = _routed(self, [messages], options, config, sync=sync)
        return original(self, input, config, **options)

    return events


def _stream(original: Method, *, sync: bool) -> Method:
    routed = _events(original, sync=sync)

    def stream(self: BaseChatModel, input: Any, config: Any = None, **options: Any) -> Any:
        # A model that does not stream goes by `generate`, and must not be bound twice.
        asked: dict[str, Any] = options | {"stream": True}
        ours = SCOPES.get() and self._should_stream(async_api=not sync, **asked)
        return (routed if ours else original)(self, input, config, **options)

    return stream


def _routed(
    model: BaseChatModel,
    batch: Sequence[Sequence[BaseMessage]],
    options: dict[str, Any],
    config: Any,
    *,
    sync: bool,
) -> tuple[Any, list[list[BaseMessage]], dict[str, Any]]:
    """The model to call, the messages for each of its requests, and their options."""
    requests = [Request(place_of(config), messages, options) for messages in batch]
    for scope in SCOPES.get():
        # What an inner scope has added is, to an outer one, part of the app.
        plain = [Request(each.place, each.sent(), each.options) for each in requests]
        requests = [scope.bind(each) if each.messages else each for each in plain]
        if (other := scope.stand_in(model, requests, sync=sync)) is not model:
            model = other
            break
    return model, [request.sent() for request in requests], dict(requests[0].options)
