"""Each candidate's figures, stored so that a reader needs neither evaluators nor models."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from burnish.core import Candidate, Outcome
from burnish.evals.scorecard import Scorecard
from burnish.store import Store
from burnish.store.history import candidate_from


@dataclass(frozen=True)
class Iteration:
    """One candidate as it is stored. `calls` is the run's spend when it was proposed.

    `summary` has an entry for each split that it was scored on, with "score", "cases" and
    "evaluators", and the means per case of "prompt_tokens", "tokens", "cost", "latency", "calls".
    """

    number: int
    candidate: Candidate
    status: str
    why: str
    calls: int
    summary: dict[str, Any]


def iterations(store: Store, run: int) -> list[Iteration]:
    """The baseline is number 0."""
    rows = store.query("SELECT * FROM candidates WHERE run = ? ORDER BY rowid", run)
    return [
        Iteration(
            number,
            candidate_from(json.loads(row["body"])),
            *(row["status"], row["why"], row["calls"], json.loads(row["summary"])),
        )
        for number, row in enumerate(rows)
    ]


def scored(scorecard: Scorecard, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    grades = [outcome.grade for outcome in outcomes if outcome.grade.value is not None]
    return {
        "score": scorecard.aggregate(grades) if grades else None,
        "cases": len(grades),
        "evaluators": scorecard.scores(grades) if grades else {},
    }


def usage(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    """Means per case, of the program's own calls."""
    if not outcomes:
        return {}
    replies = [call.reply for outcome in outcomes for call in outcome.rollout.calls]
    costs = [reply.cost for reply in replies if reply.cost is not None]
    return {
        "prompt_tokens": sum(reply.input_tokens for reply in replies) / len(outcomes),
        "tokens": sum(r.input_tokens + r.output_tokens for r in replies) / len(outcomes),
        "cost": sum(costs) / len(outcomes) if len(costs) == len(replies) else None,
        "latency": fmean(outcome.rollout.latency for outcome in outcomes),
        "calls": len(replies) / len(outcomes),
    }
