"""What the genetic algorithm and differential evolution share: all but breeding and survival."""

import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, ClassVar

from burnish.core import Candidate, Case, Prompt
from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.strategies.base import Selection, Strategy
from burnish.strategies.climb import beats_baseline
from burnish.strategies.evolution import seeding
from burnish.strategies.evolution.contest import Contest, Heat
from burnish.strategies.evolution.population import (
    SELECTIONS,
    Member,
    generation,
    is_settled,
    members,
    newcomers,
    record,
)
from burnish.strategies.evolution.seeding import Seed
from burnish.strategies.evolution.sizing import FEWEST_CASES, Plan, fit
from burnish.strategies.racing import halve
from burnish.strategies.search import Search
from burnish.strategies.standings import block_size, final_share

_FINALISTS = 4
_BARREN_GENERATIONS = 3
_USUAL_SIZE_WHEN_ALL_ARE_TESTED = 8  # The test's share is set aside before the plan is made.


@dataclass(frozen=True)
class Evolution(Strategy):
    """`population` and `generations` are fitted to the budget unless they are given."""

    smallest: ClassVar[int]
    rewrites: ClassVar[int]  # The rewriter's calls for each role of a child.

    population: int | None = None
    generations: int | None = None
    _: KW_ONLY
    selection: str = "roulette"
    full_scoring: bool = False
    seeds: Sequence[Seed] = ()
    test_all: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "seeds", _as_seeds(self.seeds))
        least = {"population": self.smallest, "generations": 1}
        for name, value in (("population", self.population), ("generations", self.generations)):
            if value is not None and (type(value) is not int or value < least[name]):
                self._refuse(name, f"a whole number of at least {least[name]}")
        if self.selection not in list(SELECTIONS):
            self._refuse("selection", " or ".join(SELECTIONS))
        if self.population and self.population <= len(self.seeds):
            places = len(self.seeds) + 1
            self._refuse("population", f"at least {places}, for the seeds and the starting prompts")

    def _refuse(self, name: str, wanted: str) -> None:
        value = getattr(self, name)
        raise InputError(f"The setting {name} of {self.name} is {value!r}; give {wanted}.")

    @abstractmethod
    async def breed(self, search: Search, parents: Sequence[Member], size: int) -> list[Candidate]:
        """The children of a population, which is given best first."""

    @abstractmethod
    def heats(
        self, parents: Sequence[Member], children: Sequence[Candidate], size: int
    ) -> list[Heat]:
        """Who competes with whom for the places in the next generation."""

    def minimum_rollouts(self) -> int:
        return 2 * self._sizes()[0] * (FEWEST_CASES + self.rewrites) + 2 * FEWEST_CASES

    def check(self, prompts: Mapping[str, Prompt], settings: Settings) -> None:
        if prompts:
            seeding.given(prompts, self.seeds, settings)

    def baseline_cases(self, search: Search) -> Sequence[Case]:
        self.check(search.baseline.prompts, search.settings)  # An app's are known only now.
        return search.validation[: block_size(search)]

    async def propose(self, search: Search) -> None:
        if is_settled(search):
            return
        size, parents = (await self._plan(search)).population, members(search)
        if generation(search):
            known = [parent.candidate for parent in parents]
            made = await self.breed(search, parents, size) if parents else []
        else:
            made = seeding.given(search.baseline.prompts, self.seeds, search.settings)
            known = [search.baseline, *made]
        made += await seeding.written(search, size - len(known), known)
        # All at once, so that a run killed while breeding makes the whole generation again.
        for candidate in made:
            if not await search.add(candidate):
                await search.log("rejected", why="a repeat", detail="a child that was made before")

    async def evaluate(self, search: Search, candidates: Sequence[Candidate]) -> None:
        if not is_settled(search):
            await record(search, await self._compete(search))
        places = {member.candidate.id: n for n, member in enumerate(members(search), start=1)}
        for candidate in search.having("pending"):
            place = places.get(candidate.id)
            why = f"took place {place} of {len(places)}" if place else "won no place"
            await search.decide(candidate, place is not None, why)

    async def select(self, search: Search) -> Selection:
        best = _best_first(search)[0]
        await search.run(best, search.validation[: block_size(search)])
        return Selection(best, _reason_to_stop(search, await self._plan(search)))

    async def choose(self, search: Search) -> Candidate:
        rollouts = min(search.remaining, 2 * final_share(search)) - block_size(search)
        ranking = await halve(search, _best_first(search)[:_FINALISTS], search.validation, rollouts)
        return ranking[0] if await beats_baseline(search, ranking[0]) else search.baseline

    async def after_test(self, search: Search) -> Sequence[Candidate]:
        return _best_first(search) if self.test_all else ()

    def extra_tests(self) -> int:
        return self._sizes()[-1] if self.test_all else 0

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"seeds": list(self.seeds)}

    def _sizes(self) -> range:
        """The sizes that the population may have."""
        least = self.population or max(self.smallest, len(self.seeds) + 1)
        most = _USUAL_SIZE_WHEN_ALL_ARE_TESTED if self.test_all else sys.maxsize - 1
        return range(least, (self.population or max(least, most)) + 1)

    async def _plan(self, search: Search) -> Plan:
        if not search.events("evolution"):
            plan = fit(search, self.rewrites, self._sizes(), self.generations, self.full_scoring)
            await search.log("evolution", **asdict(plan))
        return Plan(**search.events("evolution")[0])

    async def _compete(self, search: Search) -> list[Member]:
        plan, parents, children = await self._plan(search), members(search), newcomers(search)
        cases = list({case.id: case for case in search.train}.values())[: plan.cases]
        contest = Contest(search, parents, children, cases)
        heats = self.heats(parents, children, plan.population)
        if plan.full_scoring:
            await contest.score_all()
        else:
            await contest.race(heats, plan.racing_rollouts(search, len(children)))
        return contest.survivors(heats)


def _as_seeds(given: Any) -> tuple[Seed, ...]:
    seeds = given if isinstance(given, list | tuple) else [] if given is None else [given]
    for seed in seeds:
        texts = seed.values() if isinstance(seed, Mapping) else [seed]
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise InputError(
                f"A seed is {seed!r}; give a prompt's text, or a dict of texts by prompt name."
            )
    return tuple(seed if isinstance(seed, str) else dict(seed) for seed in seeds)


def _best_first(search: Search) -> list[Candidate]:
    return [member.candidate for member in members(search)] or [search.baseline]


def _reason_to_stop(search: Search, plan: Plan) -> str | None:
    number, population = generation(search), members(search)
    if number >= plan.generations:
        return f"generation {number} was the last"
    if not plan.affords_another(search):
        return f"the budget had no room for generation {number + 1} of {plan.generations}"
    enough = min(plan.cases, 4 * FEWEST_CASES)
    if population and all(m.fitness >= 1 and m.cases >= enough for m in population):
        return "every member got every case right that it was tried on"
    latest = max(candidate.generation for candidate in search.candidates.values())
    if number - latest >= _BARREN_GENERATIONS:
        return f"the rewriter made no usable child in {_BARREN_GENERATIONS} generations"
    return None
