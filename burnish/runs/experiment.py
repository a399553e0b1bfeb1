"""An experiment: all that a run needs, made and ready, before it starts."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel

from burnish.core import Budget, Case, Prompt, digest, to_json
from burnish.core.logged import logged
from burnish.core.prompt import prompts_to_dict
from burnish.core.settings import Settings
from burnish.data.groups import group_in
from burnish.data.table import input_key
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.models.descriptions import in_stored_terms
from burnish.rollouts.program import Program
from burnish.rollouts.runner import Execute, Watch
from burnish.runs.result import Result
from burnish.runs.roles import Roles
from burnish.strategies.base import Strategy

Remote = Callable[[Program, Any, Settings, int], AbstractAsyncContextManager[Execute]]
"""Runs a program's rollouts elsewhere, given its target model and how many may run at once."""
DEFAULT_MARGIN = 0.05


@dataclass(frozen=True)
class Experiment:
    """The engine's objects for one run, as `build` makes them from a `RunSpec`.

    `budget` is None where the user gave none, which only the embedded model allows. `data` says
    where the cases came from; its "digest" is of the cases as they were given, and its "group" and
    "split" name columns. `start` holds the prompts to begin from, where they are not the program's
    own, as in a run that continues a `parent`. `notes` name the settings that have no effect.
    `margin` is for the model in the role "match", if there is one.
    """

    program: Program
    cases: Sequence[Case]
    scorecard: Scorecard
    roles: Roles
    budget: Budget | None
    strategy: Strategy
    settings: Settings
    task: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    parent: str | None = None
    start: Mapping[str, Prompt] | None = None
    notes: Sequence[str] = ()
    remote: Remote | None = None
    rewrite_prompt: str = ""
    watch: Watch | None = None
    margin: float = DEFAULT_MARGIN

    def groups(self, cases: Sequence[Case]) -> Sequence[Hashable]:
        """The group of each case. One with none stands alone, unless a log repeats its input."""
        column = self.data.get("group")
        return [
            (column and group_in(case, column)) or ((input_key(case),) if logged(case) else place)
            for place, case in enumerate(cases)
        ]

    def spec(self) -> dict[str, Any]:
        """What the store keeps of it: plain JSON, with no key."""
        spec: dict[str, Any] = self.roles.spec() | {
            "program": self.program.spec(),
            "evaluators": self.scorecard.spec(),
            "budget": self.budget and asdict(self.budget),
            "strategy": self.strategy.spec(),
            "settings": self.settings.model_dump(),
            "task": self.task,
            "data": {"rows": len(self.cases), "digest": cases_digest(self.cases), **self.data},
            "parent": self.parent,
            "start": self.start and prompts_to_dict(self.start),
        }
        if "match" in self.roles.models:
            spec["margin"] = self.margin
        if source := getattr(self.cases, "source", None):
            spec["data"].setdefault("source", source)
        return dict(json.loads(to_json(spec)))

    def result(self, stored: Mapping[str, Any], target: BaseChatModel | None) -> Result:
        """A stored result that runs on this very program, which may be a Python object."""
        return Result(stored, lambda _: self.program, target)

    def check_unchanged(self, name: str, stored: Mapping[str, Any]) -> None:
        """Scores from before and after a change cannot be compared, so such a run is refused."""
        old, new = _identity(stored), _identity(in_stored_terms(self.spec(), stored))
        if changed := [part for part in old if old[part] != new[part]]:
            raise InputError(
                f"The run '{name}' cannot be resumed: its {' and '.join(changed)} changed since "
                "it began. Put that back, or start a new run under another name."
            )


def cases_digest(cases: Sequence[Case]) -> str:
    return digest(sorted(case.id for case in cases))


def _identity(spec: Mapping[str, Any]) -> dict[str, Any]:
    def model(role: str) -> Any:
        # With another address or key it is still the same model.
        return {**spec["models"].get(role, {}), "base_url": None, "own_key": None}

    return {
        "data": spec["data"]["digest"],
        "group": spec["data"].get("group"),
        "split": spec["data"].get("split"),
        "program": spec["program"],
        "evaluators": spec["evaluators"],
        "model": model("target"),
        "strategy": spec["strategy"]["name"],
        "seed": spec["settings"]["seed"],
        "train ratio": spec["settings"]["train_ratio"],
    }
