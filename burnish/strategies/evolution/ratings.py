"""Estimates of fitness that compare fairly between candidates scored on different cases."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

# A candidate is taken to be average with the weight of this many cases, so that a lucky start
# does not outrank a long record.
PRIOR_CASES = 12
_LEAST_SPREAD = 0.1  # Scores that have all agreed so far may still differ on other cases.
_SWEEPS = 8


@dataclass(frozen=True)
class Ratings:
    """Each candidate's distance from the average, and how far one score strays from the fit."""

    values: Mapping[str, float]
    spread: float


def rate(scores: Mapping[str, Mapping[str, float]], weights: Mapping[str, float]) -> Ratings:
    """Fit each score as its candidate's merit plus its case's ease. Both arguments go by id."""
    cases = sorted({case for row in scores.values() for case in row})
    if not cases:
        return Ratings(dict.fromkeys(scores, 0.0), _LEAST_SPREAD)
    table = np.array([[row.get(case, np.nan) for case in cases] for row in scores.values()])
    counts = ~np.isnan(table) * np.array([weights[case] for case in cases])
    table = np.nan_to_num(table) - np.average(np.nan_to_num(table), weights=counts)
    merit = np.zeros((len(scores), 1))
    for _ in range(_SWEEPS):
        ease = (counts * (table - merit)).sum(0) / (counts.sum(0) + 1)
        merit = ((counts * (table - ease)).sum(1) / (counts.sum(1) + PRIOR_CASES))[:, None]
    spread = float(np.sqrt(np.average((table - merit - ease) ** 2, weights=counts)))
    values = dict(zip(scores, merit.ravel().round(9).tolist(), strict=True))
    return Ratings(values, max(spread, _LEAST_SPREAD))
