"""What a log records beside a request: the reply that was given, and what its user made of it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from burnish.core.prompt import Case
from burnish.core.text import as_text

COLUMN = "__logged"
"""Where a case keeps its `Logged`, as a plain object."""


@dataclass(frozen=True)
class Logged:
    """`liked` is the recorded rating, and None where that is blank or neutral.

    The case's expected output is the correction if `corrected`, else the reply if `liked`. It has
    none if another row with the same input rejects that very text.
    """

    reply: str
    liked: bool | None = None
    comment: str = ""
    corrected: bool = False

    @property
    def has_feedback(self) -> bool:
        return self.liked is not None or bool(self.comment) or self.corrected


class Voice(NamedTuple):
    """Whose a row is. Where the log does not say, `name` is the row's own id."""

    name: str
    is_known: bool


def voice_of(case: Case, user_of: Callable[[Case], str]) -> Voice:
    return Voice(name := user_of(case), name != case.id)


def are_several(voices: Collection[Voice]) -> bool:
    """Two users. A row with no user may be anyone's, so with those it takes three."""
    return len(voices) > 2 or sum(each.is_known for each in voices) == 2


def logged(case: Case) -> Logged | None:
    """None for a case that is not from a log."""
    record = case.extra.get(COLUMN)
    return Logged(**record) if record else None


def texts_of(case: Case) -> str:
    """All that a row says."""
    row = logged(case) or Logged("")
    return "\n".join([case.text, row.reply, row.comment, as_text(case.expected)])
