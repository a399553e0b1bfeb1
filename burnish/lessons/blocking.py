"""One body of async code for both `invoke` and `ainvoke`, and for background threads."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage

from burnish.core import Message, Reply
from burnish.models import chat_model
from burnish.rollouts.endpoints import reply_from

T = TypeVar("T")
TIMEOUT = 120.0
_inline: ContextVar[bool] = ContextVar("burnish_inline", default=False)


async def offload(function: Callable[..., T], *arguments: Any) -> T:
    """Call a blocking function without holding up an event loop."""
    if _inline.get():
        return function(*arguments)
    return await asyncio.to_thread(function, *arguments)


def run_inline(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `offload`, here and with no event loop.

    Unlike `asyncio.run`, this works inside a running loop and at interpreter exit, and Ctrl-C
    stops a request at once.
    """
    token = _inline.set(True)
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    finally:
        _inline.reset(token)
    work.close()
    raise RuntimeError("This work needs an event loop; use ainvoke.")


@dataclass(frozen=True)
class ModelAsk:
    """An `Ask` that goes straight to a model, outside any budget."""

    model: Any
    base_url: str | None = None

    async def __call__(
        self, messages: Sequence[Message], *, model: Any = None, salt: str = ""
    ) -> Reply:
        return await offload(self._send, messages, model or self.model)

    def _send(self, messages: Sequence[Message], model: Any) -> Reply:
        made = chat_model(model, base_url=self.base_url, timeout=TIMEOUT)
        return as_reply(made.invoke([dict(message) for message in messages]))


def as_reply(message: BaseMessage) -> Reply:
    reply = reply_from(message, characters_sent=0)
    return Reply(reply.text.strip(), reply.cut_off)
