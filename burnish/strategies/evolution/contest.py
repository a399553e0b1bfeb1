"""Scoring members and newcomers until it is clear who has a place."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import NormalDist

from burnish.core import Candidate, Case, Grade
from burnish.strategies.evolution.population import Member
from burnish.strategies.evolution.ratings import PRIOR_CASES, Ratings, rate
from burnish.strategies.racing import together
from burnish.strategies.search import Search

BLOCK = 8
_WORTH_A_BLOCK = 1e-4  # The least expected gain in fitness for which a block is run.


@dataclass(frozen=True)
class Heat:
    """Candidates by id, of whom the best `places` stay. A tie goes to the earlier."""

    entrants: Sequence[str]
    places: int


class Contest:
    """It starts from what was known when the generation began, so a resume retraces its steps."""

    def __init__(
        self,
        search: Search,
        members: Sequence[Member],
        newcomers: Sequence[Candidate],
        cases: Sequence[Case],
    ) -> None:
        self._search, self._newcomers = search, [each.id for each in newcomers]
        self._weights = {case.id: search.scorecard.case_weight(case) for case in cases}
        self._grades = {member.candidate.id: self._known(member) for member in members}
        self._grades |= {id: {} for id in self._newcomers}
        self._tried = {id: set(grades) for id, grades in self._grades.items()}
        self._cases = search.rng("cases").sample(cases, len(cases))
        self._merits: dict[str, float] = {}

    def _known(self, member: Member) -> dict[str, Grade]:
        outcomes = self._search.outcomes(member.candidate)
        first = islice((id for id in outcomes if id in self._weights), member.cases)
        return {id: outcomes[id].grade for id in first}

    async def score_all(self) -> None:
        """EvoPrompt's way: every candidate on every case."""
        await self._run(self._grades, len(self._cases))
        if all(len(grades) == len(self._cases) for grades in self._grades.values()):
            self._merits = {id: self._member(id).fitness for id in self._grades}
        else:
            self._rate()  # Faults or the budget left gaps, so plain scores do not compare.

    async def race(self, heats: Sequence[Heat], rollouts: int) -> None:
        """A block for each newcomer, then blocks for those whose place is most in doubt."""
        block = max(1, min(BLOCK, rollouts // max(1, len(self._newcomers))))
        rollouts -= await self._run(self._newcomers, block)
        ratings = self._rate()
        while rollouts >= block and self._search.remaining:
            at_once = max(2, len(self._grades) // 4, self._search.concurrency // block)
            doubtful = self._most_in_doubt(heats, ratings)[: min(at_once, rollouts // block)]
            if not doubtful:
                break
            rollouts -= await self._run(doubtful, block)
            ratings = self._rate()

    def survivors(self, heats: Sequence[Heat]) -> list[Member]:
        """Best first. A candidate that was never scored has no place."""
        kept = {id for heat in heats for id in self._ranked(heat.entrants)[: heat.places]}
        return [self._member(id) for id in self._ranked([id for id in self._grades if id in kept])]

    def _member(self, id: str) -> Member:
        grades = list(self._grades[id].values())
        fitness = self._search.scorecard.aggregate(grades) if grades else None
        return Member(self._search.candidates[id], round(fitness or 0.0, 9), len(grades))

    def _ranked(self, entrants: Sequence[str]) -> list[str]:
        return sorted((id for id in entrants if self._grades[id]), key=lambda id: -self._merits[id])

    async def _run(self, entrants: Collection[str], count: int) -> int:
        """Score each on its next cases. Returns how many rollouts that took."""

        async def run(id: str) -> int:
            cases = list(islice((c for c in self._cases if c.id not in self._tried[id]), count))
            self._tried[id].update(case.id for case in cases)
            outcomes = await self._search.run(self._search.candidates[id], cases)
            self._grades[id] |= {case: outcome.grade for case, outcome in outcomes.items()}
            return len(cases)

        return sum(await together(*map(run, entrants)))

    def _rate(self) -> Ratings:
        scores = {
            id: {case: grade.value or 0.0 for case, grade in grades.items()}
            for id, grades in self._grades.items()
        }
        ratings = rate(scores, self._weights)
        self._merits = dict(ratings.values)
        return ratings

    def _most_in_doubt(self, heats: Sequence[Heat], ratings: Ratings) -> list[str]:
        worth: dict[str, float] = defaultdict(float)
        for heat in (*heats, Heat(list(self._grades), 1)):  # The lead is worth settling too.
            ranked = self._ranked(heat.entrants)
            for place, id in enumerate(ranked if len(ranked) > heat.places > 0 else ()):
                rival = ranked[heat.places if place < heat.places else heat.places - 1]
                gap = abs(self._merits[id] - self._merits[rival])
                worth[id] += self._expected_gain(id, gap, ratings.spread)
        doubtful = (id for id in worth if worth[id] > _WORTH_A_BLOCK)
        return sorted(doubtful, key=lambda id: -worth[id])

    def _expected_gain(self, id: str, gap: float, spread: float) -> float:
        """What more cases would add, on average, by carrying it across the gap to its rival."""
        known = len(self._grades[id]) + PRIOR_CASES
        more = min(4 * BLOCK, len(self._cases) - len(self._tried[id]))
        if not more:
            return 0.0
        swing = spread * math.sqrt(1 / known - 1 / (known + more))
        return swing * NormalDist().pdf(gap / swing) - gap * NormalDist().cdf(-gap / swing)
