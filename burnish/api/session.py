"""The run that one invocation of the optimize graph holds open."""

import asyncio
import contextvars
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import asdict
from typing import Any

from langgraph.config import get_stream_writer

from burnish.api.lifecycle import reopen, running
from burnish.api.optimize import find_or_create
from burnish.api.request import Context, Request, budget_of, checked, experiment_of
from burnish.errors import InputError
from burnish.nodes.preparing import prepare
from burnish.nodes.state import Step
from burnish.prompts.library import edited_texts
from burnish.rollouts.context import untraced
from burnish.runs.experiment import Experiment
from burnish.runs.result import result_of
from burnish.runs.run import Observer, Progress, Run
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

_REPORT_SECONDS = 0.25


class Streamer(Observer):
    """Progress and notes, on the graph's `custom` stream."""

    def __init__(self) -> None:
        self._last: tuple[object, float] = (None, 0.0)

    def attach(self) -> None:
        # LangGraph's writer needs the node's context, and calls are answered in another.
        self._context, self._writer = contextvars.copy_context(), get_stream_writer()

    def progressed(self, progress: Progress) -> None:
        place, now = (progress.stage, progress.round, progress.score), time.monotonic()
        if place != self._last[0] or now - self._last[1] > _REPORT_SECONDS:
            self._last = place, now
            self._context.run(self._writer, {"progress": asdict(progress)})

    def noted(self, text: str) -> None:
        self._context.run(self._writer, {"note": text})


class Session(AsyncExitStack):
    """Opened by whichever node comes first, which after an interrupt is not `prepare`."""

    def __init__(self) -> None:
        super().__init__()
        self._streamer = Streamer()
        self._run: Run | None = None
        self._record: RunRecord | None = None

    async def take(self, step: Step, state: Mapping[str, Any], context: Context) -> dict[str, Any]:
        """Do a step, and return what it adds to the state."""
        self._streamer.attach()
        # A fresh context, or the rewriter's calls would be streamed as the graph's messages.
        own = untraced()
        own.run(edited_texts.set, {"rewrite": context.rewrite_prompt})
        if self._record is None:
            request = checked(state) if step is prepare else Request(name=state["run"])
            await self._open(request, context)
            if self._run and step is not prepare:
                await asyncio.create_task(_done(prepare, self._run), context=own)
        assert self._record is not None
        if self._run is None:
            result = result_of(self._record).to_dict()
            return {"run": self._record.name, "stop": "it had finished already", "result": result}
        update = await asyncio.create_task(_done(step, self._run), context=own)
        if self._run.result:
            await self.aclose()  # While the stream is open, since trackers have a last word.
        return update

    async def _open(self, request: Request, context: Context) -> None:
        store = await asyncio.to_thread(Store)
        self.push_async_callback(asyncio.to_thread, store.close)
        record, experiment, fresh = await store.do(_found, store, request, context)
        if experiment and record.result is None:
            observers = [self._streamer]
            run = running(store, record, experiment, observers, fresh=fresh)
            self._run = await self.enter_async_context(run)
        self._record = record


async def _done(step: Step, run: Run) -> dict[str, Any]:
    update = {key: value for key, value in (await step(run)).items() if key != "name"}
    # A thread keeps its state, so a second run there must not show the first one's figures.
    first = {"round": 0, "best": None, "score": None, "stop": None, "result": None}
    return first | update | {"run": run.record.name} if step is prepare else update


def _found(
    store: Store, request: Request, context: Context
) -> tuple[RunRecord, Experiment | None, bool]:
    """The run, its experiment unless it has finished, and whether it is new."""
    if "cases" in request:
        experiment = experiment_of(request, context)
        record, fresh = find_or_create(store, experiment, request.get("name"))
        return record, experiment, fresh
    if "name" not in request or request.keys() - {"name", "budget", "base_url"}:
        raise InputError(
            'The input has no "cases". Give rows or a file\'s path, or only the "name" of a run '
            "to resume."
        )
    record = Runs(store).get(request["name"])
    if record.result is not None:
        return record, None, False
    changes: dict[str, Any] = {"budget": budget_of(request), "base_url": request.get("base_url")}
    return record, reopen(store, record, **changes), False
