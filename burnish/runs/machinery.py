"""Putting together what runs rollouts, for an optimization or an evaluation."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pkgutil import resolve_name

from burnish.core import Budget, Case, Spend
from burnish.core.settings import Settings
from burnish.errors import RunError
from burnish.evals.scorecard import Scorecard
from burnish.programs.base import Program
from burnish.rollouts.endpoints import Endpoints
from burnish.rollouts.ledger import Ledger
from burnish.rollouts.meter import Meter
from burnish.rollouts.runner import Runner, rollouts_for
from burnish.runs.plan import CALLS_WITHOUT_A_BUDGET, default_concurrency
from burnish.runs.roles import Roles
from burnish.store.calls import Calls
from burnish.store.history import History


@asynccontextmanager
async def open_runner(
    calls: Calls,
    cases: Iterable[Case],
    program: Program,
    scorecard: Scorecard,
    roles: Roles,
    budget: Budget | None,
    settings: Settings,
    spent: Spend,
) -> AsyncIterator[Runner]:
    store = calls.store
    async with AsyncExitStack() as stack:
        endpoints = Endpoints(roles.models, budget)
        stack.push_async_callback(endpoints.close)
        for role in roles.models:
            await endpoints.get(role=role)  # Any download comes before the clock starts.
        history = await store.do(History, store, calls.run, cases)
        targets = [roles.models["target"]] if "target" in roles.models else []
        size = settings.concurrency or default_concurrency([*targets, *program.models])
        execute = program.run
        if settings.dask or settings.workers:
            remote = await asyncio.to_thread(resolve_name, "burnish.cluster:remote_executor")
            cluster = remote(program, roles.models.get("target"), settings, rollouts_for(size))
            execute = await stack.enter_async_context(cluster)
        ledger = Ledger(budget or Budget(calls=CALLS_WITHOUT_A_BUDGET), spent)
        meter = Meter(calls, ledger, await store.do(calls.answered_keys), size, settings.timeout)
        try:
            yield Runner(execute, scorecard, meter, endpoints, history, program.calls_per_case)
        except Exception as error:
            meter.halted = meter.halted or RunError("The run has stopped.")
            await meter.drain()
            raise _unwrapped(error)  # noqa: B904


def _unwrapped(error: Exception) -> Exception:
    """A strategy's task group wraps the error that stopped the run."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error
