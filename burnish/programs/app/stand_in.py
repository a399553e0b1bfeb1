"""What takes a chat model's place in a rollout."""

import json
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from burnish.programs.app.answers import Sending
from burnish.programs.app.requests import Request

_NOT_SENT = ("run_manager", "stream_usage", "stream_options")


class Asker(Protocol):
    def ask(self, model: BaseChatModel, request: Request, sending: Sending) -> ChatResult: ...

    async def aask(
        self, model: BaseChatModel, request: Request, sending: Sending
    ) -> ChatResult: ...


class StandIn:
    """The model in all but the sending, which goes by the meter.

    LangChain's own methods run with this as `self`, so the app's callbacks, traces and parsers see
    one ordinary call. A stream comes as a single chunk.
    """

    rate_limiter = None  # The copy that sends has it.
    _stream_chat_model_events = _astream_chat_model_events = None

    def __init__(self, model: BaseChatModel, requests: Sequence[Request], asker: Asker) -> None:
        self._model, self._requests, self._asker = model, iter(requests), asker

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def _next(
        self, messages: list[BaseMessage], options: dict[str, Any], *, sync: bool
    ) -> tuple[BaseChatModel, Request, Sending]:
        sent = {name: value for name, value in options.items() if name not in _NOT_SENT}
        stop = sent.pop("stop", None)
        return self._model, next(self._requests), Sending(messages, stop, sent, sync)

    def _generate_with_cache(self, messages: list[BaseMessage], **options: Any) -> ChatResult:
        return self._asker.ask(*self._next(messages, options, sync=True))

    def _agenerate_with_cache(
        self, messages: list[BaseMessage], **options: Any
    ) -> Awaitable[ChatResult]:
        return self._asker.aask(*self._next(messages, options, sync=False))

    def _stream(self, messages: list[BaseMessage], **options: Any) -> Iterator[ChatGenerationChunk]:
        yield _chunk(self._generate_with_cache(messages, **options))

    async def _astream(
        self, messages: list[BaseMessage], **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        yield _chunk(await self._agenerate_with_cache(messages, **options))

    def _iter_v2_events(self: Any, *arguments: Any, **options: Any) -> Any:
        return BaseChatModel._iter_v2_events(self, *arguments, **options)

    def _aiter_v2_events(self: Any, *arguments: Any, **options: Any) -> Any:
        return BaseChatModel._aiter_v2_events(self, *arguments, **options)

    def _raise_if_stream_incomplete(self, chunks: Any) -> None:
        """The answer came whole."""

    _raise_if_finish_event_incomplete = _raise_if_stream_incomplete


def _chunk(result: ChatResult) -> ChatGenerationChunk:
    fields = dict(result.generations[0].message)
    uses = [{**use, "args": json.dumps(use["args"])} for use in fields.pop("tool_calls", ())]
    uses += fields.pop("invalid_tool_calls", ())
    chunks = [
        tool_call_chunk(name=use["name"], args=use["args"], id=use["id"], index=index)
        for index, use in enumerate(uses)
    ]
    fields |= {"type": "AIMessageChunk", "tool_call_chunks": chunks, "chunk_position": "last"}
    return ChatGenerationChunk(message=AIMessageChunk(**fields))
