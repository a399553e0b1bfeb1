"""The simulated user, who complains until satisfied or out of patience."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from burnish.core import Ask
from burnish.errors import InputError
from burnish.lessons import filters
from burnish.lessons.filters import AllOf, Complaint, Filter, Wish, as_filter, check_count

TRIES = 5
THANKS = "Thanks, that's perfect."
AGAIN = "Please try again."
GIVING_UP = "I give up."


class Turn(NamedTuple):
    """What a user says next. `satisfied` is None while the episode goes on."""

    text: str
    satisfied: bool | None = None


class SimulatedUser:
    """Holds wishes that the assistant is not told, and voices the first that a reply misses."""

    def __init__(self, wishes: Wish | Iterable[Wish], *, tries: int = TRIES) -> None:
        listed = (
            wishes if isinstance(wishes, Iterable) and not isinstance(wishes, str) else [wishes]
        )
        self.wishes = AllOf(tuple(map(as_filter, listed)))
        self.tries = tries
        check_count(tries, "The number of tries")
        if not self.wishes.filters:
            raise InputError("A simulated user needs a wish, such as MaxCharacters(200).")

    async def respond(self, reply: str, turns: int, ask: Ask) -> Turn:
        try:
            if not reply.strip():
                raise Complaint("Your reply was empty.")
            await self.wishes.check(reply, ask)
        except Complaint as complaint:
            text = str(complaint).strip() or "That will not do."
            text += "" if text[-1] in ".!?" else "."
            if turns < self.tries:
                return Turn(f"{text} {AGAIN}")
            return Turn(f"{text} {GIVING_UP}", satisfied=False)
        return Turn(THANKS, satisfied=True)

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


def _made(cls: Callable[..., Filter]) -> Callable[[Any], Filter]:
    return lambda value: cls(**value) if isinstance(value, Mapping) else cls(value)


_KINDS: dict[str, Callable[[Any], Filter]] = {
    "max_characters": filters.MaxCharacters,
    "lines": filters.Lines,
    "matches": _made(filters.Matches),
    "rhymes": lambda _: filters.Rhymes(),
    "judged": _made(filters.Judged),
    "all": lambda parts: AllOf(_read(parts)),
    "any": lambda parts: filters.AnyOf(_read(parts)),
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
