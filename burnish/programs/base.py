"""What the engine needs from anything that it optimizes."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ClassVar

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable

from burnish.core import Case, Prompt, Rollout
from burnish.rollouts.trace import Trace

Probe = Callable[[Callable[[Trace], Awaitable[Any]], Case], Awaitable[Rollout]]
"""Runs a function as a rollout of a case: inside the budget, with its answers stored."""


class Program(ABC):
    """Named prompts, and the way that a case goes in and the answer comes out."""

    kind: ClassVar[str]
    needs_model: bool = True  # False where the program has its own models.
    labelled_demos: bool = False  # Whether a case's expected value can serve as a demo.
    short_answers: bool = False  # Whether every call gives just the answer, with no working.
    calls_per_case: float = 1.0  # An estimate, until rollouts have been seen.
    inputs: Sequence[str] = ()  # The names of the inputs that a finished run measured it with.

    @property
    @abstractmethod
    def prompts(self) -> Mapping[str, Prompt]:
        """The starting prompts that may be rewritten. One with no text is drafted from the data."""

    @property
    def models(self) -> Sequence[Any]:
        """The program's own models, as far as known. The first may serve as rewriter and judge."""
        return ()

    @property
    def warnings(self) -> Sequence[str]:
        """What the user should know before the first call."""
        return ()

    def check(self, cases: Sequence[Case]) -> None:  # noqa: B027
        """Raise InputError, before anything is spent, if these cases cannot go in."""

    async def discover(self, cases: Sequence[Case], probe: Probe) -> None:  # noqa: B027
        """Find the prompts by running a few train cases. A resume repeats this at no cost."""

    def bindings(self) -> Any:
        """Plain JSON of whatever else discovery learned that `restore` will need."""
        return None

    def restore(self, original: Mapping[str, Prompt], bindings: Any) -> None:  # noqa: B027
        """Take up what an earlier discovery found, in place of discovering again."""

    @abstractmethod
    async def run(self, prompts: Mapping[str, Prompt], trace: Trace) -> Any:
        """The answer to `trace.case`, as text or plain JSON. Every model call goes by the trace.

        An exception is a zero with its reason, except that InputError and RunError stop the run.
        """

    def references(self) -> Mapping[str, Callable[[Trace], Awaitable[Any]]]:
        """Simpler ways to answer, by name, to score on the test cases beside the winner."""
        return {}

    @abstractmethod
    def runnable(
        self, prompts: Mapping[str, Prompt], model: BaseChatModel | None
    ) -> Runnable[Any, Any]:
        """The program for real use, sending the same messages as `run`."""

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """Plain JSON with "kind", the same before and after discovery. It never holds a key."""

    @classmethod
    @abstractmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "Program":
        """The program again, or InputError if only the user's Python can make it."""
