"""Fitting the population, the generations and the scoring to the budget."""

import math
from dataclasses import dataclass

from burnish.strategies.evolution.population import generation
from burnish.strategies.search import Search
from burnish.strategies.standings import spare

FEWEST_CASES = 4
_LARGEST_POPULATION, _MOST_GENERATIONS = 25, 20  # The size of the original experiment.
_RACING_SHARE = 0.4  # Of the cases that full scoring would run.
_RACING_CASES = (8, 64)
_THRIFTY_CASES = 24  # Until a search has its full size, more children beat closer measurement.


@dataclass(frozen=True)
class Plan:
    """`cases` is how many train cases measure fitness; `rewriting` is a child's, in rollouts."""

    population: int
    generations: int
    cases: int
    rewriting: float
    full_scoring: bool

    @property
    def cases_per_child(self) -> int:
        """On average, and where the budget allows."""
        low, high = _RACING_CASES
        raced = min(high, max(low, int(_RACING_SHARE * self.cases)))
        return self.cases if self.full_scoring else min(self.cases, raced)

    def racing_rollouts(self, search: Search, children: int) -> int:
        """A generation's even share of what is left, once its children have been written."""
        later = max(0, self.generations - generation(search))
        share = (spare(search) - later * self.population * self.rewriting) / (later + 1)
        wanted = min(share, children * self.cases_per_child)
        return int(max(wanted, children * min(FEWEST_CASES, self.cases)))

    def affords_another(self, search: Search) -> bool:
        least = self.cases if self.full_scoring else min(FEWEST_CASES, self.cases)
        return spare(search) >= self.population * (least + self.rewriting)


def fit(
    search: Search,
    rewrites: int,
    sizes: range,
    generations: int | None,
    full_scoring: bool,
) -> Plan:
    """A plan with one of these population sizes, where each role of a child takes `rewrites`."""
    rollouts, cases = spare(search), len({case.id for case in search.train})
    rewriting = rewrites * len(search.baseline.prompts) / search.calls_per_rollout
    if full_scoring:
        # Fewer cases only where the first population and one generation would not fit.
        cases = min(cases, max(FEWEST_CASES, int(rollouts / (2 * sizes[0]) - rewriting)))
    child = rewriting + (cases if full_scoring else min(cases, _THRIFTY_CASES))
    children = max(0, rollouts) / child
    wanted = children / (generations + 1) if generations else math.sqrt(children)
    population = max(sizes[0], min(int(wanted), _LARGEST_POPULATION, sizes[-1]))
    affordable = max(1, min(_MOST_GENERATIONS, round(children / population) - 1))
    return Plan(population, generations or affordable, cases, rewriting, full_scoring)
