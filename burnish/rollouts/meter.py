"""The meter, which every model call passes: the budget's ledger, the slots and the retries."""

import asyncio
import logging
import math
import random
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from burnish.core import Budget, Reply, Spend
from burnish.core.rollout import NO_ROOM
from burnish.errors import BurnishError, RunError
from burnish.prompts.library import own_prompt
from burnish.rollouts.endpoints import Endpoint
from burnish.rollouts.faults import (
    BadRequest,
    BudgetExhausted,
    Fault,
    Overflow,
    Refused,
    Unscored,
    classify,
)
from burnish.rollouts.replies import CHARACTERS_PER_TOKEN
from burnish.store.failures import note_failure
from burnish.store.runs import Answer, Calls

_MARGIN = 1.3  # The winner's calls may be dearer than the recent ones.
_MEMORY = 0.05
_UNBOUNDED = 10**9


@dataclass(frozen=True, slots=True)
class Charge:
    """What one call takes. An estimate until the answer has come, and for good if none does."""

    tokens: int
    cost: float | None


class Ledger:
    """What has been spent, and what may still be, with `held` calls kept back for the test.

    Each of those is taken to be as dear as recent calls, or as `held_charge` if that is more.
    `held_apart` is kept back besides, for a model with a price of its own.
    """

    def __init__(self, budget: Budget, spent: Spend) -> None:
        self.budget, self._caps = budget, budget.caps
        self.calls, self.tokens = spent.calls, spent.tokens
        self.cost, self.priced = spent.cost or 0.0, spent.cost is not None
        self.held, self.held_charge = 0, Charge(0, None)
        self.held_apart = Charge(0, None)
        self._answered = spent.calls
        self._started = time.monotonic() - spent.minutes * 60
        calls = max(1, spent.calls)
        self._usual = {"tokens": self.tokens / calls, "cost": self.cost / calls}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def spent(self) -> Spend:
        cost = round(self.cost, 12) if self.priced else None
        return Spend(self.calls, self.tokens, cost, self.seconds / 60)

    @property
    def fraction(self) -> float:
        """How much of the nearest cap is used."""
        spent = self.spent
        return max((getattr(spent, name) or 0) / cap for name, cap in self._caps.items())

    def affordable(self) -> int:
        """How many more calls every cap allows; exact for the cap on calls, else an estimate."""
        return max(0, min(self._room().values(), default=_UNBOUNDED))

    def nearest_cap(self) -> str:
        room = self._room()
        return min(room, key=room.__getitem__)

    def cap_against(self, charge: Charge) -> str | None:
        """The cap that denies a call, if any. One dear call may not eat into the test's share."""
        room = self._room(charge)
        return next((name for name, calls in room.items() if calls < 1), None)

    @property
    def counts_usage(self) -> bool:
        """Whether a cap is on something that is known only once a call has been answered."""
        return not self._caps.keys().isdisjoint({"tokens", "cost"})

    def _room(self, after: Charge | None = None) -> dict[str, int]:
        minutes, more = self.seconds / 60, after or Charge(0, None)
        used = {"tokens": self.tokens + more.tokens, "cost": self.cost + (more.cost or 0.0)}
        used = {n: used[n] + _MARGIN * (getattr(self.held_apart, n) or 0) for n in used}
        used["minutes"] = minutes
        usual = self._usual | {"minutes": minutes / self._answered if self._answered else 0.0}
        room = {}
        for name, cap in self._caps.items():
            if name == "calls":
                room[name] = int(cap) - self.calls - self.held
            elif usual[name] and cap > used[name]:
                each = max(usual[name], getattr(self.held_charge, name, 0) or 0)
                calls = math.ceil((cap - used[name] - self.held * _MARGIN * each) / usual[name])
                room[name] = calls + (after is not None and name != "minutes")
            else:
                room[name] = _UNBOUNDED if cap > used[name] else 0
        return room

    def add(self, charge: Charge, times: int = 1) -> None:
        """Count a call, or with -1 take it back."""
        self.calls += times
        self.tokens += times * charge.tokens
        self.cost += times * (charge.cost or 0.0)
        self.priced &= charge.cost is not None

    def settle(self, estimate: Charge, actual: Charge, *, typical: bool) -> None:
        """A `typical` call is of the kind that the test sends."""
        self.add(estimate, -1)
        self.add(actual)
        self._answered += 1
        amounts = {"tokens": actual.tokens, "cost": actual.cost or 0.0} if typical else {}
        for name, amount in amounts.items():
            usual = self._usual[name] or amount
            self._usual[name] = usual + _MEMORY * (amount - usual)


