"""Sending to a plain ChatOpenAI without the layers that nothing is listening to.

`ainvoke` checks each message against the SDK's types, builds objects of the reply and hands them to
a thread. That is a third of the CPU of a short call.
"""

import inspect
import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from langchain_core.globals import get_debug
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langsmith.utils import tracing_is_enabled

from burnish.core import Message

# The two methods by which ChatOpenAI's subclasses change a request and a reply.
_HOOKS = ("_get_request_payload", "_create_chat_result")
_IN_USE = ("callbacks", "rate_limiter", "streaming", "verbose")
_NEED_THE_SDK = {"response_format", "extra_headers", "extra_query", "timeout"}


async def reply_to(model: BaseChatModel, messages: Sequence[Message]) -> BaseMessage:
    """The same request and the same reply as `model.ainvoke`, which any other model gets."""
    turns = [dict(message) for message in messages]
    if _is_plain(model):
        chat: Any = model
        body = chat._get_request_payload(turns)
        if "messages" in body and not body.get("stream") and body.keys() <= _plain_keys():
            body |= body.pop("extra_body", None) or {}
            client = chat.async_client.with_raw_response
            response = await client.create(model=body["model"], messages=(), extra_body=body)
            generation = chat._create_chat_result(json.loads(response.content)).generations[0]
            message: BaseMessage = generation.message
            message.response_metadata |= generation.generation_info or {}
            return message
    return await model.ainvoke(turns)


@cache
def _plain_keys() -> set[str]:
    """What the SDK takes and only passes on. It refuses any other key, and so must a run."""
    from openai.resources.chat import AsyncCompletions

    return inspect.signature(AsyncCompletions.create).parameters.keys() - _NEED_THE_SDK


def _is_plain(model: BaseChatModel) -> bool:
    kind = type(model)
    return (
        kind.__name__ == "ChatOpenAI"
        and kind.__module__.startswith("langchain_openai.")
        and all(hasattr(kind, name) for name in _HOOKS)
        and not any(getattr(model, name) for name in _IN_USE)
        and not (tracing_is_enabled() or get_debug())
    )
