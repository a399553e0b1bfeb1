"""What the outer graph asks of a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from burnish.core import Candidate, Case, Prompt
from burnish.core.settings import Settings
from burnish.strategies.search import Search


@dataclass(frozen=True)
class Selection:
    """The leader after a round. `stop` says, in a phrase for the user, why the search is over."""

    best: Candidate
    stop: str | None = None


@dataclass(frozen=True)
class Strategy(ABC):
    """Proposes and selects from the recorded history.

    A strategy's fields are its settings and it has no other state, so a run can be killed
    anywhere. On resume, a round whose candidates were added starts again at `evaluate`.
    """

    name: ClassVar[str]

    def check(self, prompts: Mapping[str, Prompt], settings: Settings) -> None:  # noqa: B027
        """Raise InputError, before anything is spent, if the settings do not fit these prompts."""

    def minimum_rollouts(self) -> int:
        """The fewest rollouts with which a search is worth starting."""
        return 20

    def baseline_cases(self, search: Search) -> Sequence[Case]:
        """The cases on which the starting prompts are scored before the first round."""
        return search.validation[: max(4, min(16, search.remaining // 10))]

    @abstractmethod
    async def propose(self, search: Search) -> None:
        """Make this round's candidates, and `search.add` each as soon as it exists."""

    @abstractmethod
    async def evaluate(self, search: Search, candidates: Sequence[Candidate]) -> None:
        """Run the pending candidates and `search.decide` on them. The rest stay pending."""

    @abstractmethod
    async def select(self, search: Search) -> Selection:
        """Name the leader. Stop early enough to leave `choose` what it needs."""

    @abstractmethod
    async def choose(self, search: Search) -> Candidate:
        """The winner, chosen on validation with whatever budget remains."""

    async def after_test(self, search: Search) -> Sequence[Candidate]:
        """Others to score on the test cases, for the report alone, if the budget has room."""
        return ()

    def extra_tests(self) -> int:
        """How many candidates `after_test` will name, so that their share is set aside."""
        return 0

    def spec(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}
