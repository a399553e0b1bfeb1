"""An async stream, read from sync code."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any, TypeVar

from burnish.api.sync import run_sync

T = TypeVar("T")
_END: Any = object()


def iterate(stream: AsyncIterator[T]) -> Iterator[T]:
    """One task reads the whole stream, since it may set context variables and reset them later."""
    chunks: asyncio.Queue[T] = asyncio.Queue()

    async def read() -> None:
        source: Any = stream
        try:
            async with aclosing(source):
                async for chunk in source:
                    chunks.put_nowait(chunk)
                    await chunks.join()
        finally:
            chunks.put_nowait(_END)

    async def begin() -> asyncio.Task[None]:
        return asyncio.create_task(read())

    async def following(first: bool) -> T:
        if not first:
            chunks.task_done()
        return await chunks.get()

    async def stop() -> None:
        reader.cancel()
        await asyncio.wait([reader])

    reader, first = run_sync(begin()), True
    try:
        while (chunk := run_sync(following(first))) is not _END:
            first = False
            yield chunk
    finally:
        run_sync(stop())
    reader.result()
