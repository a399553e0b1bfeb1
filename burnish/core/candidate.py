"""A full set of prompts to try."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from burnish.core.content import digest
from burnish.core.prompt import Prompt


@dataclass(frozen=True)
class Candidate:
    """Prompts by name, and where they came from. The id depends on the prompts alone.

    `notes` is plain JSON in which a strategy keeps what it will need after a resume, such as the
    cases that the rewriter was shown.
    """

    prompts: Mapping[str, Prompt]
    parents: tuple[str, ...] = ()
    operator: str = "baseline"
    reason: str = ""
    generation: int = 0
    notes: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        return digest(self.prompts)

    @cached_property
    def size(self) -> int:
        """Characters that the prompts add to a call, demos included."""
        return sum(
            len(prompt.text) + sum(len(turn["content"]) for turn in prompt.demo_turns())
            for prompt in self.prompts.values()
        )

    def replacing(self, *prompts: Prompt) -> dict[str, Prompt]:
        """These prompts, with some swapped for others of the same name."""
        return {**self.prompts, **{prompt.name: prompt for prompt in prompts}}
