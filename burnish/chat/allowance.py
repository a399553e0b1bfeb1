"""The budget of a live chat or agent, whose calls come from several threads and are not stored."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from burnish.core import Ask, Budget, Message, Reply, Spend
from burnish.core.content import characters
from burnish.core.loops import offload
from burnish.core.rollout import NO_ROOM
from burnish.errors import BurnishError, InputError
from burnish.models import describe_model, is_local
from burnish.models.clients import without_retries
from burnish.models.descriptions import model_id
from burnish.rollouts.endpoints import Endpoint, checked_tariff
from burnish.rollouts.faults import BudgetExhausted, Fault, brief, classify
from burnish.rollouts.meter import Charge, Ledger, MeteredCall, Usage
from burnish.rollouts.replies import reply_from

Deliver = Callable[[BaseChatModel, list[dict[str, Any]]], BaseMessage]
"""Sends one request to a model."""

_ATTEMPTS = 3
_LONGEST_WAIT = 60.0
_RETRIED = ("rate limit", "server", "unreachable")  # None of these has begun a reply.


class SendAgain(BurnishError):
    """A request was answered in a form that cannot be read, and will be sent in another."""


class Allowance:
    """Reserves each request against a budget before it is sent, and keeps each role's spending."""

    def __init__(self, budget: Budget | None) -> None:
        if not isinstance(budget, Budget | None):
            raise InputError(f"{budget!r} is not a budget; pass burnish.Budget(calls=1000).")
        self.budget = budget or Budget()
        self._whole = Ledger(self.budget, Spend(cost=0.0))
        self._parts: dict[str, Ledger] = defaultdict(lambda: Ledger(Budget(), Spend(cost=0.0)))
        self._seconds: dict[str, float] = defaultdict(float)
        self._usage: dict[str, Usage] = defaultdict(Usage)
        self._lock = threading.Lock()

    def ask(self, model: BaseChatModel, role: str, deliver: Deliver | None = None) -> Ask:
        """A way to the model. Refuses one whose price a cap on cost needs and lacks."""
        described = describe_model(model)
        tariff = checked_tariff(described, self.budget)
        copy = without_retries(model)
        endpoint = Endpoint(copy, described, model_id(described), tariff, is_local(described))
        return _AllowedAsk(self, endpoint, role, deliver or _invoke)

    def spent(self, role: str) -> Spend:
        """Its minutes are those spent waiting for the model."""
        with self._lock:
            spent = self._parts[role].spent
            return Spend(spent.calls, spent.tokens, spent.cost, self._seconds[role] / 60)

    def call(self, request: MeteredCall, send: Callable[[], Reply]) -> Reply:
        """One request. It stays charged unless its fault is one that no provider bills."""
        role, tariff = request.role, request.endpoint.tariff
        with self._lock:
            ledgers = (self._whole, self._parts[role])
            estimate = self._usage[role].estimate(request)
            if cap := self._whole.cap_against(estimate):
                raise BudgetExhausted(f"The cap on {cap}{NO_ROOM}")
            for ledger in ledgers:
                ledger.add(estimate)
        started, used, billed = time.monotonic(), None, True
        try:
            reply = send()
            used = (reply.input_tokens, reply.output_tokens)
            with self._lock:
                self._usage[role].add(request.characters, reply)
            return reply
        except Fault as fault:
            used, billed = fault.used, fault.charged
            raise
        finally:
            with self._lock:
                self._seconds[role] += time.monotonic() - started
                for ledger in ledgers:
                    if not billed:
                        ledger.add(estimate, -1)
                    elif used:
                        actual = Charge(sum(used), tariff(*used) if tariff else None)
                        ledger.settle(estimate, actual, typical=True)


@dataclass(frozen=True)
class _AllowedAsk:
    """An `Ask` inside an allowance. Its client never retries, so each try is reserved here."""

    allowance: Allowance
    endpoint: Endpoint
    role: str
    deliver: Deliver

    async def __call__(
        self, messages: Sequence[Message], *, model: Any = None, salt: str = ""
    ) -> Reply:
        size = characters([message["content"] for message in messages])
        request = MeteredCall("", self.role, self.endpoint, size)
        retrying = Retrying(
            retry=retry_if_exception(_is_worth_retrying),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=_pause,
            reraise=True,
        )
        return await offload(
            lambda: retrying(self.allowance.call, request, lambda: self._send(messages, size))
        )

    def _send(self, messages: Sequence[Message], size: int) -> Reply:
        try:
            message = self.deliver(self.endpoint.model, [dict(each) for each in messages])
        except BurnishError:
            raise
        except Exception as error:
            # Only the model ran here, so an error of no known kind is an unreadable answer.
            raise classify(error) or Fault("dropped", brief(error)) from error
        reply = reply_from(message, size)
        return replace(reply, text=reply.text.strip())


def _invoke(model: BaseChatModel, messages: list[dict[str, Any]]) -> BaseMessage:
    return model.invoke(messages)


def _is_worth_retrying(error: BaseException) -> bool:
    if not isinstance(error, Fault) or (error.retry_after or 0) > _LONGEST_WAIT:
        return isinstance(error, SendAgain)
    return error.kind in _RETRIED


def _pause(state: RetryCallState) -> float:
    fault = state.outcome.exception() if state.outcome else None
    if not isinstance(fault, Fault):
        return 0.0
    return max(fault.retry_after or 0.0, 0.25 * 2.0**state.attempt_number)
