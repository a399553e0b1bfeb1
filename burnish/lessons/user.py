"""A simulated user, and the wishes by which it passes a reply or complains about it."""

import asyncio
import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from burnish.core import Ask, digest
from burnish.core.loops import offload
from burnish.errors import InputError
from burnish.lessons.rhyme import rhyming_share
from burnish.models import describe_model
from burnish.prompts.library import own_prompt

TRIES = 5
THANKS = "Thanks, that's perfect."
AGAIN = "Please try again."
GIVING_UP = "I give up."


class Complaint(Exception):
    """What a simulated user says to the assistant about a reply. Raise it from a filter."""


class Filter(ABC):
    """A wish, as a check on a reply.

    `a & b` passes what both pass, and `a | b` what either does.
    """

    @abstractmethod
    async def check(self, reply: str, ask: Ask) -> None:
        """Raise Complaint unless the reply will do."""

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """Plain JSON that says what this wish is."""

    def __and__(self, other: "Wish") -> "Filter":
        return AllOf((self, _as_filter(other)))

    def __or__(self, other: "Wish") -> "Filter":
        return AnyOf((self, _as_filter(other)))


Wish = Filter | Callable[[str], object]


class UserTurn(NamedTuple):
    """What a user says next. `satisfied` is None while the episode goes on."""

    text: str
    satisfied: bool | None = None


def complaint_in(said: str) -> str:
    """A simulated user's message less its sign-off. Its thanks hold no complaint."""
    return "" if said == THANKS else said.removesuffix(f" {AGAIN}").removesuffix(f" {GIVING_UP}")


class SimulatedUser:
    """A user with wishes that the assistant is not told, who voices the first that is missed."""

    def __init__(self, wishes: Wish | Iterable[Wish], *, tries: int = TRIES) -> None:
        listed = (
            wishes if isinstance(wishes, Iterable) and not isinstance(wishes, str) else [wishes]
        )
        self.wishes = AllOf(tuple(map(_as_filter, listed)))
        self.tries = tries
        _check_count(tries, "The number of tries")
        if not self.wishes.filters:
            raise InputError("A simulated user needs a wish, such as MaxCharacters(200).")

    async def respond(self, reply: str, turns: int, ask: Ask) -> UserTurn:
        try:
            if not reply.strip():
                raise Complaint("Your reply was empty.")
            await self.wishes.check(reply, ask)
        except Complaint as complaint:
            text = str(complaint).strip() or "That will not do."
            text += "" if text[-1] in ".!?" else "."
            if turns < self.tries:
                return UserTurn(f"{text} {AGAIN}")
            return UserTurn(f"{text} {GIVING_UP}", satisfied=False)
        return UserTurn(THANKS, satisfied=True)

    def spec(self) -> dict[str, Any]:
        return {"wishes": self.wishes.spec()["all"], "tries": self.tries}

    @classmethod
    def from_spec(cls, wishes: Any, tries: int = TRIES) -> Self:
        """A user from JSON such as {"max_characters": 200, "rhymes": true}, or a list of such."""
        try:
            return cls(
                _read(json.loads(wishes) if isinstance(wishes, str) else wishes), tries=tries
            )
        except (TypeError, json.JSONDecodeError) as error:
            raise InputError(f"The wishes {wishes!r} cannot be read ({error}). {_HINT}") from None


@dataclass(frozen=True)
class MaxCharacters(Filter):
    """At most this many characters."""

    limit: int

    def __post_init__(self) -> None:
        _check_count(self.limit, "The limit on characters")

    async def check(self, reply: str, ask: Ask) -> None:
        if len(reply) > self.limit:
            raise Complaint(f"That is too long. Keep it under {self.limit} characters.")

    def spec(self) -> dict[str, Any]:
        return {"max_characters": self.limit}


@dataclass(frozen=True)
class Lines(Filter):
    """Exactly this many lines, blank ones aside."""

    count: int

    def __post_init__(self) -> None:
        _check_count(self.count, "The number of lines")

    async def check(self, reply: str, ask: Ask) -> None:
        if sum(bool(line.strip()) for line in reply.splitlines()) != self.count:
            raise Complaint(f"Write exactly {self.count} line{'s' * (self.count > 1)}.")

    def spec(self) -> dict[str, Any]:
        return {"lines": self.count}


@dataclass(frozen=True)
class Matches(Filter):
    """A regular expression that is found somewhere in the reply."""

    pattern: str
    complaint: str = ""

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern + "")
        except (re.error, TypeError) as error:
            raise InputError(
                f"{self.pattern!r} is not a regular expression as text ({error}); correct it."
            ) from None

    async def check(self, reply: str, ask: Ask) -> None:
        if not re.search(self.pattern, reply):
            raise Complaint(self.complaint or f"It must match the pattern {self.pattern}")

    def spec(self) -> dict[str, Any]:
        return {"matches": {"pattern": self.pattern, "complaint": self.complaint}}


