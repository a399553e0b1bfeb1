"""What every evaluator offers the engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar, Self

from burnish.core import Ask, Case, Rollout, Score


class Evaluator(ABC):
    """Gives a rollout a score and a reason."""

    kind: ClassVar[str]
    name: str
    weight: float = 1.0
    model: Any = None  # A judge's own chat model or model name.

    def prepare(self, cases: Sequence[Case]) -> Self:
        """A copy that is ready for these cases. Raises InputError if it cannot score them."""
        return self

    @property
    def calls_per_case(self) -> float:
        """How many model calls one score takes, for the estimate."""
        return 0.0

    @abstractmethod
    async def score(self, rollout: Rollout, ask: Ask) -> Score: ...

    def failed(self, case: Case, reason: str) -> Score:
        """The score of a rollout that gave no answer through the program's own fault."""
        return Score(0.0, reason)

    def aggregate(self, scores: Sequence[Score]) -> float | None:
        """One figure for many cases, or None if none was scored."""
        values = [score.value for score in scores if score.value is not None]
        return fmean(values) if values else None

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        """Whatever else is worth reporting about many cases, as plain JSON."""
        return {}

    def spec(self) -> dict[str, Any]:
        """Plain JSON that says what this evaluator does. It never holds a key."""
        return {"kind": self.kind, "name": self.name, "weight": self.weight}
