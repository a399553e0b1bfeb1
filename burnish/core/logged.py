"""What a log records beside a request: the reply that was given, and what its user made of it."""

from dataclasses import dataclass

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


def logged(case: Case) -> Logged | None:
    """None for a case that is not from a log."""
    record = case.extra.get(COLUMN)
    return Logged(**record) if record else None


def texts_of(case: Case) -> str:
    """All that a row says."""
    row = logged(case) or Logged("")
    return "\n".join([case.text, row.reply, row.comment, as_text(case.expected)])