@dataclass(frozen=True)
class Rhymes(Filter):
    """At least half of the lines rhyme with a neighbour, by their English spelling."""

    async def check(self, reply: str, ask: Ask) -> None:
        if rhyming_share(reply) < 0.5:
            raise Complaint("Write in rhyming lines.")

    def spec(self) -> dict[str, Any]:
        return {"rhymes": True}


@dataclass(frozen=True)
class Judged(Filter):
    """A wish that a model checks, such as "Talk like a pirate." It is also the complaint."""

    wish: str
    model: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.wish, str) or not self.wish.strip():
            raise InputError(f"The wish is {self.wish!r}; give one such as 'Talk like a pirate.'")

    async def check(self, reply: str, ask: Ask) -> None:
        question = own_prompt("chat_wish", reply=reply, wish=self.wish)
        answer = await ask([{"role": "user", "content": question}], model=self.model)
        verdict = re.search(r"\b(yes|no)\b", answer.text.lower())
        if not verdict or verdict[1] == "no":
            raise Complaint(self.wish)

    def spec(self) -> dict[str, Any]:
        return {"judged": {"wish": self.wish, "model": self.model and describe_model(self.model)}}


@dataclass(frozen=True)
class FunctionFilter(Filter):
    """A wish written in Python: a function of the reply that raises Complaint."""

    function: Callable[[str], object]

    async def check(self, reply: str, ask: Ask) -> None:
        result = await offload(self.function, reply)
        if inspect.iscoroutine(result):
            result = await offload(asyncio.run, result)
        if result is False:
            raise InputError(
                f"The filter {self._name} returned False, which tells the assistant nothing; "
                "have it raise Complaint('what you want') instead."
            )

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def spec(self) -> dict[str, Any]:
        try:
            code = inspect.getsource(self.function)
        except (OSError, TypeError):
            code = ""
        return {"function": {"name": self._name, "code": digest(code)}}


@dataclass(frozen=True)
class AllOf(Filter):
    """Wishes that must all be met."""

    filters: tuple[Filter, ...]

    async def check(self, reply: str, ask: Ask) -> None:
        for part in self.filters:
            await part.check(reply, ask)

    def spec(self) -> dict[str, Any]:
        return {"all": [part.spec() for part in self.filters]}


@dataclass(frozen=True)
class AnyOf(Filter):
    """Wishes of which one must be met."""

    filters: tuple[Filter, ...]

    async def check(self, reply: str, ask: Ask) -> None:
        complaints = []
        for part in self.filters:
            try:
                return await part.check(reply, ask)
            except Complaint as complaint:
                complaints.append(str(complaint))
        raise Complaint(" Or else: ".join(complaints))

    def spec(self) -> dict[str, Any]:
        return {"any": [part.spec() for part in self.filters]}


def _as_filter(wish: Wish) -> Filter:
    if isinstance(wish, Filter):
        return wish
    if isinstance(wish, type) or not callable(wish):
        raise InputError(
            f"{wish!r} is not a filter. Give one such as MaxCharacters(200), or a function of the "
            "reply that raises Complaint."
        )
    return FunctionFilter(wish)


def _check_count(value: object, what: str) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise InputError(f"{what} is {value!r}; give a whole number, 1 or more.")


def _made(cls: Callable[..., Filter]) -> Callable[[Any], Filter]:
    return lambda value: cls(**value) if isinstance(value, Mapping) else cls(value)


_KINDS: dict[str, Callable[[Any], Filter]] = {
    "max_characters": MaxCharacters,
    "lines": Lines,
    "matches": _made(Matches),
    "rhymes": lambda _: Rhymes(),
    "judged": _made(Judged),
    "all": lambda parts: AllOf(_read(parts)),
    "any": lambda parts: AnyOf(_read(parts)),
}
_HINT = f'Write JSON like {{"max_characters": 200}}, with keys from: {", ".join(_KINDS)}.'


def _read(wishes: Any) -> tuple[Filter, ...]:
    if isinstance(wishes, list):
        return tuple(part for wish in wishes for part in _read(wish))
    if not isinstance(wishes, Mapping):
        raise TypeError("they are not an object")
    if "function" in wishes:
        raise InputError(
            "This simulated user has a filter written in Python, which is not stored; "
            "call optimize() again with the same name."
        )
    if unknown := wishes.keys() - _KINDS.keys():
        raise InputError(f"There is no wish {min(unknown)!r}. {_HINT}")
    return tuple(_KINDS[kind](value) for kind, value in wishes.items() if value is not False)
