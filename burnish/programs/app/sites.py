"""Where in an app each prompt sits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from burnish.core import Prompt
from burnish.errors import InputError
from burnish.programs.app.templates import Template

CHAIN = "chain"


@dataclass(frozen=True)
class Site:
    """A prompt as the app has it, and the node that sends it.

    `via` is how another text gets there: by changing the message on its way to the model, by a
    `Prompt` that the node reads, or by a field of the graph's context. `always` says that every
    call seen at the node had a known prompt in this one's role. `tool` is the tool described.
    """

    original: Prompt
    node: str
    via: Literal["message", "prompt", "context"] = "message"
    tool: str = ""
    always: bool = False

    @property
    def name(self) -> str:
        return self.original.name

    @cached_property
    def template(self) -> Template:
        return Template(self.original.text, self.original.variables)

    def answers_to(self, choice: str) -> bool:
        """A choice is a prompt's name, a tool's, a node's, or that of a subgraph around it."""
        return choice in (self.name, self.tool) or f"{self.node}/".startswith(f"{choice}/")

    def to_dict(self) -> dict[str, Any]:
        place = {"node": self.node, "via": self.via, "tool": self.tool, "always": self.always}
        return {"name": self.name, **place, "prompt": self.original.to_dict()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        original = Prompt.from_dict(data["name"], data["prompt"])
        return cls(original, data["node"], data["via"], data["tool"], data["always"])


def node_at(place: str, within: str = "") -> str:
    """A node's path, from its namespace: `team:<id>|1|model:<id>` is `team/model`."""
    if place.startswith(within):
        return "/".join(_steps(place.removeprefix(within))) or CHAIN
    # Inside a subgraph with checkpointer=True, the steps above it have lost their ids.
    return "/".join(_steps(place.removeprefix("|".join([*_steps(within), ""])))) or CHAIN


def _steps(place: str) -> list[str]:
    return [step.partition(":")[0] for step in place.split("|") if step and not step.isdigit()]


def chosen(sites: Sequence[Site], only: Sequence[str], freeze: Sequence[str]) -> list[Site]:
    for flag, choices in (("--only", only), ("--freeze", freeze)):
        for choice in choices:
            if not any(site.answers_to(choice) for site in sites):
                raise InputError(
                    f"{flag} {choice} matches no prompt that the cases reached. The app's prompts "
                    f"are {listed(site.name for site in sites)}."
                )
    kept = [
        site
        for site in sites
        if (not only or any(map(site.answers_to, only))) and not any(map(site.answers_to, freeze))
    ]
    if not kept:
        raise InputError("--only and --freeze leave no prompt to rewrite; free at least one.")
    return kept


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
