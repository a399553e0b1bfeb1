"""Everything that describes a run before it starts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from burnish.core import Budget, Case, Prompt, digest, to_json
from burnish.core.paths import look_for_modules_in
from burnish.core.prompt import prompts_from_dict, prompts_to_dict
from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.evals.specs import from_spec
from burnish.programs import program_from_spec
from burnish.programs.base import Program
from burnish.runs.roles import Roles
from burnish.strategies import strategy_from
from burnish.strategies.base import Strategy


@dataclass(frozen=True)
class Experiment:
    """`budget` is None where the user gave none, which only the embedded model allows.

    A continued run has a `parent`, and begins from the prompts in `start`. `data` says where the
    cases came from; its "digest" is of the cases as they were given.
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

    def spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = self.roles.spec() | {
            "program": self.program.spec(),
            "evaluators": self.scorecard.spec(),
            "budget": self.budget and asdict(self.budget),
            "strategy": self.strategy.spec(),
            "settings": asdict(self.settings),
            "task": self.task,
            "data": {"rows": len(self.cases), "digest": cases_digest(self.cases), **self.data},
            "parent": self.parent,
            "start": self.start and prompts_to_dict(self.start),
        }
        if source := getattr(self.cases, "source", None):
            spec["data"].setdefault("source", source)
        return dict(json.loads(to_json(spec)))

    @classmethod
    def from_spec(
        cls, spec: Mapping[str, Any], cases: Sequence[Case], *, base_url: str | None = None
    ) -> Self:
        if folder := spec["data"].get("folder"):  # That of its experiment file.
            look_for_modules_in(folder)
        return cls(
            program=program_from_spec(spec["program"]),
            cases=cases,
            scorecard=Scorecard([from_spec(each) for each in spec["evaluators"]], cases),
            roles=Roles.from_spec(spec, base_url),
            budget=spec["budget"] and Budget(**spec["budget"]),
            strategy=strategy_from(spec["strategy"]),
            settings=Settings(**spec["settings"]),
            task=spec["task"],
            data=spec["data"],
            parent=spec["parent"],
            start=spec["start"] and prompts_from_dict(spec["start"]),
        )

    def check_unchanged(self, name: str, stored: Mapping[str, Any]) -> None:
        """Scores from before and after a change cannot be compared, so such a run is refused."""
        old, new = _identity(stored), _identity(self.spec())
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
        "program": spec["program"],
        "evaluators": spec["evaluators"],
        "model": model("target"),
        "strategy": spec["strategy"]["name"],
        "seed": spec["settings"]["seed"],
        "train ratio": spec["settings"]["train_ratio"],
    }