_BACK_OFF = 0.7
_BACK_OFF_EVERY = 1.0  # Seconds; one burst of refusals is one signal.


class Slots:
    """A first-come semaphore whose size falls by a factor and grows again by steps."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.limit = float(size)
        self._busy = 0
        self._admitting = False
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._backed_off = -_BACK_OFF_EVERY

    async def __aenter__(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._busy -= 1
        self._admit()

    def back_off(self) -> None:
        if time.monotonic() - self._backed_off >= _BACK_OFF_EVERY:
            self._backed_off = time.monotonic()
            self.limit = max(1.0, self.limit * _BACK_OFF)

    def recover(self) -> None:
        self.limit = min(self.size, self.limit + 1 / self.limit)
        self._admit()

    def _admit(self) -> None:
        """One at each turn of the loop: calls that start together go on queueing for the CPU."""
        while self._waiting and self._busy < int(self.limit) and not self._admitting:
            if not (turn := self._waiting.popleft()).done():
                self._busy += 1
                turn.set_result(None)
                self._admitting = True
                turn.get_loop().call_soon(self._admit_next)

    def _admit_next(self) -> None:
        self._admitting = False
        self._admit()


logger = logging.getLogger("burnish")
Send = Callable[[], Awaitable[Answer]]

DEFAULT_TIMEOUT = 180.0
_ATTEMPTS = {"rate limit": 12, "server": 6, "unreachable": 6, "timeout": 3, "dropped": 4}
_ATTEMPTS |= {"broken": 4, "request": 2}
_ATTEMPTS_ON_A_SILENT_ADDRESS = 3
OUTAGE_SECONDS = 180.0  # How long a model that has been answering is waited for.
_LONGEST_WAIT = 180.0  # That a server may ask for.
_OUTAGES = ("rate limit", "server", "unreachable", "dropped")
_NEVER_ONE_CALLS = ("rate limit", "unreachable")  # These say nothing of what was sent.
_CHECK = "check"  # The key of the request that asks whether a model answers at all.
_BILLED_PAUSE = 30.0  # In an outage, between requests that may be billed.
_CALLS_REMEMBERED = 32
_FAULTS_IN_A_ROW = 5  # This many calls given up in a row stop the run.


@dataclass(frozen=True, slots=True)
class MeteredCall:
    """`key` is the same for requests that may share an answer.

    `characters` is about how much is sent. A `fallible` request's caller may have another model
    to fall back on, so its failure is raised to the caller and does not halt the meter.
    """

    key: str
    role: str
    endpoint: Endpoint
    characters: int
    fallible: bool = False


class Usage:
    """What one model's recent calls in one role have used, from which the next is reserved."""

    def __init__(self) -> None:
        self.answered = self.sending = 0
        self._recent: deque[tuple[int, Reply]] = deque(maxlen=_CALLS_REMEMBERED)

    def add(self, characters: int, reply: Reply) -> None:
        self.answered += 1
        self._recent.append((max(1, characters), reply))

    def estimate(self, request: MeteredCall) -> Charge:
        """As much as the dearest of those calls would have taken at this length."""
        size = request.characters
        # A short request's tokens may be mostly overhead, which does not grow with the text.
        scaled = (r.input_tokens + (size - n) * min(1, r.input_tokens / n) for n, r in self._recent)
        sent = round(max(scaled, default=size // CHARACTERS_PER_TOKEN + 1))
        received = max((reply.output_tokens for _, reply in self._recent), default=1)
        if request.role == "rewriter" and self.answered < 2:  # Its first call is only a trial.
            received += sent // 2
        tariff = request.endpoint.tariff
        return Charge(sent + received, tariff(sent, received) if tariff else None)


class Health:
    """Tells a model that is down from one that fails only on certain calls.

    A call is singled out once the model has answered another that was sent later, or when it is
    given up on a second time. Such calls end last and are tried again together, so they would
    otherwise pass for an outage. As they may also hide one, several leave the model `in_doubt`.
    """

    def __init__(self) -> None:
        self.working = self.told = False
        self.sent = 0
        self.recoveries = 0
        self.checking = asyncio.Lock()
        self._latest_answered = 0
        self._first_sent: dict[str, int] = {}
        self._first_failed: dict[str, int] = {}
        self._failing: set[str] = set()
        self._given_up: dict[str, bool] = {}  # Whether each had been given up on before.
        self._since = 0.0

    def answered(self, key: str, number: int) -> None:
        """`number` is what `sent` was when the call went out."""
        self.recoveries += self.told or _CHECK in self._failing
        self.working, self.told = True, False
        self._latest_answered = max(self._latest_answered, number)
        self._forget(key)
        self._failing, self._given_up = set(), {}

    def failed(self, key: str, number: int, kind: str) -> None:
        if kind in _NEVER_ONE_CALLS or key == _CHECK:
            self._forget(key)
        else:
            self._first_sent.setdefault(key, number)
            self._first_failed.setdefault(key, self.sent)
        # Calls that were in flight when an outage began may still be answered, so for the wait
        # only one that was sent after the failure counts.
        if kind in _OUTAGES and not self._answered_after(self._first_failed.get(key)):
            self._since = self._since if self._failing else time.monotonic()
            self._failing.add(key)

    def gave_up(self, key: str, *, again: bool) -> None:
        self._given_up[key] = again

    @property
    def down(self) -> bool:
        fresh = (key for key, again in self._given_up.items() if not again)
        in_a_row = sum(not self._answered_after(self._first_sent.get(key)) for key in fresh)
        return in_a_row >= _FAULTS_IN_A_ROW

    @property
    def in_doubt(self) -> bool:
        if not self.working:
            return any(self._given_up.values())
        return len(self._given_up) >= _FAULTS_IN_A_ROW and not self.down

    @property
    def worth_waiting_for(self) -> bool:
        """One call that fails alone may be the only one that ever would."""
        recent = time.monotonic() - self._since < OUTAGE_SECONDS
        return self.working and recent and (len(self._failing) > 1 or _CHECK in self._failing)

    def _answered_after(self, number: int | None) -> bool:
        return number is not None and self._latest_answered > number

    def _forget(self, key: str) -> None:
        self._first_sent.pop(key, None)
        self._first_failed.pop(key, None)


class Meter:
    """Reserves a call before it is sent, retries faults, and stores the answer as it arrives."""

    def __init__(
        self, calls: Calls, ledger: Ledger, answered: set[str], size: int, timeout: float | None
    ) -> None:
        self.ledger, self.slots, self.timeout = ledger, Slots(size), timeout
        self.faults: Counter[str] = Counter()
        self.denied: Counter[str] = Counter()  # By role.
        self.halted: BurnishError | None = None
        self.on_answer: Callable[[], None] = lambda: None
        self._calls, self._answered = calls, answered
        self._in_flight: dict[str, asyncio.Event] = {}
        self._usage: dict[tuple[str, str], Usage] = defaultdict(Usage)
        self._health: dict[str, Health] = defaultdict(Health)
        self._sending = 0
        self._one_ended = asyncio.Event()

    async def call(self, request: MeteredCall, send: Send) -> Answer:
        """The stored answer if there is one, else what `send` gets, which may be tried again.

        Raises Unscored, Refused, RunError or InputError, or `send`'s own error if no provider's
        fault lies behind it; that call stays charged.
        """
        while twin := self._in_flight.get(request.key):
            await twin.wait()
        if request.key in self._answered:
            self._health[request.endpoint.id].working = True
            return await self._calls.store.do_briefly(self._calls.answer, request.key)
        self._in_flight[request.key] = asyncio.Event()
        try:
            answer = await self._persist(request, send)
        except RunError as error:
            self.halt(error)
        finally:
            self._in_flight.pop(request.key).set()
        if isinstance(answer, Fault):
            self._give_up(answer, request)
        return answer

    async def _persist(self, request: MeteredCall, send: Send) -> Answer | Fault:
        """Tries that an outage has used up are given back once it is over."""
        health = self._health[request.endpoint.id]
        while True:
            recoveries = health.recoveries
            try:
                return await self._retrying(request)(self._attempt, request, send)
            except Fault as fault:
                if fault.passing:
                    await self._weigh(fault, request)
                if not fault.passing or health.recoveries == recoveries:
                    return fault

    def halt(self, error: BurnishError) -> NoReturn:
        """Send nothing more. Calls in flight go on, so that their answers are stored."""
        self.halted = self.halted or error
        raise self.halted

    async def drain(self) -> None:
        """Wait until the calls in flight have been answered and stored."""
        while self._in_flight:
            await next(iter(self._in_flight.values())).wait()

    def _retrying(self, request: MeteredCall) -> AsyncRetrying:
        def stop(state: RetryCallState) -> bool:
            fault, minutes = _fault_of(state), self.ledger.budget.minutes
            left = minutes * 60 - self.ledger.seconds if minutes else _LONGEST_WAIT
            if self.halted or (fault.retry_after or 0) > min(left, _LONGEST_WAIT):
                return True
            tried_enough = state.attempt_number >= self._attempts(fault, request)
            return tried_enough and not self._waits_out(fault, request)

        passing = retry_if_exception(lambda error: isinstance(error, Fault) and error.passing)
        return AsyncRetrying(retry=passing, stop=stop, wait=_pause, reraise=True)

    def _attempts(self, fault: Fault, request: MeteredCall) -> int:
        health = self._health[request.endpoint.id]
        if request.fallible and health.down:
            return 1
        silent = fault.kind == "unreachable" and not health.working
        return _ATTEMPTS_ON_A_SILENT_ADDRESS if silent else _ATTEMPTS[fault.kind]

    def _waits_out(self, fault: Fault, request: MeteredCall) -> bool:
        """Whether a model that has been answering is down, and is still being waited for."""
        health = self._health[request.endpoint.id]
        if fault.kind not in _OUTAGES or not health.worth_waiting_for:
            return False
        if not health.told:
            health.told, name = True, request.endpoint.description["name"]
            wait = f"{OUTAGE_SECONDS / 60:g} minutes"
            logger.warning(f"{name} has stopped answering ({fault.kind}); waiting up to {wait}.")
        return True

    async def _attempt(self, request: MeteredCall, send: Send) -> Answer:
        # The slot is held until the answer is stored, so a crash loses at most one call a slot.
        usage = self._usage[request.role, request.endpoint.id]
        health = self._health[request.endpoint.id]
        async with self.slots, self._reserved(request, usage) as (call, estimate):
            number = health.sent = health.sent + 1
            try:
                answer = await self._timed(request.endpoint, send)
            except Exception as error:
                if (fault := classify(error)) is None:
                    raise
                health.failed(request.key, number, fault.kind)
                await self._note(fault, request, call, estimate)
                raise fault from None
            reply = answer.reply
            actual = Charge(reply.input_tokens + reply.output_tokens, reply.cost)
            self.ledger.settle(estimate, actual, typical=request.role not in ("rewriter", "match"))
            usage.add(request.characters, reply)
            await self._calls.store.do_briefly(
                self._calls.settle, call, answer, self.ledger.seconds
            )
        self._answered.add(request.key)
        health.answered(request.key, number)
        self.slots.recover()
        self.on_answer()
        return answer

    @asynccontextmanager
    async def _reserved(
        self, request: MeteredCall, usage: Usage
    ) -> AsyncIterator[tuple[int, Charge]]:
        """The call's row in the store, and its estimate, which stands until it is settled."""
        while self._too_soon(estimate := usage.estimate(request), usage):
            self._one_ended.clear()
            await self._one_ended.wait()
        if self.halted:
            raise self.halted
        if cap := self.ledger.cap_against(estimate):
            self.denied[request.role] += 1
            raise BudgetExhausted(f"The cap on {cap}{NO_ROOM}")
        self.ledger.add(estimate)
        self._sending, usage.sending = self._sending + 1, usage.sending + 1
        try:
            what = (request.key, request.role, request.endpoint.description["name"])
            amounts = (estimate.tokens, estimate.cost, self.ledger.seconds)
            yield await self._calls.store.do_briefly(self._calls.reserve, *what, *amounts), estimate
        finally:
            self._sending, usage.sending = self._sending - 1, usage.sending - 1
            self._one_ended.set()

    def _too_soon(self, estimate: Charge, usage: Usage) -> bool:
        """Whether the calls in flight should be answered first, for what they will show.

        No more are sent at once than have been answered, so no estimate rests on a guess. And a
        call that does not fit beside the estimates of others may fit beside what they really took.
        """
        if not (self._sending and self.ledger.counts_usage):
            return False
        unproven = usage.sending >= max(1, usage.answered)
        return unproven or self.ledger.cap_against(estimate) in ("tokens", "cost")

    async def _timed(self, endpoint: Endpoint, send: Send) -> Answer:
        started = time.monotonic()
        async with asyncio.timeout(self.timeout or (None if endpoint.local else DEFAULT_TIMEOUT)):
            answer = await send()
        reply, tariff = answer.reply, endpoint.tariff
        cost = tariff(reply.input_tokens, reply.output_tokens) if tariff else None
        return replace(answer, reply=replace(reply, cost=cost, latency=time.monotonic() - started))

    async def _note(self, fault: Fault, request: MeteredCall, call: int, estimate: Charge) -> None:
        self.faults[fault.kind] += 1
        if fault.kind == "rate limit":
            self.slots.back_off()
        if not fault.charged:
            await self._calls.store.do_briefly(self._calls.refund, call)
            self.ledger.add(estimate, -1)
        elif fault.used:
            tariff = request.endpoint.tariff
            used = Charge(sum(fault.used), tariff(*fault.used) if tariff else None)
            self.ledger.settle(estimate, used, typical=False)
            await self._calls.store.do_briefly(self._calls.charge, call, used.tokens, used.cost)

    def _give_up(self, fault: Fault, request: MeteredCall) -> NoReturn:
        endpoint = request.endpoint
        message = fault.explain(endpoint.description)
        health = self._health[endpoint.id]
        if fault.kind == "overflow":
            raise Overflow(message) from None
        if fault.kind == "filtered":
            raise Refused(message) from None
        # Before any answer, one rejected request may be that case's fault, and several a setting's.
        alone = (fault.passing and health.working) or fault.kind == "request"
        if alone and not health.down:
            raise (BadRequest if fault.kind == "request" else Unscored)(message) from None
        if request.fallible:
            raise RunError(message) from None
        self.halt(RunError(message))

    async def _weigh(self, fault: Fault, request: MeteredCall) -> None:
        """Count a call whose tries have run out against its model, or against itself."""
        health = self._health[request.endpoint.id]
        if fault.kind in _NEVER_ONE_CALLS or request.fallible or self.halted:
            health.gave_up(request.key, again=False)
            return
        what = (request.key, request.role, request.endpoint.description["name"])
        again = await self._calls.store.do_briefly(note_failure, self._calls, *what)
        health.gave_up(request.key, again=again)
        async with health.checking:
            if health.in_doubt and request.endpoint.model is not None:
                await self._check(request.endpoint, request.role)

    async def _check(self, endpoint: Endpoint, role: str) -> None:
        """Send a request that cannot be at fault, and halt if that fails too."""
        text = own_prompt("trial")
        check = MeteredCall(_CHECK, role, endpoint, len(text))
        send = partial(endpoint.send, [{"role": "user", "content": text}])
        try:
            with suppress(BudgetExhausted):
                await self._retrying(check)(self._attempt, check, send)
        except Fault as fault:
            if self._health[endpoint.id].in_doubt:
                self.halt(RunError(fault.explain(endpoint.description)))


def _fault_of(state: RetryCallState) -> Fault:
    fault = state.outcome.exception() if state.outcome else None
    assert isinstance(fault, Fault)
    return fault


def _pause(state: RetryCallState) -> float:
    """What the server asked for, or a doubling wait; jitter keeps retries from coming together."""
    doubling = min(0.2 * 2.0 ** (state.attempt_number - 1), 15.0)
    fault = _fault_of(state)
    if fault.charged and state.attempt_number >= _ATTEMPTS[fault.kind]:
        doubling = _BILLED_PAUSE
    asked = fault.retry_after
    return (asked if asked and asked > 0 else doubling) * random.uniform(1.0, 1.25)
