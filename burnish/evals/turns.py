"""How many turns a simulated user needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar

from burnish.core import Ask, Rollout, Score
from burnish.errors import InputError
from burnish.evals.base import Evaluator


@dataclass(kw_only=True)
class Turns(Evaluator):
    """1 for a user satisfied at once, 1/2 after two replies and so on, and 0 for giving up.

    Where a case has several episodes the first is not counted, as nothing was learned before it.
    """

    kind: ClassVar[str] = "turns"

    def describe_answer(self) -> str:
        return "A first reply that the user has no complaint about."

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        if not isinstance(rollout.output, dict) or "episodes" not in rollout.output:
            raise InputError("Turns scores only simulated episodes; optimize Episodes(user).")
        episodes = rollout.output["episodes"][1:] or rollout.output["episodes"]
        said = dict.fromkeys(text for episode in episodes for text in episode["complaints"])
        return Score(
            fmean(episode["satisfied"] / episode["turns"] for episode in episodes),
            f"The user had to complain: {' '.join(said)}" if said else "Satisfied at once.",
            {key: fmean(episode[key] for episode in episodes) for key in ("turns", "satisfied")},
        )

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        details = [score.details for score in scores if "turns" in score.details]
        if not details:
            return {}
        return {
            "mean_turns": fmean(detail["turns"] for detail in details),
            "satisfied": fmean(detail["satisfied"] for detail in details),
        }
